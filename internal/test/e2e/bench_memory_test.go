package e2e

import (
	"os"
	"runtime"
	"strconv"
	"testing"

	"github.com/heatsink/heatsink/internal/test/redistest"
)

// BenchmarkMemory looks at connections that have each read and written, and then wait.
func BenchmarkMemory(b *testing.B) {
	const connections = 10_000
	redis, memory := redistest.Start(b), table(b, "Resident memory")
	for b.Loop() {
		s := serve(b, redis.URL())
		redistest.Dial(b, s.addr).Do("PING")
		s.get("/metrics")
		idle := s.memoryKB("VmRSS")
		memory.Add("heatsink", "Idle, apart from the program's file, MB", float64(s.memoryKB("RssAnon"))/1024)
		var conns []*redistest.Conn
		for i := range connections {
			conns = append(conns, redistest.Dial(b, s.addr))
			conns[i].Pipeline("SET "+strconv.Itoa(i)+" "+value64, "GET "+strconv.Itoa(i))
		}
		memory.Add("heatsink", "Idle, MB", float64(idle)/1024)
		memory.Add("heatsink", "For each of 10,000 idle connections, KB", float64(s.memoryKB("VmRSS")-idle)/connections)
		s.stop()
		for _, conn := range conns {
			conn.Close()
		}
	}
}

// BenchmarkAllocations has the sidecar in this process, which does nothing else. That
// also makes it the one that scripts/profile runs.
func BenchmarkAllocations(b *testing.B) {
	redis, cluster := redistest.Start(b), redistest.StartCluster(b, 3)
	filled := func(url string) contestant {
		s := embed(b, url, taxRules)
		fill(b, s.Addr)
		fillLarge(b, s.Addr)
		return contestant{addr: s.Addr}
	}
	single, clustered := filled(redis.URL()), filled(cluster[0].URL())
	if os.Getenv("GOMAXPROCS") == "" {
		defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	}
	allocations := table(b, "Allocations for each 1,000 commands")
	count := func(w workload, c contestant) float64 {
		w.run(b, c) // so that the pools are full
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		w.run(b, c)
		runtime.ReadMemStats(&after)
		return 1000 * float64(after.Mallocs-before.Mallocs) / float64(w.n)
	}
	for b.Loop() {
		for _, w := range []workload{coldGets, deepColdGets, deepColdSets, deepHotGets, deepCachedGets, deepHotIncrs, mixedHotGets, mixedHotIncrs, largeGets, wideMGETs} {
			allocations.Add(w.name, "One server", count(w.part(3), single))
			allocations.Add(w.name, "Cluster", count(w.part(3), clustered))
		}
	}
}
