package buffer

import (
	"sync"
	"sync/atomic"
)

// MaxBatch bounds the members of a batch.
const MaxBatch = 1024

// Batcher lets one request speak for the like commands of many senders. There is no
// timer: a batch gathers while the one before it is in flight, so batches grow
// with the load, and a lone command doesn't wait. Senders that would rather wait for
// others use JoinPatiently, and keep their own time.
//
//  1. A batch is sent after every member has joined it, so each sees all that was
//     acknowledged before it asked.
//  2. A batch is sent before any later command of a member's Sender.
type Batcher[M any] struct {
	send func(Batch[M])

	mu       sync.Mutex
	open     Batch[M]
	number   uint64 // of the open batch
	wanted   bool   // some member of it is ready for it to leave
	inFlight int
	stalled  uint64 // one more than the number of the batch that Hurry last found waiting
	lastSize int    // of the batch before, as a guess at this one's
}

// Batch is the members that one request speaks for.
type Batch[M any] struct {
	Members []M
	// SenderID is that of the Sender from which they all came, or 0 if there were several.
	SenderID uint64

	number uint64
}

// NewBatcher returns a Batcher that calls send, with the Batcher locked, for each batch.
// Done must follow each, but not from within send.
func NewBatcher[M any](send func(Batch[M])) *Batcher[M] { return &Batcher[M]{send: send} }

// Join adds a command of s to the open batch, and reports whether it was the first.
// The batch may wait until s calls Pause or Flush.
func (b *Batcher[M]) Join(s *Sender, member M) (first bool) { return b.join(s, member, true) }

// JoinPatiently is Join, but the batch goes on gathering until s calls Pause or Flush, which it must, or until
// another member wants it to leave.
func (b *Batcher[M]) JoinPatiently(s *Sender, member M) (first bool) { return b.join(s, member, false) }

func (b *Batcher[M]) join(s *Sender, member M, wanted bool) (first bool) {
	s.flushUnless(b)
	b.mu.Lock()
	defer b.mu.Unlock()
	s.waitsIn = b
	s.number = b.number
	b.wanted = b.wanted || wanted

	first = len(b.open.Members) == 0
	if first {
		b.open = Batch[M]{Members: make([]M, 0, b.lastSize+b.lastSize/4), SenderID: s.ID, number: b.number}
	} else if b.open.SenderID != s.ID {
		b.open.SenderID = 0
	}
	b.open.Members = append(b.open.Members, member)
	if len(b.open.Members) == MaxBatch {
		b.sendOpen()
	}
	return first
}

// Done notes that a batch has been answered, and reports whether the Batcher is idle.
func (b *Batcher[M]) Done() (idle bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.inFlight--
	if b.inFlight == 0 && b.wanted {
		b.sendOpen()
	}
	return b.inFlight == 0 && len(b.open.Members) == 0
}

// Hurry sends the open batch if it was already waiting at the last call. A caller that calls it now and
// then keeps one batch that is stuck from holding up all the rest.
func (b *Batcher[M]) Hurry() {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case !b.wanted:
	case b.stalled == b.number+1:
		b.sendOpen()
	default:
		b.stalled = b.number + 1
	}
}

// flush sends a batch if it is still open. Without force, it does so only if none is in flight.
func (b *Batcher[M]) flush(number uint64, force bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if number != b.number {
		return
	}
	b.wanted = true
	if force || b.inFlight == 0 {
		b.sendOpen()
	}
}

func (b *Batcher[M]) sendOpen() {
	batch := b.open
	b.open = Batch[M]{}
	b.wanted = false
	b.lastSize = len(batch.Members)
	b.number++
	b.inFlight++
	b.send(batch)
}

// Sender is one client, whose commands must keep their order. So they wait in at most one
// Batcher at a time. Only one goroutine may use it.
type Sender struct {
	// ID tells senders apart. It mustn't be 0.
	ID uint64

	waitsIn flusher // or nil
	number  uint64  // of the batch that it last joined
	flushes atomic.Uint64
}

// flusher is a Batcher of any kind of member.
type flusher interface {
	flush(number uint64, force bool)
}

// Flush sends the batch that has the sender's latest commands, if it hasn't left. It must come
// before the sender sends anything by another way.
func (s *Sender) Flush() {
	if s.waitsIn == nil {
		return
	}
	s.flushes.Add(1)
	s.waitsIn.flush(s.number, true)
	s.waitsIn = nil
}

// Hasten is Flush for a sender that is only going to wait. Its commands can then still be sent again; see Resend.
func (s *Sender) Hasten() {
	if s.waitsIn != nil {
		s.waitsIn.flush(s.number, true)
	}
}

func (s *Sender) flushUnless(b flusher) {
	if s.waitsIn != b {
		s.Flush()
	}
}

// Pause says that the sender has no more commands for now, so its batch can leave as soon as
// the one before has been answered.
func (s *Sender) Pause() {
	if s.waitsIn != nil {
		s.waitsIn.flush(s.number, false)
	}
}
