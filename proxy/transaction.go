package proxy

import (
	"fmt"
	"slices"

	"github.com/heatsink/heatsink/internal/command"
	"github.com/heatsink/heatsink/internal/report"
	"github.com/heatsink/heatsink/internal/resp"
	"github.com/heatsink/heatsink/internal/slot"
	"github.com/heatsink/heatsink/internal/upstream"
)

// maxTransaction bounds the bytes of the commands between MULTI and EXEC.
const maxTransaction = 512 << 20

var (
	multiFrame, execFrame = resp.Frame("MULTI"), resp.Frame("EXEC")

	replyQueued  = []byte("+QUEUED\r\n")
	replyAborted = resp.Error("EXECABORT Transaction discarded because of previous errors.")
)

// transaction gathers the commands after MULTI. They go out together at EXEC, so
// a shared connection is never left inside one.
type transaction struct {
	frames  []byte
	specs   []*command.Spec
	alone   bool // a command is too large for a shared connection, or would block one if MULTI failed
	aborted bool
}

func queuedInTransaction(spec *command.Spec) bool {
	switch spec.Kind {
	case command.Multi, command.Exec, command.Discard, command.Reset, command.Quit, command.HTTP:
		return false
	}
	return true
}

func (c *client) multi() {
	if c.transaction != nil {
		c.answer(report.Local, resp.Error("ERR MULTI calls can not be nested"))
		return
	}
	// Were Redis to refuse MULTI later, it would run the commands one by one.
	if redis := c.proxy.redis; !redis.Holds(c.mayTransact, c.proxy.config.Cache.MaxAge) {
		asked, await := redis.Asking(), upstream.NewAwait()
		c.session.Send(&upstream.Request{Frame: slices.Concat(multiFrame, execFrame), Extra: 1, Slot: slot.None, To: await})
		if reply, _ := resp.Cut((<-await).Frame); resp.IsError(reply) {
			c.answer(report.Passed, reply)
			return
		}
		c.mayTransact = asked
	}
	c.transaction = &transaction{frames: slices.Clone(multiFrame)}
	c.answer(report.Local, replyOK)
}

func (c *client) queue(spec *command.Spec, cmd resp.Command) {
	t := c.transaction
	switch {
	case !spec.Accepts(len(cmd.Args)):
		c.rejectArity(spec)
	case spec.ClusterWide && c.proxy.redis.Cluster():
		t.aborted = true
		c.refuse(notOnCluster(spec))
	case spec.Kind >= command.Alone && spec.Kind != command.Blocking:
		t.aborted = true
		c.refuse(spec.Title() + " can't be used inside MULTI")
	case len(t.frames)+len(cmd.Frame) > maxTransaction:
		t.aborted = true
		c.refuse(fmt.Sprintf("the transaction is larger than %d MB", maxTransaction>>20))
	default:
		t.frames, t.specs = append(t.frames, cmd.Frame...), append(t.specs, spec)
		t.alone = t.alone || spec.Kind == command.Blocking || len(cmd.Frame) > maxSharedFrame
		c.answer(report.Local, replyQueued)
	}
}

func (c *client) rejectArity(spec *command.Spec) {
	if c.transaction != nil {
		c.transaction.aborted = true
	}
	c.answer(report.Local, resp.Error("ERR wrong number of arguments for '"+spec.Name+"' command"))
}

func (c *client) discard() {
	if c.transaction == nil {
		c.answer(report.Local, resp.Error("ERR DISCARD without MULTI"))
		return
	}
	c.transaction = nil
	c.answer(report.Local, replyOK)
}

func (c *client) exec() {
	t := c.transaction
	switch c.transaction = nil; {
	case t == nil:
		c.answer(report.Local, resp.Error("ERR EXEC without MULTI"))
		return
	case t.aborted:
		c.answer(report.Local, replyAborted)
		return
	}

	call := c.callFor(slot.None)
	var parser resp.Parser
	rest := t.frames[len(multiFrame):]
	for _, spec := range t.specs {
		cmd, length, _ := parser.Next(rest) // it has been parsed before
		r := c.sample(spec, cmd)
		if rest = rest[length:]; call.request.Slot == slot.None {
			call.request.Slot = c.slotOf(r)
		}
		if err := c.prepare(call, r); err != nil {
			c.abandon(call, err)
			return
		}
	}
	call.frame = slices.Concat(t.frames, execFrame)
	call.request.Frame, call.request.Extra = call.frame, len(t.specs)+1
	call.edit(execReply)
	c.send(call, t.alone)
}

// execReply picks the reply to EXEC from those to a whole transaction. The client
// was told QUEUED, so if Redis refused a command, EXEC's error gives the reason.
func execReply(replies []byte) (last []byte) {
	var refusal []byte
	for reply := range resp.All(replies) {
		if refusal == nil && last != nil && resp.IsError(last) {
			refusal = last
		}
		last = reply
	}
	if refusal != nil && resp.HasError(last, "EXECABORT") {
		return resp.Error("EXECABORT Transaction discarded because of: " + string(resp.Text(refusal)))
	}
	return last
}
