package relief

import (
	"time"

	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/relief/limit"
)

// rules are those that apply to cold keys too, in a form that is quick to apply. They never
// change once published.
type rules struct {
	// The handlers that are offered an op ahead of its key's own, those that are offered it
	// afterwards, and those that ready an op which none has taken.
	first, last, before []Handler

	since      mono.Time                       // a write that was sent under other rules is over by then
	replicated func(name []byte) time.Duration // or nil
	limited    func(name []byte) (glob string) // or nil
	leased     func(name []byte) time.Duration // or nil
	acked      func(name []byte) int           // or nil
	caps       map[string]*limit.Cap           // by glob
	splits     bool
	scripts    *command.Scripts
}

// newRules returns the rules of settings, which follow old ones if those aren't nil. A new
// mechanism that applies to cold keys is added here, and if it acts on reads, to isOfInterest.
func newRules(settings *config.Config, old *rules) *rules {
	r := &rules{replicated: settings.Replicated(), limited: settings.Limited(), caps: map[string]*limit.Cap{}, splits: settings.Splittable() != nil}
	r.leased = settings.Leased()
	r.acked = settings.Acked()
	r.scripts = KnownScripts(settings.Scripts)
	var oldCaps map[string]*limit.Cap
	if old != nil {
		r.since = mono.Now().Add(settings.Redis.Timeout)
		r.splits = r.splits || old.splits // a key that has lost its rule is served until it has been released
		oldCaps = old.caps
	}
	for glob, l := range settings.RateLimits() {
		c := oldCaps[glob] // one that is unchanged carries on
		if c == nil || c.Rate != l.Rate || c.PerFleet != l.PerFleet {
			c = limit.New(glob, l.Rate, l.PerFleet)
		}
		r.caps[glob] = c
	}

	if r.limited != nil {
		r.before = append(r.before, limitHandler{})
	}
	if r.splits {
		r.first = append(r.first, splitHandler{})
		r.before = append(r.before, splitHandler{})
	}
	if r.replicated != nil {
		r.last = append(r.last, replicaHandler{})
	}
	return r
}

// KnownScripts returns what settings let heatsink assume of scripts.
func KnownScripts(settings config.Scripts) *command.Scripts {
	own := map[string]command.Counter{}
	for _, script := range settings.Counters {
		own[script.SHA] = command.Counter{Amount: script.Amount, Count: script.Count, TTL: script.TTL}
	}
	return command.NewScripts(own, settings.DeclaredKeysOnly)
}
