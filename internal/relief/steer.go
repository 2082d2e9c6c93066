package relief

import (
	"fmt"
	"slices"
	"time"

	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/hotkey"
	"github.com/heatsink/heatsink/internal/base/mono"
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
	s := &steered{own, overrides, make([]report.Override, len(overrides))}
	settings := own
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

func (e *Engine) joinFleet(settings *config.Config) {
	e.exchange = fleet.NewExchange(fleet.NewBoard(e.redis, settings), fleet.Options{
		Log: e.log, Settings: e.Settings, Steer: e.steer, Caps: e.sharedCaps,
		Hot: func(keys []fleet.HotKey) {
			hashes := make([]uint64, len(keys))
			for i, key := range keys {
				hashes[i] = key.Hash
			}
			e.detector.Favour(hashes)
		},
		Describe: func() (rules string, refused []string) {
			s := e.steered.Load()
			for _, o := range s.shown {
				if o.Refused != "" {
					refused = append(refused, o.Rule+": "+o.Refused)
				}
			}
			return s.own.RulesHash(), refused
		},
	})
	e.exchanging.Go(func() { e.exchange.Run(e.draining) })
}

func (e *Engine) steer(overrides []fleet.Override) {
	e.reloading.Lock()
	defer e.reloading.Unlock()
	before := e.steered.Load()
	if err := e.apply(before.own, overrides); err != nil { // only while shutting down, since the journal is as it was
		return
	}
	now := e.steered.Load().shown
	for _, o := range before.shown {
		if !slices.Contains(now, o) {
			e.log.Info("an override has ended", "rule", o.Rule)
		}
	}
	for _, o := range now {
		switch {
		case slices.Contains(before.shown, o):
		case o.Refused != "":
			e.log.Warn("can't honour an override", "rule", o.Rule, "because", o.Refused)
		default:
			e.log.Info("an override is in force", "rule", o.Rule, "until", o.Until)
		}
	}
}

// fleetStats returns nil without a fleet.
func (e *Engine) fleetStats() *report.Fleet {
	if e.exchange == nil {
		return nil
	}
	stats := e.exchange.Stats()
	stats.HotKeys = slices.Clone(stats.HotKeys)
	stats.Overrides = e.steered.Load().shown
	hotHere := map[uint64]*keyState{}
	for key := range e.detector.Admitted() {
		if state := key.State(); key.Hot() {
			hotHere[hotkey.Hash(state.db, []byte(state.name))] = state
		}
	}
	for i, key := range stats.HotKeys {
		stats.HotKeys[i].Withheld = e.withheldInSum(hotHere[key.Hash])
	}
	return &stats
}

// withheldInSum says why this sidecar saves Redis nothing on a key that is hot in sum, if it doesn't.
func (e *Engine) withheldInSum(s *keyState) string {
	if s == nil {
		return fmt.Sprintf("too few of its commands come here to be shared or merged; a rule with reads: cached, salt or split relieves it from %d a second, unless it is deferred", config.FavouredThreshold)
	}
	if e.outcomeOf(s, mono.Now()).handled() {
		return ""
	}
	if s.policy.Observe {
		return observing
	}
	return "few of its commands meet in one sidecar to be shared or merged; a rule with reads: cached would save its reads, and salt or split would spread its writes"
}
