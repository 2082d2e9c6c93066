package e2e

import (
	"slices"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/test/libraries"
	"github.com/heatsink/heatsink/internal/test/redistest"
)

func TestALeaseSparesTheOriginBehindRealLibraries(t *testing.T) {
	t.Parallel()
	workers := libraries.NewWorkers(t, librariesDir)
	for _, workload := range libraries.CacheAside {
		t.Run(workload.Name, func(t *testing.T) {
			redis := redistest.Start(t)
			direct := originCalls(t, workers, workload, redis, slices.Repeat([]string{redis.Addr}, 4), 2)
			sidecars := serveMany(t, 4, redis.URL(), "--config", writeFile(t, "rules: [{match: '*', lease: 10s}]"))
			leased := originCalls(t, workers, workload, redis, addrsOf(sidecars), 6)
			if t.Logf("calls for each miss: %.1f directly, %.2f with a lease", direct, leased); direct < 2 || leased < 1 || leased > 1.2 {
				t.Fail()
			}
		})
	}
}

// originCalls returns those for each time that the key is lost under load, by DEL and by expiry in turn. Each address
// gets 250 reads a second: from 12 threads in Python, and on one connection in Node.
func originCalls(t testing.TB, workers *libraries.Workers, workload libraries.Workload, redis *redistest.Server, addrs []string, losses int) float64 {
	rate := float64(trickleRate)
	if workload.Language == libraries.Python {
		const threads = 12
		addrs = slices.Repeat(addrs, threads)
		rate /= threads
	}
	callers := workers.Spread(t, workload, addrs)
	defer callers.Close(t)
	callers.Reset(t, redis.Addr)
	callers.Repeat(t, 2) // to connect, and fill the key
	before := callers.Sum()
	for loss := range losses {
		if loss%2 == 0 {
			redis.Do("DEL", workload.Key)
		} else {
			redis.Do("PEXPIRE", workload.Key, "50")
		}
		redistest.Eventually(t, "the key to be refilled", func() bool {
			callers.Trickle(t, rate, 200*time.Millisecond)
			ttl, _ := resp.Int([]byte(redis.Do("TTL", workload.Key)))
			return ttl > 1
		})
	}
	return float64(callers.Sum()-before) / float64(losses)
}
