package pace

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/base/latency"
	"github.com/heatsink/heatsink/internal/base/mono"
)

const fullGap = 20 * time.Millisecond

// arrive returns when an arrival at a gate with the full gap would leave.
func arrive(g *Gate, client uint64, now mono.Time) mono.Time {
	until := now.Add(fullGap - now.Elapsed()%fullGap)
	admitted := g.admit(client, now, until, fullGap, fullGap)
	if !admitted {
		return now
	}
	return until
}

func TestAClientThatLoopsLosesAHundredthOfItsTime(t *testing.T) {
	const start, lasting = mono.Time(time.Hour), time.Minute
	for name, loop := range map[string]struct {
		connections, writes uint64
		think               time.Duration
	}{
		"flat out":                   {1, 1, 100 * time.Microsecond},
		"with a pause":               {1, 1, 4 * time.Millisecond},
		"round a pool":               {8, 1, 100 * time.Microsecond},
		"writing a pipeline in bits": {1, 3, 100 * time.Microsecond},
	} {
		var gate Gate
		var waited time.Duration
		for now, turn := start, uint64(0); now < start.Add(lasting); turn++ {
			answered := now
			for write := range loop.writes {
				at := now.Add(time.Duration(write) * 10 * time.Microsecond)
				if leaves := arrive(&gate, 1+turn%loop.connections, at); leaves > at {
					answered = leaves
				}
			}
			waited += answered.Sub(now)
			now = answered.Add(loop.think)
		}
		if waited > lasting/90 {
			t.Errorf("%s: waited %v in %v", name, waited, lasting)
		}
	}
}

func TestIndependentCallersWaitOnOneConnectionOrMany(t *testing.T) {
	for _, connections := range []int{1, 50} {
		for _, rate := range []float64{100, 250, 5000} {
			var gate Gate
			random := rand.New(rand.NewPCG(1, 2))
			const arrivals = 10_000
			now := mono.Time(time.Hour)
			waited := 0
			for range arrivals {
				now = now.Add(time.Duration(random.ExpFloat64() / rate * float64(time.Second)))
				if arrive(&gate, uint64(1+random.IntN(connections)), now) > now {
					waited++
				}
			}
			if waited < arrivals*95/100 {
				t.Errorf("%v a second on %d connections: %d of %d waited", rate, connections, waited, arrivals)
			}
		}
	}
}

func TestWithoutINFOOnlyAQueueCountsAsLoad(t *testing.T) {
	for _, c := range []struct {
		usual, median time.Duration
		overloaded    bool
	}{
		{100 * time.Microsecond, 900 * time.Microsecond, false},
		{100 * time.Microsecond, 3 * time.Millisecond, true},
		{5 * time.Millisecond, 9 * time.Millisecond, false},
		{5 * time.Millisecond, 20 * time.Millisecond, true},
	} {
		var replies latency.Histogram
		replies.Observe(c.median, 100)
		l, ok := loadByLatency(&reading{}, &reading{at: mono.Time(time.Second), sent: 100, latency: replies.Counts()}, c.usual)
		if !ok || l.cpu > defaults.ShardCPU/100 != c.overloaded {
			t.Errorf("%+v: %+v", c, l)
		}
	}
}
