package proxy

import (
	"cmp"
	"math"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/hotkey"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/slot"
	"github.com/heatsink/heatsink/internal/relief/split"
	"github.com/heatsink/heatsink/internal/report"
)

// Stats returns a snapshot of the proxy's counts.
func (p *Proxy) Stats() report.Stats {
	stats := report.Stats{
		Ready: p.draining.Err() == nil, Observing: p.settings().Observing(), ClientMemory: int(p.budget.used.Load()),
		Cache: p.cache.Stats(), Counters: p.ledger.Stats(), Splits: p.splits.Stats(), Journal: p.journalState(),
		Shards: p.redis.Stats(), ConnectionFailures: p.redis.ConnectionFailures(),
	}
	stats.Fleet, stats.Replicas = p.fleetStats(), p.redis.Replicas()
	stats.Replicas.Fallbacks = p.replicaFallbacks.Load()
	for limit := range p.dropped {
		stats.Dropped[limit] = p.dropped[limit].Load()
	}
	for route := range p.routes {
		stats.Commands[route] = p.routes[route].Load()
	}
	for key := range p.detector.Admitted() {
		if key.Hot() {
			stats.HotKeys++
		}
		if state := key.State(); state.salt == nil {
			stats.Counters.Pending += uint64(state.book.Unfolded())
		} else if width := state.salt.Width(); width > 0 {
			stats.Counters.SaltedKeys++
			stats.Counters.Parts += width
		}
	}
	for _, book := range p.replay.Pending() {
		stats.Counters.Pending += uint64(book.Unfolded())
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	stats.Clients = len(p.clients)
	return stats
}

func (p *Proxy) journalState() report.Journal {
	switch disk := p.journal.Load(); {
	case disk == nil:
		return report.JournalOff
	case disk.Err() != nil:
		return report.JournalFailing
	}
	return report.JournalOK
}

// HotKeys returns up to n keys, hottest first, with what is being done about each.
func (p *Proxy) HotKeys(n int) []report.HotKey {
	keys := []report.HotKey{}
	for _, rate := range p.detector.Hottest(n) {
		keySlot := slot.Of([]byte(rate.Name))
		key := report.HotKey{
			Key: p.settings().ShowKey(rate.Name), DB: rate.DB, Slot: keySlot, Shard: p.redis.Owner(keySlot).Addr, Hot: rate.Hot,
			ReadsPerSecond: tenths(rate.Reads), WritesPerSecond: tenths(rate.Writes), BytesPerSecond: math.Round(rate.Bytes),
			Actions: []string{}, Width: 1, Withheld: []report.Withheld{}, Heat: rate.Heat,
		}
		if rate.Hot && rate.State != nil {
			rate.State.describe(&key, p.splits.Status(rate.DB, rate.Name), p.ticks.Load())
		}
		for i, withheld := range key.Withheld { // a reason may quote an error from Redis
			key.Withheld[i].Because = p.settings().ShowError(withheld.Because)
		}
		keys = append(keys, key)
	}
	return keys
}

func tenths(rate float64) float64 { return math.Round(10*rate) / 10 }

// use is a way of using a key that calls for its own treatment.
type use uint8

const (
	cacheableRead use = iota
	otherRead
	increment
	otherWrite
	uses
)

// usageTicks is how long a use counts as current.
const usageTicks = int64(10 * time.Second / hotkey.TickInterval)

// usage remembers how a key has lately been used, to say what is withheld from it.
type usage [uses]struct {
	until atomic.Int64 // a tick
	spec  atomic.Pointer[command.Spec]
}

func (u *usage) note(r *request, tick int64) {
	kind := otherWrite
	switch {
	case r.cacheable() || r.spec.Is(command.CacheableByKey):
		kind = cacheableRead
	case !r.spec.Is(command.Writes):
		kind = otherRead
	case r.spec.Is(command.Increments):
		kind = increment
	}
	if last := &u[kind]; last.until.Load() != tick+usageTicks {
		last.spec.Store(r.spec)
		last.until.Store(tick + usageTicks)
	}
}

// latest returns a command that lately used the key in this way, or nil.
func (u *usage) latest(kind use, tick int64) *command.Spec {
	if u[kind].until.Load() <= tick {
		return nil
	}
	return u[kind].spec.Load()
}

func (s *hotState) describe(key *report.HotKey, parts split.Status, tick int64) {
	add := func(action report.Route, withheldBecause string) {
		if withheldBecause == "" {
			key.Actions = append(key.Actions, action.String())
		} else {
			key.Withheld = append(key.Withheld, report.Withheld{Action: action.String(), Because: withheldBecause})
		}
	}
	if s.usage.latest(cacheableRead, tick) != nil {
		s.describeReads(add)
	} else if spec := s.usage.latest(otherRead, tick); spec != nil {
		add(report.Cached, "the reply to "+spec.Title()+" depends on more than this key's value")
	}
	forReads := len(key.Actions)
	counted := s.usage.latest(increment, tick)
	splittable := parts.Width > 0 || s.policy.Split != 0 && (counted == nil || counted.Collection != nil)
	switch spec := s.usage.latest(otherWrite, tick); {
	case parts.Width > 0:
		key.Actions, key.Width, key.MovingTo = append(key.Actions, splitAction), parts.Width, parts.MovingTo
	case splittable:
		key.Withheld = append(key.Withheld, report.Withheld{Action: splitAction, Because: cmp.Or(parts.Withheld, "its load is being measured")})
	case counted != nil:
		s.describeIncrements(add)
	case spec != nil && spec.Collection != nil && spec.Collection.Way == command.ByMember:
		key.Withheld = append(key.Withheld, report.Withheld{Action: splitAction, Because: "no rule says split, so each " + spec.Title() + " goes to one shard"})
	case spec != nil:
		add(report.Merged, spec.Title()+" isn't an increment, so each one has to reach Redis")
	}
	if key.Handled = forReads > 0 || parts.Width > 0; key.WritesPerSecond > key.ReadsPerSecond {
		key.Handled = len(key.Actions) > forReads
	}
	if s.salt != nil && parts.Width == 0 {
		key.Width = max(s.salt.Width(), 1)
	}
}

const (
	observing   = "the mode is observe"
	splitAction = "split"
)

func (s *hotState) describeReads(add func(report.Route, string)) {
	switch {
	case s.policy.Reads == config.ReadsDirect:
		add(report.Cached, "the rule says reads: direct")
	case s.policy.Observe && s.policy.Reads == config.ReadsShared:
		add(report.Shared, observing)
	case s.policy.Observe:
		add(report.Cached, observing)
	case s.cache.Bypassed():
		add(report.Shared, "notify-keyspace-events may have m, which asks for an event for each read of a missing key; a rule with reads: cached would save them even so")
	case s.cache.Withheld() != "":
		add(report.Cached, s.cache.Withheld())
		add(report.Shared, "")
	case s.cache.Exact():
		add(report.Shared, "")
	default:
		add(report.Cached, "")
	}
}

func (s *hotState) describeIncrements(add func(report.Route, string)) {
	if s.policy.Increments == config.IncrementsDirect {
		add(report.Merged, "the rule says increments: direct")
		return
	}
	merged, deferred, salted := observing, observing, observing
	if !s.policy.Observe {
		merged, deferred = s.counter.Withheld()
	}
	if s.salt != nil {
		salted = s.salt.Withheld()
	}
	add(report.Merged, merged)
	if s.policy.Increments == config.IncrementsDeferred {
		add(report.Deferred, deferred)
	}
	if s.policy.Salt != 0 {
		add(report.Salted, salted)
	}
}
