// Package fanout runs the commands that need more than one shard, so that a Cluster looks like
// one server.
package fanout

import (
	"slices"
	"strconv"

	"github.com/heatsink/heatsink/internal/pipeline"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/slot"
	"github.com/heatsink/heatsink/internal/redis/upstream"
)

// shardBits is how many of a SCAN cursor's low bits say which shard it is for. Redis's own
// cursor fits in the rest, being a position in a table.
const shardBits = 10

// Route takes a command that has a Spread, unless one shard can answer it as it is.
func Route(c *pipeline.Conn, op *pipeline.Op, scripts *Scripts) (taken bool) {
	spread := op.Spec.Spread
	switch {
	case !op.WellFormed():
		return false
	case spread.ByKey():
		return scatter(c, op)
	case !c.Redis.Cluster():
		return false
	case spread == command.OneNode:
		c.Fail(pipeline.ForOneNode(op.Spec))
		return true
	case spread == command.SlotNumber:
		return toSlot(c, op)
	case spread == command.Cursor:
		cursor, err := strconv.ParseUint(string(op.Args[1]), 10, 64)
		if err != nil {
			return false
		}
		run(c, op, func() upstream.Reply { return scan(c, op, cursor) })
		return true
	case spread.Wide():
		run(c, op, func() upstream.Reply { return broadcast(c, op, scripts) })
		return true
	}
	return false
}

// run answers op with what send returns.
func run(c *pipeline.Conn, op *pipeline.Op, send func() upstream.Reply) {
	call, err := c.Dispatcher.Prepare(op)
	if err != nil {
		c.Fail(err)
		return
	}
	c.Run(call, send)
}

// toSlot sends a command to the owner of the slot that its argument names.
func toSlot(c *pipeline.Conn, op *pipeline.Op) (taken bool) {
	number, ok := resp.ParseInt(op.Args[2])
	if !ok || number < 0 || number >= slot.Count {
		return false
	}
	call := c.NewCall(op)
	call.Request.Slot = int(number)
	c.Send(call, false)
	return true
}

func broadcast(c *pipeline.Conn, op *pipeline.Op, scripts *Scripts) upstream.Reply {
	spec := op.Spec
	shards := c.Redis.Shards()
	pool := c.Session.Via()
	if spec.Is(command.Urgent) || op.Oversized() {
		pool = c.Redis.NewDedicatedPool(c.UrgentIdentity())
		defer pool.Close()
	}
	if spec.Name == "script|exists" {
		scripts.load(c, op.Args[2:], shards...)
	}
	replies := pool.RunOnEach(shards, op.Frame)
	// The client may get one shard's refusal, which would count as if the command had run nowhere.
	ranSomewhere := slices.ContainsFunc(replies, func(r upstream.Reply) bool { return !upstream.IsRefusal(r.Frame) })
	if ranSomewhere && spec.Is(command.WritesAll|command.ChangesRights) {
		c.Redis.Everything.Bump()
	}
	reply := upstream.Aggregate(spec.Spread, replies)
	if spec.Name == "script|flush" && !resp.IsError(reply.Frame) {
		scripts.known.Purge()
	}
	return reply
}

// scan reads one shard after another.
func scan(c *pipeline.Conn, op *pipeline.Op, cursor uint64) upstream.Reply {
	shards := c.Redis.Shards()
	index := cursor & (1<<shardBits - 1)
	position := cursor >> shardBits
	if index >= uint64(len(shards)) { // a shard has left, so the rest may have moved up
		index = 0
		position = 0
	}
	own := pipeline.WithArg(op.Command, 1, strconv.AppendUint(nil, position, 10))
	reply := c.Session.Via().RunOn(shards[index], &upstream.Request{Frame: own.Frame, Slot: slot.None})
	if resp.IsError(reply.Frame) {
		return reply
	}

	next, keys := resp.Cut(resp.Elements(reply.Frame))
	position, _ = strconv.ParseUint(string(resp.Text(next)), 10, 64) // Redis gives a number
	if position == 0 {
		index = (index + 1) % uint64(len(shards))
	}
	frame := resp.AppendBulk(resp.AppendArray(nil, 2), strconv.FormatUint(position<<shardBits|index, 10))
	return reply.With(append(frame, keys...))
}
