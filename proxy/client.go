package proxy

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"sync/atomic"

	"github.com/heatsink/heatsink/internal/base/guard"
	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/slot"
	"github.com/heatsink/heatsink/internal/redis/sock"
	"github.com/heatsink/heatsink/internal/redis/upstream"
	"github.com/heatsink/heatsink/internal/report"
)

// client is one connection. Its goroutine reads a batch of commands and sends each
// on its way without waiting for replies, which the outbox puts back in order.
type client struct {
	proxy   *Proxy
	socket  *sock.Conn
	session *upstream.Session
	outbox  outbox
	parser  resp.Parser
	share   share
	input   holding
	leaving atomic.Bool // no further command is to run
	listing listing

	current    request
	latest     *command.Spec
	serial     uint64 // of the current command
	ended      bool   // the client will send no more
	pipelining bool   // more bytes came with the current command
	prepaid    bool   // the current command is a part of one that has been charged to its limit
	scratch    []byte
	routes     [report.Routes]uint32 // not yet added to the proxy's

	admitted bool   // Redis would take this connection's commands
	barred   []byte // its reply if it wouldn't
	skipping int    // commands until CLIENT REPLY SKIP is over

	// What Redis would keep for the connection. Most clients have none of it.
	transaction   *transaction
	mayTransact   upstream.Leave // to run MULTI and EXEC
	watch         *watch
	tracking      atomic.Pointer[tracking]
	flagged       bool
	touchedAt     mono.Time
	listener      *listener
	hearsMessages atomic.Bool // it has a subscription, or may just have been told so
	tunnel        *upstream.Stream
	blocked       atomic.Pointer[blocked]
	written       written

	// Some commands can take effect after a later one of the same session.
	// Each is set when one is sent, and cleared by a barrier.
	sentToParts   bool // a salted increment
	sentToGate    bool // one on a key that may be split
	sentToReplica bool // a read
	mayReread     bool // an MGET that is partly cached
	queuedHot     bool // a command on a hot key may not have left the session
	debts         debts
	unwritten     unwritten

	held          *heldReads // or nil
	interruptions int        // the checks that this batch has waited for between other commands

	// Unanswered commands that later ones mustn't slip past by skipping Redis.
	scripts  atomic.Int32
	scriptAt atomic.Int64 // when the last was answered, as a mono.Time
	fences   atomic.Int32 // on a counter that may be deferred or salted
}

func newClient(p *Proxy, socket *sock.Conn) (c *client, err error) {
	c = &client{proxy: p, socket: socket}
	if c.session, err = p.redis.NewSession((*privateWatcher)(c)); err != nil {
		return nil, err
	}
	c.share.budget = &p.budget
	c.input.share, c.outbox.unread.share = &c.share, &c.share
	c.outbox.init(socket)
	c.listing.init(p.ticks.Load())
	return c, nil
}

func (c *client) serve() {
	if guard.Run(c.proxy.log, func() error { c.converse(); return nil }) != nil {
		c.abandon()
		c.session.Release() // what it holds counts as writes in flight until it is answered
	}
	c.dropState()
	c.outbox.close()
	c.input.set(0)
	c.session.Close()
	_ = c.socket.Close() // nothing is left to do about a failure
}

// converse returns when the client's last command has been answered.
func (c *client) converse() {
	if !c.shakeHands() || !c.greet() {
		return
	}
	err := c.socket.Consume(c.handle)
	// Redis would have run all that a client sent before it left.
	if c.outbox.lagging && c.proxy.draining.Err() == nil {
		c.ended = true
		_, failure := c.handle(c.socket.Unused())
		err = cmp.Or(failure, err)
	}
	if malformed, ok := errors.AsType[resp.ProtocolError](err); ok {
		c.outbox.put(resp.Error("ERR " + malformed.Error()))
	}
	c.leaving.Store(true)
	c.abandonBlocked()
	c.barrier()
}

// shakeHands reports whether the client has completed TLS, if that is needed.
func (c *client) shakeHands() bool {
	encrypted, ok := c.socket.Conn.(*tls.Conn)
	if !ok {
		return true
	}
	ctx, cancel := context.WithTimeout(c.proxy.draining, lingerLimit)
	defer cancel()
	err := encrypted.HandshakeContext(ctx)
	if err != nil && !errors.Is(err, io.EOF) { // which is a health check
		c.proxy.warnings.handshake.warn(c.proxy.log, "a client failed the TLS handshake", "client", c.socket.RemoteAddr().String(), "error", err)
	}
	return err == nil
}

// handle takes whatever has been read. Behind a blocking command, or while the
// client is behind with its replies, it takes nothing; it is offered the same bytes
// again when that is over.
func (c *client) handle(data []byte) (used int, err error) {
	defer func() { c.endBatch(len(data) - used) }()
	if c.outbox.newBatch = true; !c.admitted {
		c.checkAdmission()
	}
	for c.blocked.Load() == nil && !c.leaving.Load() {
		if c.outbox.lagging && !c.ended && c.outbox.pause(len(data)-used) {
			break
		}
		cmd, length, err := c.parser.Next(data[used:])
		if length == 0 {
			if err = cmp.Or(err, c.checkSize(len(data)-used)); err != nil {
				c.leaving.Store(true)
				used = len(data) // and no longer held
			}
			return used, err
		}
		if used += length; len(cmd.Args) == 0 {
			continue
		}
		c.pipelining, c.serial = used < len(data), c.serial+1
		if c.route(cmd); c.skipping > 0 {
			c.skipped()
		}
		if c.outbox.crowded && c.blocked.Load() == nil {
			c.finishReads(false)
			c.session.Release()
			c.commit()
			c.outbox.awaitRoom()
		}
	}
	return used, nil
}

func (c *client) endBatch(unparsed int) {
	c.finishReads(false)
	c.interruptions = 0
	c.rehearse()
	if unparsed > 0 && !c.outbox.lagging {
		c.share.moved()
	}
	c.input.set(c.sizeOf(unparsed) + c.transaction.size() + c.watch.size())
	if c.session.Pinned() {
		c.keepStateAlive()
	}
	for route, n := range c.routes {
		if n > 0 {
			c.proxy.routes[route].Add(uint64(n))
			c.routes[route] = 0
		}
	}
	c.listing.note(c.latest, c.proxy.ticks.Load())
	c.current.forget()
	c.session.Pause()
	c.commit()
	c.debts.failed = nil
	c.outbox.Flush()
}

// hangUp ends the connection once the commands that have begun are answered. Any
// goroutine may call it, and drop too.
func (c *client) hangUp() {
	c.leaving.Store(true)
	c.socket.StopReading()
}

// drop ends the connection, and lets go of its replies.
func (c *client) drop() {
	c.leaving.Store(true)
	c.outbox.drop()
}

// abandon is drop, without waiting for Redis to answer what the client has sent.
func (c *client) abandon() {
	c.leaving.Store(true)
	c.outbox.abandon()
}

// barrier waits until all of the client's earlier commands have been answered.
func (c *client) barrier() {
	c.finishReads(false)
	c.session.Release()
	c.commit()
	c.outbox.awaitEmpty()
	c.sentToParts, c.sentToGate, c.sentToReplica, c.mayReread = false, false, false, false
}

// answer replies to the current command without Redis.
func (c *client) answer(route report.Route, frame []byte) {
	c.routes[route]++
	c.outbox.put(frame)
}

func (c *client) refuse(reason string) {
	c.answer(report.Local, resp.Refusal(reason))
	c.endIfMisled(true)
}

// endIfMisled hangs up if a command such as SELECT or WATCH has failed without Redis
// refusing it. Nothing that is pipelined behind it may run as if it had never been
// sent, and with Redis itself the connection would have been lost.
func (c *client) endIfMisled(failed bool) {
	if failed && c.latest.Is(command.Shapes) {
		c.hangUp()
	}
}

// pass answers the current command with a reply that the client's goroutine waited for.
func (c *client) pass(reply upstream.Reply) {
	c.answerWith(c.callFor(slot.None), func() upstream.Reply { return reply })
}
