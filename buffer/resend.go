package buffer

// A server may refuse a batch whole although it would have taken some of its members, as
// when only their sum overflows. They can then be sent again one by one, but only those
// whose sender has sent nothing since, or they would run behind a later command.

// Place is where a member stands among its sender's commands.
type Place struct {
	sender  *Sender
	flushes uint64
}

// SenderID is that of the member's Sender.
func (p Place) SenderID() uint64 { return p.sender.ID }

// Place returns that of the member that s is about to Join with.
func (b *Batcher[M]) Place(s *Sender) Place {
	s.flushUnless(b)
	return Place{s, s.flushes.Load()}
}

// Resend calls send for each member of a batch that had no effect, and returns those that
// it is too late for. It must come before the batch's Done. Both functions are called with the
// Batcher locked.
func (b *Batcher[M]) Resend(batch Batch[M], placeOf func(M) Place, send func(M)) (overtaken []M) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, member := range batch.Members {
		if b.overtaken(placeOf(member), batch.number) {
			overtaken = append(overtaken, member)
		} else {
			send(member)
		}
	}
	return overtaken
}

// overtaken reports whether a later command of a member's sender may have been sent. Before a
// sender sends by another way, it counts a flush and then takes the Batcher's lock. So while
// the count is unchanged and the lock is held, it can send nothing, and its number can be read.
func (b *Batcher[M]) overtaken(place Place, number uint64) bool {
	s := place.sender
	if s.flushes.Load() != place.flushes {
		return true
	}
	joinedAgain := s.number != number
	laterBatchSent := b.number != number+1
	return joinedAgain && laterBatchSent
}
