package rebalance

// Choosing the moves. Nothing here speaks to Redis.

import (
	"cmp"
	"errors"
	"slices"

	"github.com/heatsink/heatsink/internal/redis/slot"
)

const (
	// A shard sheds load once it has uneven times its due, until it has evenEnough times that.
	uneven, evenEnough = 1.1, 1.03
	// A slot with hotShare of its shard's load is hot. Its clients would feel its move most, so it moves last.
	hotShare = 0.1
	// slotCost is that of moving a slot at all, counted in keys.
	slotCost = 20
)

// layout is who would own each slot. Shards are numbered.
type layout struct {
	load   *Load
	keys   *[slot.Count]int64
	owners [slot.Count]int
	shards []shardLoad
}

type shardLoad struct {
	load     float64
	slots    int
	reserved bool // for an isolated slot
}

func newLayout(shards int, owners [slot.Count]int, load *Load, keys *[slot.Count]int64) *layout {
	l := &layout{load: load, keys: keys, owners: owners, shards: make([]shardLoad, shards)}
	for s, owner := range owners {
		l.shards[owner].load += load[s]
		l.shards[owner].slots++
	}
	return l
}

func (l *layout) move(s, to int) {
	from := &l.shards[l.owners[s]]
	from.load -= l.load[s]
	from.slots--
	l.shards[to].load += l.load[s]
	l.shards[to].slots++
	l.owners[s] = to
}

// slotsOf returns a shard's, the busiest first.
func (l *layout) slotsOf(shard int) (slots []int) {
	for s, owner := range l.owners {
		if owner == shard {
			slots = append(slots, s)
		}
	}
	slices.SortStableFunc(slots, func(a, b int) int { return cmp.Compare(l.load[b], l.load[a]) })
	return slots
}

// least returns the shard that isn't reserved and has least of something.
func (l *layout) least(of func(shardLoad) float64) int {
	best := -1
	for i, shard := range l.shards {
		if !shard.reserved && (best < 0 || of(shard) < of(l.shards[best])) {
			best = i
		}
	}
	return best
}

func byLoad(s shardLoad) float64  { return s.load }
func bySlots(s shardLoad) float64 { return float64(s.slots) }

// isolate gives each of some slots a shard to itself. A slot stays where it is and its neighbours leave, unless a shard is empty.
func (l *layout) isolate(slots []int) error {
	if len(slots) >= len(l.shards) {
		return errors.New("each key to isolate needs a shard, and the other keys one more; add an empty one with redis-cli --cluster add-node")
	}
	for _, s := range slots {
		home := l.shards[l.owners[s]]
		if emptiest := l.least(bySlots); home.reserved || home.slots > 1 && l.shards[emptiest].slots == 0 {
			l.move(s, emptiest)
		}
		l.shards[l.owners[s]].reserved = true
	}
	for _, s := range slots {
		l.evictNeighbours(s)
	}
	return nil
}

func (l *layout) evictNeighbours(isolated int) {
	// Idle slots go in runs, which keeps the Cluster's map of slots short.
	const run = 256
	to := -1
	for i, s := range l.slotsOf(l.owners[isolated]) {
		switch {
		case s == isolated:
			continue
		case l.load[s] > 0:
			to = l.least(byLoad)
		case to < 0 || i%run == 0:
			to = l.least(bySlots)
		}
		l.move(s, to)
	}
}

// mean is the load that each shard would have if all that aren't reserved were even.
func (l *layout) mean() float64 {
	var load, shards float64
	for _, shard := range l.shards {
		if !shard.reserved {
			load += shard.load
			shards++
		}
	}
	return load / shards
}

// even has each overloaded shard shed load, the busiest first.
func (l *layout) even() {
	var order []int
	for i, shard := range l.shards {
		if !shard.reserved && shard.slots > 0 {
			order = append(order, i)
		}
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(l.shards[b].load, l.shards[a].load) })
	for _, shard := range order {
		l.shed(shard)
	}
}

// shed never moves the shard's busiest slot, so that slot's load is the least that it can come to.
func (l *layout) shed(from int) {
	slots := l.slotsOf(from)
	source := &l.shards[from]
	due := max(l.mean(), l.load[slots[0]])
	if source.load <= uneven*due {
		return
	}
	hot := hotShare * source.load
	worth := func(s int) float64 {
		if l.load[s] >= hot {
			return -1 / l.load[s]
		}
		return l.load[s] / float64(l.keys[s]+slotCost)
	}
	neighbours := slices.DeleteFunc(slots[1:], func(s int) bool { return l.load[s] == 0 })
	slices.SortStableFunc(neighbours, func(a, b int) int { return cmp.Compare(worth(b), worth(a)) })
	for _, s := range neighbours {
		goal := evenEnough * due
		if l.load[s] >= hot { // which isn't worth it for a little
			goal = uneven * due
		}
		to := l.least(byLoad)
		if source.load > goal && l.shards[to].load+l.load[s] <= max(evenEnough*l.mean(), source.load-l.load[s]/2) {
			l.move(s, to)
		}
	}
}

// celebrity returns a slot that keeps its shard overloaded whatever else moves, or -1.
func (l *layout) celebrity() int {
	busiest := -1
	for s, load := range l.load {
		if !l.shards[l.owners[s]].reserved && load > uneven*l.mean() && (busiest < 0 || load > l.load[busiest]) {
			busiest = s
		}
	}
	return busiest
}
