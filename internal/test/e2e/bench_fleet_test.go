package e2e

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/internal/base/keyhash"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/upstream"
	"github.com/heatsink/heatsink/internal/relief/fleet"
	"github.com/heatsink/heatsink/internal/relief/limit"
	"github.com/heatsink/heatsink/internal/test/bench"
	"github.com/heatsink/heatsink/internal/test/redistest"
)

func addrsOf(sidecars []*server) (addrs []string) {
	for _, s := range sidecars {
		addrs = append(addrs, s.addr)
	}
	return addrs
}

// BenchmarkPooling counts Redis's commands from 5 s after a key's first read until 8 s.
func BenchmarkPooling(b *testing.B) {
	pooled := table(b, "20 sidecars each read a key 20 times a second")
	for b.Loop() {
		var rates [2]float64
		var both sync.WaitGroup
		for i, name := range []string{"", "web"} {
			redis := redistest.Start(b)
			sidecars := serveMany(b, 20, redis.URL(), "--fleet", name, "--cache", "flags")
			both.Go(func() {
				load := bench.Load{Addrs: addrsOf(sidecars), Clients: 20, PerSecond: 400, For: 5 * time.Second, Request: bench.Same("GET", "flags")}
				load.Run(b)
				before, began := redis.Commands(), time.Now()
				load.For = 3 * time.Second
				load.Run(b)
				rates[i] = float64(redis.Commands()-before) / time.Since(began).Seconds()
				for _, s := range sidecars {
					s.stop()
				}
			})
		}
		both.Wait()
		pooled.Add("Commands a second", "With no name", rates[0])
		pooled.Add("Commands a second", "With one", rates[1])
		pooled.Add("Commands a second", "Ratio", rates[1]/rates[0])
	}
}

// BenchmarkExchange runs the real exchange for 1,000 sidecars in this process, with a client for every ten.
func BenchmarkExchange(b *testing.B) {
	const sidecars = 1000
	cluster := redistest.StartCluster(b, 3)
	settings, err := config.Parse("bench", nil, config.Flags{Fleet: "web", Redis: []string{cluster[0].URL()}})
	if err != nil {
		b.Fatal(err)
	}
	var surging atomic.Pointer[string]
	surging.Store(new("first"))
	knows, steered, exchanges := make([]atomic.Bool, sidecars), make([]atomic.Bool, sidecars), make([]*fleet.Exchange, sidecars)
	ctx, stop := context.WithCancel(b.Context())
	var running sync.WaitGroup
	var board fleet.Board
	for i := range exchanges {
		if i%10 == 0 {
			redis, err := upstream.Open(settings.Redis, slog.New(slog.DiscardHandler))
			if err != nil {
				b.Fatal(err)
			}
			defer redis.Close()
			board = fleet.NewBoard(redis, settings)
		}
		exchanges[i] = fleet.NewExchange(board, fleet.Options{
			Log: slog.New(slog.DiscardHandler), Settings: func() *config.Config { return settings },
			Describe: func() (string, []string) { return "", nil }, Caps: func() []*limit.Cap { return nil },
			Steer: func(list []fleet.Override) {
				steered[i].Store(len(list) > 0 && string(list[0].Glob) == *surging.Load())
			},
			Hot: func(keys []fleet.HotKey) {
				knows[i].Store(slices.ContainsFunc(keys, func(k fleet.HotKey) bool { return k.Hash == keyhash.Of(0, []byte(*surging.Load())) }))
			},
		})
		running.Go(func() { exchanges[i].Run(ctx) })
	}
	defer running.Wait()
	defer stop()
	running.Go(func() {
		for range time.Tick(time.Second / 20) {
			if ctx.Err() != nil {
				return
			}
			for _, e := range exchanges {
				e.Observe(0, []byte(*surging.Load()))
			}
		}
	})
	untilAll := func(flags []atomic.Bool) float64 {
		began := time.Now()
		for i := range flags {
			flags[i].Store(false)
		}
		for i := range flags {
			redistest.Eventually(b, "every sidecar to hear", flags[i].Load)
		}
		return time.Since(began).Seconds()
	}
	untilAll(knows)
	time.Sleep(3 * time.Second) // for every connection to be made

	const lasting = 3 * time.Second
	costs, turn := table(b, "1,000 sidecars, 3 shards"), 0
	for b.Loop() {
		turn++
		surging.Store(new(fmt.Sprint("key:", turn)))
		costs.Add("The exchange", "Until all know of a key, s", untilAll(knows))
		spent := bench.CPU(b, func() { time.Sleep(lasting) }, pidOf(cluster[0]), pidOf(cluster[1]), pidOf(cluster[2]))
		costs.Add("The exchange", "The busiest shard, % of a core", 100*float64(slices.Max(spent))/float64(lasting))
		running.Go(func() {
			if _, err := board.Set(ctx, *surging.Load(), []string{"pin=true"}, time.Minute); err != nil {
				b.Error(err)
			}
		})
		costs.Add("The exchange", "Until all have an override, s", untilAll(steered))
	}
}

// BenchmarkTenants has one tenant send ten times its cap through two sidecars, unevenly, while another carries on.
func BenchmarkTenants(b *testing.B) {
	const rate = 1000
	redis, tenants := redistest.Start(b), table(b, "A limit per")
	sidecars := serveMany(b, 2, redis.URL(), "--fleet", "web", "--config", writeFile(b, `
rules: [{match: "sidecar:*", limit: {rate: 500}}, {match: "fleet:*", limit: {rate: 1000, per: fleet}},
  {match: "*", writes: direct}] # merged, the SETs would stay under the cap`))
	quiet := bench.Load{Addrs: addrsOf(sidecars), Clients: 4, PerSecond: 2000, For: 2 * time.Second, Request: coldGet}
	for b.Loop() {
		for _, per := range []string{"sidecar", "fleet"} {
			usual := bench.Quantile(quiet.Run(b), 0.99)
			var flooding sync.WaitGroup
			for i, batch := range []int{80, 20} { // each 10 ms
				conn := redistest.Dial(b, sidecars[i].addr)
				frames := strings.Repeat(string(resp.Frame("SET", per+":k", value64)), batch)
				flooding.Go(func() {
					ticks := time.Tick(10 * time.Millisecond)
					for end := time.Now().Add(5500 * time.Millisecond); time.Now().Before(end); <-ticks {
						conn.SendRaw(frames)
						for range batch {
							conn.Reply()
						}
					}
				})
			}
			time.Sleep(3 * time.Second) // for the fleet to share it out
			before, began := redis.Calls("set"), time.Now()
			during := bench.Quantile(quiet.Run(b), 0.99)
			tenants.Add(per, "Let through ÷ the cap", float64(redis.Calls("set")-before)/time.Since(began).Seconds()/rate)
			tenants.Add(per, "Another's usual p99, µs", microseconds(usual))
			tenants.Add(per, "During ÷ usual", float64(during)/float64(usual))
			flooding.Wait()
		}
	}
}
