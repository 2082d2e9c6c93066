package relief

import (
	"hash/maphash"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/heatsink/heatsink/internal/base/epoch"
	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/pipeline"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/upstream"
	"github.com/heatsink/heatsink/internal/relief/meter"
	"github.com/heatsink/heatsink/internal/report"
)

// worthCaching is how often a read must come within max_stale to be fetched from the primary, and cached.
const worthCaching = 3

// replicaReads remembers, by hash, what decides whether a replica may answer a read.
type replicaReads struct {
	fallbacks atomic.Uint64     // reads that went to the primary after all
	writes    [4096]epoch.Clock // through this process, to the keys that the rule covers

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
	return maphash.Bytes(nameSeed, name) % uint64(len(rr.writes))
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
		seen.stamp = stamp
		seen.at = mono.Now()
	}
	return rr.seen[i].at
}

// noteRead counts a read, and returns how many times it has lately come.
func (rr *replicaReads) noteRead(frame []byte, within time.Duration) (times int) {
	hash := xxhash.Sum64(frame)
	now := mono.Now()
	rr.mu.Lock()
	defer rr.mu.Unlock()
	asked := &rr.asked[hash%uint64(len(rr.asked))]
	if asked.command != hash || now.Sub(asked.since) > within {
		asked.command = hash
		asked.since = now
		asked.times = 0
	}
	asked.times++
	return asked.times
}

// keepFromReplicas has a key read from the primary until its replicas have a write.
func (e *Engine) keepFromReplicas(call *pipeline.Call, name []byte) {
	if replicated := e.rules.Load().replicated; replicated != nil && replicated(name) > 0 {
		call.BeginWrite(&e.replicaReads.writes[e.replicaReads.indexOf(name)])
	}
}

// replicaHandler sends reads to replicas, where a rule allows that.
type replicaHandler struct{ passive }

func (replicaHandler) Handle(c *Conn, op *Op) (taken bool) {
	replica, maxStale := c.replicaFor(op, false)
	if replica == nil {
		return false
	}
	if err := c.goingToRedis(op); err != nil {
		c.Fail(err)
		return true
	}
	c.readReplica(op, replica, maxStale)
	return true
}

// replicaFor returns a replica that may answer op, or nil. cacheable says that the cache would
// take it otherwise.
func (c *Conn) replicaFor(op *Op, cacheable bool) (replica *upstream.Replica, maxStale time.Duration) {
	e := c.engine
	rules := e.rules.Load()
	random := op.Spec.Collection != nil && op.Spec.Collection.Way == command.Random
	if rules.replicated == nil || len(op.Keys) != 1 || !op.Spec.Is(command.Cacheable) && !random {
		return nil, 0
	}
	if op.mayBeSplit || c.Queue.Pending(pipeline.Script) {
		return nil, 0
	}
	if key := stateOf(op.counted[0]); key != nil && key.buffered { // under a rule that has just been removed
		return nil, 0
	}
	maxStale = rules.replicated(op.Keys[0])
	if maxStale == 0 {
		return nil, 0
	}
	if cacheable {
		times := e.replicaReads.noteRead(op.Frame, min(maxStale, e.Settings().Cache.MaxAge))
		if times >= worthCaching {
			return nil, 0
		}
	}
	since := max(e.replicaReads.writtenBy(op.Keys[0], &c.Redis.Everything), c.LastScript(), rules.since)
	return c.Redis.Replica(op.Slot, since, maxStale), maxStale
}

// readReplica falls back on the primary if the replica fails, or answers too late.
func (c *Conn) readReplica(op *Op, replica *upstream.Replica, maxStale time.Duration) {
	c.leaveUnpaced()
	call := c.newCall(op)
	call.Hazards |= pipeline.OnReplica
	c.Count(report.Replica)
	op.meterEach((*meter.Key).Divert)
	c.Queue.Reserve(call)
	pool := c.Session.Via()
	freshUntil := replica.SyncedAt().Add(maxStale)
	c.Session.SendTo(replica, &upstream.Request{Frame: call.Request.Frame, To: upstream.ReceiverFunc(func(reply upstream.Reply) {
		if resp.IsError(reply.Frame) || mono.Now() >= freshUntil {
			c.engine.replicaReads.fallbacks.Add(1)
			pool.Send(&call.Request)
			return
		}
		call.Receive(reply)
	})})
}
