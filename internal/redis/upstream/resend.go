package upstream

// Redis may refuse a batch whole although it would have taken some of its members, as
// when only their sum overflows. They can then be sent again one by one, but only those
// whose client has sent nothing since, or they would run behind a later command.

// Place is where a member stands among its session's commands.
type Place struct {
	session  *Session
	releases uint64
}

// Place returns that of the member that s is about to Join with.
func (l *Line[M]) Place(s *Session) Place {
	if s.held != heldBatch(l) {
		s.Release()
	}
	return Place{s, s.releases.Load()}
}

// Resend sends each member of a batch that had no effect as a request of its own, and
// returns those that it is too late for. It must come before the batch's Done. placeOf
// and alone are called with the Line locked.
func (l *Line[M]) Resend(batch Batch[M], pool *Pool, placeOf func(M) Place, alone func(M) *Request) (overtaken []M) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, member := range batch.Members {
		place := placeOf(member)
		if l.overtaken(place, batch.ticket) {
			overtaken = append(overtaken, member)
			continue
		}
		request := alone(member)
		request.origin = place.session.id
		pool.Send(request)
	}
	return overtaken
}

// overtaken reports whether a later command of a member's session may have been sent. A
// session counts a release, and then takes the Line's lock, before it sends any command
// elsewhere. So while the count stands and the lock is held, it can send none, and its
// ticket can be read.
func (l *Line[M]) overtaken(place Place, ticket uint64) bool {
	s := place.session
	if s.releases.Load() != place.releases {
		return true
	}
	joinedAgain := s.ticket != ticket
	laterBatchSent := l.ticket != ticket+1
	return joinedAgain && laterBatchSent
}
