package proxy

import (
	"hash/maphash"
	"sync"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/heatsink/heatsink/internal/base/epoch"
	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/upstream"
	"github.com/heatsink/heatsink/internal/report"
)

// worthCaching is how often a read must come within max_stale to be fetched from the primary, and cached.
const worthCaching = 3

// replicaReads remembers, by hash, what decides whether a replica may answer a read.
type replicaReads struct {
	writes [4096]epoch.Clock // through this process, to the keys that the rule covers

	mu sync.Mutex
	// When each clock was first seen as it now is, which is after its last write was answered.
	seen [4096]struct {
		stamp epoch.Stamp
		at    mono.Time
	}
	asked [4096]struct {
		command uint64
		since   mono.Time
		times   int
	}
}

func (rr *replicaReads) indexOf(name []byte) uint64 {
	return maphash.Bytes(coldSeed, name) % uint64(len(rr.writes))
}

// writtenBy returns a moment by which this process's writes to a key had all been answered.
func (rr *replicaReads) writtenBy(name []byte, everything *epoch.Clock) mono.Time {
	i := rr.indexOf(name)
	stamp := rr.writes[i].Stamp() + everything.Stamp()
	if !stamp.Quiet() {
		return mono.Never
	}
	rr.mu.Lock()
	defer rr.mu.Unlock()
	if seen := &rr.seen[i]; seen.stamp != stamp {
		seen.stamp, seen.at = stamp, mono.Now()
	}
	return rr.seen[i].at
}

// repeats reports whether a read is coming often enough to be worth caching.
func (rr *replicaReads) repeats(frame []byte, within time.Duration) bool {
	hash, now := xxhash.Sum64(frame), mono.Now()
	rr.mu.Lock()
	defer rr.mu.Unlock()
	asked := &rr.asked[hash%uint64(len(rr.asked))]
	if asked.command != hash || now.Sub(asked.since) > within {
		asked.command, asked.since, asked.times = hash, now, 0
	}
	asked.times++
	return asked.times >= worthCaching
}

// keepFromReplicas has a key read from the primary until its replicas have a write.
func (p *Proxy) keepFromReplicas(call *call, name []byte) {
	if replicated := p.rules.Load().replicated; replicated != nil && replicated(name) > 0 {
		call.begin(&p.replicaReads.writes[p.replicaReads.indexOf(name)])
	}
}

// readReplica sends a read to a replica, and reports whether it did. cacheable says that the cache
// would take it otherwise.
func (c *client) readReplica(r *request, cacheable bool) bool {
	p := c.proxy
	rules := p.rules.Load()
	random := r.spec.Collection != nil && r.spec.Collection.Way == command.Random
	if rules.replicated == nil || r.gated || !r.cacheable() && (!random || len(r.names) != 1) {
		return false
	}
	if c.scripts.Load() > 0 || c.holdsState() || len(r.Frame) > maxSharedFrame {
		return false
	}
	maxStale := rules.replicated(r.names[0])
	if maxStale == 0 || cacheable && p.replicaReads.repeats(r.Frame, min(maxStale, p.settings().Cache.MaxAge)) {
		return false
	}
	if state := stateOf(r.keys[0]); state != nil && state.kept { // under a rule that has just been removed
		return false
	}
	since := max(p.replicaReads.writtenBy(r.names[0], &p.redis.Everything), mono.Time(c.scriptAt.Load()), rules.since)
	replica := p.redis.Replica(c.slotOf(r), since, maxStale)
	if replica == nil {
		return false
	}
	call, pool, freshUntil := c.newCall(r), c.session.Pool(), replica.SyncedAt().Add(maxStale)
	c.sentToReplica = true
	c.routes[report.Replica]++
	c.outbox.expect(call)
	c.session.SendTo(replica, &upstream.Request{Frame: call.frame, To: upstream.ReceiverFunc(func(reply upstream.Reply) {
		if resp.IsError(reply.Frame) || mono.Now() >= freshUntil {
			p.replicaFallbacks.Add(1)
			pool.Send(&call.request)
			return
		}
		call.Receive(reply)
	})})
	return true
}
