package pipeline

import (
	"errors"

	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/slot"
	"github.com/heatsink/heatsink/internal/redis/upstream"
	"github.com/heatsink/heatsink/internal/report"
)

// These are the ways to answer the command being routed. Each counts it once, by its route.

// Replies that several handlers give.
var (
	ReplyOK        = []byte("+OK\r\n")
	ReplyQueued    = []byte("+QUEUED\r\n")
	ReplyAborted   = resp.Error("EXECABORT Transaction discarded because of previous errors.")
	ReplyCrossSlot = resp.Error("CROSSSLOT Keys in request don't hash to the same slot")
)

// ForOneNode is the refusal of a command that is meant for a node which the client can't name.
func ForOneNode(spec *command.Spec) error {
	return errors.New("this " + spec.Title() + " command is for one node of the Cluster; send it to that node directly")
}

// Decline is the reply to a command whose Control is command.Declined.
func Decline(op *Op) []byte {
	return resp.Error("ERR unknown subcommand '" + string(op.Args[1]) + "'. Try CLIENT HELP.")
}

// Count notes the route of the command being routed.
func (c *Conn) Count(route report.Route) { c.CountIn(c.Queue.next.gather, route) }

// CountRepeats is Count for repeats that have been taken.
func (c *Conn) CountRepeats(route report.Route, repeats int) { c.routes[route] += uint32(repeats) }

// Uncounted routes a command that the client hasn't sent.
func (c *Conn) Uncounted(route func()) {
	counts := c.routes
	route()
	c.routes = counts
}

// Answer replies without Redis.
func (c *Conn) Answer(route report.Route, frame []byte) {
	c.Count(route)
	c.Queue.Put(frame)
}

// Refusal is an error that has its own reply.
type Refusal struct {
	Route report.Route
	Frame []byte
}

func (r *Refusal) Error() string { return string(resp.Text(r.Frame)) }

// Refuse returns a Refusal for a reply, or nil for none.
func Refuse(frame []byte) error {
	if frame == nil {
		return nil
	}
	return &Refusal{report.Local, frame}
}

// RefusalOf returns err if it is a Refusal, or else gives it as an error of heatsink's own.
func RefusalOf(err error) *Refusal {
	if refusal, ok := errors.AsType[*Refusal](err); ok {
		return refusal
	}
	return &Refusal{report.Local, resp.Refusal(err.Error())}
}

// Fail replies with an error.
func (c *Conn) Fail(err error) {
	refusal := RefusalOf(err)
	c.Answer(refusal.Route, refusal.Frame)
	if !upstream.IsRefusal(refusal.Frame) {
		c.CloseIfStateUnknown()
	}
}

// CloseIfStateUnknown follows a command that failed without Redis refusing it. If that was one such
// as SELECT or WATCH, it hangs up: nothing that is pipelined behind it may run as if it had never
// been sent, and with Redis itself the connection would have been lost.
func (c *Conn) CloseIfStateUnknown() {
	if c.Latest.Is(command.Shapes) {
		c.HangUp()
	}
}

// Send sends a call on the client's lane. If dedicated says that it could harm others there, or it
// is oversized, it gets a connection of its own, and Send waits for the reply.
func (c *Conn) Send(call *Call, dedicated bool) {
	switch pinned := c.Session.Pinned(); {
	case call.inReadBuffer && pinned:
		c.Run(call, func() upstream.Reply { return c.Session.Via().Run(&call.Request) })
		return
	case (call.inReadBuffer || dedicated) && !pinned:
		c.Run(call, func() upstream.Reply { return c.Session.RunAlone(&call.Request, !dedicated) })
		return
	}
	c.borrowIfHeavy()
	c.Count(report.Passed)
	call.inOrder = !c.Redis.Cluster() && call.Acks == 0
	c.Queue.Reserve(call)
	c.Session.Queue(&call.Request)
}

// Run answers a call with what run returns, once all earlier ones are answered.
func (c *Conn) Run(call *Call, run func() upstream.Reply) {
	c.Barrier()
	c.runNow(call, run)
}

// Pass replies with what Redis said to something that the caller sent, and waited for.
func (c *Conn) Pass(reply upstream.Reply) {
	c.runNow(c.EmptyCall(), func() upstream.Reply { return reply })
}

func (c *Conn) runNow(call *Call, run func() upstream.Reply) {
	c.Count(report.Passed)
	c.Queue.Reserve(call)
	to := call.Request.To // which sending the request replaces
	c.Queue.setAwaiting(true)
	reply := run()
	c.Queue.setAwaiting(false)
	to.Receive(reply)
	if reply.Failed {
		c.CloseIfStateUnknown()
	}
}

// Ask sends a keyless command after the client's earlier ones, and returns the reply. It answers nothing.
func (c *Conn) Ask(frame []byte) upstream.Reply {
	c.Barrier()
	return c.Session.Do(&upstream.Request{Frame: frame, Slot: slot.None})
}

// UrgentIdentity is for a command that must reach a busy Redis. It leaves out the database,
// since a busy Redis refuses SELECT.
func (c *Conn) UrgentIdentity() upstream.Identity {
	identity := c.Session.Identity()
	identity.DB = 0
	return identity
}

// LocalCommand is one that heatsink answers for itself, such as CLIENT ID, without granting
// anything. Redis gets a harmless form of it, and so checks the client's rights and the syntax.
type LocalCommand struct {
	// Frame is the harmless form.
	Frame []byte
	// Finish does the real work, and makes the client's reply from Redis's, unless that is an
	// error. It may be nil.
	Finish func(reply []byte) []byte
}

// Reply returns the client's reply, given Redis's.
func (l LocalCommand) Reply(reply []byte) []byte {
	if l.Finish == nil || resp.IsError(reply) {
		return reply
	}
	return l.Finish(reply)
}

// Always returns a LocalCommand's Finish that has one reply.
func Always(reply []byte) func([]byte) []byte { return func([]byte) []byte { return reply } }
