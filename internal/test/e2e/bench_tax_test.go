package e2e

// What it costs to have heatsink in the way.

import (
	"fmt"
	"path/filepath"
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
	wideMGETs      = workload{"MGET of 100 keys", 5000, 1, "-r 100000 MGET" + strings.Repeat(" key:__rand_int__", 100)}

	// In these a command is seldom the same as the one before it.
	mixedHotGets  = workload{"GET of 20 hot keys, exact, 16 deep", 1_200_000, 16, "-r 20 GET key:__rand_int__"}
	mixedHotIncrs = workload{"INCR of 20 hot keys, 16 deep", 1_000_000, 16, "-r 20 INCR id:__rand_int__"}
)

// taxRules keep the large values cold. At this speed, any of so few would be hot by its bandwidth.
const taxRules = "rules: [{match: 'large:*', reads: direct}, {match: cached, reads: cached}]"

func BenchmarkThroughput(b *testing.B) {
	redis := redistest.Start(b)
	fill(b, redis.Addr)
	fillLarge(b, redis.Addr)
	sidecar := serve(b, redis.URL(), "--config", writeFile(b, taxRules)).contestant()
	baseline := startBaseline(b, redis.URL(), "rules: [{match: 'large:*', reads: direct}]")
	twemproxies := []contestant{startTwemproxy(b, redis, "512"), startTwemproxy(b, redis, "16384")}
	canned := contestant{addr: bench.StartCanned(b, resp.AppendBulk(nil, value64))}
	cannedLarge := contestant{addr: bench.StartCanned(b, resp.AppendBulk(nil, value100KB))}

	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1)) // which suits the canned servers as it does heatsink

	cpu, speed := table(b, "CPU for each command, µs"), table(b, "Throughput")
	for b.Loop() {
		for _, w := range []workload{coldGets, deepColdGets, deepHotGets, deepCachedGets, deepHotIncrs, mixedHotGets, mixedHotIncrs, deepColdSets, largeGets} {
			w, ceiling := w.part(3), canned
			brief := w
			if w.name == largeGets.name {
				ceiling = cannedLarge
			} else if w.depth > 1 {
				brief = w.part(2)
			}
			twemproxy, other := brief.run(b, twemproxies[0], redis), brief.run(b, twemproxies[1], redis)
			if other.perSecond > twemproxy.perSecond {
				twemproxy = other
			}
			brief.run(b, baseline) // so that a key which has cooled is hot again
			brief.run(b, sidecar)
			before, ours := w.run(b, baseline), w.run(b, sidecar, redis)
			direct, floor := w.run(b, contestant{addr: redis.Addr}, redis), w.run(b, ceiling)
			speed.Add(w.name, "Thousands a second", ours.perSecond/1000)
			speed.Add(w.name, "÷ twemproxy", ours.perSecond/twemproxy.perSecond)
			speed.Add(w.name, "÷ direct", ours.perSecond/direct.perSecond)
			speed.Add(w.name, "÷ canned", ours.perSecond/floor.perSecond)
			cpu.Add(w.name, "heatsink", ours.proxyCPU)
			cpu.Add(w.name, "÷ twemproxy", ours.proxyCPU/twemproxy.proxyCPU)
			cpu.Add(w.name, "÷ baseline", ours.proxyCPU/before.proxyCPU)
			cpu.Add(w.name, "Canned ÷ baseline", floor.proxyCPU/before.proxyCPU)
			cpu.Add(w.name, "Redis behind heatsink", ours.redisCPU)
			cpu.Add(w.name, "Redis direct", direct.redisCPU)
		}
	}
}

// BenchmarkUnixSocket changes only how clients reach the sidecar.
func BenchmarkUnixSocket(b *testing.B) {
	redis := redistest.Start(b)
	fill(b, redis.Addr)
	fillLarge(b, redis.Addr)
	rules, path := writeFile(b, taxRules), filepath.Join(shortTempDir(b), "heatsink.sock")
	tcp := serve(b, redis.URL(), "--config", rules).contestant()
	unix := serve(b, redis.URL(), "--config", rules, "--listen", "unix:"+path).contestant().with("-s", path)
	unix.addr = tcp.addr // which -s overrides
	alone := workload{"Cold GET, one client", 15_000, 1, "-c 1 " + coldGets.args}
	ratios := table(b, "A Unix socket ÷ loopback TCP")
	for b.Loop() {
		for _, w := range []workload{alone, coldGets, deepColdGets, deepHotGets, deepCachedGets, deepHotIncrs, largeGets} {
			overTCP, overUnix := w.part(3).run(b, tcp), w.part(3).run(b, unix)
			ratios.Add(w.name, "Throughput", overUnix.perSecond/overTCP.perSecond)
			ratios.Add(w.name, "heatsink's CPU", overUnix.proxyCPU/overTCP.proxyCPU)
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
	baseline := startBaseline(b, cluster[0].URL(), "{}")
	tagged := workload{"SETs on one hash tag, 16 deep", 200_000, 16, "-r 100000 SET {tag}:__rand_int__ " + value64}

	costs := table(b, "Deployment")
	compare := func(row string, ours, direct result) {
		costs.Add(row, "Thousands a second", ours.perSecond/1000)
		costs.Add(row, "÷ one server, direct", ours.perSecond/direct.perSecond)
		costs.Add(row, "heatsink's CPU, µs", ours.proxyCPU)
		costs.Add(row, "Redis's CPU, µs", ours.redisCPU)
	}
	for b.Loop() {
		gets := deepColdGets.part(3)
		encrypted := gets.run(b, direct, secure)
		compare("TLS to Redis: "+gets.name, gets.run(b, outward, secure), encrypted)
		compare("TLS on both sides: "+gets.name, gets.run(b, both, secure), encrypted)
		for _, w := range []workload{gets, deepColdSets.part(3), wideMGETs.part(2), tagged.part(2)} {
			before, ours := w.run(b, baseline), w.run(b, clustered, cluster...)
			compare("3 shards: "+w.name, ours, w.run(b, contestant{addr: single.Addr}))
			costs.Add("3 shards: "+w.name, "heatsink's CPU ÷ the baseline's", ours.proxyCPU/before.proxyCPU)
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
	// The threshold is low enough for 4,000 keys to pass it together.
	plain, forHotKeys := withRules(0), serve(b, redis.URL(), "--config", writeFile(b, "hotkey: {threshold: 10, cooldown: 1h}")).contestant()
	direct := contestant{addr: redis.Addr, pid: pidOf(redis)}
	gets, hotGets := deepColdGets.part(2), workload{n: 600_000, depth: 16, args: "GET key:__rand_int__"}
	contests := []struct {
		name      string
		load      workload
		few, many contestant
	}{
		{"50 clients, then 500: cold GET", gets, plain, plain.with("-c", "500")},
		{"400 hot keys, then 4,000: hot GET", hotGets, forHotKeys.with("-r", "400"), forHotKeys.with("-r", "4000")},
		{"The same sent directly: Redis's CPU", hotGets, direct.with("-r", "400"), direct.with("-r", "4000")},
		{"10 rules, then 100: cold GET", gets, withRules(10), withRules(100)},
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
