package main

import (
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/redistest"
)

// Each turn of these benchmarks measures every contestant, so that a machine whose
// speed drifts treats them alike. They report medians over the turns.

func quantile(samples []float64, q float64) float64 {
	return slices.Sorted(slices.Values(samples))[int(q*float64(len(samples)-1))]
}

// startTwemproxy runs nutcracker with buffers of the given size.
func startTwemproxy(b *testing.B, redis *redistest.Server, bufferSize string) (addr string) {
	addr = redistest.FreeAddr(b)
	_, statsPort, _ := net.SplitHostPort(redistest.FreeAddr(b))
	settings := writeFile(b, fmt.Sprintf("pool:\n  listen: %s\n  redis: true\n  servers:\n   - %s:1\n", addr, redis.Addr))
	background(b, addr, "nutcracker", "-c", settings, "-m", bufferSize, "-a", "127.0.0.1", "-s", statsPort, "-o", filepath.Join(b.TempDir(), "log"))
	return addr
}

// BenchmarkColdGets reads at random from so many keys that none is hot.
func BenchmarkColdGets(b *testing.B) {
	b.Run("values", func(b *testing.B) {
		redis := redistest.Start(b)
		redisBenchmark(b, redis.Addr, 1_000_000, 64, "-r", "100000", "SET", "key:__rand_int__", strings.Repeat("v", 64))
		compareColdGets(b, redis, "100000")
	})
	b.Run("misses", func(b *testing.B) { compareColdGets(b, redistest.Start(b), "100000000") })
}

func compareColdGets(b *testing.B, redis *redistest.Server, keys string) {
	rate := func(addr string) float64 {
		return redisBenchmark(b, addr, 300_000, 16, "-r", keys, "GET", "key:__rand_int__")
	}
	sidecar := serve(b, redis.URL())
	rivals := map[string]string{
		"twemproxy": startTwemproxy(b, redis, "16384"), "twemproxy-m512": startTwemproxy(b, redis, "512"), "direct": redis.Addr,
	}
	samples := map[string][]float64{}
	for b.Loop() {
		for name, addr := range rivals {
			ours := rate(sidecar.addr)
			samples["GET/s"], samples["×"+name] = append(samples["GET/s"], ours), append(samples["×"+name], ours/rate(addr))
		}
	}
	for unit, values := range samples {
		b.ReportMetric(quantile(values, 0.5), unit)
		b.Logf("%s: quartiles %.2f and %.2f", unit, quantile(values, 0.25), quantile(values, 0.75))
	}
	if keys := sidecar.hotKeys(); len(keys) > 0 && keys[0].Hot {
		b.Errorf("%s turned hot", keys[0].Key)
	}
}

// BenchmarkSalting compares the CPU of the busiest shard under two sidecars that
// only merge, and under two that salt as well.
func BenchmarkSalting(b *testing.B) {
	const each = 150_000
	cluster := redistest.StartCluster(b, 3)
	cpuSeconds := func() (seconds []float64) {
		for _, shard := range cluster {
			user, _ := strconv.ParseFloat(shard.Info("used_cpu_user"), 64)
			system, _ := strconv.ParseFloat(shard.Info("used_cpu_sys"), 64)
			seconds = append(seconds, user+system)
		}
		return seconds
	}
	busiest := func(yaml string) (microsecondsEach float64) {
		settings := writeFile(b, yaml)
		first, second := serve(b, cluster[0].URL(), "--config", settings), serve(b, cluster[0].URL(), "--config", settings)
		before := cpuSeconds()
		likeThroughEach(b, each, first, second)
		for i, after := range cpuSeconds() {
			microsecondsEach = max(microsecondsEach, (after-before[i])*1e6/(2*each))
		}
		first.stop()
		second.stop()
		heatsink(b, "unsalt", "--all", "--redis", cluster[0].URL())
		return microsecondsEach
	}
	var direct, merged, salted, ratios []float64
	for b.Loop() {
		direct, merged, salted = append(direct, busiest("mode: observe")), append(merged, busiest("")), append(salted, busiest(saltLikes))
		ratios = append(ratios, salted[len(salted)-1]/merged[len(merged)-1])
	}
	b.ReportMetric(quantile(direct, 0.5), "µs/INCR-passed")
	b.ReportMetric(quantile(merged, 0.5), "µs/INCR-merged")
	b.ReportMetric(quantile(salted, 0.5), "µs/INCR-salted")
	b.ReportMetric(quantile(ratios, 0.5), "salted÷merged")
}

// BenchmarkInvalidation times how long a cached key takes to show a write that
// was made directly, from when the write is sent.
func BenchmarkInvalidation(b *testing.B) {
	redis := redistest.Start(b)
	reader, writer := redistest.Dial(b, serve(b, redis.URL()).addr), redistest.Dial(b, redis.Addr)
	var delays []float64
	for b.Loop() {
		for range 1000 {
			for range 100 { // so that the key is hot, and worth caching
				reader.Do("GET", "k")
			}
			sent := time.Now()
			writer.Send("INCR k")
			for seen := ""; seen != redistest.BulkInt(len(delays)+1); {
				seen = reader.Do("GET", "k")
			}
			delays = append(delays, time.Since(sent).Seconds()*1000)
			writer.Reply()
		}
	}
	b.ReportMetric(quantile(delays, 0.5), "ms-p50")
	b.ReportMetric(quantile(delays, 0.99), "ms-p99")
	b.ReportMetric(quantile(delays, 1), "ms-max")
	b.ReportMetric(float64(redis.Calls("get"))/float64(len(delays)), "fetches/write")
}

// BenchmarkJournal defers increments with the journal and without it.
func BenchmarkJournal(b *testing.B) {
	redis := redistest.Start(b)
	deferring := func(journal, fsync string) *server {
		return serve(b, redis.URL(), "--defer", "*", "--journal", journal, "--config", writeFile(b, "buffer: {fsync: "+fsync+"}"))
	}
	without, with := deferring("none", "interval"), map[string]*server{"interval": deferring(b.TempDir(), "interval"), "always": deferring(b.TempDir(), "always")}
	samples := map[string][]float64{}
	for b.Loop() {
		for load, depth := range map[string]int{"pipelined": 16, "unpipelined": 1} {
			rate := func(s *server) float64 { return redisBenchmark(b, s.addr, 40_000*(1+depth), depth, "INCR", "views") }
			base := rate(without)
			samples[load+"-INCR/s"] = append(samples[load+"-INCR/s"], base)
			for fsync, s := range with {
				samples[load+"-"+fsync] = append(samples[load+"-"+fsync], rate(s)/base)
			}
		}
	}
	for unit, values := range samples {
		b.ReportMetric(quantile(values, 0.5), unit)
		b.Logf("%s: quartiles %.2f and %.2f", unit, quantile(values, 0.25), quantile(values, 0.75))
	}
}
