package pace

import (
	"iter"
	"time"

	"github.com/heatsink/heatsink/internal/base/latency"
	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/redis/upstream"
)

const (
	// What a round trip costs Redis. Most of it is the wake-up, which a busy server is spared.
	idleTripCost, busyTripCost = 30 * time.Microsecond, 10 * time.Microsecond
	// jitter is the least rise in latency that could mean a queue.
	jitter = time.Millisecond
	// minTimed is the fewest replies whose median latency means anything.
	minTimed = 5
)

// reading is a shard's totals at one moment.
type reading struct {
	at      mono.Time
	sent    uint64 // by this sidecar
	latency latency.Counts
	usage   upstream.Usage // zero if Redis wouldn't say
}

// loadByCPU returns the load between two readings that both have the shard's usage. hot names the commands
// that hot keys get.
//
// Sidecars ask for INFO at a rate that follows their hot traffic. So the calls that the shard has had
// between two of this one's say how many like it there are, with no fleet name and nothing stored.
func loadByCPU(from, to *reading, hot iter.Seq[string]) (l load, ok bool) {
	if to.usage.CPU < from.usage.CPU { // it has restarted
		return load{}, false
	}
	elapsed := to.at.Sub(from.at).Seconds()
	l.cpu = (to.usage.CPU - from.usage.CPU).Seconds() / elapsed
	l.sent = float64(to.sent-from.sent) / elapsed
	readings, _ := ran(from, to, "info")
	sidecars := max(readings, 1)
	l.weight = sidecars * (busyTripCost.Seconds() + max(1-l.cpu, 0)*(idleTripCost-busyTripCost).Seconds())

	// A costly command adds its own time, but only as far as the shard has run it. Checks may have stood in for it.
	var calls, seconds float64
	for name := range hot {
		moreCalls, moreSeconds := ran(from, to, name)
		calls += moreCalls
		seconds += moreSeconds
	}
	l.weight += sidecars * seconds / max(calls, sidecars*l.sent*elapsed, 1)
	return l, true
}

// ran returns a command's calls between two readings, and their time. Both are 0 if its counts have been reset.
func ran(from, to *reading, name string) (calls, seconds float64) {
	before, after := from.usage.Commands[name], to.usage.Commands[name]
	if after.Calls < before.Calls {
		return 0, 0
	}
	return float64(after.Calls - before.Calls), max(after.Time-before.Time, 0).Seconds()
}

// loadByLatency guesses the load from how far the median latency has risen above its usual, as it would in
// a simple queue. Nothing shows who else uses the shard, so all its clients are taken to be like this one.
func loadByLatency(from, to *reading, usual time.Duration) (l load, ok bool) {
	median, ok := medianOf(to.latency.Since(from.latency))
	if !ok || usual == 0 || to.sent == from.sent {
		return load{}, false
	}
	queueing := max(median-usual, 0).Seconds()
	cpu := queueing / (queueing + max(usual, jitter).Seconds())
	sent := float64(to.sent-from.sent) / to.at.Sub(from.at).Seconds()
	return load{cpu: cpu, weight: cpu / sent, sent: sent}, true
}

func medianOf(counts latency.Counts) (median time.Duration, ok bool) {
	median, _ = counts.Quantile(0.5)
	return median, counts.Count >= minTimed
}

// baseline follows a shard's usual latency: the lowest median of late.
type baseline struct {
	usual  time.Duration // or 0
	at     mono.Time
	counts latency.Counts
}

// follow looks once a second. The usual latency may double in two minutes, since a shard can move further away.
func (b *baseline) follow(now mono.Time, shard *upstream.Shard) {
	const creep = 173
	if now.Sub(b.at) < time.Second {
		return
	}
	b.at = now
	counts := shard.Latency()
	median, ok := medianOf(counts.Since(b.counts))
	if !ok {
		return
	}
	b.counts = counts
	b.usual += b.usual / creep
	if b.usual == 0 || median < b.usual {
		b.usual = median
	}
}
