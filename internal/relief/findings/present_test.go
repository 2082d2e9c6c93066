package findings

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/report"
)

func unrelieved(int, string) LiveKey { return LiveKey{Reaching: 1} }

// surge is 2,000 GETs a second of one key for a while, among 200 a second of its kin.
func surge(seed uint64, from, to time.Duration) traffic {
	type arrival struct {
		at  time.Duration
		key int
	}
	random := rand.New(rand.NewPCG(seed, 0))
	var arrivals []arrival
	for range 2000 {
		arrivals = append(arrivals, arrival{time.Duration(random.Int64N(10e9)), 1 + random.IntN(9999)})
	}
	for range int(2000 * (to - from).Seconds()) {
		arrivals = append(arrivals, arrival{at: from + time.Duration(random.Int64N(int64(to-from)))})
	}
	slices.SortFunc(arrivals, func(a, b arrival) int { return int(a.at - b.at) })
	return traffic{
		commands: len(arrivals), live: unrelieved,
		at: func(i int) time.Duration { return arrivals[i].at }, command: func(i int) string { return fmt.Sprint("GET item:", arrivals[i].key) },
	}
}

func TestAFindingGivesThePresentRate(t *testing.T) {
	t.Parallel()
	for seed, from := range []time.Duration{0, 3 * time.Second, 8500 * time.Millisecond} {
		found := surge(uint64(seed), from, 10*time.Second).diagnose(t).Findings
		if len(found) != 1 || math.Abs(found[0].Evidence["commands_per_second"]/2000-1) > 0.1 {
			t.Errorf("a surge from %v: %+v", from, found)
		}
	}
}

func TestASurgeThatHasEndedIsNoFinding(t *testing.T) {
	t.Parallel()
	if found := surge(1, 2*time.Second, 7*time.Second).diagnose(t).Findings; len(found) > 0 {
		t.Errorf("%+v", found)
	}
}

func TestBlameGoesByWhatReachesTheShard(t *testing.T) {
	t.Parallel()
	live := func(_ int, key string) LiveKey {
		if key == "{a}star" {
			return LiveKey{Reaching: 0.01, Handled: true}
		}
		return LiveKey{Reaching: 1}
	}
	diagnosis := traffic{commands: 20_000, shards: 3, live: live, command: inTurn("GET {a}star", "GET {a}star", "GET {a}star", "ZADD {a}board 1 u%d")}.diagnose(t)
	keys := diagnosis.with("hot_key")
	if len(keys) != 2 || keys[0].Subject != "{a}board" || keys[0].Severity != report.Critical || keys[1].Severity != report.Info {
		t.Errorf("%+v", keys)
	}
	if shards := diagnosis.with("hot_shard"); len(shards) != 1 || shards[0].Blame[0].Name != "{a}board" || shards[0].Blame[0].Share < 0.95 {
		t.Errorf("%+v", shards)
	}
}
