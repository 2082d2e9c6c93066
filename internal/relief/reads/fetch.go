package reads

import (
	"slices"
	"sync"

	"github.com/heatsink/heatsink/cache"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/upstream"
)

type entry = cache.Entry[*upstream.Pool, fetch]

// fetch is a read on its way to Redis. It lives in its cache entry, so that later misses can
// wait for it without blocking a goroutine.
type fetch struct {
	entry    *entry
	key      *Key
	request  upstream.Request
	spec     *command.Spec
	lane     *upstream.Pool // that it was sent on, if others may join it
	tracker  *tracker
	storable bool
	splits   Splits   // or nil
	parts    []string // that were watched
	work     int      // set before the entry is filled; see Hit.Work

	mu       sync.Mutex
	waiters  []upstream.Receiver
	answered bool
}

func (k *Key) newFetch(query cache.Query[*upstream.Pool], splits Splits) *fetch {
	args := resp.Parse(query.Command).Args
	spec := command.Lookup(args)
	var parts []string
	if splits != nil {
		parts = splits.PartsOf(k.db, k.name)
	}

	var v view
	// A check covers one shard, so a split key's exact reads only share their fetches.
	if !k.options.Exact || parts == nil {
		v = k.look(spec.Fields(args))
	}
	if !k.options.Exact && splits != nil {
		v = k.lookAtParts(v, parts)
	}
	// Package split answers on a grant that may be half of max_age old. So the reply is kept only
	// for the other half, and a revoked right still lapses within max_age.
	if parts != nil {
		v.MaxAge /= 2
	}

	e := k.cached.NewEntry(query, v.Terms)
	e.Meta = fetch{entry: e, key: k, spec: spec, tracker: v.tracker, storable: v.storable, splits: splits, parts: parts}
	f := &e.Meta
	f.request = upstream.Request{Frame: e.Command(), Slot: k.slot, Keys: k.fingerprint, To: f, Interceptor: splits}
	return f
}

// start sends the fetch, and only then offers it to others. The lock keeps a quick
// reply from being stored in between, and then overwritten.
func (f *fetch) start(session *upstream.Session, to upstream.Receiver) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.waiters = append(f.waiters, to)
	f.lane = session.Via()
	f.send(session)
	f.entry.Publish()
}

func (f *fetch) send(session *upstream.Session) {
	f.key.countFetch()
	session.SendForMany(&f.request)
}

func (k *Key) countFetch() {
	k.reader.fetches.Add(1)
	k.options.Meter.Send(1)
}

// join adds a receiver for the reply, unless it has already come. The session must be on the fetch's lane, or
// its later commands could overtake it.
func (f *fetch) join(session *upstream.Session, to upstream.Receiver) (joined bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	joined = !f.answered && f.lane == session.Via()
	if joined {
		f.waiters = append(f.waiters, to)
	}
	return joined
}

// Receive stores the reply, and passes it to all who waited.
func (f *fetch) Receive(reply upstream.Reply) {
	k := f.key
	f.work = workOf(f.spec, reply.Frame)
	k.oversized.Store(!k.reader.cache.Fits(len(reply.Frame)))
	k.work.Store(int64(f.work))
	k.noteReplyLength(len(reply.Frame))
	sameParts := f.splits == nil || slices.Equal(f.parts, f.splits.PartsOf(k.db, k.name))

	f.mu.Lock()
	// After a redirect the key was read on a shard that isn't tracking it.
	if f.storable && sameParts && !reply.Redirected && !resp.IsError(reply.Frame) {
		f.entry.Fill(reply.Frame)
	} else {
		f.entry.Discard()
	}
	waiters := f.waiters
	f.waiters = nil
	f.answered = true
	f.mu.Unlock()

	for _, to := range waiters {
		to.Receive(reply)
	}
}
