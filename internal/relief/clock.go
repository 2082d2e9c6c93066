package relief

import "github.com/heatsink/heatsink/internal/base/mono"

// clock is a reading by which a run of commands on hot keys judge ages and expiries. They had all been received
// when it was taken, so none is judged as of before it was sent. Any other command ends the run, since it may take long.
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
