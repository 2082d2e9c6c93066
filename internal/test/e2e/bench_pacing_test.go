package e2e

// What waiting gains a wide fleet, and the origin behind it.

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/test/bench"
	"github.com/heatsink/heatsink/internal/test/libraries"
	"github.com/heatsink/heatsink/internal/test/redistest"
)

// overTarget is a target that two cores can exceed. They can't drive Redis to the default through 40 sidecars.
const overTarget = "pacing: {shard_cpu: 2%}\n"

// BenchmarkRungs gives every way of relieving a key the same load, on three shards.
func BenchmarkRungs(b *testing.B) {
	const sidecars = 40
	cluster := redistest.StartCluster(b, 3)
	home := cluster.Home("k")
	rungs := table(b, "40 sidecars, 250 commands a second each")
	type rung struct {
		name, settings string
		direct         bool
	}
	exact := []rung{{"without heatsink", "", true}, {"pacing off", "pacing: {shard_cpu: off}", false}, {"under its target", "", false}, {"paced", overTarget, false}}
	ruled := func(rule libraries.Rule) rung {
		return rung{name: string(rule), settings: settingsWith(rule) + "salt: {rate_per_part: 1000}"}
	}
	for b.Loop() {
		for _, w := range []struct {
			name    string
			request func(int) []byte
			rungs   []rung
		}{
			{"GET", bench.Same("GET", "k"), append(exact, ruled("lease: 2s"), ruled(libraries.Cached))},
			{"INCR", bench.Same("INCR", "k"), append(exact, ruled(libraries.Deferred), ruled(libraries.AutoSalt))},
			{"ZINCRBY", func(int) []byte { return resp.Frame("ZINCRBY", "k", "1", coldKey(rand.N(10_000))) }, []rung{exact[0], exact[3], ruled(libraries.AutoSplit)}},
		} {
			for _, r := range w.rungs {
				for _, shard := range cluster {
					shard.Do("FLUSHALL")
				}
				if w.name == "GET" {
					home.Do("SET", "k", value64)
				}
				load := bench.Load{Addrs: []string{home.Addr}, Clients: 8 * sidecars, PerSecond: sidecars * trickleRate, For: 3 * time.Second, Request: w.request, Scattered: true}
				var fleet []*server
				if !r.direct {
					fleet = serveMany(b, sidecars, home.URL(), "--config", writeFile(b, r.settings), "--journal", "none")
					load.Addrs = addrsOf(fleet)
				}
				load.Run(b) // for the key to turn hot, and its treatment to settle
				var latencies []time.Duration
				var atHome cost
				all := costOf(b, cluster, func() int {
					atHome = costOf(b, redistest.Cluster{home}, func() int {
						latencies = load.Run(b)
						return len(latencies)
					})
					return len(latencies)
				})
				row := w.name + ", " + r.name
				rungs.Add(row, "The key's shard: commands for each", atHome.commands)
				rungs.Add(row, "Its CPU, µs", atHome.cpu)
				rungs.Add(row, "All shards' CPU, µs", all.cpu)
				rungs.Add(row, "p50, ms", microseconds(bench.Quantile(latencies, 0.5))/1000)
				rungs.Add(row, "p99, ms", microseconds(bench.Quantile(latencies, 0.99))/1000)
				for _, sidecar := range fleet {
					sidecar.stop()
				}
			}
		}
	}
}

// BenchmarkHealthy compares the default settings with pacing off, on a shard that is under its target. Both fleets stay up.
func BenchmarkHealthy(b *testing.B) {
	const sidecars = 15 // 40 leave two cores so little to spare that like fleets differ by half
	redis, healthy := redistest.Start(b), table(b, "15 sidecars, 250 commands a second each: by default ÷ with pacing off")
	fleets := [][]*server{serveMany(b, sidecars, redis.URL(), "--config", writeFile(b, "pacing: {shard_cpu: off}")), serveMany(b, sidecars, redis.URL())}
	turn := 0
	for b.Loop() {
		turn++
		for _, command := range []string{"GET", "INCR"} {
			var p50 [2]time.Duration
			var costs [2]cost
			for _, i := range []int{turn % 2, 1 - turn%2} {
				load := bench.Load{
					Addrs: addrsOf(fleets[i]), Clients: 8 * sidecars, PerSecond: sidecars * trickleRate, For: time.Second, Request: bench.Same(command, "k"), Scattered: true,
				}
				load.Run(b)
				load.For = 2 * time.Second
				costs[i] = costOf(b, redistest.Cluster{redis}, func() int {
					p50[i] = bench.Quantile(load.Run(b), 0.5)
					return load.Count()
				})
			}
			healthy.Add(command, "p50", float64(p50[1])/float64(p50[0]))
			healthy.Add(command, "Redis's commands", costs[1].commands/costs[0].commands)
			healthy.Add(command, "Its CPU", costs[1].cpu/costs[0].cpu)
		}
	}
}

// BenchmarkLibrariesPaced checks that each library's replies stay exact, as the other tables do.
func BenchmarkLibrariesPaced(b *testing.B) {
	redis := redistest.Start(b)
	costs := table(b, "Up to 40 sidecars, 250 operations a second each, on a shard that is over its target")
	eachLibrary(b, func(b *testing.B, workers *libraries.Workers, workload libraries.Workload) {
		fleet := trickle{workers: workers, workload: workload, width: 40, settings: overTarget}
		if workload.Language == libraries.Python || workload.Language == libraries.Ruby {
			fleet.threads = 12 // one alone waits for each reply, and so is never paced
		}
		rule := libraries.NoRule
		if workload.NeedsRule {
			rule = workload.Rule
		}
		paced := fleet.fitted(b, redis, rule)
		direct := fleet.directly(b, redis)
		costs.Add(workload.Name, "Commands ÷ direct's", paced.commands/direct.commands)
		costs.Add(workload.Name, "CPU ÷ direct's", paced.cpu/direct.cpu)
		costs.Add(workload.Name, "Sidecars", float64(fleet.width))
		costs.Add(workload.Name, "Rate reached", fleet.rate(paced.operations))
	})
}

// BenchmarkSurgeInAFleet is BenchmarkBystander through 20 sidecars, with default settings. The shard and the bystander
// have one core, as they would have machines of their own, and the surge and its sidecars have the other.
func BenchmarkSurgeInAFleet(b *testing.B) {
	const sidecars, calm, grace, surging = 20, time.Second, time.Second, 4 * time.Second
	redis := redistest.Start(b)
	fill(b, redis.Addr)
	for i := range 1000 {
		redis.Do("ZADD", "leaders", fmt.Sprint(1000+float64(i)/8), fmt.Sprint("player:", i))
	}
	bystanders := table(b, "A bystander's p99, from a second into the surge")
	for b.Loop() {
		for _, w := range []struct {
			name            string
			top             string
			reads, changing int // a second
		}{{"Top 250", "249", 10_000, 0}, {"Top 1,000", "999", 4000, 0}, {"Top 1,000, changing", "999", 4000, 1000}} {
			read := []string{"ZRANGE", "leaders", "0", w.top, "REV", "WITHSCORES"}
			watch := func(way string, addrs []string, pids ...int) {
				surge := bench.Load{Addrs: addrs, Clients: 8 * sidecars, PerSecond: w.reads, For: surging, Request: bench.Same(read...), Scattered: true}
				changes := bench.Load{Addrs: []string{redis.Addr}, Clients: 1, PerSecond: w.changing, For: surging, Request: bench.Same("ZINCRBY", "leaders", "1", "player:0")}
				const every = time.Millisecond / 2
				var latencies []time.Duration
				var spent []time.Duration
				bench.Beside(b, pidOf(redis), pids, func() {
					latencies = bench.Bystander{Addr: redis.Addr, Request: coldGet(0), Every: every, For: calm + surging}.Run(b)
				}, func() {
					time.Sleep(calm)
					var loads sync.WaitGroup
					defer loads.Wait()
					if w.changing > 0 {
						loads.Go(func() { changes.Run(b) })
					}
					loads.Go(func() { surge.Run(b) })
					time.Sleep(grace)
					spent = bench.CPU(b, func() { time.Sleep(surging - grace) }, pidOf(redis))
				})
				before, during := bench.Quantile(latencies[:calm/every], 0.99), bench.Quantile(latencies[(calm+grace)/every:], 0.99)
				row := w.name + ", " + way
				bystanders.Add(row, "Before, µs", microseconds(before))
				bystanders.Add(row, "During, µs", microseconds(during))
				bystanders.Add(row, "Ratio", float64(during)/float64(before))
				bystanders.Add(row, "The shard, % of a core", 100*float64(spent[0])/float64(surging-grace))
			}
			watch("directly", []string{redis.Addr})
			through := func(way string, args ...string) {
				fleet := serveMany(b, sidecars, redis.URL(), args...)
				// A sidecar has seen some traffic before a surge.
				bench.Load{Addrs: addrsOf(fleet), Clients: sidecars, PerSecond: 100 * sidecars, For: calm / 2, Request: coldGet}.Run(b)
				var pids []int
				for _, sidecar := range fleet {
					pids = append(pids, sidecar.contestant().pid)
					defer sidecar.stop()
				}
				watch(way, addrsOf(fleet), pids...)
			}
			through("through 20 sidecars")
			if w.changing > 0 {
				through("with pacing off", "--config", writeFile(b, "pacing: {shard_cpu: off}"))
			}
			watch("from a canned server", []string{bench.StartCanned(b, []byte(redis.Do(read...)))})
		}
	}
}

// BenchmarkStampede loses a key 20 times, in front of an origin that takes 50 ms.
func BenchmarkStampede(b *testing.B) {
	const sidecars, losses = 4, 20
	redis, calls := redistest.Start(b), table(b, "Calls to the origin for each expiry or DEL")
	workers := libraries.NewWorkers(b, librariesDir)
	for b.Loop() {
		for _, workload := range libraries.CacheAside {
			calls.Add(workload.Name, "Direct", originCalls(b, workers, workload, redis, slices.Repeat([]string{redis.Addr}, sidecars), losses))
			for _, rule := range []libraries.Rule{libraries.NoRule, "lease: 2s", "lease: 2s, reads: cached"} {
				fleet := serveMany(b, sidecars, redis.URL(), "--config", writeFile(b, settingsWith(rule)))
				calls.Add(workload.Name, "{"+string(rule)+"}", originCalls(b, workers, workload, redis, addrsOf(fleet), losses))
				for _, sidecar := range fleet {
					sidecar.stop()
				}
			}
		}
	}
}
