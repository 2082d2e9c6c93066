package relief

import "github.com/heatsink/heatsink/internal/base/mono"

// clock is a reading that a run of commands on hot keys can share. They were all received before it was
// taken, and nothing has been waited for since, so they may as well take effect at that instant.
type clock struct {
	at     mono.Time // 0 after a wait, and between batches
	serial uint64    // of the last command that used it
}

// now returns the time for an op.
func (c *Conn) now(op *Op) mono.Time {
	if c.clock.at == 0 || op.Serial > c.clock.serial+1 {
		c.clock.at = mono.Now()
	}
	c.clock.serial = op.Serial
	return c.clock.at
}
