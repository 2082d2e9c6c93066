package upstream

import (
	"errors"
	"iter"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/slot"
)

// layout says which shard owns each slot. It never changes once published.
type layout struct {
	unknown []byte // the reply to every request, until a server has answered
	guessed bool   // the server wouldn't say whether it is part of a Cluster
	cluster bool
	shards  []*Shard
	owners  [slot.Count]uint16 // indexes into shards
}

func (l *layout) anyShard() *Shard {
	for _, shard := range l.shards {
		if shard.available() {
			return shard
		}
	}
	return l.shards[0]
}

func (l *layout) assign(shard *Shard, from, to int) {
	index := slices.Index(l.shards, shard)
	if index < 0 {
		index = len(l.shards)
		l.shards = append(slices.Clip(l.shards), shard)
	}
	for s := max(from, 0); s <= min(to, slot.Count-1); s++ {
		l.owners[s] = uint16(index)
	}
}

func (l *layout) ranges() (ranges []redis.ClusterSlot) {
	for s, owner := range l.owners {
		if s == 0 || owner != l.owners[s-1] {
			ranges = append(ranges, redis.ClusterSlot{Start: s, Nodes: []redis.ClusterNode{{Addr: l.shards[owner].Addr}}})
		}
		ranges[len(ranges)-1].End = s
	}
	return ranges
}

func (l *layout) sameOwners(other *layout) bool {
	for s := range slot.Count {
		if l.shards[l.owners[s]] != other.shards[other.owners[s]] {
			return false
		}
	}
	return true
}

// Cluster reports whether Redis is a Cluster.
func (r *Redis) Cluster() bool { return r.layout.Load().cluster }

// SlotOf returns a key's slot for a Request, or slot.None where none will matter.
func (r *Redis) SlotOf(key []byte) int {
	if l := r.layout.Load(); !l.cluster && !l.guessed && l.unknown == nil {
		return slot.None
	}
	return slot.Of(key)
}

// Shards returns the primaries, in the order of their first slots as of the last
// refresh. The caller must not change the slice.
func (r *Redis) Shards() []*Shard { return r.layout.Load().shards }

// Owner returns the shard that owns a slot.
func (r *Redis) Owner(keySlot int) *Shard {
	l := r.layout.Load()
	return l.shards[l.owners[keySlot]]
}

// AnyShard returns the shard that gets commands with no key. Every sidecar picks
// the same one, so a PUBLISH counts the subscribers of them all.
func (r *Redis) AnyShard() *Shard { return r.layout.Load().anyShard() }

// SlotsOf yields the slots that a shard owns.
func (r *Redis) SlotsOf(shard *Shard) iter.Seq[int] {
	return func(yield func(int) bool) {
		l := r.layout.Load()
		for s, owner := range &l.owners {
			if l.shards[owner] == shard && !yield(s) {
				return
			}
		}
	}
}

// Scatter picks n more slots for a key's parts, on the reachable shards that have fewest.
// The key's own shard comes last, being the one to relieve.
func (r *Redis) Scatter(n, home int, taken []int) (slots []int) {
	load := map[*Shard]int{r.Owner(home): 1}
	for _, s := range taken {
		load[r.Owner(s)] += 2
	}
	for range n {
		best := slot.None
		start := rand.N(slot.Count)
		for i := range slot.Count {
			s := (start + i) % slot.Count
			if shard := r.Owner(s); shard.Reachable() && (best == slot.None || load[shard] < load[r.Owner(best)]) {
				best = s
			}
		}
		if best != slot.None {
			load[r.Owner(best)] += 2
			slots = append(slots, best)
		}
	}
	return slots
}

// Err says why no request can be routed yet, or returns nil.
func (r *Redis) Err() error {
	if reply := r.layout.Load().unknown; reply != nil {
		return errors.New(strings.TrimPrefix(string(resp.Text(reply)), resp.Refused))
	}
	return nil
}
