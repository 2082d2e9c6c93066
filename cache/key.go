package cache

import (
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"
)

const never = math.MaxInt64

// KeyOptions say how long a key's replies may be served.
type KeyOptions struct {
	// MaxStale is how old a reply may be once NoteChange has been called.
	MaxStale time.Duration
	// Writes tells of the caller's own writes to the key, which no MaxStale excuses. version must
	// grow with each, and quiet be false while one is unanswered. It may be nil.
	Writes func() (version uint64, quiet bool)
}

// Key is what a Cache knows of one key.
type Key[C comparable, M any] struct {
	cache   *Cache[C, M]
	options KeyOptions

	invalidations, changes atomic.Uint64
	expiresAt              atomic.Int64 // a reading of the clock
	expiring               sync.Mutex   // held to change expiresAt

	// recent is the entry that was last found, for as long as the store has it, or nil. Most hot keys get
	// one command over and over, and this spares it the store's lock.
	recent atomic.Pointer[Entry[C, M]]
}

// NewKey returns a key that has no entries.
func (c *Cache[C, M]) NewKey(options KeyOptions) *Key[C, M] {
	if options.Writes == nil {
		options.Writes = func() (uint64, bool) { return 0, true }
	}
	k := &Key[C, M]{cache: c, options: options}
	k.expiresAt.Store(never)
	return k
}

// Invalidate ends all of the key's entries, and those whose fetch is in flight.
func (k *Key[C, M]) Invalidate() { k.invalidations.Add(1) }

// NoteChange notes that someone else has written the key. Its entries last until they are MaxStale old.
func (k *Key[C, M]) NoteChange() { k.changes.Add(1) }

// ExpireAt notes when the key expires, and reports whether that is sooner than was known. An
// expiry is never put off, since entries may rely on the earlier one.
func (k *Key[C, M]) ExpireAt(moment time.Duration) (sooner bool) {
	k.expiring.Lock()
	defer k.expiring.Unlock()
	k.noticeExpiry()
	sooner = int64(moment) < k.expiresAt.Load()
	if sooner {
		k.expiresAt.Store(int64(moment))
	}
	return sooner
}

// noticeExpiry ends the entries of a key that has expired, before a new expiry could make
// them look alive. It needs the lock.
func (k *Key[C, M]) noticeExpiry() {
	if int64(k.cache.now()) >= k.expiresAt.Load() {
		k.Invalidate()
		k.expiresAt.Store(never)
	}
}

// Version is the state of a key at one moment.
type Version struct {
	writes  uint64 // the caller's own, and invalidations
	quiet   bool
	changes uint64
}

// Quiet reports whether none of the caller's own writes was unanswered.
func (v Version) Quiet() bool { return v.quiet }

// Follows reports whether nothing but NoteChange has happened to the key since an earlier version.
func (v Version) Follows(earlier Version) bool {
	return earlier.quiet && v.quiet && v.writes == earlier.writes
}

// Same reports whether nothing at all has.
func (v Version) Same(earlier Version) bool {
	return v.Follows(earlier) && v.changes == earlier.changes
}

// Version returns the key's state now. One must be taken just before each fetch is sent.
func (k *Key[C, M]) Version() Version {
	k.expiring.Lock()
	k.noticeExpiry()
	k.expiring.Unlock()
	return k.version()
}

func (k *Key[C, M]) version() Version {
	writes, quiet := k.options.Writes()
	return Version{writes: writes + k.invalidations.Load(), quiet: quiet, changes: k.changes.Load()}
}

// Query is a client's read of a key.
type Query[C comparable] struct {
	Client  C
	Command []byte
	// At, unless it is 0, spares Find a look at the clock. It is a reading from after the query was received.
	At time.Duration
}

func (k *Key[C, M]) idOf(query Query[C]) entryID[C, M] {
	return entryID[C, M]{key: k, client: query.Client, command: xxhash.Sum64(query.Command)}
}

// Find returns the entry that may answer a query, now or when its fetch returns, or nil.
// due says that it is near the end of its lifetime; see Entry.ClaimRefresh.
func (k *Key[C, M]) Find(query Query[C]) (e *Entry[C, M], due bool) {
	now := query.At
	if now == 0 {
		now = k.cache.now()
	}
	e = k.recent.Load()
	if !e.answers(query) || e.needsTouch(now) {
		e = k.cache.entries.touch(k.idOf(query), now)
		if !e.answers(query) {
			return nil, false
		}
	}
	now = max(now, e.sentAt) // it may have been fetched since query.At
	age := now - e.sentAt
	lifetime := e.lifetime(now)
	if age >= lifetime {
		return nil, false
	}
	return e, age >= time.Duration(float64(lifetime)*e.refreshPoint)
}

// Once is for a query that has missed. Of the callers that miss together, one runs start, and the
// others wait until it returns. start should look again, since a fetch may have landed since the
// miss, and then send a fetch and Publish it. It needn't wait for the reply.
func (k *Key[C, M]) Once(query Query[C], start func()) {
	// Callers that have seen different versions mustn't share, or one could miss its own write.
	flight := fmt.Sprintf("%p %x %v", k, xxhash.Sum64(query.Command), k.version())
	for waited := true; waited; {
		client, _, _ := k.cache.flights.Do(flight, func() (any, error) {
			start()
			return query.Client, nil
		})
		waited = client != any(query.Client) // for a fetch with another's rights, which is of no use
	}
}
