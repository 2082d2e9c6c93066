package pipeline

import (
	"time"

	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/base/quota"
	"github.com/heatsink/heatsink/internal/redis/sock"
)

const (
	// A client with more than this unread is behind. Its further commands wait, and what
	// Redis sends unasked is left with Redis, whose own limits apply.
	maxLag = 4 << 20
	// lingerLimit is how long a connection that is closing may take over its last replies.
	lingerLimit = 30 * time.Second
)

// piece is part of the backlog: a buffer from the pool, or a large reply where it already was.
type piece struct {
	whole []byte
	rest  []byte // what is still to be written
}

// emit adds bytes to what is ready, and writes each buffer that they fill.
func (q *Queue) emit(frame []byte) {
	if q.broken || q.cut {
		return
	}
	rest := frame
	if len(frame) >= sock.BufferSize/2 { // not worth copying
		q.write()
		if !q.writing {
			rest = q.socket.TryWrite(frame)
		}
	}
	if len(frame) > sock.LargeSize && len(rest) > 0 {
		q.shelveReady(q.ready)
		q.shelve(piece{frame, rest})
		return
	}
	for len(rest) > 0 {
		if q.ready == nil {
			q.ready = sock.Buffer()
		}
		n := min(len(rest), cap(q.ready)-len(q.ready))
		q.ready = append(q.ready, rest[:n]...)
		rest = rest[n:]
		if len(q.ready) < cap(q.ready) {
			return
		}
		q.write()
		q.shelveReady(q.ready)
	}
}

// shelveReady moves what is left of ready to the backlog.
func (q *Queue) shelveReady(rest []byte) {
	if len(rest) > 0 {
		q.shelve(piece{q.ready[:cap(q.ready)], rest})
		q.ready = nil
	}
}

func (q *Queue) shelve(p piece) {
	q.backlog = append(q.backlog, p)
	q.behindBy += len(p.rest)
	q.retain(p.whole)
	if !q.writing {
		q.writing = true
		q.movedAt = mono.Now()
		go q.writeSlowly() // close waits for it
	}
}

// retain counts the memory of a reply that has to wait. A large one isn't copied, so it counts once, however
// many of the client's reads it answers.
func (q *Queue) retain(reply []byte) {
	if len(reply) > sock.LargeSize {
		if q.large == nil {
			q.large = map[*byte]int{}
		}
		q.large[&reply[0]]++
		if q.large[&reply[0]] > 1 {
			return
		}
	}
	q.unread.add(len(reply))
}

// release undoes retain.
func (q *Queue) release(reply []byte) {
	if len(reply) > sock.LargeSize {
		q.large[&reply[0]]--
		if q.large[&reply[0]] > 0 {
			return
		}
		delete(q.large, &reply[0])
	}
	q.unread.add(-len(reply))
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
		q.shelveReady(rest)
		return
	}
	sock.Recycle(q.ready)
	q.ready = nil
}

func (q *Queue) writeSlowly() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for len(q.backlog) > 0 {
		rest := q.backlog[0].rest
		next := rest[:min(len(rest), sock.LargeSize)]
		q.mu.Unlock()
		_, err := q.socket.Write(next)
		q.mu.Lock()
		if err != nil || q.broken {
			q.giveUp()
			break
		}
		q.noteWritten(len(next))
	}
	q.writing = false
	q.backlog = nil
	q.changed.Broadcast()
}

// noteWritten takes bytes off the front of the backlog.
func (q *Queue) noteWritten(n int) {
	q.movedAt = mono.Now()
	q.behindBy -= n
	first := &q.backlog[0]
	first.rest = first.rest[n:]
	if len(first.rest) == 0 {
		q.release(first.whole)
		if len(first.whole) == sock.BufferSize {
			sock.Recycle(first.whole)
		}
		*first = piece{}
		q.backlog = q.backlog[1:]
	}
	if len(q.backlog) == 0 {
		q.shelveReady(q.ready)
	}
	if q.paused && q.behindBy < maxLag/2 {
		q.paused = false
		q.socket.Nudge()
	}
}

func (q *Queue) isBehind() bool { return q.behindBy > maxLag }

// behind reports whether the client is slow to read.
func (q *Queue) behind() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.isBehind()
}

// isDeaf reports whether the client has stopped reading. One whose further replies are coming on a shared
// lane is given less time, since everyone's wait behind those when memory is short.
func (q *Queue) isDeaf() bool {
	patience := quota.StuckAfter
	if q.head != nil && !q.onSpare {
		patience /= 4
	}
	return q.writing && mono.Now().Sub(q.movedAt) >= patience
}

// wantsPause reports whether further replies should wait with Redis, because the client is behind.
//
// Some drivers write a whole pipeline before they read, and can't finish while the connection's goroutine
// is waiting for a reply. So that reply isn't held back from a client that has stopped reading. Nor is
// one that has no call, since the goroutine has asked for it itself.
func (q *Queue) wantsPause() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	deadlocked := q.awaiting && q.isDeaf()
	return q.isBehind() && q.head != nil && !deadlocked
}

// progress says whether the client has been dropped, has stopped reading, or has replies to come or to read.
func (q *Queue) progress() (dropped, deaf, busy bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.broken, q.isDeaf(), q.head != nil || q.writing
}

// mustPause reports whether the client's commands should wait for it to read. They are still taken from
// its socket, because some drivers write a whole pipeline before they read. So they wait only while they
// take less memory than their replies have.
func (q *Queue) mustPause(unparsed int) bool { return q.isBehind() && unparsed < q.behindBy }

// pauseIfBehind has the client's commands wait if they must, and reports whether they do.
func (q *Queue) pauseIfBehind(unparsed int) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.lagging = q.isBehind()
	q.paused = q.mustPause(unparsed)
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

func (q *Queue) giveUp() {
	q.broken = true
	q.ready = nil
	q.backlog = nil
	for call := q.head; call != nil; call = call.next {
		if call.answered {
			call.reply = nil
		}
	}
	q.detained = nil
	q.held = 0
	q.behindBy = 0
	q.large = nil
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
	q.giveUp() // which frees what an unfinished Gather holds
}
