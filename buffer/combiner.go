package buffer

// Combiner is the algebra of one kind of merged write. Writes that are all waiting may be
// treated as running back to back at one instant, so one can stand for them all. W is a
// write, and R its reply. A Combiner serves one batch, and its methods are called in order.
type Combiner[W, R any] interface {
	// Add takes the next write.
	Add(write W)
	// Combined returns the one write that has the effect of them all.
	Combined() W
	// Reply is called for each write again, in the same order, with the reply to Combined. It
	// returns what that write would have been told, had it been sent alone.
	Reply(write W, combined R) R
}

// Sum is the Combiner of increments, such as INCRBY. A write is an amount, and its reply is
// the counter's new value. The zero Sum is ready for use.
//
// Amounts of both signs shouldn't share one, since their sum could hide an overflow.
type Sum struct{ total, answered int64 }

var _ Combiner[int64, int64] = (*Sum)(nil)

// Add implements Combiner.
func (s *Sum) Add(amount int64) { s.total += amount }

// Combined implements Combiner.
func (s *Sum) Combined() int64 { return s.total }

// Reply implements Combiner. It gives the counter's running value.
func (s *Sum) Reply(amount, last int64) int64 {
	s.answered += amount
	return last - s.total + s.answered
}
