// Package cache keeps the replies to reads of hot keys, in an LRU that is bounded by bytes,
// and lets the clients that miss together share one fetch.
//
//  1. An entry is found by its key, its client and the whole command. So one client is
//     never given a reply that was fetched with another's rights.
//  2. It remembers the key's Version from just before its fetch was sent. Nothing visits
//     entries to invalidate them: one is invalid as soon as the key's version has moved on.
//  3. It is served only until the key expires, and while it is younger than its lifetime.
//     That is MaxAge, or just MaxStale once someone else is known to have changed the key.
//
// The package has no socket. The caller fetches, and tells each Key what it learns.
package cache

import (
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/heatsink/heatsink/internal/base/mono"
)

// Options are a Cache's.
type Options struct {
	// Size bounds the bytes of all entries.
	Size int
	// Now reads a monotonic clock, as the time since any fixed moment. It may be nil.
	Now func() time.Duration
}

// Cache holds the replies for any number of keys. C tells clients with different rights apart,
// and M is whatever the caller wants to keep with each entry.
type Cache[C comparable, M any] struct {
	now     func() time.Duration
	entries *store[C, M]
	flights singleflight.Group
}

// New returns an empty Cache.
func New[C comparable, M any](options Options) *Cache[C, M] {
	if options.Now == nil {
		options.Now = mono.Elapsed
	}
	c := &Cache[C, M]{now: options.Now, entries: newStore[C, M](options.Size)}
	c.Resize(options.Size)
	return c
}

// Resize changes Options.Size. It takes effect as replies are stored.
func (c *Cache[C, M]) Resize(size int) { c.entries.resize(size) }

// Fits reports whether a reply is small enough to be stored, and leave room for others.
func (c *Cache[C, M]) Fits(size int) bool { return c.entries.fits(size) }

// Sweep frees the memory of entries that haven't been used lately, and are older than maxAge.
func (c *Cache[C, M]) Sweep(maxAge time.Duration) { c.entries.sweep(c.now() - maxAge) }

// Stats are a Cache's counts.
type Stats struct {
	Entries, Bytes int
	Evictions      uint64
}

// Stats returns the counts so far.
func (c *Cache[C, M]) Stats() Stats { return c.entries.stats() }
