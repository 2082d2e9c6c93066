package upstream

import (
	"math/bits"
	"slices"

	"github.com/heatsink/heatsink/internal/redis/slot"
)

// writes is where a session has written, for WAIT.
type writes struct {
	everywhere  bool
	slots       *[slot.Count / 64]uint64 // a bit for each; nil until the first write
	unconfirmed []writtenShard           // shards written since the last WAIT, and those that it waited on
}

// writtenShard is a shard that took a write, and its count of outages then.
type writtenShard struct {
	shard   *Shard
	outages uint64
}

// mayHaveLost reports whether the shard has been away since. Its successor's replicas can be
// up to date and still lack the write.
func (w writtenShard) mayHaveLost() bool { return w.shard.Gone() || w.shard.Outages() != w.outages }

// NoteWrite notes that the session is about to change something in keySlot. slot.None stands
// for every shard.
func (s *Session) NoteWrite(keySlot int) {
	w := &s.writes
	owner := s.redis.Owner(max(keySlot, 0))
	if !slices.ContainsFunc(w.unconfirmed, func(known writtenShard) bool { return known.shard == owner }) {
		w.unconfirmed = append(w.unconfirmed, writtenShard{owner, owner.Outages()})
	}
	if keySlot == slot.None {
		w.everywhere = true
		return
	}
	if w.slots == nil {
		w.slots = new([slot.Count / 64]uint64)
	}
	w.slots[keySlot/64] |= 1 << (keySlot % 64)
}

// BeginWait returns the shards that now own whatever the session has ever written. It fails,
// once, if a shard has been away since a write that no WAIT has confirmed.
func (s *Session) BeginWait() (shards []*Shard, ok bool) {
	w := &s.writes
	doubtful := slices.ContainsFunc(w.unconfirmed, writtenShard.mayHaveLost)
	w.unconfirmed = nil
	if doubtful {
		return nil, false
	}
	shards = s.writtenShards()
	for _, shard := range shards { // this WAIT may give up, and be followed by another
		w.unconfirmed = append(w.unconfirmed, writtenShard{shard, shard.Outages()})
	}
	return shards, true
}

func (s *Session) writtenShards() (shards []*Shard) {
	if s.writes.everywhere {
		return s.redis.Shards()
	}
	if s.writes.slots == nil {
		return nil
	}
	for i, word := range s.writes.slots {
		for ; word != 0; word &= word - 1 {
			shard := s.redis.Owner(64*i + bits.TrailingZeros64(word))
			if !slices.Contains(shards, shard) {
				shards = append(shards, shard)
			}
		}
	}
	return shards
}
