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
	"github.com/heatsink/heatsink/internal/report"
)

const (
	// maxRecords bounds the keys that are remembered. Past it, the oldest is forgotten.
	maxRecords = 16384
	// maxTending bounds those that Redis is being asked about, and maxWaiters the readers of each. Past either, a
	// miss is answered at once.
	maxTending, maxWaiters = 4096, 65536

	// Between looks there is an eighth of the time waited so far, within these.
	minPoll, maxPoll = 2 * time.Millisecond, 40 * time.Millisecond
	// unleasedFor is how long misses pass, with no look, on a key that is never filled or can't be leased.
	unleasedFor = time.Second
	// presentFor is the same for a key that exists. It is short, since the key could be deleted.
	presentFor = 250 * time.Millisecond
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
	verdict atomic.Uint32
}

// Verdict changes only once.
func (w *Waiter) Verdict() Verdict { return Verdict(w.verdict.Load()) }

// record is what a sidecar knows of a key that has lately been missed. It is guarded by the lock of its Leases.
type record struct {
	waiters []*Waiter // oldest first
	// found says that the key may have a value, and filled that it has surely had one, since the last look.
	found, filled bool
	tending       bool
	stir          chan struct{} // ends the pause between looks

	leased    bool      // Redis may have a lease on it
	expiresAt mono.Time // of the key, when it last existed
	passUntil mono.Time // its misses aren't worth a look before then
}

// Leases is a sidecar's.
type Leases struct {
	redis *upstream.Redis
	log   *slog.Logger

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
func New(redis *upstream.Redis, log *slog.Logger) *Leases {
	records, _ := simplelru.NewLRU[uint64, *record](maxRecords, nil) // fails only for a size below 1
	l := &Leases{redis: redis, log: log, records: records}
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

// Passes reports whether a miss on key is to be answered at once.
func (l *Leases) Passes(key Key) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	r, known := l.records.Peek(key.Hash)
	return known && mono.Now() < r.passUntil
}

// Await returns a waiter for a miss, or nil if there are too many. wake is called once it has its verdict, and mustn't block.
func (l *Leases) Await(key Key, wake func()) *Waiter {
	l.mu.Lock()
	defer l.mu.Unlock()
	r, known := l.records.Get(key.Hash)
	if !known {
		r = &record{stir: make(chan struct{}, 1)}
		l.records.Add(key.Hash, r)
	}
	started := l.start(key, r)
	if !started || len(r.waiters) == maxWaiters {
		l.stats.Failures++
		return nil
	}
	w := &Waiter{Key: key, record: r, wake: wake}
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

// NotePresent follows a Filled verdict after which the read still missed, as one of a hash's absent field does.
func (l *Leases) NotePresent(w *Waiter) {
	l.mu.Lock()
	defer l.mu.Unlock()
	w.record.passUntil = min(mono.Now().Add(presentFor), w.record.expiresAt)
}

// NoteFound is for a read that found a value, perhaps a stale one.
func (l *Leases) NoteFound(key Key) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if r, known := l.records.Peek(key.Hash); known {
		l.review(key, r, false)
	}
}

// NoteWrite follows a write's reply. fills says that the key has surely had a value.
func (l *Leases) NoteWrite(key Key, fills bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	r, known := l.records.Peek(key.Hash)
	if !known {
		return
	}
	r.passUntil = 0
	l.review(key, r, fills)
}
