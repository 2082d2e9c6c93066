package proxy

import (
	"github.com/heatsink/heatsink/internal/pipeline"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/upstream"
	"github.com/heatsink/heatsink/internal/report"
	"github.com/heatsink/heatsink/proxy/internal/fanout"
)

// route takes one command from the client's socket to whatever answers it. It usually returns
// before the reply has come. It waits for Redis only where order demands: behind an earlier
// command that this could overtake, for a fold, or for a command about the connection.
func (c *client) route(op *pipeline.Op) {
	c.relief.Order(op)
	if c.authError != nil && !allowedUnauthenticated(op, c.authError) {
		c.rejectUnauthenticated(op)
		return
	}
	if err := c.relief.AwaitReplay(op); err != nil {
		c.transaction.Reject(err)
		return
	}

	switch {
	case c.tunnel != nil:
		c.tunnel.Send(op)
	case c.subscriber != nil && c.subscriber.Captures(op):
		c.subscriber.Pass(op)
	case c.transaction.Captures(op):
		c.transaction.Queue(op)
	case op.Spec.Control != command.NoControl:
		c.control(op)
	case op.Spec.Spread != command.OneShard:
		c.spread(op)
	default:
		c.Dispatch(op)
	}
}

// Dispatch routes an ordinary command: a mechanism for hot keys takes it, or else it goes to
// Redis as it is. Either way, the connection's queue writes the reply when its turn comes.
func (c *client) Dispatch(op *pipeline.Op) {
	if op.SpansSlots(c.Redis) {
		c.Answer(report.Local, pipeline.ReplyCrossSlot)
		return
	}
	c.noteWrite(op)
	seen := c.relief.Detect(op)
	taken := c.relief.Handle(seen)
	if taken {
		return
	}
	call, err := c.relief.Before(seen)
	if err != nil {
		c.Fail(err)
		return
	}
	if op.Spec.Is(command.Urgent) {
		c.Run(call, func() upstream.Reply { return c.jumpQueue(op.Spec, &call.Request) })
		return
	}
	c.Send(call, op.Spec.Is(command.Dedicated))
}

// Redispatch implements pipeline.Dispatcher.
func (c *client) Redispatch(op *pipeline.Op) {
	if op.Spec.Spread == command.OneShard {
		c.Dispatch(op)
	} else {
		c.spread(op)
	}
}

// Prepare is the part of Dispatch that a caller needs if it will send the op itself.
func (c *client) Prepare(op *pipeline.Op) (*pipeline.Call, error) {
	op.EachCommand(c.noteWrite)
	return c.relief.Before(c.relief.Detect(op))
}

// Offer implements pipeline.Dispatcher.
func (c *client) Offer(op *pipeline.Op) (taken bool, err error) {
	op.EachCommand(c.noteWrite)
	return c.relief.HandleTransaction(op)
}

// ShareScripts implements pipeline.Dispatcher.
func (c *client) ShareScripts(op *pipeline.Op, call *pipeline.Call) {
	c.proxy.scripts.Share(&c.Conn, op, call)
}

// noteWrite takes the client off the read lane, and remembers where it writes, for WAIT.
func (c *client) noteWrite(op *pipeline.Op) {
	if op.Spec.Is(command.Changes) {
		c.UseWriteLane()
		c.Session.NoteWrite(op.Slot)
	}
}

// spread routes a command that may need several shards.
func (c *client) spread(op *pipeline.Op) {
	// On a Cluster every key that is read is tracked anyway, so CLIENT CACHING has nothing to do.
	if op.Spec.Spread == command.OptIn && c.Redis.Cluster() && op.WellFormed() && c.tracking.TakesCaching(op.Args[2]) {
		c.Answer(report.Local, pipeline.ReplyOK)
		return
	}
	taken := fanout.Route(&c.Conn, op, c.proxy.scripts, c.proxy.cursors)
	if !taken {
		c.Dispatch(op)
	}
}

// jumpQueue runs a command that must reach a Redis that is busy or paused.
func (c *client) jumpQueue(spec *command.Spec, request *upstream.Request) upstream.Reply {
	reply := c.Redis.DoDedicated(c.UrgentIdentity(), request)
	if reply.Unknown && spec.Name == "shutdown" { // which answers by closing
		c.Drop()
	}
	return reply
}

// load makes op stand for the client's next command.
func (c *client) load(op *pipeline.Op, cmd resp.Command, following []byte) {
	op.Set(c.Redis, c.proxy.catalog.Lookup(cmd.Args, c.admitted), cmd)
	c.serial++
	op.Serial = c.serial
	op.Pipelined = len(following) > 0
	op.Following = following
	op.Repeats = 0
	op.InMulti = c.transaction.InMulti()
	c.Latest = op.Spec
}
