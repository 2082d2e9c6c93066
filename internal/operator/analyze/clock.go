package analyze

import "time"

// maxReordering is the largest step back in time that is put down to lines being out of order. A larger
// one counts as a rewind.
const maxReordering = time.Second

// clock follows a capture's times, but never goes back. Where captures were joined, or
// the server's clock was reset, it carries on from where it was.
type clock struct {
	began, now time.Time
	latest     time.Time // in the capture
	rewinds    int
}

// advance returns how far the clock has moved.
func (c *clock) advance(to time.Time) time.Duration {
	if c.began.IsZero() {
		c.began = to
		c.now = to
		c.latest = to
	}
	step := to.Sub(c.latest)
	if step < -maxReordering {
		c.latest = to
		c.rewinds++
	}
	if step <= 0 {
		return 0
	}
	c.now = c.now.Add(step)
	c.latest = to
	return step
}
