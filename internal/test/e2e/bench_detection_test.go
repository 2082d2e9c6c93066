package e2e

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/hotkey"
	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/test/bench"
	"github.com/heatsink/heatsink/internal/test/redistest"
)

// replay shows a trace to a detector with the default settings, on a simulated clock.
// after is called when each request has been seen.
func replay(t testing.TB, trace []uint32, names map[uint32][]byte, perSecond int, after func(i int, hot bool)) (spent time.Duration) {
	settings, err := config.Parse("defaults", nil, config.Flags{})
	if err != nil {
		t.Fatal(err)
	}
	var packed []byte // as they would lie in a read buffer
	for _, key := range trace {
		packed = append(packed, names[key]...)
	}
	now, size, perTick := mono.Now(), len(packed)/len(trace), perSecond/int(time.Second/hotkey.TickInterval)
	detector := hotkey.New(hotkey.Options[struct{}]{
		Settings: settings.Detection(), Now: func() time.Duration { return now.Elapsed() },
		Admit: func(int, string, func() bool) *struct{} { return new(struct{}) }, Release: func(*struct{}) bool { return true },
	})
	step, began := time.Second/time.Duration(perSecond), time.Now()
	for i, untilTick := 0, perTick; i < len(trace); i++ {
		name := packed[i*size:][:size]
		key := detector.Observe(0, name, false, 40)
		detector.ObserveReply(key, 0, name, 70)
		after(i, key != nil && key.Hot())
		if now, untilTick = now.Add(step), untilTick-1; untilTick == 0 {
			detector.Tick()
			untilTick = perTick
		}
	}
	return time.Since(began)
}

func namesOf(trace []uint32) map[uint32][]byte {
	names := map[uint32][]byte{}
	for _, key := range trace {
		names[key] = fmt.Appendf(nil, "item:%010d", key)
	}
	return names
}

// accuracy is how the detector compares with exact counts over a sliding second.
type accuracy struct {
	reached, found int // times that a key rose to twice the threshold, and was hot by that request
	called, earned int // times that a key turned hot, and had half the threshold or more
}

func judge(t testing.TB, trace []uint32, perSecond int) (a accuracy) {
	const threshold = 50
	counts, wasHot, surging := map[uint32]int{}, map[uint32]bool{}, map[uint32]bool{}
	replay(t, trace, namesOf(trace), perSecond, func(i int, hot bool) {
		if i >= perSecond {
			old := trace[i-perSecond]
			counts[old]--
			surging[old] = surging[old] && counts[old] >= threshold
		}
		key := trace[i]
		if counts[key]++; counts[key] >= 2*threshold && !surging[key] {
			if a.reached, surging[key] = a.reached+1, true; hot {
				a.found++
			}
		}
		if hot && !wasHot[key] {
			if a.called++; counts[key] >= threshold/2 {
				a.earned++
			}
		}
		wasHot[key] = hot
	})
	return a
}

// BenchmarkDetection uses the traces in HEATSINK_TEST_TRACE. The proxy's CPU is measured
// by sending the start of each through a sidecar, at the same rate.
func BenchmarkDetection(b *testing.B) {
	paths := filepath.SplitList(os.Getenv("HEATSINK_TEST_TRACE"))
	if len(paths) == 0 {
		paths = []string{""}
	}
	redis, detection := redistest.Start(b), table(b, "Trace, and requests a second")
	for b.Loop() {
		for _, path := range paths {
			trace := readTrace(b, path, rand.New(rand.NewPCG(7, 7)))
			names := namesOf(trace)
			for _, rate := range []int{5000, 100_000} {
				row, a := filepath.Base(cmp.Or(path, "Zipf"))+", "+strconv.Itoa(rate), judge(b, trace, rate)
				detection.Add(row, "Surges", float64(a.reached))
				detection.Add(row, "Found, %", 100*float64(a.found)/float64(a.reached))
				detection.Add(row, "Called hot", float64(a.called))
				detection.Add(row, "Rightly, %", 100*float64(a.earned)/float64(a.called))

				each := microseconds(replay(b, trace, names, rate, func(int, bool) {})) / float64(len(trace))
				sidecar := serve(b, redis.URL())
				load := bench.Load{
					Addrs: []string{sidecar.addr}, Clients: 50, PerSecond: rate, For: time.Second,
					Request: func(i int) []byte { return resp.Frame("GET", string(names[trace[i%len(trace)]])) },
				}
				whole := microseconds(bench.CPU(b, func() { load.Run(b) }, sidecar.contestant().pid)[0]) / float64(load.Count())
				sidecar.stop()
				detection.Add(row, "ns for each", 1000*each)
				detection.Add(row, "Of the proxy's CPU, %", 100*each/whole)
			}
		}
	}
}
