// Package limit caps the rate at which commands reach Redis.
package limit

import (
	"fmt"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

// burst is how much of its rate a cap lets through at once, after a pause.
const burst = 200 * time.Millisecond

// Cap is one rule's limit, in one process. It is a leaky bucket (GCRA), and takes no lock.
type Cap struct {
	Glob     string
	Rate     int
	PerFleet bool
	Refusal  []byte

	gap     atomic.Int64 // a time.Duration: the interval between commands at the allowed rate
	nextDue atomic.Int64 // a mono.Time: when the next command is due, had those so far been evenly spaced
	demand  atomic.Int64
}

// New returns a cap that has all of its rate.
func New(glob string, rate int, perFleet bool) *Cap {
	c := &Cap{Glob: glob, Rate: rate, PerFleet: perFleet}
	among := map[bool]string{false: "each sidecar", true: "the fleet"}[perFleet]
	c.Refusal = resp.Refusal(fmt.Sprintf("rate limit reached: keys that match %q may have %d commands a second through %s; this one has not run", glob, rate, among))
	c.Allow(float64(rate))
	return c
}

// Allow sets this process's share of the rate.
func (c *Cap) Allow(perSecond float64) {
	c.gap.Store(int64(float64(time.Second) / max(perSecond, 0.1)))
}

// Take reports whether a command may go now.
func (c *Cap) Take() bool {
	c.demand.Add(1)
	now := int64(mono.Now())
	gap := c.gap.Load()
	for {
		nextDue := c.nextDue.Load()
		if nextDue > now+int64(burst) {
			return false
		}
		taken := c.nextDue.CompareAndSwap(nextDue, max(nextDue, now)+gap)
		if taken {
			return true
		}
	}
}

// Charge is Take for a command that must go anyway.
func (c *Cap) Charge() {
	c.demand.Add(1)
	c.nextDue.Add(c.gap.Load())
}

// Refund undoes a Take whose command didn't reach Redis after all.
func (c *Cap) Refund() {
	c.demand.Add(-1)
	c.nextDue.Add(-c.gap.Load())
}

// Demand returns how many commands have asked since it was last called, refused or not.
func (c *Cap) Demand() int64 { return max(c.demand.Swap(0), 0) }
