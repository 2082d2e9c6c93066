package e2e

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/test/bench"
	"github.com/heatsink/heatsink/internal/test/redistest"
)

// BenchmarkDenseCell has 45,000 drivers move about a cell of 5 km, beside 200 cells of three.
func BenchmarkDenseCell(b *testing.B) {
	const drivers, quietCells = 45_000, 200
	cluster := redistest.StartCluster(b, 3)
	settings := writeFile(b, "salt: {cooldown: 1h}\nrules: [{match: 'split:*', split: auto}]") // so that it keeps its width at the lower rates
	load := bench.Load{Clients: 50, PerSecond: 20_000, For: 2 * time.Second}
	for range 2 {
		load.Addrs = append(load.Addrs, serve(b, cluster[0].URL(), "--config", settings).addr)
	}
	var pids []int
	for _, shard := range cluster {
		pids = append(pids, pidOf(shard))
	}
	somewhere := func() (longitude, latitude string) {
		return fmt.Sprintf("%.6f", -74+0.06*rand.Float64()), fmt.Sprintf("%.6f", 40.73+0.045*rand.Float64())
	}
	traffic := func(prefix string, searchEvery int) func(int) []byte {
		return func(i int) []byte {
			switch longitude, latitude := somewhere(); {
			case i%searchEvery == 0:
				return resp.Frame("GEOSEARCH", prefix+":midtown", "FROMLONLAT", longitude, latitude, "BYRADIUS", "200", "m", "ASC")
			case rand.N(75) == 0: // each driver moves as often as any other
				return resp.Frame("GEOADD", fmt.Sprint(prefix, ":", rand.N(quietCells)), longitude, latitude, fmt.Sprint("driver:", rand.N(3)))
			default:
				return resp.Frame("GEOADD", prefix+":midtown", longitude, latitude, fmt.Sprint("driver:", rand.N(drivers)))
			}
		}
	}
	for _, prefix := range []string{"plain", "split"} {
		warm := load
		warm.Request, warm.For = traffic(prefix, 1001), 10*time.Second
		warm.Run(b)
	}

	cells := table(b, "Moves for each search")
	for b.Loop() {
		for _, every := range []int{1001, 101, 11, 1} {
			row, plain := fmt.Sprint(every-1), [3]float64{}
			load.PerSecond = min(20_000, 400*every) // which the two cores can still take
			for _, prefix := range []string{"plain", "split"} {
				var latencies, searches []time.Duration
				load.Request = traffic(prefix, every)
				spent := bench.CPU(b, func() { latencies = load.Run(b) }, pids...)
				for i := 0; i < len(latencies); i += every {
					searches = append(searches, latencies[i])
				}
				share := 100 / float64(load.For)
				figures := [3]float64{share * float64(slices.Max(spent)), share * float64(spent[0]+spent[1]+spent[2]), microseconds(bench.Quantile(searches, 0.5))}
				for i, name := range []string{"The busiest shard, % of a core", "All shards", "A search's p50, µs"} {
					if plain[i] = cmp.Or(plain[i], figures[i]); prefix == "plain" {
						cells.Add(row, name, figures[i])
					} else {
						cells.Add(row, name+": split ÷ plain", figures[i]/plain[i])
					}
				}
			}
		}
	}
	for _, key := range cluster.Keys() {
		if strings.HasPrefix(key, "heatsink:") && !strings.HasSuffix(key, ":split:midtown") {
			b.Errorf("a quiet cell has %s", key)
		}
	}
}

// BenchmarkMove changes the width of a set of a million members, while they come and go.
func BenchmarkMove(b *testing.B) {
	const members = 1_000_000
	cluster := redistest.StartCluster(b, 3)
	rules := func(width int) string {
		return writeFile(b, fmt.Sprintf("salt: {cooldown: 1s}\nrules: [{match: big, pin: true, split: %d}]", width))
	}
	cluster.Home("big").Do("EVAL", "for i = 1, ARGV[1] do redis.call('SADD', KEYS[1], 'user:' .. i) end", "1", "big", fmt.Sprint(members))
	moves, width := table(b, "A million members, and 5,000 writes a second"), 1
	for b.Loop() {
		for _, next := range []int{3, 6, 2} {
			sidecar := serve(b, cluster[0].URL(), "--config", rules(next))
			load := bench.Load{Addrs: []string{sidecar.addr}, Clients: 10, PerSecond: 2500, For: time.Second, Request: func(i int) []byte {
				return resp.Frame([]string{"SADD", "SREM"}[i%2], "big", fmt.Sprint("user:", rand.N(members+members/100)))
			}}
			// Two loads overlap, so that there is no gap for the freeze to fall in.
			var writing sync.WaitGroup
			latencies, began := make([][]time.Duration, 2), time.Now()
			for i := range latencies {
				writing.Go(func() {
					time.Sleep(time.Duration(i) * load.For / 2)
					for !strings.Contains(sidecar.log(), "split a collection") && time.Since(began) < time.Minute {
						latencies[i] = append(latencies[i], load.Run(b)...)
					}
				})
			}
			writing.Wait()
			if !strings.Contains(sidecar.log(), "split a collection") {
				b.Fatal(sidecar.log())
			}
			row, all := fmt.Sprintf("From %d parts to %d", width, next), slices.Concat(latencies...)
			moves.Add(row, "Seconds, about", time.Since(began).Seconds())
			moves.Add(row, "A write's p99, ms", microseconds(bench.Quantile(all, 0.99))/1000)
			moves.Add(row, "The longest, ms", microseconds(slices.Max(all))/1000)
			sidecar.stop()
			width = next
		}
	}
}
