package counter

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/internal/base/mono"
)

const (
	// MaxFields bounds those of one hash that are deferred at once, and maxFieldName the name of each.
	MaxFields, maxFieldName = 8, 1024
	// minTrial is the least time that a field has to earn its place.
	minTrial = time.Second
)

func trialOf(options DeferOptions) time.Duration { return max(minTrial, 2*options.Interval) }

// Deferrers are those of one key: its own, and one for each of a few fields if it is a hash. Each field
// is a counter with its own source and folds. They share only the key's clocks, its expiry, and the rest that follows a loss.
type Deferrers struct {
	own    *Deferrer
	hot    func() bool
	fields atomic.Pointer[[]*Deferrer] // never changes once published
	latest atomic.Pointer[Deferrer]
	rest   atomic.Int64 // see payoff

	mu      sync.Mutex // held to change fields
	sweptAt mono.Time
	stopped bool
}

// StartDeferring returns Deferrers that defer while hot says so.
func StartDeferring(state *State, options DeferOptions, hot func() bool) *Deferrers {
	ds := &Deferrers{hot: hot}
	ds.own = startDeferrer(state, options, &ds.rest, hot)
	ds.fields.Store(new([]*Deferrer))
	ds.latest.Store(ds.own)
	return ds
}

// Own returns the one for a key that is itself the counter.
func (ds *Deferrers) Own() *Deferrer { return ds.own }

// Latest returns the one that last answered an operation. It speaks for the key's existence and expiry.
func (ds *Deferrers) Latest() *Deferrer { return ds.latest.Load() }

// NoteAnswered says that an operation which was offered to d hasn't had to reach Redis.
func (ds *Deferrers) NoteAnswered(d *Deferrer, commands int, now mono.Time) {
	d.deferredAt.Store(int64(now))
	d.deferral.payoff.saved.Add(int64(commands))
	if ds.latest.Load() != d { // to spare the cache line
		ds.latest.Store(d)
	}
}

// Field returns the one for a hash's field, or nil if there is no room for it.
func (ds *Deferrers) Field(name []byte) *Deferrer {
	if d := ds.find(name); d != nil && !d.dismissed.Load() {
		return d
	}
	if len(name) == 0 || len(name) > maxFieldName || !ds.hot() {
		return nil
	}
	ds.mu.Lock()
	defer ds.mu.Unlock()
	ds.sweep()
	d, fields := ds.find(name), *ds.fields.Load()
	if d != nil || ds.stopped || len(fields) == MaxFields {
		return d
	}
	own, options := ds.own.State, ds.own.deferral.options
	state := own.store.NewState(own.DB, own.Key, own.Clocks, options.Interval)
	state.field = string(name)
	state.Meter = own.Meter
	options.IdleAfter = min(options.IdleAfter, trialOf(options)) // since others may be waiting for its place
	d = startDeferrer(state, options, &ds.rest, ds.hot)
	ds.fields.Store(new(append(slices.Clip(fields), d)))
	return d
}

func (ds *Deferrers) find(name []byte) *Deferrer {
	for _, d := range *ds.fields.Load() {
		if d.State.field == string(name) {
			return d
		}
	}
	return nil
}

// sweep makes room for other fields: it drops those that have wound down, and dismisses those that
// haven't earned their place. It needs the lock.
func (ds *Deferrers) sweep() {
	now := ds.own.State.Now()
	if now.Sub(ds.sweptAt) < minTrial {
		return
	}
	ds.sweptAt = now
	crowded := ds.dropStopped() == MaxFields
	for _, d := range *ds.fields.Load() {
		if crowded && d.isSpare(now) {
			d.dismissed.Store(true)
			d.State.Wake()
		}
	}
}

// dropStopped needs the lock.
func (ds *Deferrers) dropStopped() (left int) {
	fields := slices.DeleteFunc(slices.Clone(*ds.fields.Load()), func(d *Deferrer) bool { return d.State.Stop() })
	ds.fields.Store(&fields)
	return len(fields)
}

// Stop is State.Stop for them all.
func (ds *Deferrers) Stop() bool {
	ds.mu.Lock()
	defer ds.mu.Unlock()
	ds.stopped = ds.dropStopped() == 0 && ds.own.State.Stop()
	return ds.stopped
}

// States yields the key's own, and then its fields'.
func (ds *Deferrers) States(yield func(*State) bool) {
	more := yield(ds.own.State)
	for _, d := range *ds.fields.Load() {
		more = more && yield(d.State)
	}
}

// Expire leaves a change of the key's expiry to d's next fold, if it may. The others' folds
// repeat it, so that none of them ends by setting an earlier one.
func (ds *Deferrers) Expire(d *Deferrer, ttl time.Duration) (ok bool) {
	if !d.State.Expire(ttl) {
		return false
	}
	for state := range ds.States {
		if state != d.State && state.Active() {
			state.BeginExpire(ttl)()
		}
	}
	return true
}

// BeginExpire is buffer.Counter's, for them all.
func (ds *Deferrers) BeginExpire(ttl time.Duration) (applied func()) {
	var each []func()
	for state := range ds.States {
		each = append(each, state.BeginExpire(ttl))
	}
	return func() {
		for _, applied := range each {
			applied()
		}
	}
}

// FoundZero is buffer.Counter's. The key may be new, so they all forget its expiry.
func (ds *Deferrers) FoundZero(in *State) (created bool) {
	for state := range ds.States {
		state.ForgetExpiry()
	}
	return in.FoundZero()
}

// Withheld says why none of the increments of the last period was deferred, or is empty if any was.
func (ds *Deferrers) Withheld(period time.Duration) string {
	asked, deferredAt := ds.own, ds.own.deferredAt.Load()
	for _, d := range *ds.fields.Load() {
		if d.askedAt.Load() > asked.askedAt.Load() {
			asked = d
		}
		deferredAt = max(deferredAt, d.deferredAt.Load())
	}
	if deferredAt != 0 && mono.Time(asked.askedAt.Load()).Sub(mono.Time(deferredAt)) < period {
		return ""
	}
	return asked.deferral.withheld()
}
