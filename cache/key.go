package cache

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/internal/epoch"
	"github.com/heatsink/heatsink/internal/mono"
	"github.com/heatsink/heatsink/internal/resp"
	"github.com/heatsink/heatsink/internal/slot"
	"github.com/heatsink/heatsink/internal/upstream"
)

// maxWasted bounds the backoff of a key that changes faster than it is read: it
// is still armed for one fetch in 2^maxWasted, to see whether that has changed.
const maxWasted = 6

// Key is what the cache knows of one hot key.
type Key struct {
	cache            *Cache
	db               int
	name             string
	slot             int
	shareOnly        bool
	maxAge, maxStale time.Duration
	fingerprint      uint64

	// writes moves for what no max_stale excuses: a write through this process, an
	// expiry, a lost tracking connection. pushes counts what others have written.
	writes    *epoch.Clock
	pushes    atomic.Uint64
	expiresAt atomic.Int64
	used      atomic.Bool // a read was saved since the last arming
	oversized atomic.Bool

	mu      sync.Mutex
	armed   view     // as of the last PTTL that succeeded
	tracker *tracker // the one that lists this key
	arming  bool
	wasted  int // armings in a row that saved no read
	skip    int // fetches to let by before the next
	problem string
	closed  bool
	lines   map[lineID]*upstream.Line[upstream.Receiver]
	parts   []*Key // of a split key; see parts.go
	whole   *Key   // of a part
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
	maxAge := time.Duration(c.maxAge.Load())
	k := &Key{
		cache: c, db: db, name: name, slot: slot.Of([]byte(name)), writes: writes,
		fingerprint: upstream.Fingerprint(0, []byte(name)), maxAge: maxAge,
		shareOnly: policy.Reads == config.ReadsShared,
		// Past max_age a client's rights must be checked again, whatever the rule.
		maxStale: min(policy.MaxStale, maxAge),
		lines:    map[lineID]*upstream.Line[upstream.Receiver]{},
	}
	k.expiresAt.Store(int64(mono.Never))
	return k
}

// Close stops tracking the key.
func (k *Key) Close() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.closed = true
	k.listWith(nil)
	k.watchParts(nil)
}

// Withheld says why the key's replies aren't being cached, if they aren't.
func (k *Key) Withheld() string {
	k.mu.Lock()
	defer k.mu.Unlock()
	switch {
	case k.shareOnly:
		return "the rule says reads: shared"
	case k.problem != "":
		return k.problem
	case k.oversized.Load():
		return "the reply is too large for cache.size"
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

// look returns the key's state for a fetch that is about to be sent, and arms the
// key for the next one if need be.
func (k *Key) look() view {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.noticeExpiry()
	v := view{writes: k.writes.Stamp(), pushes: k.pushes.Load(), tracker: k.armed.tracker}
	v.expiryKnown = v.tracker != nil && v.writes == k.armed.writes
	v.registered = v.expiryKnown && v.pushes == k.armed.pushes
	v.storable = v.registered || v.expiryKnown && k.maxStale > 0

	// Without tracking, only asking again can tell of a new expiry.
	if !v.registered || !v.tracker.tracking.Load() {
		if k.skip--; k.skip < 0 {
			k.arm(false)
		}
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

// arm registers the key and asks for its expiry. No client waits for this. If
// insist is set and a write gets in the way, it tries once more.
func (k *Key) arm(insist bool) {
	if k.arming || k.closed {
		return
	}
	if k.used.Swap(false) || k.maxStale > 0 && k.problem == "" {
		k.wasted = 0
	} else if k.tracker != nil {
		k.wasted = min(k.wasted+1, maxWasted)
	}
	k.arming, k.skip = true, 1<<k.wasted-1
	k.listWith(k.cache.trackerFor(k.cache.redis.Owner(k.slot), k.db))

	t, writes, sentAt := k.tracker, k.writes.Stamp(), mono.Now()
	t.link.Send(&upstream.Request{Frame: resp.Frame("PTTL", k.name), To: upstream.ReceiverFunc(func(reply upstream.Reply) {
		k.mu.Lock()
		defer k.mu.Unlock()
		k.arming = false
		pttl, ok := resp.Int(reply.Frame)
		switch {
		case !ok:
			k.failedToArm(reply.Frame)
		case k.writes.Unchanged(writes):
			k.noticeExpiry()
			k.expiresAt.Store(int64(sentAt.Expiry(pttl)))
			// Pushes come in order with this reply, so those counted so far are older.
			k.armed, k.problem = view{writes: writes, pushes: k.pushes.Load(), tracker: t}, ""
		case insist:
			k.markUsed()
			k.arm(false)
		}
	})})
}

func (k *Key) failedToArm(reply []byte) {
	k.armed = view{}
	k.writes.Bump()
	k.problem = "heatsink can't watch the key just now"
	if resp.HasError(reply, "NOAUTH", "NOPERM", "WRONGPASS", "NOPROTO") {
		k.problem = "Redis doesn't let heatsink's own user watch the key"
		k.cache.warnUnarmed.Do(func() {
			k.cache.log.Warn("hot reads are shared but not cached: heatsink's own user needs HELLO 3 and PTTL; see redis.url and redis.username")
		})
	}
}

// changed notes a push. A key that has been worth caching is armed again at once,
// so that the next fetch can be stored.
func (k *Key) changed() {
	if k.pushes.Add(1); k.whole != nil {
		k.whole.changed()
	} else {
		k.cache.invalidations.Add(1)
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.maxStale == 0 && k.used.Load() {
		k.arm(true)
	}
}

func (k *Key) listWith(t *tracker) {
	if k.tracker == t {
		return
	}
	if k.tracker != nil {
		k.tracker.remove(k)
	}
	if k.tracker = t; t != nil {
		t.add(k)
	}
}
