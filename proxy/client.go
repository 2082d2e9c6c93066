package proxy

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"time"

	"github.com/heatsink/heatsink/internal/base/guard"
	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/pipeline"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/sock"
	"github.com/heatsink/heatsink/internal/relief"
	"github.com/heatsink/heatsink/internal/report"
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
	parser  resp.Parser
	current pipeline.Op
	ended   bool // the client will send no more

	admitted  bool   // Redis would take this connection's commands
	authError []byte // its reply if it wouldn't

	// What Redis would keep for the connection. Most clients have none of it.
	transaction transaction.State
	tracking    tracking.State
	waiter      blocking.Waiter
	subscriber  *pubsub.Subscriber // or nil
	tunnel      *tunnel.Tunnel     // or nil
	skipping    int                // commands until CLIENT REPLY SKIP is over
	touchedAt   mono.Time
}

// newClient also lists it.
func newClient(p *Proxy, socket *sock.Conn) (*client, error) {
	c := &client{proxy: p}
	session, err := p.redis.NewSession(&c.tracking)
	if err != nil {
		return nil, err
	}
	c.Init(socket, p.redis, session, p.budget)
	c.Dispatcher = c
	p.relief.Attach(&c.relief, &c.Conn)
	c.transaction.Init(&c.Conn, c)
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

	err := c.Socket.Consume(c.handle)
	// Redis would have run all that a client sent before it left.
	if c.Lagging() && c.proxy.draining.Err() == nil {
		c.ended = true
		_, failure := c.handle(c.Socket.Unused())
		err = cmp.Or(failure, err)
	}
	if malformed, ok := errors.AsType[resp.ProtocolError](err); ok {
		c.Queue.Put(resp.Error("ERR " + malformed.Error()))
	}
	c.Finish()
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
	defer func() { c.endBatch(len(data) - used) }()
	c.BeginBatch()
	if !c.admitted {
		c.checkAdmission()
	}
	for c.MayRoute() {
		if !c.ended {
			paused := c.PauseIfLagging(len(data) - used)
			if paused {
				break
			}
		}
		cmd, length, err := c.parser.Next(data[used:])
		if length == 0 {
			err = cmp.Or(err, c.checkSize(len(data)-used))
			if err != nil {
				c.StopRouting()
				used = len(data) // and no longer held
			}
			return used, err
		}
		used += length
		if len(cmd.Args) == 0 {
			continue
		}

		c.route(c.load(cmd, used < len(data)))
		if c.skipping > 0 {
			c.countSkipped()
		}
		c.AwaitRoom()
	}
	return used, nil
}

// endBatch sends or answers whatever was waiting to see what else the batch held.
func (c *client) endBatch(unparsed int) {
	c.relief.FinishReads()
	c.transaction.Validate()
	c.Report(&c.proxy.counts, c.sizeOf(unparsed)+c.transaction.Size(), unparsed > 0)
	if c.Session.Pinned() {
		c.keepStateAlive()
	}
	c.listing.NoteActivity(c.Latest)
	c.current.Reset()
	c.relief.EndBatch()
	c.Queue.Flush()
}

// sizeOf returns the memory that the client's unparsed bytes stand for.
func (c *client) sizeOf(unparsed int) int {
	if unparsed == 0 {
		return 0
	}
	return unparsed + c.parser.Arguments()*argumentOverhead
}

// checkSize returns an error if the client's unfinished command is too large even alone.
func (c *client) checkSize(unparsed int) error {
	p := c.proxy
	size := int64(c.sizeOf(unparsed))
	limit := p.budget.Limit.Load()
	if size <= limit {
		return nil
	}
	p.dropped[report.LimitClientMemory].Add(1)
	p.warnings.memory.warn(p.log, "dropped a client whose command was too large",
		"client", c.Socket.RemoteAddr().String(), "bytes", size, "limits.client_memory", limit)
	return resp.ProtocolError("the command is larger than heatsink's limits.client_memory")
}
