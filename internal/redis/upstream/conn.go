package upstream

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/internal/base/guard"
	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/base/quota"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/sock"
)

const (
	// fullBatch is a batch that gains little by growing. On one core its sender writes it at once, so that
	// Redis can work on it while other clients are still being read. On more, the writer does, and holds no lock meanwhile.
	fullBatch = 8 << 10
	// largeFrame is the size from which a frame is written from where it is, with no copy.
	largeFrame = 32 << 10
	// MaxSharedFrame is the least that proto-max-bulk-len can be. A larger command
	// might make Redis close the connection, so it travels on one of its own.
	MaxSharedFrame = 1 << 20
)

// conn is one connection, from its dial to its end: a writer and a reader around
// an ordered queue.
//
//  1. Requests are written, and answered, in the order queued.
//  2. None is written before the handshake has succeeded.
//  3. None is written twice. If Redis goes silent the connection ends, so a late reply can't
//     reach the wrong request. See silence.go. A read can go again on another: see repeat.go and aside.go.
type conn struct {
	parent  *Conn
	ctx     context.Context
	abort   context.CancelCauseFunc
	wake    chan struct{}
	wakeDue atomic.Bool
	ready   chan struct{} // closed once the handshake has succeeded
	oneCore bool

	mu                 sync.Mutex
	unwritten          []byte
	largeFrames        [][]byte // to be written before unwritten
	refusal            []byte   // the reply to requests once they have waited too long for a handshake
	link               *link    // nil until the handshake is over
	idle               bool     // the writer isn't using the socket
	lastBatchWasSingle bool     // so batching gains nothing, and a sender may write directly
	waiting            queue
	parked             queue // later than any in waiting, and not yet to be written
	exclusive          bool  // the one request that is unanswered must travel alone
	answering          bool  // the reader has taken requests that are unanswered
	kept               bool  // the socket mustn't be handed over: the next request needs it, or it is half closed
	ended              bool
	heir               func(*link) // gets the socket at the end, in place of its being closed
	silence            silence
	stall              stall
	written            chan<- struct{} // the Written of a request in unwritten, or nil

	// The reader holds reading while it handles replies, and it guards the fields below. Lock it before
	// the parent's mu, and that before mu.
	reading         sync.Mutex
	scanner         resp.Scanner
	skipper         resp.Skipper
	taken           queue // older than any in waiting
	answers         Answers
	scriptsAnswered int
	stopwatch       stopwatch
	aside           bool // it has left its lane, and ends after one more reply; see aside.go
	// group collects the replies to a request of several commands, on a connection where push messages can
	// come between them. grouped counts them.
	group   []byte
	grouped int
}

func newConn(parent *Conn, first queue) *conn {
	ctx, abort := context.WithCancelCause(parent.shard.ctx)
	c := &conn{parent: parent, ctx: ctx, abort: abort, wake: make(chan struct{}, 1), ready: make(chan struct{})}
	c.oneCore = runtime.GOMAXPROCS(0) == 1
	c.silence.due = mono.Never
	c.silence.watchdog = time.AfterFunc(parent.redis.timeout/2, c.checkSilence)
	if first.head != nil {
		c.send(first)
		c.wakeWriter()
	}
	parent.redis.goroutines.Go(c.run)
	return c
}

// send queues requests, unless the connection has ended. wakeWriter must follow.
func (c *conn) send(requests queue) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ended {
		return false
	}
	c.kept = requests.tail.Followed
	switch {
	case c.link == nil && c.refusal != nil:
		c.parent.shard.refuse(&requests, c.refusal)
	case c.waiting.full() || c.parked.full():
		c.parent.shard.refuse(&requests, replyQueueFull)
	case c.link != nil && c.stall.longerThan(parkAfter):
		c.parked.pushAll(requests)
	case c.exclusive || c.parked.head != nil || requests.head.alone:
		c.parked.pushAll(requests)
		c.unpark()
	default:
		c.enqueue(requests)
	}
	return true
}

// unpark queues the parked requests, up to one that must travel alone and can't yet.
func (c *conn) unpark() {
	for c.parked.head != nil && !c.exclusive {
		if c.parked.head.alone && !c.allAnswered() {
			return
		}
		r := c.parked.pop()
		c.exclusive = r.alone
		c.enqueue(queueOf(r))
		c.wakeWriter()
	}
}

// openBatch makes sure that there is a buffer to add to. wakeWriter must follow.
func (c *conn) openBatch() {
	if c.unwritten == nil {
		c.unwritten = sock.Buffer()
		c.wakeDue.Store(true)
	}
}

// wakeWriter tells it of a new batch. That can take a system call, so a client does it with no lock held.
func (c *conn) wakeWriter() {
	if c.wakeDue.CompareAndSwap(true, false) {
		c.wake <- struct{}{} // never blocks: the writer takes this before it takes the buffer
	}
}

// blankLine is no command and gets no reply, but Redis no longer sees the connection as idle.
var blankLine = []byte("\r\n")

func (c *conn) touch() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.link != nil && !c.ended {
		c.openBatch()
		c.unwritten = append(c.unwritten, blankLine...)
		c.wakeWriter()
	}
}

func (c *conn) enqueue(requests queue) {
	if r := requests.head; c.lastBatchWasSingle && c.quiet() && r.next == nil && !r.Script && len(r.Frame) < fullBatch {
		rest := c.link.TryWrite(r.Frame)
		if len(rest) > 0 {
			c.openBatch()
			c.unwritten = append(c.unwritten, rest...)
		}
		tellWritten(r.Written)
		c.waiting = requests
		return
	}
	c.openBatch()
	c.written = requests.head.Written // a request that blocks travels alone
	for r := requests.head; r != nil; r = r.next {
		if len(r.Frame) >= largeFrame {
			c.largeFrames = append(c.largeFrames, slices.Clone(c.unwritten), r.Frame)
			c.unwritten = c.unwritten[:0]
		} else {
			c.unwritten = append(c.unwritten, r.Frame...)
		}
		if r.Script {
			c.noteScript()
		}
	}
	c.waiting.pushAll(requests)
	if c.oneCore && c.idle && c.largeFrames == nil && len(c.unwritten) >= fullBatch {
		c.unwritten = append(c.unwritten[:0], c.link.TryWrite(c.unwritten)...)
	}
}

func (c *conn) hasEnded() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.ended
}

func (c *conn) isServing() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.link != nil && !c.ended
}

func (c *conn) allAnswered() bool { return c.waiting.head == nil && !c.answering }

// quiet reports whether nothing is unwritten or unanswered.
func (c *conn) quiet() bool { return c.idle && c.unwritten == nil && c.allAnswered() }

// hangUp makes Redis drop a blocked command. A reply that is on its way still arrives.
func (c *conn) hangUp() {
	c.mu.Lock()
	socket := c.link
	c.kept = true
	c.mu.Unlock()
	if socket == nil {
		c.abort(errClosed)
		return
	}
	if err := socket.CloseWrite(); err != nil {
		c.abort(errClosed)
	}
}

// stopWaiting fails the requests of a connection that still isn't made.
func (c *conn) stopWaiting() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.link == nil && !c.ended {
		c.refusal = resp.Refusal("can't reach Redis at " + c.parent.shard.Addr + ": it has stopped answering")
		c.parent.shard.refuse(&c.waiting, c.refusal)
		c.parent.shard.refuse(&c.parked, c.refusal)
		c.exclusive = false
		c.largeFrames = nil
		c.unwritten = c.unwritten[:0]
		c.stall.scripts = 0
	}
}

func (c *conn) run() {
	l, err := c.parent.connectPatiently(c.ctx, c.stopWaiting)
	established := err == nil
	if established {
		c.serve(l)
	}
	c.abort(err)
	cause := context.Cause(c.ctx)
	failure := Reply{Frame: c.parent.ended(cause, established), Failed: true, Unknown: established}
	failure.stranded = !established && errors.Is(cause, errShardLeft)
	unanswered := c.end(established && wasLost(cause))

	shardsFault := !errors.Is(cause, errClosed) && (established || !c.parent.shard.Reachable())
	if shardsFault {
		c.parent.shard.errors.Add(uint64(unanswered.len))
		c.parent.shard.lastError.Store(0)
	}
	for unanswered.head != nil {
		r := unanswered.pop()
		if shardsFault && established { // time failures too, or a stalled shard's latency would look normal
			c.time(r)
		}
		r.answer(failure)
	}
	c.recordTime()
}

// end makes the connection take no more requests, and returns those that must fail. If it was lost, its
// successor gets those that may be repeated, ahead of any later one.
func (c *conn) end(lost bool) (unanswered queue) {
	c.reading.Lock()
	defer c.reading.Unlock()
	c.parent.mu.Lock()
	defer c.parent.mu.Unlock()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ended = true
	c.silence.watchdog.Stop()
	c.largeFrames = nil
	unanswered = c.takeUnanswered()
	if lost && c.parent.repeats && !c.aside {
		return c.parent.repeatLost(unanswered, c.exclusive)
	}
	return unanswered
}

// takeUnanswered needs both of the connection's locks.
func (c *conn) takeUnanswered() (unanswered queue) {
	for _, q := range []*queue{&c.taken, &c.waiting, &c.parked} {
		unanswered.pushAll(*q)
		*q = queue{}
	}
	return unanswered
}

// serve returns once ctx holds the reason that the connection ended.
func (c *conn) serve(l *link) {
	redis := c.parent.redis
	lease := l.Meter(redis.Memory, quota.ArrivingReplies)
	if c.parent.repeats {
		lease.OnStall(c.stepAside)
	}
	c.mu.Lock()
	c.link = l
	c.silence.heardAt = mono.Now()
	c.mu.Unlock()
	close(c.ready)
	c.parent.identity.account.enrol(c)
	if c.parent.outlivesClients() {
		c.parent.shard.shared.add(c.ctx, c.parent)
	}
	if c.parent.identity.own {
		stop := redis.own.keepSignedIn(c)
		defer stop()
	}

	var others sync.WaitGroup
	others.Go(func() { c.abort(c.write(l)) })
	others.Add(1)
	context.AfterFunc(c.ctx, func() {
		defer others.Done()
		l.Abort()
	})
	c.abort(guard.Run(redis.log, func() error { return l.Consume(c.read) }))
	others.Wait()

	c.parent.identity.account.disenrol(c)
	c.mu.Lock()
	heir := c.heir
	c.mu.Unlock()
	if heir == nil {
		_ = l.Close() // nothing is left to do about a failure
		return
	}
	l.Resume()
	heir(l)
}

var errHandedOver = fmt.Errorf("it was needed elsewhere, so %w", errClosed)

// handOver ends the connection and gives its socket to heir, if that is idle and holds no client's state.
func (c *conn) handOver(heir func(*link)) (handed bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.parent.stateless() || c.kept || c.ended || c.ctx.Err() != nil || !c.quiet() {
		return false
	}
	c.ended = true
	c.heir = heir
	c.abort(errHandedOver)
	return true
}

func (c *conn) write(l *link) error {
	for {
		c.mu.Lock()
		c.idle = true
		c.mu.Unlock()
		select {
		case <-c.ctx.Done():
			return nil
		case <-c.wake:
		}
		// Let every client that is ready add its commands first. Larger batches
		// save system calls here and in Redis, and matter more than anything else.
		runtime.Gosched()

		c.mu.Lock()
		largeFrames := c.largeFrames
		batch := c.unwritten
		written := c.written
		c.written = nil
		c.largeFrames = nil
		c.unwritten = nil
		c.idle = false
		c.lastBatchWasSingle = c.waiting.len == 1
		c.mu.Unlock()
		if err := c.writeLarge(l, largeFrames); err != nil {
			return err
		}
		rest := l.TryWrite(batch)
		if len(rest) > 0 {
			if _, err := l.Write(rest); err != nil {
				return err
			}
		}
		sock.Recycle(batch)
		tellWritten(written)
	}
}

func (c *conn) writeLarge(l *link, frames [][]byte) error {
	for i, frame := range frames {
		frames[i] = nil // its memory is counted only until it is answered
		for piece := range slices.Chunk(frame, MaxSharedFrame) {
			if _, err := l.Write(piece); err != nil {
				return err
			}
			if len(frame) > MaxSharedFrame { // Redis can't answer before it has it all
				c.noteAlive()
			}
		}
	}
	return nil
}
