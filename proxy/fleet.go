package proxy

import (
	"fmt"
	"slices"
	"time"

	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/internal/base/keyhash"
	"github.com/heatsink/heatsink/internal/relief/fleet"
	"github.com/heatsink/heatsink/internal/report"
)

// steered is the sidecar's own settings, and what the fleet has put ahead of them. It never changes once published.
type steered struct {
	own       *config.Config
	overrides []fleet.Override
	shown     []report.Override
}

// newSteered also returns the settings that result. An override that can't be honoured is left out.
func newSteered(own *config.Config, overrides []fleet.Override) (*steered, *config.Config) {
	s, settings := &steered{own, overrides, make([]report.Override, len(overrides))}, own
	for i, o := range slices.Backward(overrides) {
		s.shown[i] = report.Override{Rule: o.String(), Until: time.UnixMicro(o.Until).UTC()}
		if next, err := settings.Overridden(string(o.Glob), o.Fields); err == nil {
			settings = next
		} else {
			s.shown[i].Refused = err.Error()
		}
	}
	return s, settings
}

func (p *Proxy) joinFleet(settings *config.Config) {
	p.exchange = fleet.NewExchange(fleet.NewBoard(p.redis, settings), fleet.Options{
		Log: p.log, Settings: p.settings, Steer: p.steer, Caps: p.sharedCaps,
		Hot: func(keys []fleet.HotKey) {
			hashes := make([]uint64, len(keys))
			for i, key := range keys {
				hashes[i] = key.Hash
			}
			p.detector.Favour(hashes)
		},
		Describe: func() (rules string, refused []string) {
			s := p.steered.Load()
			for _, o := range s.shown {
				if o.Refused != "" {
					refused = append(refused, o.Rule+": "+o.Refused)
				}
			}
			return s.own.RulesHash(), refused
		},
	})
	p.exchanging.Go(func() { p.exchange.Run(p.draining) })
}

func (p *Proxy) steer(overrides []fleet.Override) {
	p.reloading.Lock()
	defer p.reloading.Unlock()
	before := p.steered.Load()
	if p.apply(before.own, overrides) != nil { // only while shutting down, since the journal is as it was
		return
	}
	now := p.steered.Load().shown
	for _, o := range before.shown {
		if !slices.Contains(now, o) {
			p.log.Info("an override has ended", "rule", o.Rule)
		}
	}
	for _, o := range now {
		switch {
		case slices.Contains(before.shown, o):
		case o.Refused != "":
			p.log.Warn("can't honour an override", "rule", o.Rule, "because", o.Refused)
		default:
			p.log.Info("an override is in force", "rule", o.Rule, "until", o.Until)
		}
	}
}

// fleetStats returns nil without a fleet.
func (p *Proxy) fleetStats() *report.Fleet {
	if p.exchange == nil {
		return nil
	}
	stats := p.exchange.Stats()
	stats.HotKeys, stats.Overrides = slices.Clone(stats.HotKeys), p.steered.Load().shown
	hotHere := map[uint64]*hotState{}
	for key := range p.detector.Admitted() {
		if state := key.State(); key.Hot() {
			hotHere[keyhash.Of(state.book.DB, []byte(state.book.Key))] = state
		}
	}
	for i, key := range stats.HotKeys {
		stats.HotKeys[i].Withheld = p.withheldInSum(hotHere[key.Hash])
	}
	return &stats
}

// withheldInSum says why this sidecar saves Redis nothing on a key that is hot in sum, if it doesn't.
func (p *Proxy) withheldInSum(s *hotState) string {
	if s == nil {
		return fmt.Sprintf("too few of its commands come here to be shared or merged; a rule with reads: cached, salt or split relieves it from %d a second, unless it is deferred", config.FavouredThreshold)
	}
	if p.handles(s.book.DB, s.book.Key, false) || p.handles(s.book.DB, s.book.Key, true) {
		return ""
	}
	if s.policy.Observe {
		return observing
	}
	return "few of its commands meet in one sidecar to be shared or merged; a rule with reads: cached would save its reads, and salt or split would spread its writes"
}
