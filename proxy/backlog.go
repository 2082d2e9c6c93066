package proxy

import (
	"time"

	"github.com/heatsink/heatsink/internal/redis/sock"
)

const (
	// A client with more than this unread is behind. Its further commands wait, and what
	// Redis sends unasked is left with Redis, whose own limits apply.
	maxLag = 4 << 20
	// lingerLimit is how long a connection that is closing may take over its last replies.
	lingerLimit = 30 * time.Second
)

func (o *outbox) emit(frame []byte) {
	if len(frame) >= sock.BufferSize/2 && !o.broken && !o.cut { // not worth copying
		if o.write(); !o.writing {
			frame = o.socket.TryWrite(frame)
		}
	}
	for len(frame) > 0 && !o.broken && !o.cut {
		if o.ready == nil {
			o.ready = sock.Buffer()
		}
		n := min(len(frame), cap(o.ready)-len(o.ready))
		if o.ready, frame = append(o.ready, frame[:n]...), frame[n:]; len(o.ready) < cap(o.ready) {
			return
		}
		if o.write(); o.ready != nil {
			o.shelve(o.ready)
		}
	}
}

// shelve moves what is left of ready to the backlog.
func (o *outbox) shelve(rest []byte) {
	o.backlog, o.ready = append(o.backlog, rest), nil
	o.unread.add(len(rest))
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
		o.unread.share.moved()
		o.shelve(rest)
		go o.writeSlowly() // close waits for it
		return
	}
	sock.Recycle(o.ready)
	o.ready = nil
}

func (o *outbox) writeSlowly() {
	o.mu.Lock()
	defer o.mu.Unlock()
	for len(o.backlog) > 0 {
		batch := o.backlog[0]
		o.backlog[0], o.backlog = nil, o.backlog[1:]
		o.mu.Unlock()
		_, err := o.socket.Write(batch)
		sock.Recycle(batch)
		o.unread.share.moved()
		o.mu.Lock()
		if err != nil || o.broken {
			o.giveUp()
			break
		}
		if o.unread.add(-len(batch)); len(o.backlog) == 0 && len(o.ready) > 0 {
			o.shelve(o.ready)
		}
		if o.paused && o.unread.bytes-o.held < maxLag/2 {
			o.paused = false
			o.socket.Nudge()
		}
	}
	o.writing, o.backlog = false, nil
	o.changed.Broadcast()
}

func (o *outbox) isBehind() bool { return o.unread.bytes-o.held > maxLag }

// behind reports whether the client is slow to read.
func (o *outbox) behind() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.isBehind()
}

// pause reports whether the client's commands should wait for it to read. They must
// still be taken from its socket, because some drivers write a whole pipeline first.
// So this holds only while they take less memory than their replies have.
func (o *outbox) pause(unparsed int) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.lagging = o.isBehind()
	o.paused = o.lagging && unparsed < o.unread.bytes
	return o.paused
}

// drop ends the connection, and lets go of its replies.
func (o *outbox) drop() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.giveUp()
}

// abandon is drop for when some reply may never come.
func (o *outbox) abandon() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.giveUp()
	o.abandoned = true
	o.changed.Broadcast()
}

func (o *outbox) dropped() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.broken
}

func (o *outbox) giveUp() {
	o.broken, o.ready, o.backlog = true, nil, nil
	for call := o.head; call != nil; call = call.next {
		if call.answered {
			call.reply = nil
		}
	}
	o.held = 0
	o.unread.set(0)
	o.socket.Abort()
}

// close waits for the last replies to be written.
func (o *outbox) close() {
	o.Flush()
	impatience := time.AfterFunc(lingerLimit, o.socket.Abort)
	defer impatience.Stop()
	o.mu.Lock()
	defer o.mu.Unlock()
	for o.writing {
		o.changed.Wait()
	}
}
