package fanout

import (
	"iter"
	"slices"

	"github.com/heatsink/heatsink/internal/pipeline"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/slot"
	"github.com/heatsink/heatsink/internal/redis/upstream"
)

// parts is how a command on several keys is cut up. They are in the order of their slots, which mostly puts each shard's together.
type parts struct {
	spread command.Spread
	step   int // arguments for each key
	count  int
	sorted []placedKey
	ofKey  []int32 // each key's part, by its place in the command
}

// placedKey is a key's slot and its place in the command, in one number that sorts quickly.
type placedKey int64

func (k placedKey) slot() int  { return int(k >> 32) }
func (k placedKey) index() int { return int(int32(k)) }

// cut gives each slot a part. If it is isolating, each key that may be split gets one to itself.
func cut(c *pipeline.Conn, op *pipeline.Op, step int, isolating bool) *parts {
	p := &parts{spread: op.Spec.Spread, step: step, sorted: make([]placedKey, len(op.Keys)), ofKey: make([]int32, len(op.Keys))}
	for i, name := range op.Keys {
		keySlot := c.Redis.SlotOf(name)
		if isolating && c.Relief.MayBeSplit(name) {
			keySlot = slot.Count + i // which no other key has
		}
		p.sorted[i] = placedKey(keySlot)<<32 | placedKey(i)
	}
	slices.Sort(p.sorted)
	for i, key := range p.sorted {
		p.ofKey[key.index()] = int32(p.count)
		if p.endsAt(i) {
			p.count++
		}
	}
	return p
}

func (p *parts) endsAt(i int) bool {
	return i+1 == len(p.sorted) || p.sorted[i+1].slot() != p.sorted[i].slot()
}

// of yields each part's slot and arguments, which are valid only until the next.
func (p *parts) of(op *pipeline.Op) iter.Seq2[int, [][]byte] {
	return func(yield func(int, [][]byte) bool) {
		args := [][]byte{op.Args[0]}
		for i, key := range p.sorted {
			args = append(args, op.Args[1+p.step*key.index():][:p.step]...)
			if !p.endsAt(i) {
				continue
			}
			if !yield(key.slot(), args) {
				return
			}
			args = args[:1]
		}
	}
}

// join appends the client's reply, which it makes from those of the parts. An MGET's may come several together.
func (p *parts) join(dst []byte, replies []upstream.Reply) []byte {
	if p.spread != command.ByKeyList {
		return append(dst, upstream.Aggregate(p.spread, replies).Frame...)
	}
	values := make([][]byte, 0, p.count)
	length := 0
	for _, reply := range replies {
		length += len(reply.Frame)
		for frame := range resp.All(reply.Frame) {
			if resp.IsError(frame) {
				return append(dst, frame...)
			}
			values = append(values, resp.Elements(frame))
		}
	}
	dst = resp.AppendArray(slices.Grow(dst, length), len(p.ofKey))
	for _, part := range p.ofKey {
		var value []byte
		value, values[part] = resp.Cut(values[part])
		dst = append(dst, value...)
	}
	return dst
}
