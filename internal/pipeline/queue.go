package pipeline

import (
	"cmp"
	"sync"

	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/redis/sock"
)

const (
	// Past any of these, a client's further commands wait in its socket. The replies
	// to come are estimated from the size of the latest.
	maxCalls      = 4096
	maxCallBytes  = 16 << 20
	maxReplyBytes = 8 << 20
	// firstGuess at the size of a pipeline's replies lets as many go as may share a lane, before any is answered.
	firstGuess = maxReplyBytes / maxSharedCalls
)

// Queue writes a client's replies in the order of its commands.
//
//  1. Nobody who hands it a reply waits for the client: one that is slow to read
//     gets a goroutine of its own until it has caught up.
//  2. A reply is written at the end of the batch that brought it, or sooner if a
//     buffer fills. A batch is whatever one read of a socket returned.
//
// This file has the order; backlog.go has the writing, and detain.go the replies that wait for a lease.
type Queue struct {
	socket *sock.Conn

	// Only the connection's goroutine uses these.
	scoreboard scoreboard
	crowded    bool // a limit has been passed, so no further command should be routed yet
	deep       bool // the client has more unanswered than it should on a shared lane
	lagging    bool // the client was slow to read when the queue last looked
	newBatch   bool // the batch has yet to reserve a place

	mu         sync.Mutex
	changed    sync.Cond
	head, tail *Call
	reserved   uint64    // the calls that have ever had a place, and their repeats
	calls      int       // those of them that still have one
	sent       holding   // the calls' own memory
	next       treatment // of the replies to the commands being routed
	late       []byte    // invalidations that wait for next.gather
	detained   []Detained
	replySize  int // the largest of late, fading

	bulky    bool // a reply has been large, since the queue last rested
	onSpare  bool // the client has a spare lane, to give back once all is answered
	awaiting bool // the connection's goroutine is waiting for replies

	backlog   []piece       // what waits for a slow client
	behindBy  int           // its length
	movedAt   mono.Time     // when the client last took some of it
	ready     []byte        // what follows it
	held      int           // the length of the replies that wait in calls
	unread    holding       // the memory of those and of the backlog
	large     map[*byte]int // how often each large reply is in them
	paused    bool          // the client's commands wait for it to catch up
	abandoned bool          // nobody is to wait for replies any more
	flushDue  bool
	writing   bool // a goroutine is writing the backlog
	broken    bool // the connection is gone, so replies are dropped
	cut       bool // the connection ends after what has been emitted
}

// treatment is what becomes of a reply when its turn comes.
type treatment struct {
	silent bool    // CLIENT REPLY has turned it off
	last   bool    // the connection ends in its place
	gather *Gather // it is one of several that make up the client's

	detention Detention
}

// Reserve gives a call the next place in line, and raises its hazards.
func (q *Queue) Reserve(call *Call) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.replySize = q.nextReplySize()
	q.newBatch = false
	q.link(call, q.next)
	q.scoreboard.raise(call.Hazards, q.reserved)
	q.noteCrowding()
}

func (q *Queue) nextReplySize() int {
	if q.newBatch && q.head == nil && !q.onSpare { // earlier replies say nothing of these
		return max(q.replySize, firstGuess)
	}
	return q.replySize
}

// room returns how many more commands may be unanswered.
func (q *Queue) room() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return min(maxCalls, (maxReplyBytes-q.held)/max(q.nextReplySize(), 1)) - q.calls
}

func (q *Queue) noteCrowding() {
	q.crowded = q.fullerThan(1)
	q.deep = q.calls >= maxSharedCalls
	q.lagging = q.isBehind()
}

// Expect says how long the reply to the next command may be, or with 0, that there is no telling.
func (q *Queue) Expect(length int) {
	length = cmp.Or(length, firstGuess)
	if length < sock.BufferSize/16 { // as many of these as there may be calls take little memory
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.replySize = max(q.replySize, length)
}

// rest reports whether every call has been answered, and if so, whether any reply was large.
func (q *Queue) rest() (empty, bulky bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.head != nil {
		return false, false
	}
	bulky = q.bulky
	q.bulky = false
	q.onSpare = false
	q.deep = false
	return true, bulky
}

func (q *Queue) noteBulky() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.bulky = true
}

// enterSpareLane drops the first guess at the replies' size, since they can now wait with Redis.
func (q *Queue) enterSpareLane() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.onSpare = true
	if q.replySize == firstGuess {
		q.replySize = 0
	}
}

// fullerThan reports whether any limit is more than 1/nth used.
func (q *Queue) fullerThan(n int) bool {
	if q.sent.bytes >= slack && q.sent.quota.Backlogged() {
		return true
	}
	return n*q.calls > maxCalls || n*q.sent.bytes > maxCallBytes || n*(q.held+(q.calls-1)*q.replySize) > maxReplyBytes
}

func (q *Queue) link(call *Call, t treatment) {
	call.treatment = t
	if q.head == nil {
		q.head = call
	} else {
		q.tail.next = call
	}
	q.tail = call
	q.reserved += uint64(1 + call.Repeats)
	q.calls += 1 + call.Repeats
	q.sent.add(call.size())
}

// Put adds a reply that is ready at once. It may not be written until the batch ends.
func (q *Queue) Put(frame []byte) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.append(frame, q.next)
	q.noteCrowding()
}

func (q *Queue) append(frame []byte, t treatment) {
	if q.head == nil {
		q.deliver(frame, t)
		return
	}
	call := calls.Get().(*Call)
	q.link(call, t)
	q.hold(call, frame)
}

// Message adds something that Redis sent unasked, ahead of any replies still to come. Any
// goroutine may call it.
func (q *Queue) Message(frame []byte) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.emit(frame)
}

// Invalidation is Message for news that mustn't overtake the reply which it makes stale.
func (q *Queue) Invalidation(frame []byte) {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case q.next.gather != nil:
		q.late = append(q.late, frame...)
	case q.head != nil && q.head.inOrder:
		q.emit(frame)
	default:
		q.append(frame, treatment{})
	}
	q.write()
}

// Silence drops the replies to later commands, or stops doing so.
func (q *Queue) Silence(silent bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.next.silent = silent
}

// Silent reports what Silence last said.
func (q *Queue) Silent() bool { return q.next.silent }

// complete takes a call's reply, and reports whether the caller must see to a Flush.
func (q *Queue) complete(call *Call, frame []byte, last bool) (flush bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.replySize = max(len(frame), q.replySize-q.replySize/4)
	q.bulky = q.bulky || len(frame) > sock.LargeSize
	call.last = last
	if call != q.head {
		q.hold(call, frame)
		q.changed.Broadcast()
		return false
	}

	q.deliverTo(call, frame)
	q.pop()
	for q.head != nil && q.head.answered {
		q.held -= len(q.head.reply)
		q.release(q.head.reply)
		q.deliverTo(q.head, q.head.reply)
		q.pop()
	}
	if q.head == nil && q.onSpare {
		q.socket.Nudge()
	}
	q.changed.Broadcast()
	flush = !q.flushDue
	q.flushDue = true
	return flush
}

func (q *Queue) pop() {
	call := q.head
	q.head = call.next
	q.calls -= 1 + call.Repeats
	q.sent.add(-call.size())
	call.recycle()
}

// hold keeps a reply in its call until the ones before it have come.
func (q *Queue) hold(call *Call, frame []byte) {
	call.answered = true
	if !q.broken {
		call.reply = sock.Keep(reusable(call.frame), frame)
		q.held += len(frame)
		q.retain(call.reply)
	}
}

func (q *Queue) deliverTo(call *Call, frames []byte) {
	if call.Repeats == 0 {
		q.deliver(frames, call.treatment)
		return
	}
	for frame := range eachReply(frames, call.Repeats) {
		q.deliver(frame, call.treatment)
	}
}

func (q *Queue) deliver(frame []byte, t treatment) {
	switch {
	case t.last:
		q.releaseWhile(all)
		q.cut = true
	case t.silent || q.broken:
	case t.gather != nil:
		q.gather(t, frame)
	default:
		q.pass(frame, t.detention)
	}
}

// Empty reports whether every call has been answered.
func (q *Queue) Empty() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.head == nil
}

// Unanswered reports whether any call that matches has yet to be answered.
func (q *Queue) Unanswered(matches func(*Call) bool) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.unanswered(matches)
}

// AwaitAll returns once every call that matches has been answered. They must have been sent.
func (q *Queue) AwaitAll(matches func(*Call) bool) {
	q.await(func() bool { return !q.unanswered(matches) })
}

func (q *Queue) unanswered(matches func(*Call) bool) bool {
	for call := q.head; call != nil; call = call.next {
		if !call.answered && matches(call) {
			return true
		}
	}
	return false
}

func (q *Queue) await(condition func() bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for !condition() && !q.abandoned {
		q.write()
		q.awaiting = true
		q.changed.Wait()
	}
	q.awaiting = false
	q.noteCrowding()
}

// setAwaiting surrounds a wait for a reply that doesn't go through await.
func (q *Queue) setAwaiting(awaiting bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.awaiting = awaiting
}
