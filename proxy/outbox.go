package proxy

import (
	"sync"
	"time"

	"github.com/heatsink/heatsink/internal/sock"
)

const (
	// Past either of these, a client's further commands wait in its socket.
	maxCalls     = 4096
	maxCallBytes = 8 << 20
	// Past this, a client that isn't reading is dropped. It can't be made to wait,
	// because some drivers write a whole pipeline before they read.
	maxUnread = 1 << 30
	// lingerLimit is how long a connection that is closing may take over its last replies.
	lingerLimit = 30 * time.Second
)

// outbox writes a client's replies in the order of its commands.
//
//  1. Nobody who hands it a reply waits for the client: one that is slow to read
//     gets a goroutine of its own until it has caught up.
//  2. A reply is written at the end of the batch that brought it, or sooner if a
//     buffer fills.
type outbox struct {
	socket *sock.Conn
	// crowded says that awaitRoom is due. Only the client's goroutine uses it.
	crowded bool

	mu               sync.Mutex
	changed          sync.Cond
	head, tail       *call
	calls, callBytes int
	ready            []byte // in order, and not yet written
	held             int    // bytes of replies that wait in calls, or for a slow write
	flushDue         bool
	writing          bool
	broken           bool
	overflow         int // the unread bytes for which the client was dropped
}

func (o *outbox) init(socket *sock.Conn) { o.socket, o.changed.L = socket, &o.mu }

// expect gives a call the next place in line.
func (o *outbox) expect(call *call) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.link(call)
}

func (o *outbox) link(call *call) {
	if o.head == nil {
		o.head = call
	} else {
		o.tail.next = call
	}
	o.tail = call
	o.calls++
	o.callBytes += len(call.frame)
	o.crowded = o.calls >= maxCalls || o.callBytes >= maxCallBytes
}

// put adds a reply that is ready at once. The caller must Flush before it waits.
func (o *outbox) put(frame []byte) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.head == nil {
		o.emit(frame)
		return
	}
	call := calls.Get().(*call)
	o.link(call)
	o.hold(call, frame)
}

// complete takes a call's reply, and reports whether the caller must see to a Flush.
func (o *outbox) complete(call *call, frame []byte) (flush bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if call != o.head {
		o.hold(call, frame)
		return false
	}
	o.emit(frame)
	for o.pop(); o.head != nil && o.head.answered; o.pop() {
		o.held -= len(o.head.reply)
		o.emit(o.head.reply)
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
	if call.answered = true; o.hasRoomFor(frame) {
		call.reply = append(call.reply, frame...)
		o.held += len(frame)
	}
}

func (o *outbox) emit(frame []byte) {
	if len(o.ready)+len(frame) > sock.BufferSize {
		o.write()
	}
	if o.hasRoomFor(frame) {
		if o.ready == nil {
			o.ready = sock.Buffer()
		}
		o.ready = append(o.ready, frame...)
	}
}

func (o *outbox) hasRoomFor(frame []byte) bool {
	if unread := o.held + len(o.ready) + len(frame); unread > maxUnread && !o.broken {
		o.overflow = unread
		o.giveUp()
	}
	return !o.broken
}

func (o *outbox) giveUp() {
	o.broken, o.ready = true, nil
	o.socket.Abort()
}

// Flush writes what is ready, without waiting.
func (o *outbox) Flush() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.flushDue = false
	o.write()
}

func (o *outbox) write() {
	if o.writing || len(o.ready) == 0 {
		return
	}
	if rest := o.socket.TryWrite(o.ready); len(rest) > 0 {
		o.writing = true
		o.held += len(rest)
		go o.writeSlowly(rest) // close waits for it
	} else {
		sock.Recycle(o.ready)
	}
	o.ready = nil
}

func (o *outbox) writeSlowly(batch []byte) {
	for len(batch) > 0 {
		_, err := o.socket.Write(batch)
		o.mu.Lock()
		if err != nil {
			o.giveUp()
		}
		o.held += len(o.ready) - len(batch)
		batch, o.ready = o.ready, nil
		o.writing = len(batch) > 0
		o.changed.Broadcast()
		o.mu.Unlock()
	}
}

func (o *outbox) empty() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.head == nil
}

func (o *outbox) awaitEmpty() { o.await(func() bool { return o.head == nil }) }

func (o *outbox) awaitRoom() {
	o.await(func() bool { return o.calls <= maxCalls/2 && o.callBytes <= maxCallBytes/2 })
}

func (o *outbox) await(condition func() bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for !condition() {
		o.write()
		o.changed.Wait()
	}
	o.crowded = false
}

// close waits for the last replies to be written. It returns the bytes that were
// unread, if the client was dropped for that.
func (o *outbox) close() (overflow int) {
	o.Flush()
	impatience := time.AfterFunc(lingerLimit, o.socket.Abort)
	defer impatience.Stop()
	o.mu.Lock()
	defer o.mu.Unlock()
	for o.writing {
		o.changed.Wait()
	}
	return o.overflow
}
