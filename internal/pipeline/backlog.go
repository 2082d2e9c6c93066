package pipeline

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

// emit adds bytes to what is ready, and writes each buffer that they fill.
func (q *Queue) emit(frame []byte) {
	if len(frame) >= sock.BufferSize/2 && !q.broken && !q.cut { // not worth copying
		q.write()
		if !q.writing {
			frame = q.socket.TryWrite(frame)
		}
	}
	for len(frame) > 0 && !q.broken && !q.cut {
		if q.ready == nil {
			q.ready = sock.Buffer()
		}
		n := min(len(frame), cap(q.ready)-len(q.ready))
		q.ready = append(q.ready, frame[:n]...)
		frame = frame[n:]
		if len(q.ready) < cap(q.ready) {
			return
		}
		q.write()
		if q.ready != nil {
			q.shelve(q.ready)
		}
	}
}

// shelve moves what is left of ready to the backlog.
func (q *Queue) shelve(rest []byte) {
	q.backlog = append(q.backlog, rest)
	q.ready = nil
	q.unread.add(len(rest))
}

// Flush writes what is ready, without waiting. Any goroutine may call it.
func (q *Queue) Flush() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.flushDue = false
	q.write()
}

func (q *Queue) write() {
	if q.writing || len(q.ready) == 0 {
		return
	}
	rest := q.socket.TryWrite(q.ready)
	if len(rest) > 0 {
		q.writing = true
		q.unread.share.moved()
		q.shelve(rest)
		go q.writeSlowly() // close waits for it
		return
	}
	sock.Recycle(q.ready)
	q.ready = nil
}

func (q *Queue) writeSlowly() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for len(q.backlog) > 0 {
		batch := q.backlog[0]
		q.backlog[0] = nil
		q.backlog = q.backlog[1:]
		q.mu.Unlock()
		_, err := q.socket.Write(batch)
		sock.Recycle(batch)
		q.unread.share.moved()
		q.mu.Lock()
		if err != nil || q.broken {
			q.giveUp()
			break
		}
		q.unread.add(-len(batch))
		if len(q.backlog) == 0 && len(q.ready) > 0 {
			q.shelve(q.ready)
		}
		if q.paused && q.unread.bytes-q.held < maxLag/2 {
			q.paused = false
			q.socket.Nudge()
		}
	}
	q.writing = false
	q.backlog = nil
	q.changed.Broadcast()
}

func (q *Queue) isBehind() bool { return q.unread.bytes-q.held > maxLag }

// behind reports whether the client is slow to read.
func (q *Queue) behind() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.isBehind()
}

// pauseIfBehind has the client's commands wait for it to read, and reports whether they must. They
// are still taken from its socket, because some drivers write a whole pipeline before they read.
// So they wait only while they take less memory than their replies have.
func (q *Queue) pauseIfBehind(unparsed int) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.lagging = q.isBehind()
	q.paused = q.lagging && unparsed < q.unread.bytes
	return q.paused
}

// drop ends the connection, and lets go of its replies.
func (q *Queue) drop() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.giveUp()
}

// abandon is drop for when some reply may never come.
func (q *Queue) abandon() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.giveUp()
	q.abandoned = true
	q.changed.Broadcast()
}

func (q *Queue) dropped() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.broken
}

func (q *Queue) giveUp() {
	q.broken = true
	q.ready = nil
	q.backlog = nil
	for call := q.head; call != nil; call = call.next {
		if call.answered {
			call.reply = nil
		}
	}
	q.held = 0
	q.unread.set(0)
	q.socket.Abort()
}

// close waits for the last replies to be written.
func (q *Queue) close() {
	q.Flush()
	impatience := time.AfterFunc(lingerLimit, q.socket.Abort)
	defer impatience.Stop()
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.writing {
		q.changed.Wait()
	}
}
