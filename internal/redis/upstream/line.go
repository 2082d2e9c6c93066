package upstream

import "sync"

// MaxBatch bounds the members of a Line's batch.
const MaxBatch = 1024

// Line lets one request speak for the like commands of many clients. There is no
// timer: a batch gathers while the one before it is in flight, so batches grow
// with the load, and a lone command doesn't wait.
//
//  1. A batch is sent after every member has joined it, so each sees all that was
//     acknowledged before it asked.
//  2. A batch is sent before any later command of a member's Session.
type Line[M any] struct {
	dispatch func(Batch[M])

	mu       sync.Mutex
	open     Batch[M]
	ticket   uint64 // of the open batch
	inFlight int
	lastSize int // of the batch before, as a guess at this one's
}

// Batch is the members that one request speaks for.
type Batch[M any] struct {
	Members []M
	origin  uint64
	ticket  uint64
}

// Send queues the request that speaks for the batch.
func (b Batch[M]) Send(pool *Pool, r *Request) {
	r.origin = b.origin
	pool.Send(r)
}

// NewLine returns a Line that calls dispatch, with the Line locked, for each
// batch. Done must follow each, from another goroutine.
func NewLine[M any](dispatch func(Batch[M])) *Line[M] { return &Line[M]{dispatch: dispatch} }

// Join adds a command of s to the open batch, and reports whether it was the first.
func (l *Line[M]) Join(s *Session, member M) (first bool) {
	if s.held != heldBatch(l) {
		s.Release()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	s.held, s.ticket = l, l.ticket
	if first = len(l.open.Members) == 0; first {
		l.open = Batch[M]{Members: make([]M, 0, l.lastSize+l.lastSize/4), origin: s.id, ticket: l.ticket}
	} else if l.open.origin != s.id {
		l.open.origin = 0
	}
	if l.open.Members = append(l.open.Members, member); len(l.open.Members) == MaxBatch {
		l.sendOpen()
	}
	return first
}

// Done notes that a batch has been answered, and reports whether the Line is idle.
func (l *Line[M]) Done() (idle bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.inFlight--; l.inFlight == 0 && len(l.open.Members) > 0 {
		l.sendOpen()
	}
	return l.inFlight == 0
}

func (l *Line[M]) release(ticket uint64, force bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if ticket == l.ticket && (force || l.inFlight == 0) {
		l.sendOpen()
	}
}

func (l *Line[M]) sendOpen() {
	batch := l.open
	l.open, l.lastSize = Batch[M]{}, len(batch.Members)
	l.ticket++
	l.inFlight++
	l.dispatch(batch)
}
