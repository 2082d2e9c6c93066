package cache

import (
	"github.com/heatsink/heatsink/internal/base/epoch"
	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/upstream"
)

const (
	// maxWasted bounds the backoff of a key that changes faster than it is read: it
	// is still armed for one fetch in 2^maxWasted, to see whether that has changed.
	maxWasted = 6
	// maxRechecks is how many pushes in a row make a key under max_stale ask for its expiry
	// in vain. After that there is one for each fetch, or its writers would cost what
	// max_stale is there to save.
	maxRechecks = 8
)

// arming registers a key with CLIENT TRACKING and learns its expiries: a PTTL, and for
// a hash the questions in fields.go. No client waits for it, and a key has one at a time.
type arming struct {
	key     *Key
	tracker *tracker
	writes  epoch.Stamp // when it began
	insist  bool        // try once more if a write gets in the way

	pushes    uint64 // when the key was registered
	fields    fieldSet
	expiresAt mono.Time
	problem   string // why the fields' expiries aren't known
}

// armUnlessWasteful arms the key for a fetch that found it unarmed. It needs the lock, as
// do armAfterPush and arm.
func (k *Key) armUnlessWasteful() {
	k.skip--
	if k.skip < 0 && !k.arming {
		k.rechecks = min(k.rechecks+1, maxRechecks)
		k.arm(false)
	}
}

// armAfterPush arms a key that has been worth caching at once, so that the next fetch can
// be stored. Under max_stale the entries outlive the push, so the question is rather
// whether the write has set an expiry.
func (k *Key) armAfterPush() {
	switch {
	case k.arming:
	case k.maxStale > 0 && k.rechecks > 0:
		k.rechecks--
		k.arm(false)
	case k.maxStale == 0 && k.used.Load():
		k.arm(true)
	}
}

func (k *Key) arm(insist bool) {
	if k.closed {
		return
	}
	used := k.used.Swap(false)
	if used || k.maxStale > 0 && k.problem == "" {
		k.wasted = 0
	} else if k.tracker != nil {
		k.wasted = min(k.wasted+1, maxWasted)
	}
	k.arming = true
	k.skip = 1<<k.wasted - 1
	k.listWith(k.cache.trackerFor(k.cache.redis.Owner(k.slot), k.db))

	a := &arming{
		key: k, tracker: k.tracker, writes: k.stamp(), insist: insist,
		fields: k.wanted.current(k.maxAge), expiresAt: mono.Never,
	}
	a.ask(k.pttlFrame, a.registered)
}

// ask sends a command on the tracking connection.
func (a *arming) ask(frame []byte, then func(reply []byte, sentAt mono.Time)) {
	sentAt := mono.Now()
	to := upstream.ReceiverFunc(func(reply upstream.Reply) { then(reply.Frame, sentAt) })
	a.tracker.link.Send(&upstream.Request{Frame: frame, To: to})
}

// registered takes the reply to PTTL.
func (a *arming) registered(reply []byte, sentAt mono.Time) {
	pttl, ok := resp.Int(reply)
	if !ok {
		a.fail(reply)
		return
	}
	// Pushes come in order with this reply, so those counted so far are older.
	a.pushes = a.key.pushes.Load()
	a.expiresAt = sentAt.Expiry(pttl)
	a.askAboutFields()
}

func (a *arming) finish() {
	k := a.key
	k.mu.Lock()
	defer k.mu.Unlock()
	k.arming = false
	if !k.unchangedSince(a.writes) {
		if a.insist {
			k.markUsed()
			k.arm(false)
		}
		return
	}
	k.noticeExpiry()
	// An expiry is never put off: older entries may show fields that weren't asked about this time.
	if a.expiresAt < mono.Time(k.expiresAt.Load()) {
		k.expiresAt.Store(int64(a.expiresAt))
		if a.expiresAt < mono.Now().Add(k.maxStale) { // an entry would have outlived it
			k.rechecks = maxRechecks
		}
	}
	k.armed = view{writes: a.writes, pushes: a.pushes, tracker: a.tracker}
	k.armedFields = a.fields
	k.problem = a.problem
	if k.pushes.Load() != a.pushes { // one came between the questions
		k.armAfterPush()
	}
}

func (a *arming) fail(reply []byte) {
	k := a.key
	k.mu.Lock()
	defer k.mu.Unlock()
	k.arming = false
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
