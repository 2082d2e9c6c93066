package buffer

// MaxTotal is where a source stops taking increments: far enough below 2^53,
// where Lua and sorted sets stop being exact, for all that may be in flight.
const MaxTotal = 1 << 50

// FarFromLimits reports whether no sum that a batch or a fold may add to value can overflow.
func FarFromLimits(value int64) bool { return -1<<62 < value && value < 1<<62 }

// Totals are what a source has taken. They only grow, so Down is a magnitude.
type Totals struct{ Up, Down, Writes int64 }

// plus returns t with an increment of either sign.
func (t Totals) plus(by int64) Totals {
	t.Up += max(by, 0)
	t.Down += max(-by, 0)
	return t
}

// Full reports whether a source with these totals must end.
func (t Totals) Full() bool { return max(t.Up, t.Down) >= MaxTotal }

// Source is a place where a Counter's increments collect. The Counter's lock guards it.
type Source struct {
	// Name is never used for another.
	Name string

	seen    Totals // the greatest known
	folded  Totals // those in its record
	doubted Totals // those of the latest fold that may have run unanswered
	closed  bool
}

func (s *Source) unfolded() (up, down int64) {
	return max(s.seen.Up-s.folded.Up, 0), max(s.seen.Down-s.folded.Down, 0)
}

// unsent returns what no fold can have added to the key.
func (s *Source) unsent() Totals {
	return Totals{
		Up:   max(s.seen.Up-max(s.folded.Up, s.doubted.Up), 0),
		Down: max(s.seen.Down-max(s.folded.Down, s.doubted.Down), 0),
	}
}
