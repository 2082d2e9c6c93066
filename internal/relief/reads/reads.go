// Package reads joins package cache to Redis. It answers the reads of hot keys from memory,
// and lets the reads that it can't answer share one fetch.
//
//  1. A reply is fetched on the connection of the client's identity, so Redis has checked the rights.
//  2. It is stored only if its key was registered before the read was sent: with CLIENT
//     TRACKING, by a PTTL that also told its expiry. See register.go.
//  3. Unless a rule says reads: cached, it is served only after a check has shown that no
//     invalidation is on its way. See check.go.
package reads

import (
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/cache"
	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/redis/upstream"
	"github.com/heatsink/heatsink/internal/report"
)

// checksPerTimeout makes a read give up on its check after this part of redis.timeout.
const checksPerTimeout = 10

// Reader serves the reads of all hot keys.
type Reader struct {
	redis *upstream.Redis
	log   *slog.Logger
	cache *cache.Cache[*upstream.Pool, fetch]

	fieldBytes atomic.Int64 // of all keys' wantedFields

	mu       sync.Mutex
	trackers map[trackerID]*tracker

	warnUntracked, warnUnregistered sync.Once
	invalidations, fetches, checks  atomic.Uint64
}

// New returns a Reader whose cache holds up to size bytes.
func New(redis *upstream.Redis, size int, log *slog.Logger) *Reader {
	return &Reader{redis: redis, log: log, cache: cache.New[*upstream.Pool, fetch](cache.Options{Size: size}), trackers: map[trackerID]*tracker{}}
}

// Resize changes the size of the cache.
func (r *Reader) Resize(size int) { r.cache.Resize(size) }

// Tick frees entries older than maxAge, keeps the tracking connections alive, and ends the wait
// for checks that are overdue. Call it a few times a second.
func (r *Reader) Tick(maxAge time.Duration) {
	r.cache.Sweep(maxAge)
	now := mono.Now()
	r.mu.Lock()
	defer r.mu.Unlock()
	for id, t := range r.trackers {
		if id.shard.Gone() {
			t.conn.Close()
			delete(r.trackers, id)
		} else {
			t.keepAlive(now)
			t.checks.giveUpIfOverdue(now, r.redis.Timeout()/checksPerTimeout)
		}
	}
}

// Stats returns the counts so far.
func (r *Reader) Stats() report.Cache {
	stored := r.cache.Stats()
	return report.Cache{
		Entries: stored.Entries, Bytes: stored.Bytes, Evictions: stored.Evictions,
		Invalidations: r.invalidations.Load(), Fetches: r.fetches.Load(), Checks: r.checks.Load(),
	}
}
