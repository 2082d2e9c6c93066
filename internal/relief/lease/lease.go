// Package lease lets one reader refill a missing key, while the others wait, on every sidecar. It only says who
// should wait and when to read again: no value passes through it, so a lost lease costs at most a call to the origin.
//
// The waiting is in package relief, and what is kept in Redis is in look.go. A sidecar's readers of one key share
// a record, and one goroutine asks Redis for them all.
package lease

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/heatsink/heatsink/internal/base/keyhash"
	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/redis/upstream"
	"github.com/heatsink/heatsink/internal/relief/meter"
	"github.com/heatsink/heatsink/internal/report"
)

const (
	// maxRecords bounds the keys that are remembered. Past it, the oldest is forgotten.
	maxRecords = 16384
	// maxTending bounds those that Redis is being asked about, and maxWaiters the readers of each. Past either, a
	// miss is answered at once.
	maxTending, maxWaiters = 4096, 65536

	// maxAbsent bounds the reads of one key that are known to miss although it exists.
	maxAbsent = 16

	// unleasedFor is how long misses pass, with no look, on a key that is never filled or can't be leased.
	unleasedFor = time.Second
	// absentFor is the same for such a read. It is short, since the key could be deleted.
	absentFor = 250 * time.Millisecond
	// endEvery bounds how often a key's writes delete a lease that this sidecar doesn't know of.
	endEvery = 100 * time.Millisecond
)

// Key is a key under a lease rule.
type Key struct {
	DB   int
	Name string
	Hash uint64
	// Term is the longest that its readers wait.
	Term time.Duration
}

// NewKey copies name.
func NewKey(db int, name []byte, term time.Duration) Key {
	return Key{DB: db, Name: string(name), Hash: keyhash.Of(db, name), Term: term}
}

// Verdict is what a reader who has missed is to do.
type Verdict uint32

// The verdicts.
const (
	Pending  Verdict = iota // go on waiting
	Granted                 // take the miss, and refill the key
	Filled                  // read again
	Unleased                // take the miss, since nobody is going to refill the key
)

// Waiter is a reader who has missed.
type Waiter struct {
	Key     Key
	record  *record
	wake    func() // nil once the reader has been answered; guarded by the lock
	since   mono.Time
	verdict atomic.Uint32
	waited  atomic.Bool
}

// Verdict changes only once.
func (w *Waiter) Verdict() Verdict { return Verdict(w.verdict.Load()) }

// Waited reports whether a look has found the key missing since the reader did.
func (w *Waiter) Waited() bool { return w.waited.Load() }

// record is what a sidecar knows of a key that has lately been missed or filled. It is guarded by the lock of its Leases.
type record struct {
	waiters []*Waiter // oldest first
	// found says that the key may have a value, and filled that it has surely had one, since the last look.
	found, filled bool
	tending       bool
	stir          chan struct{} // ends the pause between looks

	knowledge
	watchUntil mono.Time            // a lease that this sidecar has granted lasts until then
	passUntil  mono.Time            // its misses aren't worth a look before then
	absent     map[uint64]mono.Time // the same for single reads, by their hash
	filledAt   mono.Time
}

// Leases is a sidecar's.
type Leases struct {
	redis  *upstream.Redis
	log    *slog.Logger
	meters meter.Finder

	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup
	warn    sync.Once

	mu      sync.Mutex
	records *simplelru.LRU[uint64, *record]
	tending int
	stats   report.Leases
}

// New returns Leases with no records. The caller must Close them.
func New(redis *upstream.Redis, log *slog.Logger, meters meter.Finder) *Leases {
	records, _ := simplelru.NewLRU[uint64, *record](maxRecords, nil) // fails only for a size below 1
	l := &Leases{redis: redis, log: log, meters: meters, records: records}
	l.ctx, l.cancel = context.WithCancel(context.Background())
	return l
}

// Close waits for the looks in flight. A lease that is held is left to lapse.
func (l *Leases) Close() {
	l.mu.Lock()
	l.cancel()
	l.mu.Unlock()
	l.running.Wait()
}

// Stats returns the counts so far.
func (l *Leases) Stats() report.Leases {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.stats
}

// Passes reports whether a miss on key is to be answered at once. read is a hash of the command.
func (l *Leases) Passes(key Key, read uint64) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	r, known := l.records.Peek(key.Hash)
	return known && mono.Now() < max(r.passUntil, r.absent[read])
}

// recordOf needs the lock.
func (l *Leases) recordOf(key Key) *record {
	r, known := l.records.Get(key.Hash)
	if !known {
		r = &record{stir: make(chan struct{}, 1)}
		l.records.Add(key.Hash, r)
	}
	return r
}

// Await returns a waiter for a miss, or nil if there are too many. wake is called once it has its verdict, and mustn't block.
func (l *Leases) Await(key Key, wake func()) *Waiter {
	l.mu.Lock()
	defer l.mu.Unlock()
	r := l.recordOf(key)
	tended := len(r.waiters) > 0 // and then the next look is soon enough
	if !tended {
		tended = l.rouse(key, r)
	}
	if !tended || len(r.waiters) == maxWaiters {
		l.stats.Failures++
		return nil
	}
	w := &Waiter{Key: key, record: r, wake: wake, since: mono.Now()}
	r.waiters = append(r.waiters, w)
	return w
}

// Claim takes a key's lease if it is free, for a reader who is going to refill the key in any case.
func (l *Leases) Claim(key Key) { l.Await(key, nil) }

// Cancel is for a waiter who has been answered in some other way.
func (l *Leases) Cancel(w *Waiter) {
	l.mu.Lock()
	defer l.mu.Unlock()
	w.wake = nil
}

// NoteAbsent is for a read that goes on missing after Filled verdicts, as one of a field that a hash lacks does.
func (l *Leases) NoteAbsent(w *Waiter, read uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	r := w.record
	if r.absent == nil || len(r.absent) == maxAbsent {
		r.absent = map[uint64]mono.Time{}
	}
	r.absent[read] = min(mono.Now().Add(absentFor), r.expiresAt)
}

// NoteFound is for a read that found a value, perhaps a stale one.
func (l *Leases) NoteFound(key Key) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if r, known := l.records.Peek(key.Hash); known {
		l.noteFound(key, r)
	}
}

// noteFound has the key's lease ended, if there is one and the key does exist. It needs the lock.
func (l *Leases) noteFound(key Key, r *record) {
	if r.leased {
		r.found = true
		l.rouse(key, r)
	}
}

// NoteWrite follows a write's reply. fills says that the key has surely had a value.
func (l *Leases) NoteWrite(key Key, fills bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !fills && !l.records.Contains(key.Hash) {
		return
	}
	r := l.recordOf(key)
	r.passUntil = 0
	r.absent = nil
	now := mono.Now()
	switch {
	case !fills:
		l.noteFound(key, r)
	case r.leased, len(r.waiters) > 0, now.Sub(r.filledAt) >= endEvery: // another sidecar's reader may have a lease
		r.filled = true
		r.filledAt = now
		l.rouse(key, r)
	}
}
