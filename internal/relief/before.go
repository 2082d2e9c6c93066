package relief

import (
	"hash/maphash"
	"runtime"
	"slices"

	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/internal/base/epoch"
	"github.com/heatsink/heatsink/internal/pipeline"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/upstream"
	"github.com/heatsink/heatsink/internal/relief/meter"
)

// Before does all that must come before an op is sent to Redis as it is, and returns its call.
// Every such op comes this way, whoever sends it: an ordinary command, WATCH, BLPOP or a transaction.
//
//  1. It is charged to its limit, and its keys are released if they are split.
//  2. A write is counted as in flight. Until it is answered, its keys aren't served from the cache,
//     nor their increments combined. Its facts may spare them either.
//  3. Each hot key's handlers ready it. So it waits until its keys hold their deferred and salted increments.
func (c *Conn) Before(op *Op) (*pipeline.Call, error) {
	if !op.paced {
		c.leaveUnpaced()
	}
	c.keepBehindReads(op.Slot)
	if op.hazards&pipeline.MayRerun == 0 {
		c.Await(pipeline.MayRerun)
	}
	if err := c.runBefore(c.engine.rules.Load().before, op); err != nil {
		op.meterEach((*meter.Key).Divert)
		return nil, err
	}
	call := c.newCall(op)
	var err error
	if op.Transaction != nil {
		err = c.beforeTransaction(op, call)
	} else {
		err = c.beforeCommand(op, call)
	}
	if err != nil {
		call.Cancel()
		op.meterEach((*meter.Key).Divert)
		return nil, err
	}
	if op.goesAlone() {
		op.meterEach((*meter.Key).Send)
	}
	if call.Request.Script { // only now is it sure to be sent
		c.Dispatcher.ShareScripts(op.Op, call)
	}
	return call, nil
}

func (c *Conn) beforeCommand(op *Op, call *pipeline.Call) error {
	if op.disturbs() {
		call.Attempt = pipeline.Attempt{Pool: c.Session.Pool(), Spec: op.Spec}
		if err := c.dryRunIfRefusedBefore(op, call.Attempt); err != nil {
			return err
		}
	}
	if op.Spec.Is(command.ListsKeys) {
		call.Edit(func(reply []byte) []byte { return hideKeys(reply, c.Redis.Names.Start()) })
	}
	if op.Spec.Control == command.Blocking {
		c.countWriteOnReply(op, call)
		return c.readyKeys(op, call, false)
	}
	return c.readyKeys(op, call, op.Spec.Is(command.Writes))
}

func (c *Conn) beforeTransaction(exec *Op, call *pipeline.Call) error {
	t := exec.Transaction
	var op Op
	first := true
	for queued := range t.Commands {
		c.detect(&op, queued)
		op.accounted = exec.accounted
		if first {
			op.meterTransaction(op.goesAlone())
			op.witness(call)
		}
		first = false
		if op.goesAlone() {
			op.meterEach((*meter.Key).Send)
		}
		call.Include(queued)
		if err := c.readyKeys(&op, call, op.Spec.Is(command.Writes)); err != nil {
			return err
		}
	}
	if t.Selects { // so its keys may be in any database
		return c.readyAllKeys(call)
	}
	// The increments that were acknowledged since WATCH must count as the changes that they are.
	for db, name := range t.Watched {
		if err := c.flushKey(stateOf(c.engine.detector.Find(db, name))); err != nil {
			return err
		}
	}
	return nil
}

// readyKeys takes steps 2 and 3 for one of a call's commands.
func (c *Conn) readyKeys(op *Op, call *pipeline.Call, writes bool) error {
	if err := c.readyUnnamedKeys(op.Spec, call); err != nil {
		return err
	}
	c.requireAcks(op, call)
	for i, name := range op.Keys {
		key := stateOf(op.counted[i])
		if writes {
			c.noteLeasedWrite(call, op.Spec, name)
		}
		switch {
		case !writes:
		case i == 0 && key != nil && op.keepsCache(key):
			c.engine.keepFromReplicas(call, name)
			if op.merging.How == command.Expiry { // which shows the client no value
				continue
			}
		case i == 0:
			key = c.engine.beginWrite(call, c.Session.DB(), name, key, op)
		default:
			key = c.engine.beginWrite(call, c.Session.DB(), name, key, nil)
		}
		if err := c.readyKey(key, op, call); err != nil {
			return err
		}
	}
	if !writes {
		return nil
	}
	if otherDB, name, ok := op.Spec.OtherDatabase(op.Args); ok {
		return c.readyKey(c.engine.beginWrite(call, otherDB, name, nil, nil), op, call)
	}
	return nil
}

// requireAcks gives a call the strictest acks among the keys that it writes.
func (c *Conn) requireAcks(op *Op, call *pipeline.Call) {
	acked := c.engine.rules.Load().acked
	if acked == nil || !op.Spec.Is(command.Writes) {
		return
	}
	for _, name := range op.Keys {
		if acks := acked(name); call.Acks != config.AcksAll && (acks == config.AcksAll || acks > call.Acks) {
			call.Acks = acks
		}
	}
}

// readyKey may be given nil, for a key that is cold.
func (c *Conn) readyKey(key *keyState, op *Op, call *pipeline.Call) error {
	if key == nil {
		return nil
	}
	if shadow := key.shadow; shadow != nil && key.mayShare(op.Spec) {
		call.AfterWrite(shadow.noteRefusal)
	}
	err := c.runBefore(key.handlers, op)
	call.Hazards |= op.hazards
	c.noteOnHotKey(call, key)
	return err
}

// readyUnnamedKeys is for a command that can reach beyond the keys that it names.
func (c *Conn) readyUnnamedKeys(spec *command.Spec, call *pipeline.Call) error {
	if !spec.Is(command.ChangesRights | command.WritesAll | command.WritesUnnamed | command.ReadsUnnamed) {
		return nil
	}
	if spec.Is(command.ChangesRights) {
		call.BeginWrite(&c.Redis.Everything)
		return nil
	}
	if spec.Is(command.WritesAll) {
		return c.readyAllKeys(call)
	}
	call.Hazards |= pipeline.OnCounter
	if spec.Is(command.WritesUnnamed) {
		call.Hazards |= pipeline.Script
	}
	if err := c.FlushCounters(); err != nil {
		return err
	}
	if !spec.Is(command.ReadsUnnamed) {
		return nil
	}
	return c.flushOthersCounters()
}

func (c *Conn) readyAllKeys(call *pipeline.Call) error {
	call.BeginWrite(&c.Redis.Everything)
	call.Hazards |= pipeline.OnCounter
	return c.flushAll()
}

// countWriteOnReply is step 2 for a blocking command. Were it counted while it waits, an idle
// worker would keep its keys out of the cache.
func (c *Conn) countWriteOnReply(op *Op, call *pipeline.Call) {
	db := c.Session.DB()
	names := make([][]byte, len(op.Keys))
	for i, name := range op.Keys {
		names[i] = slices.Clone(name)
	}
	call.Request.To = upstream.ReceiverFunc(func(reply upstream.Reply) {
		if !resp.IsNull(reply.Frame) {
			for _, name := range names {
				c.engine.beginWrite(call, db, name, nil, nil)
			}
		}
		call.Receive(reply)
	})
}

// coldWrites counts the unanswered writes to keys that have no state, by hash. A
// key that turns hot can't be served until those that began before are over.
type coldWrites [8192]epoch.Clock

var nameSeed = maphash.MakeSeed()

func (w *coldWrites) of(name []byte) *epoch.Clock {
	return &w[maphash.Bytes(nameSeed, name)%uint64(len(w))]
}

// beginWrite counts a write: in the key's state, which it returns, or else as a cold one. key is the
// state that the key had a moment ago, or nil. op is nil unless this is its first key.
func (e *Engine) beginWrite(call *pipeline.Call, db int, name []byte, key *keyState, op *Op) *keyState {
	e.keepFromReplicas(call, name)
	for {
		if key != nil {
			counted := key.beginWrite(call)
			if counted {
				key.beginOverwrite(call, op)
				return key
			}
			runtime.Gosched() // the detector is about to drop the state, or to keep it after all
		}
		// Count the write first, and look for a state second. A new state is published first,
		// and looks at this count second. So at least one of the two sees the other.
		cold := e.coldWrites.of(name)
		cold.Begin()
		key = stateOf(e.detector.Find(db, name))
		if key == nil {
			call.AdoptWrite(cold)
			return nil
		}
		cold.End()
	}
}
