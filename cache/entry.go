package cache

import (
	"bytes"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/upstream"
)

// entry is a fetch, and then its reply. It enters the store as soon as it has
// been sent, so that later misses can wait for it without blocking a goroutine.
type entry struct {
	id      entryID
	request upstream.Request
	view              // of the key, just before the fetch was sent
	sentAt  mono.Time // ages count from here
	size    int       // guarded by the store
	gate    Gate      // or nil
	parts   []string  // that were watched
	spec    *command.Spec
	work    int // set before reply; see Hit.Work

	refreshPoint float64
	refreshing   atomic.Bool
	reply        atomic.Pointer[[]byte] // set only if it may be served again

	mu       sync.Mutex
	waiters  []upstream.Receiver
	answered bool
}

// lifetime returns the age up to which e may be served as things stand.
func (e *entry) lifetime(now mono.Time) time.Duration {
	k := e.id.key
	maxAge := k.maxAge
	if e.parts != nil { // the client's rights may have been checked half of it earlier
		maxAge /= 2
	}
	switch {
	case !k.unchangedSince(e.writes):
		return 0
	case e.expiryKnown && now >= mono.Time(k.expiresAt.Load()):
		return 0
	case k.pushes.Load() == e.pushes && (e.registered || e.reply.Load() == nil):
		return maxAge
	}
	return min(k.maxStale, maxAge)
}

// wait adds a receiver for the reply, unless it has already come.
func (e *entry) wait(to upstream.Receiver) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	if !e.answered {
		e.waiters = append(e.waiters, to)
	}
	return !e.answered
}

// Receive stores the reply, and passes it to all who waited.
func (e *entry) Receive(reply upstream.Reply) {
	k, store := e.id.key, e.id.key.cache.entries
	fits := store.fits(len(reply.Frame))
	e.work = workOf(e.spec, reply.Frame)
	k.oversized.Store(!fits)
	k.small.Store(e.work == 1)
	watched := e.gate == nil || slices.Equal(e.parts, e.gate.PartsOf(k.db, k.name))

	e.mu.Lock()
	// Nothing is pushed for a key that was read from a slot's new home.
	if e.storable && fits && watched && !reply.Redirected && !resp.IsError(reply.Frame) {
		frame := bytes.Clone(reply.Frame)
		e.reply.Store(&frame)
		store.put(e, len(frame))
	} else {
		store.drop(e)
	}
	waiters := e.waiters
	e.waiters, e.answered = nil, true
	e.mu.Unlock()

	for _, to := range waiters {
		to.Receive(reply)
	}
}
