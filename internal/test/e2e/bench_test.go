package e2e

// The benchmarks print the tables of docs/performance.md; scripts/bench runs them.
// An iteration is one turn. This file has what they share.

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/test/bench"
	"github.com/heatsink/heatsink/internal/test/redistest"
)

// coldKeys is so many that none is hot at a million reads a second.
const coldKeys = 100_000

var value64, value100KB = strings.Repeat("v", 64), strings.Repeat("v", 100<<10)

// table is printed when the benchmark ends.
func table(b *testing.B, title string) *bench.Table {
	t := &bench.Table{Title: title}
	b.Cleanup(func() { t.Print(os.Stdout) })
	return t
}

func microseconds(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }

// coldKey is named as redis-benchmark names key:__rand_int__.
func coldKey(n int) string { return fmt.Sprintf("key:%012d", n) }

func coldGet(int) []byte { return resp.Frame("GET", coldKey(rand.N(coldKeys))) }

// fill stores the cold keys, the celebrity, and a twin of it for reads: cached.
func fill(b *testing.B, addr string) {
	conn := redistest.Dial(b, addr)
	conn.Do("MSET", "celebrity", value64, "cached", value64)
	for first := 0; first < coldKeys; first += 1000 {
		var commands []string
		for i := range 1000 {
			commands = append(commands, "SET "+coldKey(first+i)+" "+value64)
		}
		conn.Pipeline(commands...)
	}
}

// fillLarge stores the values of 100 KB.
func fillLarge(b *testing.B, addr string) {
	conn := redistest.Dial(b, addr)
	for i := range 4000 {
		conn.Do("SET", fmt.Sprintf("large:%012d", i), value100KB)
	}
}

func pidOf(redis *redistest.Server) int {
	pid, _ := strconv.Atoi(redis.Info("process_id"))
	return pid
}

// workload is what redis-benchmark is to send, as fast as it can.
type workload struct {
	name     string
	n, depth int
	args     string
}

// part returns the same, with an nth of the commands.
func (w workload) part(n int) workload {
	w.n /= n
	return w
}

// result has CPU in µs for each command.
type result struct{ perSecond, proxyCPU, redisCPU float64 }

func (w workload) run(b *testing.B, c contestant, servers ...*redistest.Server) (r result) {
	pids := []int{cmp.Or(c.pid, os.Getpid())}
	for _, redis := range servers {
		pids = append(pids, pidOf(redis))
	}
	spent := bench.CPU(b, func() {
		r.perSecond = redisBenchmark(b, c.addr, w.n, w.depth, append(c.flags, strings.Fields(w.args)...)...)
	}, pids...)
	r.proxyCPU = microseconds(spent[0]) / float64(w.n)
	for _, d := range spent[1:] {
		r.redisCPU += microseconds(d) / float64(w.n)
	}
	return r
}
