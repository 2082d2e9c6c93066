package upstream

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

// The pause before dialling a server again doubles between these bounds.
const (
	minBackoff = 10 * time.Millisecond
	maxBackoff = 500 * time.Millisecond
)

func doubled(backoff time.Duration) time.Duration { return min(max(2*backoff, minBackoff), maxBackoff) }

// jittered keeps a fleet from dialling together.
func jittered(backoff time.Duration) time.Duration { return backoff/2 + rand.N(backoff/2) }

var (
	errClosed   = errors.New("heatsink closed it")
	replyClosed = resp.Refusal("the connection to Redis has been closed")
)

// Conn is a connection to one shard as one identity, dialled when needed and
// again after a failure. Once an outage has lasted redis.timeout, requests fail at once between dials.
type Conn struct {
	redis    *Redis
	shard    *Shard
	identity Identity
	purpose
	watcher Watcher
	streams bool         // for a Stream
	tracks  bool         // has CLIENT TRACKING on, for heatsink's cache
	pinned  *atomic.Bool // while set, a lost connection is never replaced; may be nil
	id      atomic.Int64 // Redis's CLIENT ID, for a client's private connection

	mu       sync.Mutex
	conn     *conn
	aside    []*conn // earlier ones, oldest first, that may still be reading a reply
	lostLast bool    // the connection before this one was lost
	backoff  time.Duration
	retryAt  mono.Time
	failure  []byte
	closed   bool
}

// purpose is what a pool's connections are for.
type purpose struct {
	private  bool   // they serve one client, or one task, at a time
	repeats  bool   // they are a read lane
	spare    bool   // they are lent to one client after another
	reusable bool   // nothing that they carry changes them, unless they are pinned
	pacer    *pacer // or nil
}

// outlivesClients reports whether the connections are for whichever clients there are.
func (p purpose) outlivesClients() bool { return !p.private || p.spare }

// dedicated is for a task that may leave anything on its connections.
var dedicated = purpose{private: true}

// Watcher hears what happens on a connection that isn't shared. Its methods run on
// the connection's reader, in order with the replies.
type Watcher interface {
	// Connected comes before any reply, on a Conn from Watch. refusal is empty if
	// tracking is on.
	Connected(refusal string)
	Pushed(frame []byte)
	// Disconnected is for a Conn from Watch, or of a pinned Session.
	Disconnected()
}

// Watch returns a RESP3 connection under heatsink's own credentials that has CLIENT
// TRACKING on. It follows no redirects.
func (r *Redis) Watch(shard *Shard, db int, watcher Watcher) *Conn {
	return &Conn{redis: r, shard: shard, identity: Identity{DB: db, RESP3: true, own: true}, watcher: watcher, tracks: true}
}

// sibling returns a private Conn to the same shard, as the same user. It is in database 0, since a busy
// Redis refuses SELECT.
func (c *Conn) sibling() *Conn {
	identity := c.identity
	identity.DB = 0
	return &Conn{redis: c.redis, shard: c.shard, identity: identity, purpose: purpose{private: true, reusable: true}}
}

// stateless reports whether another Conn of the same user could take over the socket.
func (c *Conn) stateless() bool { return c.reusable && (c.pinned == nil || !c.pinned.Load()) }

func (c *Conn) isOpen() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.conn != nil && c.conn.isServing()
}

// open dials unless there is a connection, and reports whether there is one before ctx ends.
func (c *Conn) open(ctx context.Context) bool {
	c.mu.Lock()
	if !c.closed && !c.redis.closing.Load() && (c.conn == nil || c.conn.hasEnded()) {
		c.conn = newConn(c, queue{})
	}
	current := c.conn
	c.mu.Unlock()
	if current == nil {
		return false
	}
	select {
	case <-current.ready:
	case <-current.ctx.Done():
	case <-ctx.Done():
		return false
	}
	return current.ctx.Err() == nil
}

// Send queues r.
func (c *Conn) Send(r *Request) {
	r.setDeadline(mono.Now().Add(c.redis.timeout))
	c.send(queueOf(r))
}

func (c *Conn) send(requests queue) {
	commands := 0
	for r := requests.head; r != nil; r = r.next {
		commands += 1 + r.Extra
	}
	c.shard.commands.Add(uint64(commands))
	if carrier := c.enqueue(requests); carrier != nil {
		carrier.wakeWriter()
	}
}

// enqueue returns the connection that has taken the requests, or nil if they have been refused.
func (c *Conn) enqueue(requests queue) *conn {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed || c.redis.closing.Load() {
		requests.refuse(replyClosed)
		return nil
	}
	if c.conn != nil {
		queued := c.conn.send(requests)
		if queued {
			return c.conn
		}
	}
	switch {
	case mono.Now() >= c.retryAt:
		c.conn = newConn(c, requests)
		return c.conn
	case c.shard.Reachable(): // the shard is up, so the last dial failed for its credentials
		requests.refuse(c.failure)
	default:
		c.shard.refuse(&requests, c.failure)
	}
	return nil
}

func (c *Conn) touch() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.conn != nil {
		c.conn.touch()
	}
}

// Close fails what is unanswered, and whatever is sent later.
func (c *Conn) Close() {
	c.close(func(current *conn) {
		c.identity.account.salvage(current)
		current.abort(errClosed)
	})
}

func (c *Conn) close(end func(*conn)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
	if c.conn != nil {
		end(c.conn)
	}
}

func (c *Conn) closeIfOpen() (wasOpen bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	wasOpen = !c.closed
	c.closed = true
	return wasOpen
}

// ended notes the end of the current connection, and returns the error reply for
// the requests that it held.
func (c *Conn) ended(cause error, established bool) []byte {
	stateLost := false
	if established && c.pinned != nil && c.pinned.Load() && !errors.Is(cause, errHandedOver) {
		stateLost = c.closeIfOpen()
	}
	if stateLost || c.tracks && established {
		c.watcher.Disconnected()
	}
	refusal, refused := errors.AsType[handshakeRefusal](cause)

	c.mu.Lock()
	defer c.mu.Unlock()
	if !refused && !c.closed && !c.shard.isReplica && !errors.Is(cause, errClosed) {
		c.redis.failures.Add(1)
		c.redis.refreshSoon()
	}
	if established {
		if errors.Is(cause, errOverdue) {
			c.shard.setReachable(c.redis.log, cause)
		}
		c.lostLast = wasLost(cause)
		c.backoff = 0
		return c.lost(cause)
	}
	if !errors.Is(cause, errOverdue) { // which has been pause enough
		c.backoff = doubled(c.backoff)
		c.retryAt = mono.Now().Add(jittered(c.backoff))
	}
	if refused {
		c.failure = resp.Error(string(refusal))
		c.shard.setReachable(c.redis.log, nil)
	} else {
		c.failure = resp.Refusal(fmt.Sprintf("can't reach Redis at %s: %v", c.shard.Addr, explainEOF(cause)))
		c.shard.setReachable(c.redis.log, cause)
	}
	return c.failure
}

func (c *Conn) lost(cause error) []byte {
	return resp.Refusal(fmt.Sprintf("lost Redis at %s: %v; the command may or may not have run", c.shard.Addr, explainEOF(cause)))
}

func explainEOF(cause error) error {
	if errors.Is(cause, io.EOF) {
		return errors.New("it closed the connection")
	}
	return cause
}
