package rebalance

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/heatsink/heatsink/internal/redis/slot"
)

// layoutOf shares the slots among three shards, which may be followed by empty ones.
func layoutOf(shards int, load map[int]float64) *layout {
	var owners [slot.Count]int
	var all Load
	for s := range owners {
		owners[s] = s * 3 / slot.Count
		all[s] = load[s]
	}
	return newLayout(shards, owners, &all, new([slot.Count]int64))
}

func (l *layout) moved() (slots []int) {
	for s, owner := range l.owners {
		if owner != s*3/slot.Count {
			slots = append(slots, s)
		}
	}
	return slots
}

func TestASkewedLoadIsEvenedByMovingLittle(t *testing.T) {
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 0))
		load := map[int]float64{}
		for range 600 {
			load[random.IntN(slot.Count/3)] += 3 * random.ExpFloat64()
			load[random.IntN(slot.Count)] += random.ExpFloat64()
		}
		l := layoutOf(3+int(seed%2), load)
		excess := l.shards[0].load - l.mean()
		l.even()
		var moved float64
		for _, s := range l.moved() {
			moved += load[s]
		}
		if slices.ContainsFunc(l.shards, func(s shardLoad) bool { return s.load > uneven*l.mean() }) || moved > excess {
			t.Errorf("seed %d: moved %v for an excess of %v, and left %+v", seed, moved, excess, l.shards)
		}
	}
}

func TestWhatMoves(t *testing.T) {
	for name, c := range map[string]struct {
		load      map[int]float64
		moved     []int
		celebrity int
	}{
		"nothing, if it is nearly even":   {map[int]float64{1: 53, 2: 52, 6000: 100, 12_000: 100}, nil, -1},
		"nothing, for one key":            {map[int]float64{1: 1000, 2: 20, 6000: 50}, nil, 1},
		"a celebrity's neighbours":        {map[int]float64{1: 1000, 2: 100, 3: 100, 6000: 50}, []int{2, 3}, 1},
		"hot slots, if there is no other": {map[int]float64{1: 101, 2: 100, 3: 100}, []int{2, 3}, -1},
	} {
		l := layoutOf(3, c.load)
		l.even()
		if got := l.moved(); !slices.Equal(got, c.moved) || l.celebrity() != c.celebrity {
			t.Errorf("%s: moved %v, and the celebrity is %d", name, got, l.celebrity())
		}
	}
}

func TestOfSlotsWithLikeLoadThoseWithFewestKeysMove(t *testing.T) {
	load := map[int]float64{6000: 10, 12_000: 10}
	for s := range 40 {
		load[s] = 1
	}
	l := layoutOf(3, load)
	for s := range 20 {
		l.keys[s] = 100_000
	}
	l.even()
	if moved := l.moved(); len(moved) != 20 || moved[0] != 20 {
		t.Errorf("moved %v", moved)
	}
}

func TestAnIsolatedSlotHasItsShardToItself(t *testing.T) {
	for _, c := range []struct{ shards, mostMoved int }{{3, 2 * slot.Count / 3}, {4, slot.Count/3 + 1}, {5, 2}} {
		l := layoutOf(c.shards, map[int]float64{1: 100, 2: 100, 3: 5})
		if err := l.isolate([]int{1, 2}); err != nil {
			t.Fatal(err)
		}
		l.even()
		if l.shards[l.owners[1]].slots != 1 || l.shards[l.owners[2]].slots != 1 || len(l.moved()) > c.mostMoved {
			t.Errorf("%d shards: moved %d, and left %+v", c.shards, len(l.moved()), l.shards)
		}
	}
	if layoutOf(3, nil).isolate([]int{1, 2, 3}) == nil {
		t.Error("no shard is left for the rest")
	}
}
