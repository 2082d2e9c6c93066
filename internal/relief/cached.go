package relief

import (
	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/internal/pipeline"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/relief/meter"
	"github.com/heatsink/heatsink/internal/relief/reads"
	"github.com/heatsink/heatsink/internal/report"
)

// cacheHandler serves a hot key's reads: after a check by default, which is in exact.go, and
// with none under reads: cached.
type cacheHandler struct {
	passive
	key *keyState
}

func (e *Engine) newCacheHandler(key *keyState) Handler {
	key.reads = e.reader.NewKey(key.db, key.name, reads.Options{
		Exact: key.policy.Reads != config.ReadsCached, MaxAge: key.settings.Cache.MaxAge, MaxStale: key.policy.MaxStale,
		Writes: key.clocks.Writes, Meter: &key.meter,
	})
	return &cacheHandler{key: key}
}

func (h *cacheHandler) Handle(c *Conn, op *Op) (taken bool) {
	if op.Spec.Is(command.CacheableByKey) {
		return c.mget(op)
	}
	if !op.Spec.Is(command.Cacheable) || c.readable(op.counted[0]) != h.key {
		return false
	}
	if h.key.buffered {
		if err := c.runBefore(h.key.handlers, op); err != nil {
			c.Fail(err)
			return true
		}
	}
	if h.key.reads.Exact() {
		c.holdRead(op, h.key)
	} else {
		h.readCached(c, op)
	}
	return true
}

func (h *cacheHandler) readCached(c *Conn, op *Op) {
	read := c.readOf(op)
	if reply := h.key.reads.Get(read); reply != nil {
		repeats := c.takeRepeatedReads(op, len(reply))
		c.engine.detector.ObserveReply(op.counted[0], h.key.db, op.Keys[0], (1+repeats)*len(reply))
		for range 1 + repeats {
			c.Answer(report.Cached, reply)
		}
		return
	}
	if err := c.goingToRedis(op); err != nil {
		c.Fail(err)
		return
	}
	if replica, maxStale := c.replicaFor(op, true); replica != nil {
		c.readReplica(op, replica, maxStale)
		return
	}
	read.Patient = c.pace(op, h.key) != 0
	call := c.newCall(op)
	c.noteOnHotKey(call, h.key)
	c.Queue.Expect(h.key.reads.LongestReply())
	c.Queue.Reserve(call)
	c.countAndRefund(op, h.key.reads.Fetch(read, call))
}

func (h *cacheHandler) Status() []Action {
	withheld := h.key.reads.Withheld()
	switch {
	case h.key.reads.Bypassed():
		return []Action{{report.Shared, "notify-keyspace-events may have m, which asks for an event for each read of a missing key; " +
			"a rule with reads: cached would save them even so"}}
	case withheld != "":
		return []Action{{report.Cached, withheld}, {Route: report.Shared}}
	case h.key.reads.Exact():
		return []Action{{Route: report.Shared}}
	}
	return []Action{{Route: report.Cached}}
}

func (h *cacheHandler) Close() bool {
	h.key.reads.Close()
	return true
}

// readable returns a key's state if the client's reads of it may be answered from memory now, or nil.
func (c *Conn) readable(counted *countedKey) *keyState {
	if counted == nil || !counted.Hot() || c.Queue.Pending(pipeline.Script) {
		return nil
	}
	key := counted.State()
	if key.reads == nil || !key.priorWritesDone() || key.reads.Bypassed() {
		return nil
	}
	if key.reads.Exact() || !c.mayBeOn(key) { // a check waits for earlier commands by itself
		return key
	}
	// Another client's write could reach Redis before this one's earlier command does. That would show the
	// write, and an answer from memory now would take it back.
	if c.interruptions == maxInterruptions {
		return nil
	}
	c.interruptions++
	c.Barrier()
	return key
}

// noteOnHotKey is for a call that is going to Redis.
func (c *Conn) noteOnHotKey(call *pipeline.Call, key *keyState) {
	call.Hazards |= pipeline.OnHotKey
	c.onHotKeys |= key.bit
}

// mayBeOn reports whether the client may have a command on a key unanswered.
func (c *Conn) mayBeOn(key *keyState) bool {
	if c.onHotKeys&key.bit != 0 && !c.Queue.Pending(pipeline.OnHotKey) {
		c.onHotKeys = 0
	}
	return c.onHotKeys&key.bit != 0
}

func (c *Conn) readOf(op *Op) reads.Read {
	alone := !op.Pipelined && c.held.isEmpty() && c.pacing.until == 0
	read := reads.Read{Session: c.Session, Frame: op.Frame, At: c.now(op), After: c.LastScript(), Alone: alone}
	if op.mayBeSplit {
		read.Splits = c.engine.splits
	}
	return read
}

// goingToRedis is for a handler that has taken an op, and finds that it must send it after all.
func (c *Conn) goingToRedis(op *Op) error {
	c.keepBehindReads(op.Slot)
	err := c.charge(op)
	if err != nil {
		op.meterEach((*meter.Key).Divert)
	}
	return err
}
