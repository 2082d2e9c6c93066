package proxy

import (
	"errors"
	"sync/atomic"

	"github.com/heatsink/heatsink/internal/report"
	"github.com/heatsink/heatsink/internal/resp"
	"github.com/heatsink/heatsink/internal/sock"
	"github.com/heatsink/heatsink/internal/upstream"
)

// errHangUp ends a connection once its earlier replies have been written.
var errHangUp = errors.New("hanging up")

// client is one connection. Its goroutine reads a batch of commands and sends each
// on its way without waiting for replies, which the outbox puts back in order.
type client struct {
	proxy   *Proxy
	socket  *sock.Conn
	session *upstream.Session
	outbox  outbox
	parser  resp.Parser
	share   share

	current    request
	pipelining bool // more bytes came with the current command
	input      holding
	scratch    []byte
	routes     [report.Routes]uint32 // not yet added to the proxy's

	name        []byte
	transaction *transaction
	mayTransact upstream.Leave // to run MULTI and EXEC
	admitted    bool           // Redis would take this connection's commands
	barred      []byte         // its reply if it wouldn't

	// Two kinds of command can take effect after a later one of the same session.
	// Each is set when one is sent, and cleared by a barrier.
	sentToParts bool // a salted increment
	mayReread   bool // an MGET that is partly cached
	debts       debts
	queuedHot   bool // a command on a hot key may not have left the session

	// Unanswered commands that later ones mustn't slip past by skipping Redis.
	scripts  atomic.Int32
	scriptAt atomic.Int64 // when the last was answered, as a mono.Time
	fences   atomic.Int32 // on a counter that may be deferred or salted
}

func newClient(p *Proxy, socket *sock.Conn, session *upstream.Session) *client {
	c := &client{proxy: p, socket: socket, session: session}
	c.share.budget = &p.budget
	c.input.share, c.outbox.unread.share = &c.share, &c.share
	c.outbox.init(socket)
	return c
}

func (c *client) serve() {
	err := c.socket.Consume(c.handle)
	if malformed, ok := errors.AsType[resp.ProtocolError](err); ok {
		c.outbox.put(resp.Error("ERR " + malformed.Error()))
	}
	c.barrier()
	c.outbox.close()
	c.input.set(0)
	c.session.Close()
	_ = c.socket.Close() // nothing is left to do about a failure
}

// handle takes whatever one read brought.
func (c *client) handle(data []byte) (used int, err error) {
	defer func() { c.endBatch(len(data) - used) }()
	if !c.admitted {
		c.checkAdmission()
	}
	for !c.socket.Aborted() {
		command, length, err := c.parser.Next(data[used:])
		if length == 0 {
			return used, err
		}
		if used += length; len(command.Args) == 0 {
			continue
		}
		c.pipelining = used < len(data)
		if err := c.route(command); err != nil {
			return used, err
		}
		if c.outbox.crowded {
			c.session.Release()
			c.outbox.awaitRoom()
		}
	}
	return used, errHangUp
}

func (c *client) endBatch(unparsed int) {
	if c.transaction != nil {
		unparsed += len(c.transaction.frames)
	}
	c.input.set(unparsed)
	c.debts.failed = nil
	for route, n := range c.routes {
		if n > 0 {
			c.proxy.routes[route].Add(uint64(n))
			c.routes[route] = 0
		}
	}
	c.current.forget()
	c.session.Pause()
	c.outbox.Flush()
}

// barrier waits until all of the client's earlier commands have been answered.
func (c *client) barrier() {
	c.session.Release()
	c.outbox.awaitEmpty()
	c.sentToParts, c.mayReread = false, false
}

// answer replies to the current command without Redis.
func (c *client) answer(route report.Route, frame []byte) {
	c.routes[route]++
	c.outbox.put(frame)
}

func (c *client) refuse(reason string) { c.answer(report.Local, resp.Refusal(reason)) }
