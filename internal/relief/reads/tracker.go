package reads

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/upstream"
)

// pingEvery keeps Redis from closing a quiet tracking connection, and shows when
// one has died in silence.
const pingEvery = time.Second

var pingFrame = resp.Frame("PING")

// trackerID has the database because a push doesn't, and PTTL needs it.
type trackerID struct {
	shard *upstream.Shard
	db    int
}

// tracker is a connection on which Redis tells of changes to the registered keys.
type tracker struct {
	reader   *Reader
	conn     *upstream.Conn
	tracking atomic.Bool
	pinging  atomic.Bool
	// syncedAt is a mono.Time: whatever was written before it has been pushed.
	syncedAt atomic.Int64
	pingedAt mono.Time // by keepAlive

	hpttl  atomic.Uint32 // see fields.go
	checks checks

	mu   sync.Mutex
	keys map[string]*Key
}

func (r *Reader) trackerFor(shard *upstream.Shard, db int) *tracker {
	r.mu.Lock()
	defer r.mu.Unlock()
	id := trackerID{shard, db}
	if r.trackers[id] == nil {
		t := &tracker{reader: r, keys: map[string]*Key{}}
		t.conn = r.redis.Watch(shard, db, t)
		r.trackers[id] = t
	}
	return r.trackers[id]
}

func (t *tracker) add(k *Key) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.keys[k.name] = k
}

func (t *tracker) remove(k *Key) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.keys, k.name)
}

// Connected implements upstream.Watcher.
func (t *tracker) Connected(refusal string) {
	t.hpttl.Store(hpttlUntried) // the server may have been upgraded
	t.tracking.Store(refusal == "")
	if refusal != "" {
		t.reader.warnUntracked.Do(func() {
			t.reader.log.Warn("Redis refuses CLIENT TRACKING, so exact reads only share their fetches, and under reads: cached others' writes may show as late as cache.max_age", "error", refusal)
		})
	}
}

// Pushed implements upstream.Watcher.
func (t *tracker) Pushed(frame []byte) {
	kind, names := resp.Cut(resp.Elements(frame))
	if len(names) == 0 || string(resp.Text(kind)) != "invalidate" {
		return
	}
	if resp.IsNull(names) { // a flush
		t.invalidateAll()
	}
	for name := range resp.All(resp.Elements(names)) {
		t.mu.Lock()
		k := t.keys[string(resp.Text(name))]
		t.mu.Unlock()
		if k != nil {
			k.changed()
		}
	}
}

// Disconnected implements upstream.Watcher.
func (t *tracker) Disconnected() { t.invalidateAll() }

func (t *tracker) invalidateAll() {
	t.mu.Lock()
	keys := slices.Collect(maps.Values(t.keys))
	t.mu.Unlock()
	for _, k := range keys {
		k.invalidate()
	}
	t.reader.invalidations.Add(uint64(len(keys)))
}

// syncedSince reports whether all that was written before moment has been pushed.
// If that isn't known, it finds out for next time.
func (t *tracker) syncedSince(moment mono.Time) bool {
	if mono.Time(t.syncedAt.Load()) > moment {
		return true
	}
	if t.tracking.Load() {
		t.ping()
	}
	return false
}

func (t *tracker) keepAlive(now mono.Time) {
	t.mu.Lock()
	watching := len(t.keys) > 0
	t.mu.Unlock()
	if watching && t.tracking.Load() && now.Sub(t.pingedAt) >= pingEvery {
		t.pingedAt = now
		t.ping()
	}
}

func (t *tracker) ping() {
	alreadyPinging := t.pinging.Swap(true)
	if alreadyPinging {
		return
	}
	sentAt := mono.Now()
	t.conn.Send(&upstream.Request{Frame: pingFrame, To: upstream.ReceiverFunc(func(reply upstream.Reply) {
		if !resp.IsError(reply.Frame) {
			t.syncedAt.Store(int64(sentAt))
		}
		t.pinging.Store(false)
	})})
}
