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
	tracks   bool         // for heatsink's cache
	pinned   *atomic.Bool // while set, a lost connection is never replaced; may be nil
	id       atomic.Int64 // Redis's, of a client's private connection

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
	// Connected comes before any reply, on a link from Watch. refusal is empty if
	// tracking is on.
	Connected(refusal string)
	Pushed(frame []byte)
	// Disconnected is for a link from Watch, or of a pinned Session.
	Disconnected()
}

// Watch returns a RESP3 link under heatsink's own credentials that has CLIENT
// TRACKING on. It follows no redirects.
func (r *Redis) Watch(shard *Shard, db int, watcher Watcher) *Conn {
	return &Conn{redis: r, shard: shard, identity: Identity{DB: db, RESP3: true, own: true}, watcher: watcher, tracks: true}
}

// Send queues r.
func (l *Conn) Send(r *Request) {
	r.setDeadline(mono.Now().Add(l.redis.timeout))
	l.send(queueOf(r))
}

func (l *Conn) send(requests queue) {
	commands := 0
	for r := requests.head; r != nil; r = r.next {
		commands += 1 + r.Extra
	}
	l.shard.commands.Add(uint64(commands))
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed || l.redis.closing.Load() {
		requests.refuse(replyClosed)
		return
	}
	if l.conn != nil {
		queued := l.conn.send(requests)
		if queued {
			return
		}
	}
	switch {
	case mono.Now() >= l.retryAt:
		l.conn = newConn(l, requests)
	case l.shard.Reachable(): // and has refused the credentials
		requests.refuse(l.failure)
	default:
		l.shard.refuse(&requests, l.failure)
	}
}

func (l *Conn) touch() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.conn != nil {
		l.conn.touch()
	}
}

// Close fails what is unanswered, and whatever is sent later.
func (l *Conn) Close() { l.close(func(c *conn) { c.abort(errClosed) }) }

func (l *Conn) close(end func(*conn)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
	if l.conn != nil {
		end(l.conn)
	}
}

func (l *Conn) closeIfOpen() (wasOpen bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	wasOpen = !l.closed
	l.closed = true
	return wasOpen
}

// ended notes the end of the current connection, and returns the error reply for
// the requests that it held.
func (l *Conn) ended(cause error, established bool) []byte {
	stateLost := false
	if established && l.pinned != nil && l.pinned.Load() {
		stateLost = l.closeIfOpen()
	}
	if stateLost || l.tracks && established {
		l.watcher.Disconnected()
	}
	refusal, refused := errors.AsType[handshakeRefusal](cause)

	l.mu.Lock()
	defer l.mu.Unlock()
	if !refused && !l.closed && !l.shard.isReplica && !errors.Is(cause, errClosed) {
		l.redis.failures.Add(1)
		l.redis.refreshSoon()
	}
	if established {
		if errors.Is(cause, errOverdue) {
			l.shard.setReachable(l.redis.log, cause)
		}
		l.backoff = 0
		return l.lost(cause)
	}
	l.backoff = min(max(2*l.backoff, minBackoff), maxBackoff)
	l.retryAt = mono.Now().Add(l.backoff/2 + rand.N(l.backoff/2))
	if refused {
		l.failure = resp.Error(string(refusal))
		l.shard.setReachable(l.redis.log, nil)
	} else {
		l.failure = resp.Refusal(fmt.Sprintf("can't reach Redis at %s: %v", l.shard.Addr, plainly(cause)))
		l.shard.setReachable(l.redis.log, cause)
	}
	return l.failure
}

func (l *Conn) lost(cause error) []byte {
	return resp.Refusal(fmt.Sprintf("lost Redis at %s: %v; the command may or may not have run", l.shard.Addr, plainly(cause)))
}

func plainly(cause error) error {
	if errors.Is(cause, io.EOF) {
		return errors.New("it closed the connection")
	}
	return cause
}
