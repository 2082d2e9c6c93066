package reads

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/buffer"
	"github.com/heatsink/heatsink/cache"
	"github.com/heatsink/heatsink/internal/base/epoch"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/slot"
	"github.com/heatsink/heatsink/internal/redis/upstream"
	"github.com/heatsink/heatsink/internal/relief/meter"
)

// Options say how a key's reads are served.
type Options struct {
	// Exact has each read wait for a Check.
	Exact            bool
	MaxAge, MaxStale time.Duration
	// Writes must be told of every write to the key that goes through this process.
	Writes *epoch.Clock
	Meter  *meter.Key
}

// Key serves the reads of one hot key.
type Key struct {
	reader      *Reader
	cached      *cache.Key[*upstream.Pool, fetch]
	options     Options
	db          int
	name        string
	slot        int
	fingerprint uint64
	pttlFrame   []byte

	used         atomic.Bool           // an entry has saved Redis some work since the last registration
	oversized    atomic.Bool           // the last reply
	work         atomic.Int64          // of the last reply; 0 before the first
	longestReply atomic.Int64          // of late, fading; 0 before the first
	checkedIn    atomic.Pointer[batch] // the latest that names the key

	mu          sync.Mutex
	registered  registered // the last registration that succeeded
	registering bool
	wanted      wantedFields
	tracker     *tracker // the one that lists this key
	wasted      int      // registrations in a row that saved nothing
	skip        int      // fetches to let by before the next
	rechecks    int      // registrations that invalidations may yet cause under max_stale
	problem     string
	closed      bool
	batchers    map[batcherID]*buffer.Batcher[upstream.Receiver]
	parts       []*Key // of a split key; see parts.go
	whole       *Key   // of a part
}

// LongestReply returns the length of the longest of late, or 0 if there has been none.
func (k *Key) LongestReply() int { return int(k.longestReply.Load()) }

func (k *Key) noteReplyLength(length int) {
	longest := k.longestReply.Load()
	k.longestReply.Store(max(int64(length), longest-longest/16))
}

// NewKey starts serving a key.
func (r *Reader) NewKey(db int, name string, options Options) *Key {
	writes := options.Writes.Version
	// Past max_age a client's rights must be checked again, whatever the rule.
	options.MaxStale = min(options.MaxStale, options.MaxAge)
	if options.Exact {
		options.MaxStale = 0
		// Writes in flight don't count. A Check finds any that Redis has run, and one that Redis
		// refuses must cost nothing.
		writes = options.Writes.Finished
	}
	return &Key{
		reader: r, options: options, db: db, name: name, slot: slot.Of([]byte(name)),
		cached:      r.cache.NewKey(cache.KeyOptions{MaxStale: options.MaxStale, Writes: writes}),
		fingerprint: upstream.Fingerprint(0, []byte(name)),
		pttlFrame:   resp.Frame("PTTL", name),
		wanted:      wantedFields{total: &r.fieldBytes},
		rechecks:    maxRechecks,
		batchers:    map[batcherID]*buffer.Batcher[upstream.Receiver]{},
	}
}

// Exact reports whether the key's reads go by Find and a Check, and not by Get.
func (k *Key) Exact() bool { return k.options.Exact }

// Meter returns the one that it was given.
func (k *Key) Meter() *meter.Key { return k.options.Meter }

// Bypassed reports whether each read must reach Redis, so that a miss has its own keyspace event.
func (k *Key) Bypassed() bool {
	return k.options.Exact && k.reader.redis.EmitsKeyMisses(k.slot, k.options.MaxAge)
}

// Close stops tracking the key, and invalidates its entries.
func (k *Key) Close() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.closed = true
	k.invalidate()
	k.wanted.close()
	k.listWith(nil)
	k.watchParts(nil)
}

// Withheld says why the key's replies aren't being kept, if they aren't.
func (k *Key) Withheld() string {
	k.mu.Lock()
	defer k.mu.Unlock()
	tracker := k.registered.tracker
	switch {
	case k.problem != "":
		return k.problem
	case k.options.Exact && tracker != nil && !tracker.tracking.Load():
		return "Redis refuses CLIENT TRACKING, so heatsink wouldn't hear of a write"
	case k.oversized.Load():
		return "the reply is too large for cache.size"
	case k.wasted >= maxWasted/2 && k.options.Exact:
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

// view is the state of a key just before a fetch.
type view struct {
	cache.Terms
	tracker  *tracker
	storable bool
}

// look returns the view for a fetch of some fields that is about to be sent, and registers
// the key for the next one if need be.
func (k *Key) look(fields command.Fields) view {
	k.mu.Lock()
	defer k.mu.Unlock()
	v := view{tracker: k.registered.tracker}
	v.Version = k.cached.Version()
	v.MaxAge = k.options.MaxAge
	v.ExpiryKnown = v.tracker != nil && v.Follows(k.registered.version)
	v.Tracked = v.ExpiryKnown && v.Same(k.registered.version)
	// Where Redis refuses CLIENT TRACKING, a rule that allows staleness makes do with max_age.
	willHear := v.Tracked && v.tracker.tracking.Load()
	if k.options.Exact {
		v.storable = willHear
		k.reader.redis.RefreshAudience(k.slot, k.options.MaxAge)
	} else {
		v.storable = v.Tracked || v.ExpiryKnown && k.options.MaxStale > 0
	}

	needsRegistering := !willHear // without tracking, only asking again can tell of a new expiry
	if v.tracker == nil || v.tracker.fieldsMayExpire() {
		watchable := k.wanted.add(fields, k.options.MaxAge)
		watched := k.registered.fields.covers(fields)
		v.storable = v.storable && watchable && watched
		needsRegistering = needsRegistering || watchable && !watched
	}
	if needsRegistering {
		k.registerUnlessWasteful()
	}
	return v
}

// invalidate ends the key's entries, whatever max_stale says.
func (k *Key) invalidate() {
	k.cached.Invalidate()
	if k.whole != nil {
		k.whole.invalidate()
	}
}

// changed notes that Redis has pushed an invalidation of the key.
func (k *Key) changed() {
	k.cached.NoteChange()
	if k.whole != nil {
		k.whole.changed()
	} else {
		k.reader.invalidations.Add(1)
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.registerAfterChange()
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

// Refused reports whether Redis keeps heatsink from watching the key.
func (k *Key) Refused() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.problem != ""
}
