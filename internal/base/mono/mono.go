// Package mono is a monotonic clock whose readings fit in an atomic word and
// cost half of what time.Now does.
package mono

import (
	"math"
	"time"
)

// Time is a reading of the clock. The zero Time is before any reading, by more
// than any duration that is compared with it.
type Time int64

// Never is after any reading.
const Never Time = math.MaxInt64

const epochOffset = Time(50 * 365 * 24 * time.Hour)

var start = time.Now()

// Now reads the clock.
func Now() Time { return epochOffset.Add(time.Since(start)) }

// Elapsed is Now for the top-level packages, whose clocks are plain durations.
func Elapsed() time.Duration { return Now().Elapsed() }

// Elapsed returns t as a reading of the package's Elapsed.
func (t Time) Elapsed() time.Duration { return time.Duration(t) }

// Add returns t+d.
func (t Time) Add(d time.Duration) Time { return t + Time(d) }

// Sub returns t-u.
func (t Time) Sub(u Time) time.Duration { return time.Duration(t - u) }

// Expiry turns the reply to a PTTL sent at t into the earliest moment at which
// the key may expire.
func (t Time) Expiry(pttl int64) Time {
	if pttl < 0 || pttl > Never.Sub(t).Milliseconds() {
		return Never
	}
	return t.Add(time.Duration(pttl) * time.Millisecond)
}
