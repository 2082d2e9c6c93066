package proxy

import (
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/upstream"
	"github.com/heatsink/heatsink/internal/report"
)

// maxSharedFrame is the least that proto-max-bulk-len can be. A larger command
// might make Redis close the connection, so it travels on one of its own.
const maxSharedFrame = 1 << 20

// route sends one command on its way.
func (c *client) route(cmd resp.Command) {
	spec := c.proxy.commands.lookup(cmd.Args, c.admitted)
	if c.mayReread || c.sentToReplica && !spec.Is(command.Reads) {
		c.barrier()
	}
	if c.held != nil && !dispatched(spec) {
		c.finishReads(true)
	}
	replaying := c.proxy.replay.Pending()
	switch c.latest = spec; {
	case c.barred != nil && c.turnAway(spec, cmd):
	case replaying != nil && c.awaitReplay(replaying, spec, cmd):
	case c.tunnel != nil:
		c.routes[report.Passed]++
		c.tunnel.Write(cmd.Frame)
	case c.listener != nil && c.listener.captures(spec, cmd):
		c.listener.pass(spec, cmd)
	case c.transaction != nil && queuedInTransaction(spec, cmd):
		c.queue(spec, cmd)
	case spec.Control != command.NoControl:
		c.aboutConnection(spec, cmd)
	case spec.Spread != command.OneShard && (c.proxy.redis.Cluster() || c.splitsByKey(spec, cmd.Args)) && c.spread(spec, cmd):
	default:
		c.dispatch(spec, cmd)
	}
}

// dispatched reports whether a command, or each of its parts, is sure to go by dispatch.
func dispatched(spec *command.Spec) bool {
	return !spec.Is(command.Dedicated) && (spec.Spread == command.OneShard || spec.Spread.ByKey())
}

// dispatch routes a command that one shard can answer on any connection.
func (c *client) dispatch(spec *command.Spec, cmd resp.Command) {
	r := c.sample(spec, cmd)
	if c.spansSlots(r) {
		c.answer(report.Local, replyCrossSlot)
		return
	}
	if failure := c.meetSplits(r); failure != nil {
		c.answer(report.Local, failure)
		return
	}
	relievable := len(cmd.Frame) <= maxSharedFrame && !c.holdsState()
	if relievable && r.cacheable() && c.readHot(r) {
		return
	}
	if relievable && spec.Is(command.CacheableByKey) && c.readSomeHot(r) {
		return
	}
	if c.held != nil {
		c.keepBehindReads(c.slotOf(r))
	}
	if relievable && spec.Is(command.Increments) && !r.gated && c.incrementHot(r) {
		return
	}
	if !c.overLimit(r) && !c.readReplica(r, false) {
		c.forward(r)
	}
}

// forward passes a command to Redis as it is.
func (c *client) forward(r *request) {
	call := c.prepared(r)
	switch {
	case call == nil:
	case r.spec.Is(command.Urgent):
		c.await(call, func() upstream.Reply { return c.jumpQueue(r.spec, &call.request) })
	default:
		c.send(call, r.spec.Is(command.Dedicated) || len(r.Frame) > maxSharedFrame)
	}
}

// send sends a call on the client's usual connection, or alone on a new one if it
// could harm others on that.
func (c *client) send(call *call, harmful bool) {
	if harmful && !c.session.Pinned() {
		c.await(call, func() upstream.Reply { return c.proxy.redis.Alone(c.session.Identity(), &call.request) })
		return
	}
	c.routes[report.Passed]++
	call.inOrder = !c.proxy.redis.Cluster()
	c.outbox.expect(call)
	c.session.Queue(&call.request)
}

// await answers a call with what run returns, once all earlier ones are answered.
func (c *client) await(call *call, run func() upstream.Reply) {
	c.barrier()
	c.answerWith(call, run)
}

func (c *client) answerWith(call *call, run func() upstream.Reply) {
	c.routes[report.Passed]++
	c.outbox.expect(call)
	to, reply := call.request.To, run()
	to.Receive(reply)
	c.endIfMisled(reply.Failed)
}

// jumpQueue runs a command that must reach a Redis that is busy or paused.
func (c *client) jumpQueue(spec *command.Spec, request *upstream.Request) upstream.Reply {
	reply := c.proxy.redis.Alone(c.urgentIdentity(), request)
	if reply.Unknown && spec.Name == "shutdown" { // which answers by closing
		c.drop()
	}
	return reply
}

// urgentIdentity leaves out the database, since a busy Redis refuses SELECT.
func (c *client) urgentIdentity() upstream.Identity {
	identity := c.session.Identity()
	identity.DB = 0
	return identity
}
