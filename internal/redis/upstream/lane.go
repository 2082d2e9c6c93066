package upstream

import (
	"slices"
	"strings"
	"time"

	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

// A migration can begin at any moment, and then a client's command on a key that has
// moved bounces, while its next, on one that hasn't, runs. So two such commands are
// never in flight side by side. To spare a pipeline on one hash tag a round trip for
// each command, those that have had to wait go on as a bundle: a transaction, which
// either runs whole or not at all. In the second case they go one at a time.
const (
	maxBundle      = 1024
	maxBundleBytes = 1 << 20
	// maxHold ends the wait when the lane has stalled, so that the connection's own
	// timeout and its handling of BUSY can apply.
	maxHold = 250 * time.Millisecond
)

var multiFrame, execFrame = resp.Frame("MULTI"), resp.Frame("EXEC")

// lane is a slot's unanswered requests. The router's lock guards it.
type lane struct {
	shard    *Shard
	inFlight int
	mix      mix // of all that have been in flight since it was last empty
	held     *held
	detour   *detour
}

type held struct {
	queue
	impatience *time.Timer
}

// mix sums up some requests.
type mix struct {
	origins uint64 // a bit for each; none if there are no requests
	keys    uint64 // their common fingerprint, or 0
	writes  bool
}

func (m mix) with(r *Request) mix {
	if m.origins == 0 {
		m.keys = r.Keys
	} else if m.keys != r.Keys {
		m.keys = 0
	}
	return mix{m.origins | r.Clients(), m.keys, m.writes || r.Writes}
}

// conflicts reports whether r could overtake one of the requests, and that could matter.
func (m mix) conflicts(r *Request) bool {
	return m.origins&r.Clients() != 0 && (m.writes || r.Writes) && (m.keys == 0 || m.keys != r.Keys)
}

func (t *router) launch(l *lane, r *Request) {
	t.enter(l, r)
	t.pool.link(l.shard).send(queueOf(r))
}

func (t *router) enter(l *lane, r *Request) {
	if l.inFlight == 0 {
		l.shard = t.pool.redis.Owner(r.Slot)
		l.mix = mix{}
	}
	l.inFlight++
	l.mix = l.mix.with(r)
	r.router = t
}

func (t *router) hold(l *lane, r *Request) {
	if l.held == nil {
		h := new(held)
		keySlot := r.Slot
		h.impatience = time.AfterFunc(maxHold, func() { t.stopHolding(keySlot, h) })
		l.held = h
	}
	if l.held.full() {
		r.refuse(replyQueueFull)
		return
	}
	l.held.push(r)
}

func (l *lane) dropHeld() {
	l.held.impatience.Stop()
	l.held = nil
}

func (t *router) stopHolding(keySlot int, h *held) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if l := t.lanes[keySlot]; l.held == h {
		for h.head != nil {
			r := h.pop()
			t.launch(&l, r)
		}
		l.dropHeld()
		t.lanes[keySlot] = l
	}
}

// release sends what it can of those that were held, now that the lane is empty.
func (t *router) release(l *lane) {
	q := &l.held.queue
	deadline := mono.Now().Add(t.pool.redis.timeout)
	if n := t.worthBundling(q); n > 0 {
		t.launchBundle(l, n, deadline)
	} else {
		for q.head != nil && (l.inFlight == 0 || !l.mix.conflicts(q.head)) {
			q.head.setDeadline(deadline)
			t.launch(l, q.pop())
		}
	}
	if q.head == nil {
		l.dropHeld()
	} else {
		l.held.impatience.Reset(maxHold)
	}
}

// worthBundling returns how many of the first requests to bundle. It is 0 if they
// can't be, or can go side by side anyway.
func (t *router) worthBundling(q *queue) (n int) {
	var m mix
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

func (t *router) launchBundle(l *lane, n int, deadline mono.Time) {
	b := &bundle{router: t}
	whole := &Request{Frame: slices.Clone(multiFrame), Extra: n + 1, To: b, deadline: deadline}
	for range n {
		r := l.held.pop()
		t.enter(l, r)
		r.setDeadline(deadline)
		b.members = append(b.members, r)
		whole.Frame = append(whole.Frame, r.Frame...)
		whole.Writes = whole.Writes || r.Writes
		whole.Script = whole.Script || r.Script
	}
	whole.Frame = append(whole.Frame, execFrame...)
	l.mix = mix{origins: ^uint64(0), writes: true}
	t.pool.link(l.shard).send(queueOf(whole))
}

// Receive implements Receiver.
func (b *bundle) Receive(reply Reply) {
	replies := slices.Collect(resp.All(reply.Frame))
	first := replies[0]
	last := replies[len(replies)-1]
	switch {
	case reply.Failed:
		replies = slices.Repeat(replies, len(b.members))
	case resp.IsError(first): // so they have run as a pipeline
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

// stopBundling is for an identity that has no right to transactions.
func (b *bundle) stopBundling() {
	b.router.mu.Lock()
	defer b.router.mu.Unlock()
	b.router.mayBundle = false
}

// unbundle puts the members back at the front of their lane.
func (b *bundle) unbundle() {
	t := b.router
	keySlot := b.members[0].Slot
	t.mu.Lock()
	defer t.mu.Unlock()
	l := t.lanes[keySlot]
	var later queue
	if l.detour != nil {
		later = l.detour.waiting
		l.detour.waiting = queue{}
	} else if l.held != nil {
		later = l.held.queue
		l.held.queue = queue{}
	}
	for _, r := range b.members {
		r.router = nil
		r.unbundled = true
		if l.detour != nil {
			l.detour.add(r)
		} else {
			t.hold(&l, r)
		}
	}
	if later.head != nil && l.detour != nil {
		l.detour.waiting.pushAll(later)
	} else if later.head != nil {
		l.held.pushAll(later)
	}
	t.landed(l, keySlot, len(b.members))
}
