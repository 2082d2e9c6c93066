package salt

import (
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/relief/counter"
)

const (
	// ratePeriod is how often the rate of a key that isn't salted is judged.
	ratePeriod   = 100 * time.Millisecond
	fewestWrites = 8
)

// gapEstimator estimates the whole fleet's writes to a plain key. If the value moved by more than our own
// sum between two of our writes, other sidecars added the difference. Their batches are assumed to be as
// large as ours.
type gapEstimator struct {
	wakeAt atomic.Int64

	mu    sync.Mutex
	since mono.Time
	last  int64 // the value after our last write
	known bool

	writes, ours, theirs float64
	widest               float64 // the largest gap, which is left out because it may be a SET or a fold
}

// note records a write of ours and the value that it gave. It reports whether the count of writes has just
// reached wakeAt.
func (g *gapEstimator) note(sum, value int64) (wake bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.known {
		gap := math.Abs(float64(value-sum) - float64(g.last))
		g.theirs += min(gap, g.widest)
		g.widest = max(gap, g.widest)
	}
	g.writes++
	g.ours += math.Abs(float64(sum))
	g.last = value
	g.known = true
	return g.writes == float64(g.wakeAt.Load())
}

// take returns the writes a second since it last returned any, if there have been
// enough of our own to tell. A burst counts as if it took the whole period.
func (g *gapEstimator) take(now mono.Time) (perSecond float64, ok bool) {
	const longest = time.Second
	g.mu.Lock()
	defer g.mu.Unlock()
	elapsed := max(now.Sub(g.since), ratePeriod)
	if g.writes < fewestWrites && elapsed < longest {
		return 0, false
	}
	perSecond = g.writes * (1 + g.theirs/max(g.ours, 1)) / elapsed.Seconds()
	g.since = now
	g.writes = 0
	g.ours = 0
	g.theirs = 0
	g.widest = 0
	return perSecond, true
}

// active reports whether this process has written since the last take.
func (g *gapEstimator) active() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.writes > 0
}

// foldCounts measures the fleet's writes to a salted key, from its layout: the count
// of writes in each record, and the time of the fold that put them there.
type foldCounts struct {
	writes   int64
	foldedAt time.Time
}

// take returns the writes a second since its previous result. It has none until the folds at each end are
// at least apart from each other.
func (c *foldCounts) take(records counter.Snapshot, apart time.Duration) (perSecond float64, ok bool) {
	current := foldCounts{foldedAt: records.FoldedAt}
	for _, totals := range records.Records {
		current.writes += totals.Writes
	}
	previous := *c
	elapsed := current.foldedAt.Sub(c.foldedAt)
	// The first reading, and one after the layout or Redis's clock went back, only start a measure.
	starts := previous.foldedAt.UnixMilli() <= 0 || current.writes < previous.writes || elapsed < 0
	if !starts && elapsed < apart {
		return 0, false
	}
	*c = current
	return float64(current.writes-previous.writes) / elapsed.Seconds(), !starts
}
