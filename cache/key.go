package cache

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/internal/base/epoch"
	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/slot"
	"github.com/heatsink/heatsink/internal/redis/upstream"
)

// Key is what the cache knows of one hot key.
type Key struct {
	cache            *Cache
	db               int
	name             string
	slot             int
	exact            bool // its entries are served only after a Check
	maxAge, maxStale time.Duration
	fingerprint      uint64
	pttlFrame        []byte

	// writes moves for what no max_stale excuses: a write through this process, an
	// expiry, a lost tracking connection. pushes counts what others have written.
	writes           *epoch.Clock
	pushes           atomic.Uint64
	expiresAt        atomic.Int64          // the key's, or that of the first watched field to expire
	used             atomic.Bool           // an entry has saved Redis some work since the last arming
	oversized, small atomic.Bool           // the last reply
	checkedIn        atomic.Pointer[batch] // the latest that names the key

	mu          sync.Mutex
	armed       view     // as of the last arming that succeeded
	armedFields fieldSet // whose expiries that arming learned
	wanted      wantedFields
	tracker     *tracker // the one that lists this key
	arming      bool
	wasted      int // armings in a row that saved nothing
	skip        int // fetches to let by before the next
	rechecks    int // armings that pushes may yet cause under max_stale
	problem     string
	closed      bool
	lines       map[lineID]*upstream.Line[upstream.Receiver]
	parts       []*Key // of a split key; see parts.go
	whole       *Key   // of a part
}

// view is the state of a key at one moment.
type view struct {
	writes      epoch.Stamp
	pushes      uint64
	tracker     *tracker
	expiryKnown bool
	registered  bool // the next change will be pushed, if Redis allows tracking
	storable    bool
}

// Key starts serving a key under a policy. The caller must tell writes of every
// write to it that goes through this process.
func (c *Cache) Key(db int, name string, policy config.Policy, writes *epoch.Clock) *Key {
	k := &Key{
		cache: c, db: db, name: name, slot: slot.Of([]byte(name)), writes: writes,
		fingerprint: upstream.Fingerprint(0, []byte(name)),
		pttlFrame:   resp.Frame("PTTL", name),
		maxAge:      time.Duration(c.maxAge.Load()),
		exact:       policy.Reads != config.ReadsCached,
		wanted:      wantedFields{total: &c.fieldBytes},
		rechecks:    maxRechecks,
		lines:       map[lineID]*upstream.Line[upstream.Receiver]{},
	}
	if !k.exact {
		// Past max_age a client's rights must be checked again, whatever the rule.
		k.maxStale = min(policy.MaxStale, k.maxAge)
	}
	k.expiresAt.Store(int64(mono.Never))
	return k
}

// Exact reports whether the key's reads go by Find and a Check, and not by Get.
func (k *Key) Exact() bool { return k.exact }

// Bypassed reports whether each read must reach Redis, so that a miss has its own keyspace event.
func (k *Key) Bypassed() bool { return k.exact && k.cache.redis.EmitsKeyMisses(k.slot, k.maxAge) }

// Close stops tracking the key, and voids its entries.
func (k *Key) Close() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.closed = true
	k.writes.Bump()
	k.wanted.close()
	k.listWith(nil)
	k.watchParts(nil)
}

// Withheld says why the key's replies aren't being kept, if they aren't.
func (k *Key) Withheld() string {
	k.mu.Lock()
	defer k.mu.Unlock()
	switch {
	case k.problem != "":
		return k.problem
	case k.exact && k.armed.tracker != nil && !k.armed.tracker.tracking.Load():
		return "Redis refuses CLIENT TRACKING, so heatsink wouldn't hear of a write"
	case k.oversized.Load():
		return "the reply is too large for cache.size"
	case k.wasted >= maxWasted/2 && k.exact:
		return "the key changes before a kept reply has saved anything"
	case k.wasted >= maxWasted/2:
		return "the key changes faster than it is read"
	}
	return ""
}

func (k *Key) markUsed() {
	if !k.used.Load() { // spare the cache line
		k.used.Store(true)
	}
}

// stamp reads the key's clock. An exact key ignores the writes in flight, since a
// Check finds any that Redis has run, and one that Redis refuses must cost nothing.
func (k *Key) stamp() epoch.Stamp {
	if k.exact {
		return k.writes.Finished()
	}
	return k.writes.Stamp()
}

func (k *Key) unchangedSince(earlier epoch.Stamp) bool {
	return earlier.Quiet() && k.stamp() == earlier
}

// look returns the key's state for a fetch of some fields that is about to be sent, and
// arms the key for the next one if need be.
func (k *Key) look(fields command.Fields) view {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.noticeExpiry()
	v := view{writes: k.stamp(), pushes: k.pushes.Load(), tracker: k.armed.tracker}
	v.expiryKnown = v.tracker != nil && v.writes == k.armed.writes
	v.registered = v.expiryKnown && v.pushes == k.armed.pushes
	tracked := v.registered && v.tracker.tracking.Load()
	if k.exact {
		v.storable = tracked
		k.cache.redis.RefreshAudience(k.slot, k.maxAge)
	} else {
		v.storable = v.registered || v.expiryKnown && k.maxStale > 0
	}

	needsArming := !tracked // without tracking, only asking again can tell of a new expiry
	if v.tracker == nil || v.tracker.fieldsMayExpire() {
		watchable := k.wanted.add(fields, k.maxAge)
		watched := k.armedFields.covers(fields)
		v.storable = v.storable && watchable && watched
		needsArming = needsArming || watchable && !watched
	}
	if needsArming {
		k.armUnlessWasteful()
	}
	return v
}

// noticeExpiry voids the entries of a key that has expired, before a new PTTL
// could make them look alive. Redis tells of expiries late or never.
func (k *Key) noticeExpiry() {
	if mono.Now() >= mono.Time(k.expiresAt.Load()) {
		k.writes.Bump()
		k.expiresAt.Store(int64(mono.Never))
	}
}

// changed notes a push.
func (k *Key) changed() {
	k.pushes.Add(1)
	if k.whole != nil {
		k.whole.changed()
	} else {
		k.cache.invalidations.Add(1)
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.armAfterPush()
}

func (k *Key) listWith(t *tracker) {
	if k.tracker == t {
		return
	}
	if k.tracker != nil {
		k.tracker.remove(k)
	}
	k.tracker = t
	if t != nil {
		t.add(k)
	}
}
