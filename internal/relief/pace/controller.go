package pace

// The controller works on the size of a batch, since a shard's load from hot keys goes as its inverse. Each
// reading multiplies that size by a power of the shard's CPU over its target, and the gap is the time that such a
// batch takes to gather. Every sidecar reads the same CPU, so they need no word with one another.

import (
	"math"
	"time"

	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/internal/base/mono"
)

const (
	// The gain for widening is below 1, because a reading is of the past, and the rest of the fleet has acted on it too.
	// Closing is bolder, since a gap that is no longer needed costs every client time.
	wideningGain, closingGain = 0.7, 1.0
	// leak shrinks a large batch more than a small one, so that sidecars which began at different times come to agree.
	leak = 0.02
	// saturated is the CPU above which a reading no longer shows how much is asked of the shard.
	saturated = 0.9
	// settledWithin is the change in a batch's size below which readings can slow down.
	settledWithin = 0.1

	// Pacing begins if hot keys make up blameFrom of the shard's load, and ends below blameUntil.
	blameFrom, blameUntil = 1.0 / 4, 1.0 / 12
	// minGathered is the fewest arrivals in pacing.max_wait for which the shard is worth watching.
	minGathered = 0.5
	// rateMemory is about how long an arrival counts towards the rate.
	rateMemory = 200 * time.Millisecond

	// While there is no gap, readings are paid for by traffic, and so add under 1% to it. A few can be saved up.
	arrivalsPerReading, savedReadings = 125, 2
	// minInterval is the least between readings. It falls between two ticks.
	minInterval = 150 * time.Millisecond
	// A gap that has settled is checked at random within these, or the fleet that one surge woke would ask in waves.
	minLeisure, maxLeisure = 200 * time.Millisecond, 600 * time.Millisecond
)

// load is a shard's, between two readings.
type load struct {
	// cpu is a share of one core.
	cpu float64
	// weight is the share that one round trip a second from this sidecar stands for, if the rest of the fleet is alike.
	weight float64
	// sent is this sidecar's commands a second.
	sent float64
}

// controller chooses the gap for one shard. It has no clock and no socket, so that a fleet can be simulated.
type controller struct {
	gap  time.Duration
	rate float64 // arrivals a second

	tickedAt, readAt mono.Time
	owed             float64 // readings that traffic has yet to pay for
	settled          bool
	leisure          time.Duration // from the last reading to the next, if it has settled
}

// tick takes the arrivals since the last, and reports whether the shard is worth watching.
func (c *controller) tick(now mono.Time, arrivals uint64, settings config.Pacing) (watching bool) {
	elapsed := now.Sub(c.tickedAt).Seconds()
	c.tickedAt = now
	kept := math.Exp(-elapsed / rateMemory.Seconds())
	c.rate = kept*c.rate + (1-kept)*float64(arrivals)/elapsed
	c.owed = max(c.owed-float64(arrivals)/arrivalsPerReading, 0)

	c.gap = min(c.gap, settings.MaxWait)
	gathered := c.rate * settings.MaxWait.Seconds()
	watching = settings.ShardCPU > 0 && (gathered >= minGathered || c.gap > 0 && gathered >= minGathered/2)
	if !watching {
		c.gap = 0
	}
	return watching
}

// claimReading reports whether it is time for one. luck is a random number from 0 to 1.
func (c *controller) claimReading(now mono.Time, luck float64) (due bool) {
	since := now.Sub(c.readAt)
	switch {
	case since < minInterval:
		return false
	case c.gap == 0 && c.owed > savedReadings-1:
		return false
	case c.gap > 0 && c.settled && since < c.leisure:
		return false
	}
	c.readAt = now
	c.leisure = minLeisure + time.Duration(luck*float64(maxLeisure-minLeisure))
	c.owed = min(c.owed+1, savedReadings)
	return true
}

// adjust sets the gap by a reading.
func (c *controller) adjust(l load, settings config.Pacing) {
	size := c.batchSize()
	if !c.toBlame(l, size) {
		c.gap = 0
		return
	}
	target := settings.ShardCPU / 100
	gain := wideningGain
	if l.cpu < target {
		gain = closingGain
	}
	wanted := math.Pow(size, 1-leak) * math.Pow(l.cpu/target, gain)
	if l.cpu > saturated && l.cpu > target {
		wanted = max(wanted, l.weight*c.rate/target/2) // half, since the weight is rough
	}
	gap := min(max(wanted-1, 0)/c.rate, settings.MaxWait.Seconds())
	c.gap = time.Duration(gap * float64(time.Second))
	c.settled = math.Abs(c.batchSize()/size-1) < settledWithin
}

// batchSize is about how many arrivals share a round trip.
func (c *controller) batchSize() float64 { return 1 + c.rate*c.gap.Seconds() }

// toBlame reports whether hot keys are enough of the shard's load for pacing to relieve it.
func (c *controller) toBlame(l load, size float64) bool {
	if c.gap == 0 { // arrivals that already share their round trips are no load
		return l.weight*min(c.rate, l.sent) >= blameFrom*l.cpu
	}
	unpaced := l.weight * c.rate
	others := max(l.cpu-unpaced/size, 0)
	return unpaced >= blameUntil*(unpaced+others)
}
