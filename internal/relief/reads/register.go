package reads

import (
	"github.com/heatsink/heatsink/cache"
	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/upstream"
)

const (
	// maxWasted bounds the backoff of a key that changes faster than it is read: it is
	// still registered for one fetch in 2^maxWasted, to see whether that has changed.
	maxWasted = 6
	// maxRechecks is how many invalidations in a row make a key under max_stale ask for its expiry
	// in vain. After that there is one question for each fetch, or its writers would cost what
	// max_stale is there to save.
	maxRechecks = 8
)

// registered is what a registration has established.
type registered struct {
	tracker *tracker      // nil if there has been none
	version cache.Version // the key's, when Redis began to track it
	fields  fieldSet      // whose expiries are known
}

// registration has Redis track a key, and learns its expiries: by a PTTL on the tracking
// connection, and for a hash the questions in fields.go. Redis then pushes the key's next
// change, and only that one. No client waits for it, and a key has one at a time.
type registration struct {
	registered
	key   *Key
	began cache.Version
	retry bool // try once more if a write gets in the way

	expiresAt mono.Time
	problem   string // why the fields' expiries aren't known
}

// registerUnlessWasteful is for a fetch that found the key unregistered. It needs the lock, as
// do registerAfterChange and register.
func (k *Key) registerUnlessWasteful() {
	k.skip--
	if k.skip < 0 && !k.registering {
		k.rechecks = min(k.rechecks+1, maxRechecks)
		k.register(false)
	}
}

// registerAfterChange acts at once for a key that has been worth caching, so that the next fetch
// can be stored. Under max_stale the entries outlive the change, so the question is rather
// whether the write has set an expiry.
func (k *Key) registerAfterChange() {
	switch {
	case k.registering:
	case k.options.MaxStale > 0 && k.rechecks > 0:
		k.rechecks--
		k.register(false)
	case k.options.MaxStale == 0 && k.used.Load():
		k.register(true)
	}
}

func (k *Key) register(retry bool) {
	if k.closed {
		return
	}
	used := k.used.Swap(false)
	// Under max_stale a registration outlives others' writes, but not those through this process.
	stands := k.options.MaxStale > 0 && k.problem == "" && k.cached.Version().Follows(k.registered.version)
	if used || stands {
		k.wasted = 0
	} else if k.tracker != nil {
		k.wasted = min(k.wasted+1, maxWasted)
	}
	k.registering = true
	k.skip = 1<<k.wasted - 1
	k.listWith(k.reader.trackerFor(k.reader.redis.Owner(k.slot), k.db))

	r := &registration{key: k, began: k.cached.Version(), retry: retry, expiresAt: mono.Never}
	r.tracker = k.tracker
	r.fields = k.wanted.current(k.options.MaxAge)
	r.ask(k.pttlFrame, r.takePTTL)
}

// ask sends a command on the tracking connection.
func (r *registration) ask(frame []byte, then func(reply []byte, sentAt mono.Time)) {
	sentAt := mono.Now()
	to := upstream.ReceiverFunc(func(reply upstream.Reply) { then(reply.Frame, sentAt) })
	r.key.options.Meter.Send(1)
	r.tracker.conn.Send(&upstream.Request{Frame: frame, To: to})
}

func (r *registration) takePTTL(reply []byte, sentAt mono.Time) {
	pttl, ok := resp.Int(reply)
	if !ok {
		r.fail(reply)
		return
	}
	// Invalidations come in order with this reply, so those counted so far are of earlier writes.
	r.version = r.key.cached.Version()
	r.expiresAt = sentAt.Expiry(pttl)
	r.askAboutFields()
}

func (r *registration) finish() {
	k := r.key
	k.mu.Lock()
	defer k.mu.Unlock()
	k.registering = false
	now := k.cached.Version()
	if !now.Follows(r.began) {
		if r.retry {
			k.markUsed()
			k.register(false)
		}
		return
	}
	sooner := k.cached.ExpireAt(r.expiresAt.Elapsed())
	if sooner && r.expiresAt < mono.Now().Add(k.options.MaxStale) { // an entry would have outlived it
		k.rechecks = maxRechecks
	}
	k.registered = r.registered
	k.problem = r.problem
	if !now.Same(r.version) { // an invalidation came between the questions
		k.registerAfterChange()
	}
}

func (r *registration) fail(reply []byte) {
	k := r.key
	k.mu.Lock()
	defer k.mu.Unlock()
	k.registering = false
	k.registered = registered{}
	k.invalidate()
	k.problem = "heatsink can't watch the key just now"
	if resp.HasError(reply, "NOAUTH", "NOPERM", "WRONGPASS", "NOPROTO") {
		k.problem = "Redis doesn't let heatsink's own user watch the key"
		k.reader.warnUnregistered.Do(func() {
			k.reader.log.Warn("hot reads are shared but not cached: heatsink's own user needs HELLO 3 and PTTL; see redis.url and redis.username")
		})
	}
}
