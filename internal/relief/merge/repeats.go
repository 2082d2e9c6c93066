package merge

// An increment and its repeats can be one Operation, which adds their sum. The planner can't take that apart, so it
// is made only on evidence that a sum will do. If Redis refuses the sum even so, they go one by one.

import (
	"bytes"
	"sync/atomic"

	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/upstream"
)

// MayRepeat reports whether an operation of one command, from an identity, may be given repeats.
func (op *Operation) MayRepeat(identity *upstream.Pool) bool {
	c := &op.Commands[0]
	sums := c.How == command.KeySum || c.How == command.FieldSum
	return sums && !op.Alone && c.Edit == nil && op.Caps == nil && c.Key.maySum(identity, c, op.At) && c.Key.unheard(c, op.At)
}

// Repeat has an operation stand for so many more of its command. Its receiver gets their replies back to back, or one error for all.
func (op *Operation) Repeat(repeats int) {
	c := &op.Commands[0]
	c.repeats = repeats
	c.By *= int64(1 + repeats)
}

// repeats is 0 for a transaction.
func (op *Operation) repeats() int { return op.Commands[0].repeats }

// each is the amount of one of the increments that a command stands for.
func (c *Command) each() int64 { return c.By / int64(1+c.repeats) }

// apart returns an operation for each command that the client sent. The last to be answered answers for all.
func (op *Operation) apart() []*Operation {
	if op.repeats() == 0 {
		return []*Operation{op}
	}
	c, whole := &op.Commands[0], op.Request
	merging := c.Merging
	merging.By = c.each()
	parts := make([]*Operation, 1+c.repeats)
	replies := make([][]byte, len(parts))
	var answered atomic.Int32
	for i := range parts {
		keep := func(reply upstream.Reply) {
			replies[i] = bytes.Clone(reply.Frame)
			if int(answered.Add(1)) == len(replies) {
				whole.To.Receive(reply.With(bytes.Join(replies, nil)))
			}
		}
		part := NewOperation()
		part.identity = op.identity
		part.client = op.client
		part.Add(c.Spec, merging, c.Key, nil)
		part.Load(&upstream.Request{Frame: whole.Frame, Slot: whole.Slot, Keys: whole.Keys, Writes: true, To: upstream.ReceiverFunc(keep)})
		parts[i] = part
	}
	return parts
}
