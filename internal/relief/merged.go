package relief

import (
	"github.com/cespare/xxhash/v2"

	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/pipeline"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/sock"
	"github.com/heatsink/heatsink/internal/relief/forecast"
	"github.com/heatsink/heatsink/internal/relief/merge"
)

// mergeHandler sends a hot key's like commands as one.
type mergeHandler struct {
	passive
	key *keyState
}

func (e *Engine) newMergeKey(key *keyState) *merge.Key {
	return e.merger.NewKey(key.name, merge.Options{
		MaxAge: key.settings.Cache.MaxAge, Replaces: key.replaces, Reached: key.noteReached, Meter: &key.meter,
		IncrementsChosen: key.policy.IncrementsChosen, WritesChosen: key.policy.WritesChosen,
	})
}

func (h *mergeHandler) Handle(c *Conn, op *Op) (taken bool) {
	switch {
	case op.mayBeSplit || c.Queue.Gather() != nil:
		return false
	case op.Spec.Is(command.Lua) && op.merging.How == command.NoMerge:
		return c.shareCall(op, h.key)
	case op.merging.How.Reads() && !c.readJoins(op, h.key), !h.key.merges(op.merging.How), !h.key.merge.Worthwhile():
		return false
	}
	c.submit(op, h.key, false)
	return true
}

func (h *mergeHandler) Before(_ *Conn, op *Op) error {
	if op.Spec.Control == command.Blocking {
		h.key.merge.NoteBlockingCall()
	}
	return nil
}

// merges reports whether the key's policy lets commands of a kind merge.
func (key *keyState) merges(how command.Merge) bool {
	allowed := key.merge != nil && forecast.Merges(&key.policy, how)
	if allowed && how.Reads() { // a large reply could close the write lane
		return key.reads.LongestReply() < sock.BufferSize
	}
	return allowed
}

// readJoins reports whether a read belongs in a batch. The cache does better, unless the read is among its
// client's own writes to the key, whose batch it would otherwise cut short.
func (c *Conn) readJoins(op *Op, key *keyState) bool {
	return !op.Spec.Is(command.Cacheable) || c.mergingOn&key.bit != 0
}

// submit hands a command on a hot key to the merger, which counts its route.
func (c *Conn) submit(op *Op, key *keyState, alone bool) {
	c.StayShared()
	op.accounted = key
	until := c.pace(op, key)
	call, err := c.Before(op)
	if err != nil {
		c.Fail(err)
		return
	}
	if !op.merging.How.Reads() && !op.keepsCache(key) {
		c.mergingOn |= key.bit
	}
	merged := merge.NewOperation()
	merged.Add(op.Spec, op.merging, key.merge, op.account(key))
	merged.Alone = alone
	merged.Caps = op.charged
	merged.At = c.now(op)
	merged.Load(&call.Request)
	c.takeRepeatedIncrements(op, merged, call)
	c.merge(merged, call, until)
}

// merge gives a loaded operation its place among the replies, and submits it.
func (c *Conn) merge(merged *merge.Operation, call *pipeline.Call, until mono.Time) {
	merged.Until = until
	c.Queue.Reserve(call)
	waits := c.engine.merger.Submit(c.Session, &c.submitter, merged)
	if !waits {
		c.pacing.hurried = true
	}
}

// sharedCall is the one that a client may have unanswered under pipeline.MayRerun, any number of times.
type sharedCall struct {
	key  *keyState
	hash uint64
	held *merge.CallQueue // where it waits for the beat, or nil
}

func (s *sharedCall) release() {
	if s.held != nil {
		s.held.Release()
		s.held = nil
	}
}

// mayShare reports whether the key's policy lets identical calls of a script share a reply.
func (key *keyState) mayShare(spec *command.Spec) bool {
	scripts := key.policy.Scripts
	return (scripts == config.ScriptsShared || scripts == config.ScriptsKnown && spec.Is(command.Shareable)) && spec.IsEval()
}

// shareCall takes a call of a script that may turn out to write nothing.
func (c *Conn) shareCall(op *Op, key *keyState) (taken bool) {
	if !key.mayShare(op.Spec) || c.interruptions == maxInterruptions || !key.merge.WantsCall() {
		return false
	}
	hash := xxhash.Sum64(op.Frame)
	if key != c.shared.key || hash != c.shared.hash {
		c.Await(pipeline.MayRerun)
	}
	c.StayShared()
	op.hazards |= pipeline.MayRerun
	c.pace(op, key)
	call, err := c.Before(op)
	if err != nil {
		c.Fail(err)
		return true
	}
	c.Queue.Reserve(call)
	c.shared = sharedCall{key, hash, key.merge.Share(c.Session, op.Spec, &call.Request)}
	if !c.pacing.waitsForBeat() {
		c.shared.release()
	}
	return true
}

// awaitSharedCalls keeps a command behind the client's shared calls, unless it may be one more of them.
func (c *Conn) awaitSharedCalls(op *pipeline.Op) {
	if c.Queue.Pending(pipeline.MayRerun) && xxhash.Sum64(op.Frame) != c.shared.hash {
		c.interruptions = min(c.interruptions+1, maxInterruptions)
		c.Barrier()
	}
}
