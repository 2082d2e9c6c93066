// Package cache answers the reads of hot keys from memory, and lets reads that
// it can't answer share one fetch.
//
//  1. An entry is a raw reply, found by key, identity and the whole command. It
//     was fetched on that identity's connection, so Redis has checked the rights.
//  2. It is stored only if its key was armed before the read was sent: registered
//     with CLIENT TRACKING, by a PTTL that also told its expiry.
//  3. It is served only while no write to the key through this process has begun
//     since then, the key hasn't expired, and the entry is younger than its
//     lifetime: cache.max_age, or just max_stale once a push has come.
//  4. Unless a rule says reads: cached, it is served only after a check has shown
//     that no push is on its way; see check.go.
//
// Nothing visits entries to invalidate them. Each remembers the key's clocks, and
// is void when they have moved on.
package cache

import (
	"log/slog"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/redis/upstream"
	"github.com/heatsink/heatsink/internal/report"
)

// checksPerTimeout makes a read give up on its check after this part of redis.timeout.
const checksPerTimeout = 10

// Cache holds the replies for all hot keys.
type Cache struct {
	redis   *upstream.Redis
	log     *slog.Logger
	maxAge  atomic.Int64 // a time.Duration, for the keys to come
	entries *store
	flights singleflight.Group

	fieldBytes atomic.Int64 // of all keys' wantedFields

	mu       sync.Mutex
	trackers map[trackerID]*tracker

	warnUntracked, warnUnarmed     sync.Once
	invalidations, fetches, checks atomic.Uint64
}

// New returns an empty cache.
func New(redis *upstream.Redis, settings config.Cache, log *slog.Logger) *Cache {
	c := &Cache{redis: redis, log: log, entries: newStore(settings.Size), trackers: map[trackerID]*tracker{}}
	c.Configure(settings)
	return c
}

// Configure changes the settings. A Key keeps the max_age that it began with.
func (c *Cache) Configure(settings config.Cache) {
	c.maxAge.Store(int64(settings.MaxAge))
	c.entries.resize(settings.Size)
}

// Tick frees old entries, keeps the tracking connections alive, and ends the wait for
// checks that are overdue. Call it a few times a second.
func (c *Cache) Tick() {
	now := mono.Now()
	c.entries.sweep(now.Add(-time.Duration(c.maxAge.Load())))

	c.mu.Lock()
	defer c.mu.Unlock()
	for id, t := range c.trackers {
		if id.shard.Gone() {
			t.link.Close()
			delete(c.trackers, id)
		} else {
			t.keepAlive(now)
			t.checks.giveUpIfOverdue(now, c.redis.Timeout()/checksPerTimeout)
		}
	}
}

// Stats returns the cache's counts.
func (c *Cache) Stats() report.Cache {
	stats := c.entries.stats()
	stats.Invalidations, stats.Fetches = c.invalidations.Load(), c.fetches.Load()
	stats.Checks = c.checks.Load()
	return stats
}

// refreshPoint picks the part of its lifetime after which an entry is fetched
// again, at random so that a fleet of sidecars doesn't do so together.
func refreshPoint() float64 { return 0.7 + 0.2*rand.Float64() }
