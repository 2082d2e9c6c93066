package e2e

// What a shard gains.

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/test/bench"
	"github.com/heatsink/heatsink/internal/test/redistest"
)

// BenchmarkAbsorbing runs each surge at full speed from a cold start, and then again.
func BenchmarkAbsorbing(b *testing.B) {
	redis, absorbed := redistest.Start(b), table(b, "2 million on one key, 16 deep")
	redis.Do("MSET", "celebrity", value64, "cached", value64)
	const n = 2_000_000
	writes := func() int { return redis.Calls("incr") + redis.Calls("incrby") }
	for b.Loop() {
		for _, w := range []workload{
			{"GET, exact", n, 16, "GET celebrity"}, {"GET, cached", n, 16, "GET cached"},
			{"INCR, merged", n, 16, "INCR id"}, {"INCR, deferred", n, 16, "INCR views"},
		} {
			sidecar := serve(b, redis.URL(), "--cache", "cached", "--defer", "views", "--journal", b.TempDir())
			var written int
			for _, column := range []string{"Commands that Redis ran, from a cold start", "Sustained"} {
				writtenBefore, ranBefore := writes(), redis.Commands()
				w.run(b, sidecar.contestant())
				absorbed.Add(w.name, column, float64(redis.Commands()-ranBefore))
				written = writes() - writtenBefore
			}
			if sidecar.stop(); written > 0 {
				absorbed.Add(w.name, "INCRs for each write to the key, sustained", n/float64(written))
			}
		}
	}
}

// BenchmarkReads counts what Redis does for each hot read, once the keys are hot.
func BenchmarkReads(b *testing.B) {
	single, cluster := redistest.Cluster{redistest.Start(b)}, redistest.StartCluster(b, 3)
	fill(b, single[0].Addr)
	fill(b, serve(b, cluster[0].URL()).addr)
	single[0].Do("SET", "large", strings.Repeat("v", 100<<10))
	const many = "-r 200 GET key:__rand_int__"
	cpu, commands := table(b, "Redis's CPU for each read, µs"), table(b, "Redis's commands for each read")
	for b.Loop() {
		for _, w := range []struct {
			workload
			shards redistest.Cluster
		}{
			{workload{"One key", 200_000, 1, "GET celebrity"}, single},
			{workload{"One key, 16 deep", 1_600_000, 16, "GET celebrity"}, single},
			{workload{"200 keys, 16 deep", 1_600_000, 16, many}, single},
			{workload{"One key of 100 KB", 20_000, 1, "GET large"}, single},
			{workload{"3 shards: one key, 16 deep", 1_600_000, 16, "GET celebrity"}, cluster},
			{workload{"3 shards: 200 keys, 16 deep", 800_000, 16, many}, cluster},
		} {
			ran := func() (n int) {
				for _, shard := range w.shards {
					n += shard.Commands()
				}
				return n
			}
			for _, mode := range []string{"direct", "shared", "cached"} {
				sidecar := serve(b, w.shards[0].URL(), "--config", writeFile(b, "rules: [{match: '*', reads: "+mode+"}]"))
				warmUp := w.workload
				warmUp.n /= 10
				warmUp.run(b, sidecar.contestant())
				before := ran()
				cpu.Add(w.name, mode, w.run(b, sidecar.contestant(), w.shards...).redisCPU)
				commands.Add(w.name, mode, float64(ran()-before)/float64(w.n))
				sidecar.stop()
			}
			if len(w.shards) == 1 {
				cpu.Add(w.name, "without heatsink", w.run(b, contestant{addr: w.shards[0].Addr}, w.shards...).redisCPU)
			}
		}
	}
}

// BenchmarkOnset times a new sidecar's first cache hit, among other traffic. If m
// requests weren't hits, the first hit was at the latest the next to be answered.
func BenchmarkOnset(b *testing.B) {
	redis, onset := redistest.Start(b), table(b, "A surge's reads a second, beside 10,000 cold ones")
	fill(b, redis.Addr)
	for b.Loop() {
		for _, rate := range []int{1000, 5000, 20_000} {
			sidecar := serve(b, redis.URL(), "--cache", "*")
			others := bench.Load{Addrs: []string{sidecar.addr}, Clients: 25, PerSecond: 10_000, For: 600 * time.Millisecond, Request: coldGet}
			surge := bench.Load{Addrs: others.Addrs, Clients: 25, PerSecond: rate, For: 250 * time.Millisecond, Request: bench.Same("GET", "celebrity")}
			var background sync.WaitGroup
			background.Go(func() { others.Run(b) })
			time.Sleep(300 * time.Millisecond)
			answeredAt := surge.Run(b)
			background.Wait()
			for i := range answeredAt {
				answeredAt[i] += surge.Due(i)
			}
			slices.Sort(answeredAt)
			missed := len(answeredAt) - sidecar.metric(`commands_total{route="cached"}`)
			onset.Add(strconv.Itoa(rate), "Requests before the first hit", float64(missed))
			onset.Add(strconv.Itoa(rate), "Time to it, ms", microseconds(answeredAt[missed])/1000)
			sidecar.stop()
		}
	}
}

// BenchmarkInvalidation times how long a cached key takes to show a write that was
// made directly, from when the write is sent. The last stale reply is earlier still.
func BenchmarkInvalidation(b *testing.B) {
	redis, stale := redistest.Start(b), table(b, "From a direct write to a fresh reply, ms")
	reader, writer := redistest.Dial(b, serve(b, redis.URL(), "--cache", "*").addr), redistest.Dial(b, redis.Addr)
	written := 0
	for b.Loop() {
		var delays []time.Duration
		for range 1000 {
			for range 50 { // so that the key is hot, and worth caching
				reader.Do("GET", "k")
			}
			sent := time.Now()
			writer.Send("INCR k")
			written++
			for seen := ""; seen != redistest.BulkInt(written); {
				seen = reader.Do("GET", "k")
			}
			delays = append(delays, time.Since(sent))
			writer.Reply()
		}
		for _, q := range []float64{50, 99, 100} {
			stale.Add("1,000 writes", fmt.Sprint("p", q), microseconds(bench.Quantile(delays, q/100))/1000)
		}
	}
}

// BenchmarkBystander reads cold keys from a shard while a celebrity on it is read from
// elsewhere. HEATSINK_TEST_PLOT names a file to draw the median turn in.
func BenchmarkBystander(b *testing.B) {
	const calm, surging, step = time.Second, 2 * time.Second, 100 * time.Millisecond
	redis := redistest.Start(b)
	fill(b, redis.Addr)
	for i := range 1000 {
		redis.Do("ZADD", "leaders", fmt.Sprint(1000+float64(i)/8), fmt.Sprint("player:", i))
	}
	top100 := []string{"ZRANGE", "leaders", "0", "99", "REV", "WITHSCORES"}
	surge := bench.Load{Clients: 50, PerSecond: 30_000, For: surging, Request: bench.Same(top100...)}
	// A surge that never reaches the shard shows what sharing the machine with it costs.
	canned := bench.StartCanned(b, []byte(redis.Do(top100...)))

	bystanders := table(b, "The celebrity is read")
	watch := func(row string, surgeAddr, bystanderAddr string) (p99s []time.Duration) {
		bystander := bench.Load{Addrs: []string{bystanderAddr}, Clients: 4, PerSecond: 2000, For: 2*calm + surging, Request: coldGet}
		var latencies []time.Duration
		var watching sync.WaitGroup
		watching.Go(func() { latencies = bystander.Run(b) })
		time.Sleep(calm)
		surge.Addrs = []string{surgeAddr}
		surge.Run(b)
		watching.Wait()
		at := func(d time.Duration) int { return int(d * time.Duration(len(latencies)) / bystander.For) }
		before, during := bench.Quantile(latencies[:at(calm)], 0.99), bench.Quantile(latencies[at(calm):at(calm+surging)], 0.99)
		bystanders.Add(row, "A bystander's p99 before, µs", microseconds(before))
		bystanders.Add(row, "During, µs", microseconds(during))
		bystanders.Add(row, "Ratio", float64(during)/float64(before))
		for stint := range slices.Chunk(latencies, at(step)) {
			p99s = append(p99s, bench.Quantile(stint, 0.99))
		}
		return p99s
	}
	plot := bench.Plot{
		Title: "p99 of reads of other keys on the celebrity's shard", Surge: "30,000 reads a second of one leaderboard",
		From: calm, To: calm + surging, Lasts: 2*calm + surging,
	}
	file, err := os.Create(cmp.Or(os.Getenv("HEATSINK_TEST_PLOT"), os.DevNull))
	if err != nil {
		b.Fatal(err)
	}
	defer file.Close()
	var turns [][]bench.Line
	for b.Loop() {
		apart, shared := serve(b, redis.URL()), serve(b, redis.URL()) // to which the celebrity is new
		// A sidecar has seen some traffic before a surge.
		bench.Load{Addrs: []string{apart.addr}, Clients: 1, PerSecond: 200, For: calm / 2, Request: coldGet}.Run(b)
		turns = append(turns, []bench.Line{
			{Name: "without heatsink", Colour: "#c2410c", Latencies: watch("Directly", redis.Addr, redis.Addr)},
			{Name: "with heatsink", Colour: "#1d4ed8", Latencies: watch("Through heatsink", apart.addr, redis.Addr)},
		})
		watch("Through the bystander's own sidecar", shared.addr, shared.addr)
		cached := serve(b, redis.URL(), "--cache", "leaders")
		watch("Through the bystander's own sidecar, cached", cached.addr, cached.addr)
		cached.stop()
		watch("From a canned server", canned, redis.Addr)
		apart.stop()
		shared.stop()
	}
	slices.SortFunc(turns, func(a, b []bench.Line) int {
		return cmp.Compare(bench.Quantile(a[1].Latencies, 0.5), bench.Quantile(b[1].Latencies, 0.5))
	})
	plot.Lines = turns[len(turns)/2]
	if err := plot.Draw(file); err != nil {
		b.Fatal(err)
	}
}
