package proxy

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"math"
	"time"

	"github.com/heatsink/heatsink/internal/base/guard"
	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/pipeline"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/sock"
	"github.com/heatsink/heatsink/internal/relief"
	"github.com/heatsink/heatsink/proxy/internal/arrival"
	"github.com/heatsink/heatsink/proxy/internal/blocking"
	"github.com/heatsink/heatsink/proxy/internal/clientlist"
	"github.com/heatsink/heatsink/proxy/internal/pubsub"
	"github.com/heatsink/heatsink/proxy/internal/tracking"
	"github.com/heatsink/heatsink/proxy/internal/transaction"
	"github.com/heatsink/heatsink/proxy/internal/tunnel"
)

const (
	handshakeTimeout = 30 * time.Second
	// argumentOverhead is about what it takes to keep track of one argument.
	argumentOverhead = 64
)

// client is one connection. Its goroutine reads a batch of commands and routes each in turn.
// The queue in its Conn puts the replies back in order.
type client struct {
	pipeline.Conn
	proxy   *Proxy
	relief  relief.Conn
	listing clientlist.Client
	seat    arrival.Seat
	parser  resp.Parser
	skipper resp.Skipper // of a command that is too large
	serial  uint64       // of its latest command

	ended     bool   // the client will send no more
	skipping  uint8  // commands until CLIENT REPLY SKIP is over
	admitted  bool   // Redis would take this connection's commands
	authError []byte // its reply if it wouldn't

	// What Redis would keep for the connection. Most clients have none of it.
	transaction transaction.State
	tracking    tracking.State
	waiter      blocking.Waiter
	subscriber  *pubsub.Subscriber // or nil
	tunnel      *tunnel.Tunnel     // or nil
	touchedAt   mono.Time
}

// newClient also lists it.
func newClient(p *Proxy, socket *sock.Conn) (*client, error) {
	c := &client{proxy: p}
	session, err := p.redis.NewSession(&c.Conn, &c.tracking)
	if err != nil {
		return nil, err
	}
	c.Init(socket, p.redis, session)
	if err := p.arrivals.Join(&c.seat, &c.Conn); err != nil {
		session.Close()
		return nil, err
	}
	c.Dispatcher = c
	p.relief.Attach(&c.relief, &c.Conn, &c.listing)
	c.transaction.Init(&c.Conn, c, p.multis)
	c.tracking.Init(&c.listing)
	p.clients.Add(&c.listing, &c.Conn)
	return c, nil
}

func (c *client) serve() {
	err := guard.Run(c.proxy.log, func() error {
		c.converse()
		return nil
	})
	if err != nil {
		c.Abandon()
		c.Session.Flush() // what it holds counts as writes in flight until it is answered
	}
	c.seat.Leave()
	c.dropState()
	c.Close()
	c.proxy.clients.Remove(&c.listing)
}

// converse returns when the client's last command has been answered.
func (c *client) converse() {
	if err := c.shakeHands(); err != nil {
		return
	}
	// Like Redis, deny a client without waiting for its first command.
	if refusal := c.checkOrigin(); isDenial(refusal) {
		c.Queue.Put(refusal)
		return
	}

	c.finish(c.Socket.Consume(c.handle))
}

// finish follows the last read, which ended with err.
func (c *client) finish(err error) {
	c.seat.Leave()
	err = cmp.Or(c.handleRest(), err)
	c.relief.StopLeasing()
	if malformed, ok := errors.AsType[resp.ProtocolError](err); ok {
		c.Queue.Put(resp.Error("ERR " + malformed.Error()))
	}
	if errors.Is(err, sock.ErrNoRoom) {
		c.Queue.Put(resp.Refusal(c.tooLarge("the pipeline").Error()))
	}
	c.Finish()
}

// handleRest follows the end of the client's input. Redis would have run all that came before
// that, up to a command that has to wait.
func (c *client) handleRest() error {
	c.ended = true
	for rest := c.Socket.Unused(); len(rest) > 0 && c.proxy.draining.Err() == nil; {
		c.StopWaiting()
		used, err := c.handle(rest)
		if used == 0 || err != nil {
			return err
		}
		rest = rest[used:]
	}
	return nil
}

// shakeHands completes TLS, if the listener has it.
func (c *client) shakeHands() error {
	encrypted, ok := c.Socket.Conn.(*tls.Conn)
	if !ok {
		return nil
	}
	ctx, cancel := context.WithTimeout(c.proxy.draining, handshakeTimeout)
	defer cancel()
	err := encrypted.HandshakeContext(ctx)
	if err != nil && !errors.Is(err, io.EOF) { // which is a health check
		c.proxy.warnings.handshake.warn(c.proxy.log, "a client failed the TLS handshake", "client", c.Socket.RemoteAddr().String(), "error", err)
	}
	return err
}

// handle takes whatever has been read. Behind a blocking command, or while the
// client is behind with its replies, it takes nothing; it is offered the same bytes
// again when that is over.
func (c *client) handle(data []byte) (used int, err error) {
	op := pipeline.BorrowOp()
	defer func() {
		c.endBatch(len(data) - used)
		op.Return()
	}()
	c.BeginBatch()
	if !c.admitted || c.Session.Stale() {
		c.checkAdmission()
	}
	if !c.skipper.Done() {
		return c.skip(data)
	}
	for c.MayRoute() {
		if !c.ended {
			paused := c.PauseIfLagging(len(data) - used)
			if paused {
				break
			}
		}
		cmd, length, err := c.parser.Next(data[used:])
		if err != nil {
			c.StopRouting()
			return len(data), err // and no longer held
		}
		if length == 0 {
			dropped, err := c.awaitRest(data[used:])
			return used + dropped, err
		}
		used += length
		if len(cmd.Args) == 0 {
			continue
		}

		c.load(op, cmd, data[used:])
		c.seat.BeginCommand(op)
		c.route(op)
		used += op.Repeats * len(op.Frame)
		c.seat.EndCommand()
		if c.skipping > 0 {
			c.countSkipped()
		}
		unparsed := len(data) - used
		if c.ended { // so it can't be paused
			unparsed = math.MaxInt
		}
		c.AwaitRoom(unparsed)
	}
	return used, nil
}

// endBatch sends or answers whatever was waiting to see what else the batch held.
func (c *client) endBatch(unparsed int) {
	c.relief.FinishReads(unparsed > 0)
	c.transaction.Validate()
	c.Report(&c.proxy.counts, c.Socket.Unmetered(unparsed)+c.parser.Arguments()*argumentOverhead+c.transaction.Size())
	if c.Session.Pinned() {
		c.keepStateAlive()
	}
	c.listing.NoteActivity(c.Latest)
	c.seat.Resting()
	c.relief.EndBatch()
	c.Queue.Flush()
}
