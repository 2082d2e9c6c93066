// Package epoch answers one question without a lock: may anything have been
// written since I last looked?
package epoch

import "sync/atomic"

// A clock's word holds the number of writes in flight in its low bits, and
// above them a generation that only grows.
const (
	generation   = 1 << 24
	inFlightMask = generation - 1
)

// Clock counts the writes to something. The zero Clock is ready for use.
type Clock struct {
	word   atomic.Uint64
	parent *Clock
}

// Child returns a clock whose stamps also change with c's, so that a write to
// everything need not visit every key.
func (c *Clock) Child() *Clock { return &Clock{parent: c} }

// Begin notes that a write is about to be sent.
func (c *Clock) Begin() { c.word.Add(1) }

// End notes that a write that began has been answered.
func (c *Clock) End() { c.word.Add(generation - 1) }

// Cancel is End for a write that was refused. The clock reads as if it had never begun.
func (c *Clock) Cancel() { c.word.Add(^uint64(0)) }

// Bump notes a write that is already over.
func (c *Clock) Bump() { c.word.Add(generation) }

// Stamp reads the clock.
func (c *Clock) Stamp() Stamp {
	word := c.word.Load()
	if c.parent != nil {
		return Stamp(word) + c.parent.Stamp()
	}
	return Stamp(word)
}

// Version is Stamp in plain types, for the top-level packages.
func (c *Clock) Version() (version uint64, quiet bool) { return c.Stamp().Version() }

// Finished is Version without c's own writes in flight. Its parent's still count.
func (c *Clock) Finished() (version uint64, quiet bool) {
	stamp := Stamp(c.word.Load() &^ inFlightMask)
	if c.parent != nil {
		stamp += c.parent.Stamp()
	}
	return stamp.Version()
}

// Unchanged reports whether no write was in flight at s and none has begun
// since: whatever was read after taking s is then still current.
func (c *Clock) Unchanged(s Stamp) bool { return s.Quiet() && c.Stamp() == s }

// Stamp is a reading of a Clock.
type Stamp uint64

// Version returns s in plain types.
func (s Stamp) Version() (version uint64, quiet bool) { return uint64(s), s.Quiet() }

// Quiet reports whether no write was in flight.
func (s Stamp) Quiet() bool { return s&inFlightMask == 0 }
