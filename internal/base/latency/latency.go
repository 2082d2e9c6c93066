// Package latency counts durations in fixed memory, without a lock, to within 7%.
package latency

import (
	"math/bits"
	"sync/atomic"
	"time"
)

// Durations are counted in microseconds. Each doubling is cut into steps, and the
// last bucket takes all that is over two minutes.
const (
	stepBits = 3
	steps    = 1 << stepBits
	buckets  = 25 * steps
)

func bucketOf(d time.Duration) int {
	micros := uint64(max(d.Microseconds(), 0))
	shift := max(bits.Len64(micros)-stepBits-1, 0)
	return min(shift*steps+int(micros>>shift), buckets-1)
}

func middleOf(bucket int) time.Duration {
	shift := max(bucket/steps-1, 0)
	return time.Microsecond*time.Duration(bucket-shift*steps)<<shift + time.Microsecond<<shift/2
}

// Histogram is safe for any number of goroutines. The zero value is empty.
type Histogram struct {
	counts [buckets]atomic.Uint64
	micros atomic.Uint64
}

// Observe counts n durations of d.
func (h *Histogram) Observe(d time.Duration, n int) {
	h.counts[bucketOf(d)].Add(uint64(n))
	h.micros.Add(uint64(max(d.Microseconds(), 0)) * uint64(n))
}

// Counts returns what has been observed so far.
func (h *Histogram) Counts() (c Counts) {
	for i := range h.counts {
		c.buckets[i] = h.counts[i].Load()
		c.Count += c.buckets[i]
	}
	c.Seconds = float64(h.micros.Load()) / 1e6
	return c
}

// Counts is a Histogram at one moment.
type Counts struct {
	Count   uint64
	Seconds float64 // in sum
	buckets [buckets]uint64
}

// Since returns what was observed after earlier.
func (c Counts) Since(earlier Counts) Counts {
	c.Count -= earlier.Count
	c.Seconds -= earlier.Seconds
	for i := range c.buckets {
		c.buckets[i] -= earlier.buckets[i]
	}
	return c
}

// Quantile returns the duration that a share q of them didn't exceed, if there are any.
func (c Counts) Quantile(q float64) (d time.Duration, ok bool) {
	var seen uint64
	for i, n := range c.buckets {
		seen += n
		if n > 0 && float64(seen) >= q*float64(c.Count) {
			return middleOf(i), true
		}
	}
	return 0, false
}
