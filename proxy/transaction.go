package proxy

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"

	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/slot"
	"github.com/heatsink/heatsink/internal/redis/upstream"
	"github.com/heatsink/heatsink/internal/report"
)

// maxTransaction bounds the bytes of the commands between MULTI and EXEC.
const maxTransaction = 512 << 20

// queuedOverhead is about what a queued command takes besides its frame.
const queuedOverhead = 48

var (
	multiFrame, execFrame = resp.Frame("MULTI"), resp.Frame("EXEC")
	emptyTransaction      = slices.Concat(multiFrame, execFrame)
	// If DISCARD is refused, that spoils the transaction, and the EXEC ends it.
	rehearsalEnd = slices.Concat(resp.Frame("DISCARD"), emptyTransaction)

	replyQueued    = []byte("+QUEUED\r\n")
	replyAborted   = resp.Error("EXECABORT Transaction discarded because of previous errors.")
	replyCrossSlot = resp.Error("CROSSSLOT Keys in request don't hash to the same slot")
)

// transaction gathers the commands after MULTI. They go out together at EXEC, so a
// shared connection is never left inside one. Whether each is QUEUED is still for
// Redis to say: with EXEC's reply if the client has sent that too, and otherwise in
// a rehearsal, which is a transaction that is discarded.
type transaction struct {
	frames   []byte
	commands []queued
	answered int // commands of which the client has heard
	slot     int

	harmful    bool // it mustn't travel on a shared connection
	standIns   bool
	selects    bool
	identifies *command.Spec // AUTH, HELLO or SELECT, if it has one
	flags      bool
	crossSlot  bool
	aborted    bool
}

type queued struct {
	spec    *command.Spec
	start   int // in frames
	standIn standIn
}

// spoils reports whether Redis's reply to the command means that EXEC must fail.
// Those that it runs at once, only to refuse, spoil it in some versions and not others.
func (q queued) spoils(reply []byte) bool {
	return resp.IsError(reply) && q.spec.Control != command.Multi && q.spec.Control != command.Watch
}

// size may be called on nil.
func (t *transaction) size() int {
	if t == nil {
		return 0
	}
	return len(t.frames) + len(t.commands)*queuedOverhead
}

func queuedInTransaction(spec *command.Spec, cmd resp.Command) bool {
	switch spec.Control {
	case command.Exec, command.Quit, command.HTTP:
		return false
	case command.Discard, command.Reset:
		return !spec.Accepts(len(cmd.Args))
	}
	return true
}

func (c *client) multi() {
	// Were Redis to refuse MULTI later, it would run the commands one by one.
	if redis := c.proxy.redis; !redis.Holds(c.mayTransact, c.proxy.settings().Cache.MaxAge) {
		c.barrier()
		asked := redis.Asking()
		reply := c.session.Pool().RunOnAny(&upstream.Request{Frame: emptyTransaction, Extra: 1})
		// Any other failure mustn't leave what follows to run outside a transaction.
		switch reply.Frame, _ = resp.Cut(reply.Frame); {
		case reply.LockedOut() || resp.HasError(reply.Frame, "NOPERM", "NOAUTH", "ERR unknown command"):
			c.pass(reply)
			return
		case !resp.IsError(reply.Frame):
			c.mayTransact = asked
		}
	}
	c.transaction = &transaction{slot: slot.None}
	c.answer(report.Local, replyOK)
}

func (c *client) queue(spec *command.Spec, cmd resp.Command) {
	t := c.transaction
	if refusal := c.cannotQueue(spec, cmd); refusal != nil {
		c.reject(refusal)
		return
	}
	if keys := spec.Keys(nil, cmd.Args); len(keys) > 0 {
		keySlot := c.proxy.redis.SlotOf(keys[0])
		if t.slot != slot.None && t.slot != keySlot && c.proxy.redis.Cluster() {
			c.rehearse()
			t.crossSlot = true
		}
		t.slot = keySlot
	}

	q := queued{spec: spec, start: len(t.frames), standIn: standIn{frame: cmd.Frame}}
	switch {
	case !spec.Accepts(len(cmd.Args)):
	case spec.Control == command.Local:
		q.standIn = c.standIn(spec, cmd.Clone())
	case spec.Control == command.Wait: // which can't wait here, nor know of the client's writes
		q.standIn.finish = func(counts []byte) []byte { return combine(counts, counts, func(_, _ int64) int64 { return 0 }) }
	case spec.Control == command.SetFlag:
		t.flags = true
	case spec.Control == command.Identify:
		cmd := cmd.Clone()
		q.standIn.finish = func(reply []byte) []byte { return c.identified(spec, cmd, reply) }
		t.selects, t.identifies = t.selects || spec.Name == "select", spec
	}
	t.harmful = t.harmful || len(cmd.Frame) > maxSharedFrame || spec.Is(command.Dedicated) && spec.Control != command.Local
	t.standIns = t.standIns || q.standIn.finish != nil
	t.frames, q.standIn.frame = append(t.frames, q.standIn.frame...), nil
	t.commands = append(t.commands, q)
	c.routes[report.Local]++
}

// reject answers a command with an error, which spoils the transaction that it is in.
func (c *client) reject(refusal []byte) {
	if c.rehearse(); c.transaction != nil {
		c.transaction.aborted = true
	}
	c.answer(report.Local, refusal)
	c.endIfMisled(c.transaction == nil)
}

// cannotQueue returns heatsink's own refusal, if it has one.
func (c *client) cannotQueue(spec *command.Spec, cmd resp.Command) []byte {
	switch cluster := c.proxy.redis.Cluster(); {
	case c.transaction.size()+len(cmd.Frame) > maxTransaction:
		return resp.Refusal(fmt.Sprintf("the transaction is larger than %d MB", maxTransaction>>20))
	case !spec.Accepts(len(cmd.Args)):
		return nil
	case cluster && c.spansSlots(&request{Command: cmd, spec: spec, names: spec.Keys(nil, cmd.Args)}):
		return replyCrossSlot
	case cluster && spec.Spread.Wide():
		return resp.Error("CROSSSLOT " + spec.Title() + " needs every shard, so it can't be in a transaction")
	case cluster && spec.Spread == command.OneNode:
		return resp.Refusal(forOneNode(spec))
	case spec.Control == command.Declined:
		return declined(cmd)
	case spec.Is(command.NotInMulti):
		return resp.Refusal(spec.Title() + " can't be used inside MULTI")
	}
	return nil
}

// rehearse answers the queued commands that the client hasn't heard of, if any.
func (c *client) rehearse() {
	t := c.transaction
	if t == nil || t.answered == len(t.commands) {
		return
	}
	pending := t.commands[t.answered:]
	t.answered = len(t.commands)
	request := &upstream.Request{Frame: slices.Concat(multiFrame, t.frames[pending[0].start:], rehearsalEnd), Extra: len(pending) + 3, Slot: t.slot}
	pool := c.session.Pool() // never a private connection, where DISCARD would end a WATCH
	if c.barrier(); t.harmful {
		pool = c.proxy.redis.Aside(c.session.Identity())
		defer pool.Close()
	}
	reply := pool.Run(request)
	replies := slices.Collect(resp.All(reply.Frame))
	switch {
	case reply.LockedOut():
		c.pass(reply)
		return
	case len(replies) == 1:
		t.aborted, replies = true, slices.Repeat(replies, 1+len(pending))
	case resp.IsError(replies[0]): // the right to MULTI has just been revoked, so they have run
		c.proxy.redis.Everything.Bump()
		c.transaction, c.mayTransact = nil, upstream.Leave{}
	}
	for i, q := range pending {
		t.aborted = t.aborted || q.spoils(replies[1+i])
		c.outbox.put(replies[1+i])
	}
}

func (c *client) discard(spec *command.Spec, cmd resp.Command) {
	if c.rehearse(); c.transaction == nil {
		c.dispatch(spec, cmd) // for Redis to refuse
		return
	}
	c.endTransaction()
	c.answer(report.Local, replyOK)
}

// endTransaction drops a transaction that isn't going to run.
func (c *client) endTransaction() {
	c.rehearse()
	if c.transaction = nil; c.watch != nil {
		c.barrier()
		c.stopWatching(nil)
	}
}

func (c *client) exec(spec *command.Spec, cmd resp.Command) {
	t := c.transaction
	if !spec.Accepts(len(cmd.Args)) {
		c.endTransaction()
	}
	if c.transaction == nil {
		c.dispatch(spec, cmd) // for Redis to refuse
		return
	}
	if t.aborted || t.crossSlot || !c.watch.within(t.slot) {
		if c.endTransaction(); t.aborted {
			c.answer(report.Local, replyAborted)
		} else {
			c.answer(report.Local, replyCrossSlot)
		}
		return
	}

	if refusal := c.chargeQueued(t); refusal != nil {
		c.endTransaction()
		c.answer(report.Limited, refusal)
		return
	}
	if failure := c.makeQueuedPlain(t); failure != nil {
		c.endTransaction()
		c.answer(report.Local, failure)
		return
	}
	call := c.callFor(t.slot)
	if err := c.prepareTransaction(call, t); err != nil {
		c.endTransaction()
		c.fail(call, err)
		return
	}
	if c.transaction = nil; t.flags {
		c.barrier()
		c.flagged = true
		c.repin()
	}
	call.frame = slices.Concat(multiFrame, t.frames, execFrame)
	call.request.Frame, call.request.Extra = call.frame, len(t.commands)+1
	call.edit(t.outcome)
	c.latest = cmp.Or(t.identifies, spec) // whose failure would mislead the client
	switch {
	case c.watch != nil:
		c.await(call, func() upstream.Reply { return c.execWatched(&call.request) })
	case t.standIns && (c.session.Pinned() || !t.harmful): // they finish on the client's goroutine
		c.await(call, func() upstream.Reply { return c.session.Via().Run(&call.request) })
	default:
		c.send(call, t.harmful)
	}
}

func (c *client) prepareTransaction(call *call, t *transaction) error {
	var parser resp.Parser
	for _, q := range t.commands {
		cmd, _, _ := parser.Next(t.frames[q.start:]) // it has been parsed before
		r := c.sample(q.spec, cmd)
		call.noteKeys(r)
		if err := c.prepare(call, r); err != nil {
			return err
		}
	}
	if t.selects { // so its keys may be in any database
		return c.prepareGlobal(call)
	}
	return c.settleWatched()
}

// outcome turns the replies to a whole transaction into those that the client has
// yet to get.
func (t *transaction) outcome(frames []byte) []byte {
	replies := slices.Collect(resp.All(frames))
	if len(replies) == 1 { // it didn't get that far
		return append(bytes.Repeat(replyQueued, len(t.commands)-t.answered), frames...)
	}
	queueing, result := replies[1:len(replies)-1], replies[len(replies)-1]
	for i, reply := range queueing[:t.answered] {
		if t.commands[i].spoils(reply) { // although it was QUEUED in the rehearsal
			return slices.Concat(append(queueing[t.answered:], resp.Error("EXECABORT Transaction discarded because of: "+string(resp.Text(reply))))...)
		}
	}
	if results := resp.Elements(result); t.standIns && len(results) > 0 {
		result = slices.Clone(resp.Header(result))
		for i, q := range t.commands {
			if !resp.IsError(queueing[i]) {
				var one []byte
				one, results = resp.Cut(results)
				result = append(result, q.standIn.apply(one)...)
			}
		}
	}
	return slices.Concat(append(queueing[t.answered:], result)...)
}
