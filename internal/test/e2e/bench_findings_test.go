package e2e

import (
	"bytes"
	"math/rand/v2"
	"testing"
	"time"

	commands "github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/relief/findings"
	"github.com/heatsink/heatsink/internal/test/bench"
	"github.com/heatsink/heatsink/internal/test/redistest"
)

// BenchmarkFindings sets their two costs against a sidecar's CPU at full speed: sampling,
// timed here, and a diagnosis as often as one is ever made, timed in the sidecar.
func BenchmarkFindings(b *testing.B) {
	const n, diagnoseEvery = 5_000_000, 2 * time.Second
	redis, costs := redistest.Start(b), table(b, "Live findings")
	fill(b, redis.Addr)
	sidecar, args := serve(b, redis.URL()), bytes.Fields([]byte("GET "+coldKey(rand.N(coldKeys))))
	spec, sampler := commands.Lookup(args), findings.NewSampler(4096)
	for b.Loop() {
		began := time.Now()
		for range n {
			if spec.Value(args) == nil && sampler.Wants() {
				sampler.Add(&findings.Command{At: time.Now(), Key: args[1], Spec: spec, Args: args})
			}
		}
		sampling := microseconds(time.Since(began)) / n / deepColdGets.run(b, sidecar.contestant()).proxyCPU
		diagnosing := bench.CPU(b, func() { sidecar.get("/api/v1/findings") }, sidecar.contestant().pid)[0]
		costs.Add("Cold GET, 16 deep", "Sampling, % of the proxy's CPU", 100*sampling)
		costs.Add("Cold GET, 16 deep", "A diagnosis, ms", microseconds(diagnosing)/1000)
		costs.Add("Cold GET, 16 deep", "Both, %", 100*(sampling+float64(diagnosing)/float64(diagnoseEvery)))
		time.Sleep(diagnoseEvery)
	}
}
