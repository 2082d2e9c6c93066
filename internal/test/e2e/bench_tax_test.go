package e2e

// What it costs to have heatsink in the way.

import (
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/test/bench"
	"github.com/heatsink/heatsink/internal/test/redistest"
)

var (
	coldGets       = workload{"Cold GET", 100_000, 1, "-r 100000 GET key:__rand_int__"}
	deepColdGets   = workload{"Cold GET, 16 deep", 800_000, 16, coldGets.args}
	deepHotGets    = workload{"Hot GET, exact, 16 deep", 1_600_000, 16, "GET celebrity"}
	deepCachedGets = workload{"Hot GET, cached, 16 deep", 1_600_000, 16, "GET cached"}
	deepHotIncrs   = workload{"Hot INCR, 16 deep", 1_600_000, 16, "INCR id"}
	deepColdSets   = workload{"Cold SET, 16 deep", 600_000, 16, "-r 100000 SET key:__rand_int__ " + value64}
	largeGets      = workload{"Cold GET of 100 KB", 10_000, 1, "-r 4000 GET large:__rand_int__"}
)

func BenchmarkThroughput(b *testing.B) {
	redis := redistest.Start(b)
	fill(b, redis.Addr)
	large := strings.Repeat("v", 100<<10)
	for i := range 4000 {
		redis.Do("SET", fmt.Sprintf("large:%012d", i), large)
	}
	// At this speed, any of so few large values would be hot by its bandwidth.
	sidecar := serve(b, redis.URL(), "--cache", "cached", "--config", writeFile(b, "rules: [{match: 'large:*', reads: direct}]"))
	twemproxies := []contestant{startTwemproxy(b, redis, "512"), startTwemproxy(b, redis, "16384")}
	canned := contestant{addr: bench.StartCanned(b, resp.AppendBulk(nil, value64))}
	cannedLarge := contestant{addr: bench.StartCanned(b, resp.AppendBulk(nil, large))}

	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1)) // which suits the canned servers as it does heatsink

	cpu, speed := table(b, "CPU for each command, µs"), table(b, "Throughput")
	for b.Loop() {
		for _, w := range []workload{coldGets, deepColdGets, deepHotGets, deepCachedGets, deepHotIncrs, deepColdSets, largeGets} {
			ceiling, brief := canned, w
			if w == largeGets {
				ceiling = cannedLarge
			} else if w.depth > 1 {
				brief.n /= 4
			}
			twemproxy, other := brief.run(b, twemproxies[0], redis), brief.run(b, twemproxies[1], redis)
			if other.perSecond > twemproxy.perSecond {
				twemproxy = other
			}
			ours, direct := w.run(b, sidecar.contestant(), redis), w.run(b, contestant{addr: redis.Addr}, redis)
			speed.Add(w.name, "Thousands a second", ours.perSecond/1000)
			speed.Add(w.name, "÷ twemproxy", ours.perSecond/twemproxy.perSecond)
			speed.Add(w.name, "÷ direct", ours.perSecond/direct.perSecond)
			speed.Add(w.name, "÷ canned", ours.perSecond/w.run(b, ceiling).perSecond)
			cpu.Add(w.name, "heatsink", ours.proxyCPU)
			cpu.Add(w.name, "twemproxy", twemproxy.proxyCPU)
			cpu.Add(w.name, "Redis behind heatsink", ours.redisCPU)
			cpu.Add(w.name, "Redis direct", direct.redisCPU)
		}
	}
}

func BenchmarkLatency(b *testing.B) {
	redis := redistest.Start(b)
	fill(b, redis.Addr)
	ours, twemproxy := serve(b, redis.URL(), "--cache", "cached").contestant(), startTwemproxy(b, redis, "512")
	addrs := []string{ours.addr, twemproxy.addr, redis.Addr}
	latency := table(b, "Latency, µs")
	compare := func(row string, q float64, samples [3][]time.Duration) {
		var at [3]float64
		for i, name := range []string{"heatsink", "twemproxy", "direct"} {
			at[i] = microseconds(bench.Quantile(samples[i], q))
			latency.Add(row, name, at[i])
		}
		latency.Add(row, "÷ twemproxy", at[0]/at[1])
		latency.Add(row, "÷ direct", at[0]/at[2])
	}
	for b.Loop() {
		var cold, hot, cached, loaded [3][]time.Duration
		bench.Apart(b, func() {
			for range 10 {
				for i, addr := range addrs {
					cold[i] = append(cold[i], bench.RoundTrips(b, addr, 500, coldGet)...)
					hot[i] = append(hot[i], bench.RoundTrips(b, addr, 500, bench.Same("GET", "celebrity"))...)
					cached[i] = append(cached[i], bench.RoundTrips(b, addr, 500, bench.Same("GET", "cached"))...)
				}
			}
		}, ours.pid, twemproxy.pid, pidOf(redis))
		for i, addr := range addrs {
			loaded[i] = bench.Load{Addrs: []string{addr}, Clients: 50, PerSecond: 20_000, For: time.Second, Request: coldGet}.Run(b)
		}
		compare("One client, cold GET, p50", 0.5, cold)
		compare("One client, hot GET, exact, p50", 0.5, hot)
		compare("One client, hot GET, cached, p50", 0.5, cached)
		compare("20,000 cold GETs a second, p50", 0.5, loaded)
		compare("20,000 cold GETs a second, p99", 0.99, loaded)
	}
}

// BenchmarkDeployments compares heatsink with a client that speaks to Redis in the same way.
func BenchmarkDeployments(b *testing.B) {
	authority := redistest.NewAuthority(b)
	secure, own := redistest.StartTLS(b, authority, "localhost"), authority.Issue("localhost")
	fill(b, secure.Addr)
	files := fmt.Sprintf("{cert_file: %s, key_file: %s", own.CertFile, own.KeyFile)
	toRedis, url := "redis: {tls: "+files+", ca_file: "+authority.File+", server_name: localhost}}\n", "rediss://"+secure.TLSAddr
	direct := contestant{addr: secure.TLSAddr, flags: []string{"--tls", "--cert", own.CertFile, "--key", own.KeyFile, "--cacert", authority.File}}
	outward, both := serve(b, url, "--config", writeFile(b, toRedis)).contestant(), serve(b, url, "--config", writeFile(b, toRedis+"tls: "+files+"}")).contestant()
	both.flags = direct.flags

	cluster, single := redistest.StartCluster(b, 3), redistest.Start(b)
	clustered := serve(b, cluster[0].URL()).contestant()
	fill(b, clustered.addr)
	fill(b, single.Addr)
	mget := workload{"MGET of 100 keys", 5000, 1, "-r 100000 MGET" + strings.Repeat(" key:__rand_int__", 100)}
	tagged := workload{"SETs on one hash tag, 16 deep", 200_000, 16, "-r 100000 SET {tag}:__rand_int__ " + value64}

	costs := table(b, "Deployment")
	compare := func(row string, ours, direct result) {
		costs.Add(row, "Thousands a second", ours.perSecond/1000)
		costs.Add(row, "÷ one server, direct", ours.perSecond/direct.perSecond)
		costs.Add(row, "heatsink's CPU, µs", ours.proxyCPU)
		costs.Add(row, "Redis's CPU, µs", ours.redisCPU)
	}
	for b.Loop() {
		encrypted := deepColdGets.run(b, direct, secure)
		compare("TLS to Redis: "+deepColdGets.name, deepColdGets.run(b, outward, secure), encrypted)
		compare("TLS on both sides: "+deepColdGets.name, deepColdGets.run(b, both, secure), encrypted)
		for _, w := range []workload{deepColdGets, mget, tagged} {
			compare("3 shards: "+w.name, w.run(b, clustered, cluster...), w.run(b, contestant{addr: single.Addr}))
		}
	}
}

// BenchmarkGrowth has ten times as much of one thing at a time.
func BenchmarkGrowth(b *testing.B) {
	redis := redistest.Start(b)
	fill(b, redis.Addr)
	withRules := func(n int) contestant {
		rules := []byte("rules:\n")
		for i := range n {
			match := fmt.Sprintf([]string{"key:%d:*", "*:field%d"}[i%2], i)
			rules = fmt.Appendf(rules, "  - {match: '%s', %s}\n", match, []string{"pin: true", "reads: direct", "max_stale: 1s", "redact: true", "threshold: 100"}[i%5])
		}
		return serve(b, redis.URL(), "--config", writeFile(b, string(rules))).contestant()
	}
	with := func(c contestant, flags ...string) contestant {
		c.flags = flags
		return c
	}
	plain, forHotKeys := withRules(0), serve(b, redis.URL(), "--config", writeFile(b, "hotkey: {cooldown: 1h}")).contestant()
	hotGets := workload{n: 2_000_000, depth: 16, args: "GET key:__rand_int__"}
	contests := []struct {
		name      string
		load      workload
		few, many contestant
	}{
		{"50 clients, then 500: cold GET", deepColdGets, plain, with(plain, "-c", "500")},
		{"400 hot keys, then 4,000: hot GET", hotGets, with(forHotKeys, "-r", "400"), with(forHotKeys, "-r", "4000")},
		{"10 rules, then 100: cold GET", deepColdGets, withRules(10), withRules(100)},
	}
	hotGets.run(b, contests[1].many) // so that the keys are hot from the first turn
	growth := table(b, "heatsink's CPU for each command, µs, 16 deep")
	for b.Loop() {
		for _, c := range contests {
			few, many := c.load.run(b, c.few).proxyCPU, c.load.run(b, c.many).proxyCPU
			growth.Add(c.name, "Few", few)
			growth.Add(c.name, "Ten times as many", many)
			growth.Add(c.name, "Ratio", many/few)
		}
	}
}

// BenchmarkJournal defers increments with the journal and without it.
func BenchmarkJournal(b *testing.B) {
	redis := redistest.Start(b)
	deferring := func(journal, fsync string) contestant {
		return serve(b, redis.URL(), "--defer", "*", "--journal", journal, "--config", writeFile(b, "buffer: {fsync: "+fsync+"}")).contestant()
	}
	without, interval, always := deferring("none", "interval"), deferring(b.TempDir(), "interval"), deferring(b.TempDir(), "always")
	journal := table(b, "Deferred INCR")
	for b.Loop() {
		for _, w := range []workload{{"Unpipelined", 80_000, 1, "INCR views"}, {"16 deep", 800_000, 16, "INCR views"}} {
			base := w.run(b, without).perSecond
			journal.Add(w.name, "Thousands a second, with no journal", base/1000)
			journal.Add(w.name, "`fsync: interval` ÷ that", w.run(b, interval).perSecond/base)
			journal.Add(w.name, "`fsync: always` ÷ that", w.run(b, always).perSecond/base)
		}
	}
}
