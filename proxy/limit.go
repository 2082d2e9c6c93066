package proxy

import (
	"maps"
	"slices"
	"time"

	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/relief/limit"
	"github.com/heatsink/heatsink/internal/report"
)

// rules is those that apply to cold keys too, in a form that is quick to apply.
type rules struct {
	since      mono.Time                       // a write that was sent under other rules is over by then
	replicated func(name []byte) time.Duration // or nil
	limited    func(name []byte) (glob string) // or nil
	caps       map[string]*limit.Cap           // by glob
}

// then returns the rules of new settings. A cap that is unchanged carries on.
func (old *rules) then(settings *config.Config) *rules {
	next := &rules{since: old.since, replicated: settings.Replicated(), limited: settings.Limited(), caps: map[string]*limit.Cap{}}
	if old.caps != nil {
		next.since = mono.Now().Add(settings.Redis.Timeout)
	}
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

// charge counts a command against the cap of each of its keys, and returns those. It
// stops at one that refuses, unless that is among admitted.
func (p *Proxy) charge(names [][]byte, admitted []*limit.Cap) (charged []*limit.Cap, refusal []byte) {
	rules := p.rules.Load()
	if rules.limited == nil {
		return nil, nil
	}
	for _, name := range names {
		switch c := rules.caps[rules.limited(name)]; {
		case c == nil || slices.Contains(charged, c):
		case slices.Contains(admitted, c):
			c.Charge()
			charged = append(charged, c)
		case c.Take():
			charged = append(charged, c)
		default:
			return nil, c.Refusal
		}
	}
	return charged, nil
}

// chargeFrame is charge for a command whose request is no longer at hand.
func (p *Proxy) chargeFrame(frame []byte) (charged []*limit.Cap, refusal []byte) {
	if p.rules.Load().limited == nil {
		return nil, nil
	}
	args := resp.Parse(frame).Args
	return p.charge(command.Lookup(args).Keys(nil, args), nil)
}

// overLimit charges a command that is about to go to Redis, once, or else refuses it.
func (c *client) overLimit(r *request) bool {
	if r.charged != nil || c.prepaid {
		return false
	}
	var refusal []byte
	if r.charged, refusal = c.proxy.charge(r.names, nil); refusal != nil {
		c.answer(report.Limited, refusal)
	}
	return refusal != nil
}

// count notes a command's route, and refunds one that needed no command of its own.
func (c *client) count(r *request, route report.Route) {
	if c.routes[route]++; r.charged != nil && route != report.Passed && route != report.Salted {
		r.charged[0].Refund() // it has one key
	}
}

// chargeQueued returns the refusal of a transaction. One that is let in runs whole, and later commands pay for the rest.
func (c *client) chargeQueued(t *transaction) (refusal []byte) {
	if c.proxy.rules.Load().limited == nil {
		return nil
	}
	var admitted []*limit.Cap
	for _, q := range t.commands {
		charged, refusal := c.proxy.charge(q.spec.Keys(nil, resp.Parse(t.frames[q.start:]).Args), admitted)
		if refusal != nil {
			return refusal
		}
		admitted = append(slices.DeleteFunc(admitted, func(c *limit.Cap) bool { return slices.Contains(charged, c) }), charged...)
	}
	return nil
}
