package proxy

import (
	"maps"
	"slices"
	"time"

	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/internal/limit"
	"github.com/heatsink/heatsink/internal/mono"
	"github.com/heatsink/heatsink/internal/report"
	"github.com/heatsink/heatsink/internal/resp"
)

// rules is those that apply to cold keys too, in a form that is quick to apply.
type rules struct {
	since      mono.Time                       // earlier writes may not have been noted for replicas
	replicated func(name []byte) time.Duration // or nil
	limited    func(name []byte) (glob string) // or nil
	caps       map[string]*limit.Cap           // by glob
}

// then returns the rules of new settings. A cap that is unchanged carries on.
func (old *rules) then(settings *config.Config) *rules {
	next := &rules{since: mono.Now(), replicated: settings.Replicated(), limited: settings.Limited(), caps: map[string]*limit.Cap{}}
	for glob, l := range settings.RateLimits() {
		if next.caps[glob] = old.caps[glob]; next.caps[glob] == nil || next.caps[glob].Rate != l.Rate || next.caps[glob].PerFleet != l.PerFleet {
			next.caps[glob] = limit.New(glob, l.Rate, l.PerFleet)
		}
	}
	return next
}

func (p *Proxy) sharedCaps() []*limit.Cap {
	return slices.DeleteFunc(slices.Collect(maps.Values(p.rules.Load().caps)), func(c *limit.Cap) bool { return !c.PerFleet })
}

// capOf returns the cap of the first key that has one, or nil.
func (p *Proxy) capOf(names [][]byte) *limit.Cap {
	if rules := p.rules.Load(); rules.limited != nil {
		for _, name := range names {
			if glob := rules.limited(name); glob != "" {
				return rules.caps[glob]
			}
		}
	}
	return nil
}

// overLimit charges a command that is about to go to Redis, once, or else refuses it.
func (c *client) overLimit(r *request) bool {
	if r.charged != nil || c.prepaid {
		return false
	}
	if r.charged = c.proxy.capOf(r.names); r.charged == nil || r.charged.Take() {
		return false
	}
	c.answer(report.Limited, r.charged.Refusal)
	return true
}

// count notes a command's route, and refunds one that needed no command of its own.
func (c *client) count(r *request, route report.Route) {
	if c.routes[route]++; r.charged != nil && route != report.Passed && route != report.Salted {
		r.charged.Refund()
	}
}

// chargeQueued returns the refusal of a transaction. One that is let in runs whole, and later commands pay for the rest.
func (c *client) chargeQueued(t *transaction) (refusal []byte) {
	if c.proxy.rules.Load().limited == nil {
		return nil
	}
	var admitted []*limit.Cap
	for _, q := range t.commands {
		switch charged := c.proxy.capOf(q.spec.Keys(nil, resp.Parse(t.frames[q.start:]).Args)); {
		case charged == nil:
		case slices.Contains(admitted, charged):
			charged.Charge()
		case charged.Take():
			admitted = append(admitted, charged)
		default:
			return charged.Refusal
		}
	}
	return nil
}
