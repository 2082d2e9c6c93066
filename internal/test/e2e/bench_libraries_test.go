package e2e

// What real libraries cost Redis. Each workload is a benchmark of its own, and a row.

import (
	"slices"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/test/libraries"
	"github.com/heatsink/heatsink/internal/test/redistest"
)

const (
	trickleRate   = 250 // operations a second, through each sidecar
	trickleLength = 1500 * time.Millisecond
)

func eachLibrary(b *testing.B, turn func(*testing.B, *libraries.Workers, libraries.Workload)) {
	workers := libraries.NewWorkers(b, librariesDir)
	for _, workload := range libraries.Workloads {
		b.Run(workload.Name, func(b *testing.B) {
			for b.Loop() {
				turn(b, workers, workload)
			}
		})
	}
}

// BenchmarkLibrariesAtOnce uses default settings, but for a workload that needs its rule.
func BenchmarkLibrariesAtOnce(b *testing.B) {
	const each = 100
	costs := table(b, "One sidecar, 50 operations at once")
	eachLibrary(b, func(b *testing.B, workers *libraries.Workers, workload libraries.Workload) {
		direct := crowdDirectly(b, workers, workload, each)
		relieved := crowdThroughSidecar(b, workers, workload, each)
		costs.Add(workload.Name, "Commands for each, direct", direct.commands)
		costs.Add(workload.Name, "With heatsink", relieved.commands)
		costs.Add(workload.Name, "Ratio", relieved.commands/direct.commands)
		costs.Add(workload.Name, "Redis's CPU for each, direct, µs", direct.cpu)
		costs.Add(workload.Name, "With heatsink, µs", relieved.cpu)
	})
}

// BenchmarkLibrariesInAFleet gives a library fewer sidecars if the machine can't run it fast
// enough for 40. What a sidecar can merge depends on its own rate, so that is what is kept.
func BenchmarkLibrariesInAFleet(b *testing.B) {
	const sidecars = 40
	redis := redistest.Start(b)
	costs := table(b, "Up to 40 sidecars, 250 operations a second each")
	eachLibrary(b, func(b *testing.B, workers *libraries.Workers, workload libraries.Workload) {
		fleet := trickle{workers: workers, workload: workload, width: sidecars}
		byDefault := fleet.fitted(b, redis, libraries.NoRule)
		direct := fleet.directly(b, redis)
		best := byDefault
		if workload.Rule != libraries.NoRule {
			best = fleet.throughSidecars(b, redistest.Cluster{redis}, workload.Rule)
		}
		costs.Add(workload.Name, "Commands for each, direct", direct.commands)
		costs.Add(workload.Name, "By default", byDefault.commands)
		costs.Add(workload.Name, "With its rule", best.commands)
		costs.Add(workload.Name, "Redis's CPU for each, direct, µs", direct.cpu)
		costs.Add(workload.Name, "By default, µs", byDefault.cpu)
		costs.Add(workload.Name, "With its rule, µs", best.cpu)
		costs.Add(workload.Name, "Sidecars", float64(fleet.width))
		costs.Add(workload.Name, "Lowest rate reached", fleet.rate(min(direct.operations, byDefault.operations, best.operations)))
	})
}

// BenchmarkLibrariesUnharmed tries every workload under the rules that add commands of their
// own, whether or not they suit it. The auto rules need a Cluster, and all its shards count.
func BenchmarkLibrariesUnharmed(b *testing.B) {
	const sidecars = 4
	// These clients don't follow a Cluster's redirections, so directly they get one server.
	redis, cluster := redistest.Start(b), redistest.StartCluster(b, 3)
	ratios := table(b, "4 sidecars, 250 operations a second each: commands ÷ direct's")
	eachLibrary(b, func(b *testing.B, workers *libraries.Workers, workload libraries.Workload) {
		fleet := trickle{workers: workers, workload: workload, width: sidecars}
		direct := fleet.directly(b, redis)
		for _, rule := range []libraries.Rule{libraries.Deferred, libraries.AutoSalt, libraries.AutoSplit} {
			ratios.Add(workload.Name, string(rule), fleet.throughSidecars(b, cluster, rule).commands/direct.commands)
		}
	})
}

// trickle is a workload from width clients, each at trickleRate.
type trickle struct {
	workers  *libraries.Workers
	workload libraries.Workload
	width    int
	settings string // beside the rule
	threads  int    // that share each client's rate, if there are several
}

func (t *trickle) connect(b *testing.B, addrs []string) *libraries.Callers {
	return t.workers.Spread(b, t.workload, slices.Repeat(addrs, max(t.threads, 1)))
}

func (t *trickle) run(b *testing.B, callers *libraries.Callers, lasting time.Duration) (operations int) {
	return callers.Trickle(b, trickleRate/float64(max(t.threads, 1)), lasting)
}

// fitted is throughSidecars, after narrowing the fleet if the machine can't keep up its rate.
func (t *trickle) fitted(b *testing.B, redis *redistest.Server, rule libraries.Rule) cost {
	c := t.throughSidecars(b, redistest.Cluster{redis}, rule)
	if reached := t.rate(c.operations) / trickleRate; reached < 0.95 {
		const margin = 0.6 // callers fall behind in bursts well before the cores are full
		t.width = max(1, int(float64(t.width)*reached*margin))
		return t.throughSidecars(b, redistest.Cluster{redis}, rule)
	}
	return c
}

// rate returns the operations a second of each client.
func (t *trickle) rate(operations int) float64 {
	return float64(operations) / float64(t.width) / trickleLength.Seconds()
}

func (t *trickle) directly(b *testing.B, redis *redistest.Server) cost {
	redis.Do("FLUSHALL")
	callers := t.connect(b, slices.Repeat([]string{redis.Addr}, t.width))
	defer callers.Close(b)
	callers.Reset(b, redis.Addr)
	t.run(b, callers, time.Second/2) // to connect, and use up any limit
	c := costOf(b, redistest.Cluster{redis}, func() int { return t.run(b, callers, trickleLength) })
	callers.WantExactReplies(b)
	callers.WantStored(b, redis.Addr)
	return c
}

func (t *trickle) throughSidecars(b *testing.B, shards redistest.Cluster, rule libraries.Rule) cost {
	settings, warmUp := t.settings+settingsWith(rule), time.Second
	if rule == libraries.AutoSalt || rule == libraries.AutoSplit {
		// At the default rate for a part, neither rule would act on so little traffic.
		settings += "salt: {rate_per_part: 100}\n"
		warmUp += time.Second // they look at a hot key's rate once a second
	}
	for _, shard := range shards {
		shard.Do("FLUSHALL")
	}
	sidecars := serveMany(b, t.width, shards[0].URL(), "--config", writeFile(b, settings), "--journal", "none")
	first := sidecars[0]
	defer first.stop()
	callers := t.connect(b, addrsOf(sidecars))
	defer callers.Close(b)
	callers.Reset(b, first.addr)
	t.run(b, callers, warmUp)
	c := costOf(b, shards, func() int { return t.run(b, callers, trickleLength) })
	callers.Close(b) // or they would try to reconnect to the sidecars that stop

	if rule != libraries.Deferred && rule != libraries.AutoSalt { // whose replies are estimates
		callers.WantExactReplies(b)
	}
	// The others fold what they hold as they stop. One must stay, to read a key that is split.
	for _, sidecar := range sidecars[1:] {
		sidecar.stop()
	}
	callers.WantStored(b, first.addr)
	return c
}
