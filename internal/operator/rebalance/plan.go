package rebalance

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/heatsink/heatsink/internal/redis/slot"
)

// planFormat is that of the file.
const planFormat = 1

// Plan is some slots to move. It names no key.
type Plan struct {
	Format int     `json:"format"`
	Shards []Shard `json:"shards"`
	Moves  []Move  `json:"moves"`
	// Celebrity is set if one slot has more load than a shard should, so that no move can even them out.
	Celebrity *Celebrity `json:"celebrity,omitempty"`
}

// Shard is a primary, with its share of the load from 0 to 1.
type Shard struct {
	ID     string  `json:"id"`
	Addr   string  `json:"address"`
	Before float64 `json:"share_before"`
	After  float64 `json:"share_after"`
}

// Move is one slot's. From and To are indexes of Shards.
type Move struct {
	Slot  int   `json:"slot"`
	From  int   `json:"from"`
	To    int   `json:"to"`
	Keys  int64 `json:"keys"`
	Bytes int64 `json:"bytes"`
}

// Celebrity is a slot, with its share of all the load.
type Celebrity struct {
	Slot  int     `json:"slot"`
	Share float64 `json:"share"`
}

// Plan returns the moves that give some keys' slots each a shard, and even out the load on the rest.
func (c *Cluster) Plan(load *Load, isolate []string) (*Plan, error) {
	if err := c.refuseOpenSlots(func(int, transfer) bool { return false }); err != nil {
		return nil, err
	}
	total := load.total()
	if total == 0 && len(isolate) == 0 {
		return nil, errors.New("there is no load to even out")
	}
	keys, err := c.countKeys()
	if err != nil {
		return nil, err
	}
	var before [slot.Count]int
	for s, owner := range c.owners {
		before[s] = slices.Index(c.primaries, owner)
	}
	l := newLayout(len(c.primaries), before, load, keys)
	p := &Plan{Format: planFormat, Moves: []Move{}}
	for i, n := range c.primaries {
		p.Shards = append(p.Shards, Shard{ID: n.id, Addr: n.addr, Before: l.shards[i].load / cmp.Or(total, 1)})
	}

	var isolated []int
	for _, key := range isolate {
		isolated = append(isolated, slot.Of([]byte(key)))
	}
	if err := l.isolate(slices.Compact(slices.Sorted(slices.Values(isolated)))); err != nil {
		return nil, err
	}
	l.even()
	for i := range p.Shards {
		p.Shards[i].After = l.shards[i].load / cmp.Or(total, 1)
	}
	if s := l.celebrity(); s >= 0 {
		p.Celebrity = &Celebrity{s, load[s] / total}
	}
	for s, to := range l.owners {
		if to == before[s] {
			continue
		}
		bytes, err := c.owners[s].weigh(s, keys[s])
		if err != nil {
			return nil, err
		}
		p.Moves = append(p.Moves, Move{s, before[s], to, keys[s], bytes})
	}
	slices.SortStableFunc(p.Moves, func(a, b Move) int { return cmp.Or(a.From-b.From, a.To-b.To) })
	return p, nil
}

// Reversed returns the plan that undoes this one.
func (p *Plan) Reversed() *Plan {
	reversed := &Plan{Format: p.Format}
	for _, shard := range p.Shards {
		shard.Before, shard.After = shard.After, shard.Before
		reversed.Shards = append(reversed.Shards, shard)
	}
	for _, move := range slices.Backward(p.Moves) {
		move.From, move.To = move.To, move.From
		reversed.Moves = append(reversed.Moves, move)
	}
	return reversed
}

// Save writes a new file, and returns once that is on the disk. It is the only record of how to go back.
func (p *Plan) Save(path string) error {
	text, err := json.MarshalIndent(p, "", " ")
	if err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL|os.O_SYNC, 0o644)
	if err != nil {
		return err
	}
	_, err = file.Write(append(text, '\n'))
	return errors.Join(err, file.Close())
}

// ReadPlan reads what Save wrote.
func ReadPlan(path string) (*Plan, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	var p Plan
	text := transform.NewReader(file, unicode.BOMOverride(transform.Nop)) // an editor may have added a mark
	if err := json.NewDecoder(text).Decode(&p); err != nil {
		return nil, fmt.Errorf("%s isn't a plan: %w", path, err)
	}
	if p.Format != planFormat {
		return nil, fmt.Errorf("%s isn't a plan of format %d, which is what this release reads", path, planFormat)
	}
	seen := map[int]bool{}
	for _, m := range p.Moves {
		if min(m.Slot, m.From, m.To) < 0 || m.Slot >= slot.Count || max(m.From, m.To) >= len(p.Shards) || m.From == m.To || seen[m.Slot] {
			return nil, fmt.Errorf("%s has a move of slot %d that is repeated or makes no sense", path, m.Slot)
		}
		seen[m.Slot] = true
	}
	return &p, nil
}
