package upstream

import (
	"github.com/cespare/xxhash/v2"

	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/sock"
)

// Request is a frame on its way to Redis. It is answered exactly once, never on
// the goroutine that sent it, and must be left alone until then.
type Request struct {
	Frame []byte
	// Extra is how many commands Frame holds after its first. Their replies
	// arrive together, back to back.
	Extra int
	// Whole is set if Frame ends a transaction whose start has been sent already. It has all of that.
	Whole []byte
	// Slot is that of the request's keys, or slot.None.
	Slot int
	// Keys is their Fingerprint, or 0 if that isn't known.
	Keys uint64
	To   Receiver
	// Written, if set, is told once a Blocks request has left for Redis. It needs room for that.
	Written chan<- struct{}
	// Interceptor, if set, sees the request once, when its turn comes to be sent.
	Interceptor Interceptor
	// Origin is the ID of the Session that sent it, or 0 if it speaks for several.
	Origin uint64
	Writes bool
	// Script is set if Frame has EVAL or its kin, which can run for any time and
	// give any error that they like.
	Script bool
	// Blocks exempts the request from redis.timeout. It needs a private pool.
	Blocks bool
	// Followed says that the next request on its private pool needs the same socket.
	Followed bool
	// ManySlots says that Frame is reads of different slots, each with its key first, all of which Slot's
	// owner is thought to have. They keep no order with other requests, so their client must have no other
	// unanswered, whether earlier or later.
	ManySlots bool

	alone      bool // nothing else may be unanswered on its connection while it is
	unbundled  bool // a bundle that held it was refused
	abandoned  bool // a placeholder for a reply that will come, but that nobody waits for
	deadline   mono.Time
	redirects  int
	unverified *unverifiedRedirect
	slotQueue  *slotQueue // that counts it as in flight, on a Cluster; its router sees the reply first
	next       *Request
}

// Interceptor stands between some requests and Redis.
type Interceptor interface {
	// Admit either lets a request go, perhaps changed, or takes it over. It mustn't block.
	Admit(pool *Pool, r *Request) (pass bool)
}

// Clients returns a 64-bit set of the clients that the request may be for, by ID modulo 64. Two requests
// whose sets don't overlap needn't be kept in order.
func (r *Request) Clients() uint64 {
	if r.Origin == 0 {
		return ^uint64(0)
	}
	return 1 << (r.Origin % 64)
}

// Fingerprint adds a key to the fingerprint of those before it, which is 0 at first.
func Fingerprint(before uint64, key []byte) uint64 { return 31*before + xxhash.Sum64(key) }

// Receiver takes a reply. It runs on a connection's reader, so it mustn't block.
type Receiver interface{ Receive(Reply) }

// ReceiverFunc adapts a function to Receiver.
type ReceiverFunc func(Reply)

// Receive calls f.
func (f ReceiverFunc) Receive(reply Reply) { f(reply) }

// Reply is Redis's answer, or an error frame that stands in for it.
type Reply struct {
	// Frame is valid only during Receive, unless it is longer than sock.LargeSize.
	Frame []byte
	// Failed is set if Frame stands in for an answer that never came.
	Failed bool
	// Unknown is set if the request may have run although this is an error.
	Unknown bool
	// Redirected is set if the slot's owner sent the request elsewhere.
	Redirected bool
	// Shard is the one that answered, if any did.
	Shard *Shard

	// stranded is set if the request waited, unsent, for a primary that has since been replaced.
	stranded bool
	flushes  *[]Flusher
}

// Flusher is a destination that is cheaper to write to in batches.
type Flusher interface{ Flush() }

// With returns the same reply with another frame.
func (r Reply) With(frame []byte) Reply {
	r.Frame = frame
	return r
}

// LockedOut reports whether Redis refused a new connection the credentials, or the
// lack of them, that it once took.
func (r Reply) LockedOut() bool {
	return r.Failed && resp.HasError(r.Frame, lockouts...)
}

// lockouts are the prefixes of the errors for credentials that are wrong or missing.
var lockouts = []string{"WRONGPASS", "NOAUTH", "ERR AUTH", "ERR invalid password"}

// FlushSoon calls f.Flush once the replies that arrived with this one have all
// been received.
func (r Reply) FlushSoon(f Flusher) {
	if r.flushes == nil {
		f.Flush()
		return
	}
	*r.flushes = append(*r.flushes, f)
}

// Answers delivers replies that heatsink has built itself. Like a connection's reader, it batches the
// writes to clients until Flush.
type Answers struct{ flushes []Flusher }

// Give delivers one reply. It may not be written to the client until Flush.
func (a *Answers) Give(to Receiver, frame []byte) {
	to.Receive(Reply{Frame: frame, flushes: &a.flushes})
}

// Flush has the replies given so far written to their clients.
func (a *Answers) Flush() {
	for _, f := range a.flushes {
		f.Flush()
	}
	clear(a.flushes)
	a.flushes = a.flushes[:0]
}

func (r *Request) setDeadline(deadline mono.Time) {
	r.deadline = deadline
	if r.Blocks {
		r.deadline = mono.Never
	}
}

// again returns a request for the same commands.
func (r *Request) again(to Receiver) *Request {
	return &Request{
		Frame: r.Frame, Extra: r.Extra, Whole: r.Whole, Slot: r.Slot, Keys: r.Keys,
		Writes: r.Writes, Script: r.Script, Blocks: r.Blocks, Followed: r.Followed, To: to,
	}
}

func (r *Request) answer(reply Reply) {
	if r.slotQueue != nil {
		r.slotQueue.router.answered(r, reply)
		return
	}
	r.To.Receive(reply)
}

// refuse fails a request that was never sent. It answers on a new goroutine, because the sender may hold
// locks that the Receiver needs.
func (r *Request) refuse(frame []byte) { go r.answer(Reply{Frame: frame, Failed: true}) }

// Await is a Receiver for a goroutine that waits for one reply.
type Await chan Reply

// NewAwait returns an Await for one reply.
func NewAwait() Await { return make(Await, 1) }

// Receive hands over a reply that stays valid.
func (a Await) Receive(reply Reply) {
	reply.Frame = sock.Keep(nil, reply.Frame)
	reply.flushes = nil
	a <- reply
}

// queue is a FIFO list that needs no allocation.
type queue struct {
	head, tail *Request
	len, bytes int
}

// What may wait on one connection, or for one slot. Past it, requests are refused.
const (
	maxQueuedRequests = 1 << 20
	maxQueuedBytes    = 256 << 20
)

var replyQueueFull = resp.Refusal("too many commands are waiting for this shard")

func (q *queue) full() bool { return q.len >= maxQueuedRequests || q.bytes >= maxQueuedBytes }

func (q *queue) push(r *Request) {
	if q.head == nil {
		q.head = r
	} else {
		q.tail.next = r
	}
	q.tail = r
	q.len++
	q.bytes += len(r.Frame)
}

// pushAll moves the requests of other to the end of q.
func (q *queue) pushAll(other queue) {
	switch {
	case other.head == nil:
		return
	case q.head == nil:
		q.head = other.head
	default:
		q.tail.next = other.head
	}
	q.tail = other.tail
	q.len += other.len
	q.bytes += other.bytes
}

func queueOf(r *Request) (q queue) {
	q.push(r)
	return q
}

func (q *queue) refuse(frame []byte) {
	for q.head != nil {
		r := q.pop()
		r.refuse(frame)
	}
}

func (q *queue) pop() *Request {
	r := q.head
	if r != nil {
		q.head = r.next
		r.next = nil
		q.len--
		q.bytes -= len(r.Frame)
	}
	if q.head == nil {
		q.tail = nil // or an idle connection would keep its last frame, however large
	}
	return r
}
