package upstream

import (
	"slices"
	"strings"
	"time"

	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

// A slot can start to migrate at any moment. Suppose a client sends SET {t}a and then SET {t}b, and only
// {t}a has moved. The first is redirected while the second runs, so they take effect out of order. Two
// such commands are therefore never in flight together: the second is held. That would cost a pipeline on
// one hash tag a round trip for each command, so the held commands go on as a bundle, a transaction that
// runs whole or not at all. If it doesn't run, they go one at a time.
const (
	maxBundle      = 1024
	maxBundleBytes = 1 << 20
	// maxHold ends the wait when the slotQueue has stalled, so that the connection's own
	// timeout and its handling of BUSY can apply.
	maxHold = 250 * time.Millisecond
)

var multiFrame, execFrame = resp.Frame("MULTI"), resp.Frame("EXEC")

// slotQueue is a slot's unanswered requests. The router's lock guards it.
type slotQueue struct {
	router        *router
	slot          int
	shard         *Shard
	inFlight      int
	sent          requestSummary // the requests sent since inFlight was last 0
	held          *held
	redirectQueue *redirectQueue
}

type held struct {
	queue
	timer *time.Timer
}

// requestSummary is as much of a set of requests as conflicts needs.
type requestSummary struct {
	origins uint64 // a bit for each; none if there are no requests
	keys    uint64 // their common fingerprint, or 0
	writes  bool
}

func (m requestSummary) with(r *Request) requestSummary {
	if m.origins == 0 {
		m.keys = r.Keys
	} else if m.keys != r.Keys {
		m.keys = 0
	}
	return requestSummary{m.origins | r.Clients(), m.keys, m.writes || r.Writes}
}

// conflicts reports whether r could overtake one of the requests, and that could matter.
func (m requestSummary) conflicts(r *Request) bool {
	return m.origins&r.Clients() != 0 && (m.writes || r.Writes) && (m.keys == 0 || m.keys != r.Keys)
}

func (t *router) sendNow(sq *slotQueue, r *Request) {
	t.enter(sq, r)
	t.pool.connTo(sq.shard).send(queueOf(r))
}

func (t *router) enter(sq *slotQueue, r *Request) {
	if sq.inFlight == 0 {
		sq.shard = t.pool.redis.Owner(r.Slot)
		sq.sent = requestSummary{}
	}
	sq.inFlight++
	sq.sent = sq.sent.with(r)
	r.slotQueue = sq
}

func (t *router) hold(sq *slotQueue, r *Request) {
	if sq.held == nil {
		h := new(held)
		keySlot := r.Slot
		h.timer = time.AfterFunc(maxHold, func() { t.stopHolding(keySlot, h) })
		sq.held = h
	}
	if sq.held.full() {
		r.refuse(replyQueueFull)
		return
	}
	sq.held.push(r)
}

func (sq *slotQueue) dropHeld() {
	sq.held.timer.Stop()
	sq.held = nil
}

func (t *router) stopHolding(keySlot int, h *held) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if sq := t.slotQueues[keySlot]; sq != nil && sq.held == h {
		for h.head != nil {
			r := h.pop()
			t.sendNow(sq, r)
		}
		sq.dropHeld()
	}
}

// release sends as many held requests as may go together. Nothing may be in flight for the slot.
func (t *router) release(sq *slotQueue) {
	q := &sq.held.queue
	deadline := mono.Now().Add(t.pool.redis.timeout)
	if n := t.worthBundling(q); n > 0 {
		t.sendBundle(sq, n, deadline)
	} else {
		for q.head != nil && (sq.inFlight == 0 || !sq.sent.conflicts(q.head)) {
			q.head.setDeadline(deadline)
			t.sendNow(sq, q.pop())
		}
	}
	if q.head == nil {
		sq.dropHeld()
	} else {
		sq.held.timer.Reset(maxHold)
	}
}

// worthBundling returns how many of the first requests to bundle. It is 0 if they
// can't be, or can go side by side anyway.
func (t *router) worthBundling(q *queue) (n int) {
	var m requestSummary
	needed := false
	bytes := 0
	for r := q.head; t.mayBundle && r != nil && r.Extra == 0 && !r.unbundled && n < maxBundle && bytes < maxBundleBytes; r = r.next {
		needed = needed || m.conflicts(r)
		m = m.with(r)
		n++
		bytes += len(r.Frame)
	}
	if !needed {
		return 0
	}
	return n
}

// bundle is requests that travel as one transaction.
type bundle struct {
	router  *router
	members []*Request
}

func (t *router) sendBundle(sq *slotQueue, n int, deadline mono.Time) {
	b := &bundle{router: t}
	whole := &Request{Frame: slices.Clone(multiFrame), Extra: n + 1, To: b, deadline: deadline}
	for range n {
		r := sq.held.pop()
		t.enter(sq, r)
		r.setDeadline(deadline)
		b.members = append(b.members, r)
		whole.Frame = append(whole.Frame, r.Frame...)
		whole.Writes = whole.Writes || r.Writes
		whole.Script = whole.Script || r.Script
	}
	whole.Frame = append(whole.Frame, execFrame...)
	sq.sent = requestSummary{origins: ^uint64(0), writes: true}
	t.pool.connTo(sq.shard).send(queueOf(whole))
}

// Receive implements Receiver.
func (b *bundle) Receive(reply Reply) {
	replies := slices.Collect(resp.All(reply.Frame))
	first := replies[0]
	last := replies[len(replies)-1]
	switch {
	case reply.Failed:
		replies = slices.Repeat(replies, len(b.members))
	case resp.IsError(first): // MULTI was refused, so the members have run as an ordinary pipeline
		b.stopBundling()
		replies = replies[1:]
	case resp.IsError(last):
		if slices.Contains(strings.Fields(string(last)), "NOPERM") {
			b.stopBundling()
		}
		b.unbundle()
		return
	default:
		replies = slices.Collect(resp.All(resp.Elements(last)))
	}
	for i, r := range b.members {
		r.answer(reply.With(replies[i]))
	}
}

// stopBundling turns bundles off for the pool, once Redis has refused its user a transaction.
func (b *bundle) stopBundling() {
	b.router.mu.Lock()
	defer b.router.mu.Unlock()
	b.router.mayBundle = false
}

// unbundle puts the members back at the front of their slotQueue.
func (b *bundle) unbundle() {
	t := b.router
	t.mu.Lock()
	defer t.mu.Unlock()
	sq := b.members[0].slotQueue
	var later queue
	if sq.redirectQueue != nil {
		later = sq.redirectQueue.waiting
		sq.redirectQueue.waiting = queue{}
	} else if sq.held != nil {
		later = sq.held.queue
		sq.held.queue = queue{}
	}
	for _, r := range b.members {
		r.slotQueue = nil
		r.unbundled = true
		if sq.redirectQueue != nil {
			sq.redirectQueue.add(r)
		} else {
			t.hold(sq, r)
		}
	}
	if later.head != nil && sq.redirectQueue != nil {
		sq.redirectQueue.waiting.pushAll(later)
	} else if later.head != nil {
		sq.held.pushAll(later)
	}
	t.endInFlight(sq, len(b.members))
}
