package proxy

import (
	"sync"

	"github.com/heatsink/heatsink/internal/redis/sock"
)

const (
	// Past any of these, a client's further commands wait in its socket. The replies
	// to come are reckoned from the size of the latest.
	maxCalls      = 4096
	maxCallBytes  = 8 << 20
	maxReplyBytes = 8 << 20
	// firstGuess at the size of a pipeline's replies lets 64 commands go before any is answered.
	firstGuess = maxReplyBytes / 64
)

// outbox writes a client's replies in the order of its commands.
//
//  1. Nobody who hands it a reply waits for the client: one that is slow to read
//     gets a goroutine of its own until it has caught up.
//  2. A reply is written at the end of the batch that brought it, or sooner if a
//     buffer fills.
//
// This file has the order; backlog.go has the writing.
type outbox struct {
	socket *sock.Conn
	// crowded says that awaitRoom is due, and lagging that pause is. Only the
	// client's goroutine uses them.
	crowded, lagging bool
	newBatch         bool // likewise; the batch has yet to expect a reply

	mu               sync.Mutex
	changed          sync.Cond
	head, tail       *call
	calls, callBytes int
	backlog          [][]byte // full buffers that wait for a slow client
	ready            []byte   // what follows them
	unread           holding  // the backlog, and replies that wait in calls
	held             int      // the second of those
	replySize        int      // the largest of late, fading
	paused           bool     // the client's commands wait for it to catch up
	abandoned        bool     // nobody is to wait for replies any more
	flushDue         bool
	writing          bool
	broken           bool
	cut              bool      // the connection ends after what has been emitted
	next             treatment // of the replies to the commands being routed
	late             []byte    // invalidations that wait for next.gather
}

// treatment is what becomes of a reply when its turn comes.
type treatment struct {
	silent bool    // CLIENT REPLY has turned it off
	gather *gather // it is one of several that make up the client's
	last   bool    // the connection ends in its place
}

func (o *outbox) init(socket *sock.Conn) { o.socket, o.changed.L = socket, &o.mu }

// expect gives a call the next place in line.
func (o *outbox) expect(call *call) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.newBatch && o.head == nil { // earlier replies say nothing of these
		o.replySize = max(o.replySize, firstGuess)
	}
	o.newBatch = false
	o.link(call, o.next)
	o.noteCrowding()
}

func (o *outbox) noteCrowding() { o.crowded, o.lagging = o.fullerThan(1), o.isBehind() }

// fullerThan reports whether any limit is more than 1/nth used.
func (o *outbox) fullerThan(n int) bool {
	return n*o.calls > maxCalls || n*o.callBytes > maxCallBytes || n*(o.held+(o.calls-1)*o.replySize) > maxReplyBytes
}

func (o *outbox) link(call *call, t treatment) {
	call.treatment = t
	if o.head == nil {
		o.head = call
	} else {
		o.tail.next = call
	}
	o.tail = call
	o.calls++
	o.callBytes += len(call.frame)
}

// put adds a reply that is ready at once. The caller must Flush before it waits.
func (o *outbox) put(frame []byte) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.append(frame, o.next)
	o.noteCrowding()
}

func (o *outbox) append(frame []byte, t treatment) {
	if o.head == nil {
		o.deliver(frame, t)
		return
	}
	call := calls.Get().(*call)
	o.link(call, t)
	o.hold(call, frame)
}

// message adds something that Redis sent unasked, ahead of any replies still to come.
func (o *outbox) message(frame []byte) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.emit(frame)
}

// invalidation is message for news that mustn't overtake the reply which it voids.
func (o *outbox) invalidation(frame []byte) {
	o.mu.Lock()
	defer o.mu.Unlock()
	switch {
	case o.next.gather != nil:
		o.late = append(o.late, frame...)
	case o.head != nil && o.head.inOrder:
		o.emit(frame)
	default:
		o.append(frame, treatment{})
	}
	o.write()
}

// silence drops the replies to later commands, or stops doing so.
func (o *outbox) silence(silent bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.next.silent = silent
}

// silent is for the client's goroutine, which alone changes the answer.
func (o *outbox) silent() bool { return o.next.silent }

// gathers reports whether the command being routed is a part of the client's. It is for
// the client's goroutine, too.
func (o *outbox) gathers() bool { return o.next.gather != nil }

// gathering gives g the replies to the commands that route sends.
func (o *outbox) gathering(g *gather, route func()) {
	o.mu.Lock()
	o.next.gather = g
	o.mu.Unlock()
	route()
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.next.gather = nil; o.late != nil {
		o.append(o.late, treatment{})
		o.late = nil
	}
}

// complete takes a call's reply, and reports whether the caller must see to a Flush.
func (o *outbox) complete(call *call, frame []byte, last bool) (flush bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.replySize = max(len(frame), o.replySize-o.replySize/4)
	if call.last = last; call != o.head {
		o.hold(call, frame)
		o.changed.Broadcast()
		return false
	}
	o.deliver(frame, call.treatment)
	for o.pop(); o.head != nil && o.head.answered; o.pop() {
		o.held -= len(o.head.reply)
		o.unread.add(-len(o.head.reply))
		o.deliver(o.head.reply, o.head.treatment)
	}
	o.changed.Broadcast()
	flush, o.flushDue = !o.flushDue, true
	return flush
}

func (o *outbox) pop() {
	call := o.head
	o.head = call.next
	o.calls--
	o.callBytes -= len(call.frame)
	recycle(call)
}

func (o *outbox) hold(call *call, frame []byte) {
	if call.answered = true; !o.broken {
		call.reply = append(call.reply, frame...)
		o.held += len(frame)
		o.unread.add(len(frame))
	}
}

func (o *outbox) deliver(frame []byte, t treatment) {
	switch {
	case t.last:
		o.cut = true
	case t.silent || o.broken:
	case t.gather != nil:
		o.emit(t.gather.add(frame))
	default:
		o.emit(frame)
	}
}

func (o *outbox) empty() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.head == nil
}

func (o *outbox) awaitEmpty() { o.await(func() bool { return o.head == nil }) }

// awaits reports whether any call that matches has yet to be answered.
func (o *outbox) awaits(matches func(*call) bool) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.unanswered(matches)
}

// awaitAll returns once every call that matches has been answered.
func (o *outbox) awaitAll(matches func(*call) bool) {
	o.await(func() bool { return !o.unanswered(matches) })
}

func (o *outbox) unanswered(matches func(*call) bool) bool {
	for call := o.head; call != nil; call = call.next {
		if !call.answered && matches(call) {
			return true
		}
	}
	return false
}

func (o *outbox) awaitRoom() {
	o.await(func() bool { return !o.fullerThan(2) })
}

func (o *outbox) await(condition func() bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for !condition() && !o.abandoned {
		o.write()
		o.changed.Wait()
	}
	o.noteCrowding()
}
