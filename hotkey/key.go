package hotkey

import (
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/internal/base/mono"
)

// Key is a key that is counted exactly: a candidate, a hot key, or one that has
// cooled but whose state is still in use. S is what the caller keeps for it.
type Key[S any] struct {
	db          int
	name        string
	hash        uint64
	next        atomic.Pointer[Key[S]]
	hot, pinned atomic.Bool
	state       atomic.Pointer[S]

	reads, writes, bytes atomic.Uint64
	// The totals at which this window's traffic proves the key hot.
	hotAtRequests, hotAtBytes atomic.Uint64

	// Guarded by the detector's lock.
	threshold   uint64
	removed     bool
	standing    standing
	left        []*legacy // while it is established
	since       mono.Time
	windowStart mono.Time
	atWindow    totals
	warmAt      mono.Time // when it last ran at half the threshold or more
	tickedAt    mono.Time
	atTick      totals
	decayed     [3]float64 // reads, writes and bytes, each weighted by its age
}

// standing is what a key's heat rests on.
type standing uint8

const (
	unproven    standing = iota // it isn't hot, or only because it is pinned
	inherited                   // the window before it was hot
	established                 // it has been warm itself since it turned hot
)

// skipsCooldown reports whether a hot key that has gone quiet is unlikely to come back: an heir that was
// never busy, or a window that is over.
func (k *Key[S]) skipsCooldown() bool {
	succeeded := slices.ContainsFunc(k.left, func(l *legacy) bool {
		return l.succeededAt != 0 && k.warmAt.Sub(l.succeededAt) < handover
	})
	return !k.pinned.Load() && (k.standing == inherited || succeeded)
}

// Hot reports whether the key is hot now.
func (k *Key[S]) Hot() bool { return k.hot.Load() }

// State returns what Options.Admit made for the key, or nil for a candidate.
func (k *Key[S]) State() *S { return k.state.Load() }

// Replace gives a key that has a state another one. It mustn't run beside Tick.
func (k *Key[S]) Replace(state *S) { k.state.Store(state) }

type totals struct{ reads, writes, bytes uint64 }

func (k *Key[S]) totals() totals { return totals{k.reads.Load(), k.writes.Load(), k.bytes.Load()} }

func (t totals) requests() uint64 { return t.reads + t.writes }

func (t totals) minus(u totals) totals {
	return totals{t.reads - u.reads, t.writes - u.writes, t.bytes - u.bytes}
}

func (k *Key[S]) provedHot() bool {
	now := k.totals()
	return now.requests() >= k.hotAtRequests.Load() || now.bytes >= k.hotAtBytes.Load()
}

func (k *Key[S]) startWindow(now mono.Time, bandwidth uint64) {
	k.windowStart = now
	k.atWindow = k.totals()
	k.hotAtRequests.Store(k.atWindow.requests() + k.threshold)
	k.hotAtBytes.Store(k.atWindow.bytes + bandwidth)
}

// warm reports whether the window so far ran at half of either threshold.
func (k *Key[S]) warm(now mono.Time, bandwidth uint64) bool {
	seen := k.totals().minus(k.atWindow)
	seconds := max(now.Sub(k.windowStart), window).Seconds()
	return 2*float64(seen.requests()) >= float64(k.threshold)*seconds || 2*float64(seen.bytes) >= float64(bandwidth)*seconds
}

// memory is the time constant of the reported rates.
const memory = 2 * time.Second

// decay brings the weighted counts up to now.
func (k *Key[S]) decay(now mono.Time) {
	current := k.totals()
	fresh := current.minus(k.atTick)
	kept := math.Exp(-now.Sub(k.tickedAt).Seconds() / memory.Seconds())
	for i, n := range []uint64{fresh.reads, fresh.writes, fresh.bytes} {
		k.decayed[i] = k.decayed[i]*kept + float64(n)*math.Sqrt(kept) // as if they came halfway
	}
	k.tickedAt = now
	k.atTick = current
}

// Rate is a key's recent traffic, each second.
type Rate[S any] struct {
	DB                   int
	Name                 string
	Hot                  bool
	State                *S
	Reads, Writes, Bytes float64
	Heat                 float64 // in requests, with bytes at the exchange rate of the two thresholds
	// Quiet is for how long a hot key's traffic has been too little to keep it so. It is 0 for the first two seconds of that.
	Quiet time.Duration

	key *Key[S]
}

func (k *Key[S]) rate(bytesPerRequest float64) Rate[S] {
	// A young key has had less time to fill its counts. Up to a window, its count
	// is its rate, so that two quick requests don't look like a flood.
	age := max(k.tickedAt.Sub(k.since), window)
	seconds := memory.Seconds() * (1 - math.Exp(-age.Seconds()/memory.Seconds()))
	r := Rate[S]{
		DB: k.db, Name: k.name, Hot: k.Hot(), State: k.State(), key: k,
		Reads: k.decayed[0] / seconds, Writes: k.decayed[1] / seconds, Bytes: k.decayed[2] / seconds,
	}
	r.Heat = max(r.Reads+r.Writes, r.Bytes/bytesPerRequest)
	if idle := k.tickedAt.Sub(k.warmAt); r.Hot && (k.standing != established || idle > 2*window) {
		r.Quiet = max(idle, time.Nanosecond)
	}
	return r
}
