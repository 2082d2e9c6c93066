package upstream

import (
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

var (
	errClosed   = errors.New("heatsink closed it")
	replyClosed = resp.Refusal("the connection to Redis has been closed")
)

// Conn is a connection to one shard as one identity, dialled when needed and
// again after a failure. While it waits to redial, requests fail at once.
type Conn struct {
	redis    *Redis
	shard    *Shard
	identity Identity
	private  bool
	watcher  Watcher
	streams  bool         // for a Stream
	tracks   bool         // has CLIENT TRACKING on, for heatsink's cache
	pinned   *atomic.Bool // while set, a lost connection is never replaced; may be nil
	id       atomic.Int64 // Redis's CLIENT ID, for a client's private connection

	mu      sync.Mutex
	conn    *conn
	backoff time.Duration
	retryAt mono.Time
	failure []byte
	closed  bool
}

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
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed || c.redis.closing.Load() {
		requests.refuse(replyClosed)
		return
	}
	if c.conn != nil {
		queued := c.conn.send(requests)
		if queued {
			return
		}
	}
	switch {
	case mono.Now() >= c.retryAt:
		c.conn = newConn(c, requests)
	case c.shard.Reachable(): // the shard is up, so the last dial failed for its credentials
		requests.refuse(c.failure)
	default:
		c.shard.refuse(&requests, c.failure)
	}
}

func (c *Conn) touch() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.conn != nil {
		c.conn.touch()
	}
}

// Close fails what is unanswered, and whatever is sent later.
func (c *Conn) Close() { c.close(func(current *conn) { current.abort(errClosed) }) }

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
	if established && c.pinned != nil && c.pinned.Load() {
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
		c.backoff = 0
		return c.lost(cause)
	}
	c.backoff = min(max(2*c.backoff, minBackoff), maxBackoff)
	c.retryAt = mono.Now().Add(c.backoff/2 + rand.N(c.backoff/2))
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
