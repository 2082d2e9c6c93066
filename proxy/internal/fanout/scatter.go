package fanout

import (
	"slices"

	"github.com/heatsink/heatsink/internal/pipeline"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/upstream"
)

// scatter cuts a command such as MGET into one for each slot, if it has several. Each part is
// routed as a command of its own, so a hot key's never leaves the process.
func scatter(c *pipeline.Conn, op *pipeline.Op) (taken bool) {
	isolating := op.Spec.Spread == command.ByKeySum && len(op.Keys) > 1 && slices.ContainsFunc(op.Keys, c.Relief.MayBeSplit)
	step := 1
	if op.Spec.Spread == command.ByKeyPair {
		step = 2
	}
	if !c.Redis.Cluster() && !isolating || len(op.Args) <= 1+step {
		return false
	}
	part := pipeline.Op{Serial: op.Serial, Pipelined: true}
	if (len(op.Args)-1)%step != 0 {
		// A key has no value. Redis would see CROSSSLOT first, so it gets the same mistake in one slot.
		part.Set(c.Redis, op.Spec, resp.Build(op.Args[0], op.Args[1], nil, op.Args[1]))
		c.Dispatcher.Dispatch(&part)
		return true
	}

	parts := cut(c, op, step, isolating)
	if parts.count == 1 {
		return false
	}
	if op.Spec.Is(command.Writes) {
		if err := c.Relief.CheckWhole(op); err != nil {
			c.Fail(err)
			return true
		}
		part.Prepaid = true
	}
	if suitsShardByShard(c, op, parts) && c.Relief.DetectIfCold(op) {
		sendShardByShard(c, op, parts)
		return true
	}

	c.Queue.Gathering(&pipeline.Gather{Parts: parts.count, Join: parts.join}, func() {
		var frame []byte
		for _, args := range parts.of(op) {
			if len(frame) > upstream.MaxSharedFrame { // its call has kept it
				frame = nil
			}
			frame = resp.AppendCommand(frame[:0], args...)
			part.Set(c.Redis, op.Spec, resp.Command{Frame: frame, Args: args})
			c.Dispatcher.Dispatch(&part)
		}
	})
	return true
}

const (
	// minColdParts is the fewest that go shard by shard. For fewer, the saving isn't worth a wait of the client's next command.
	minColdParts = 8
	// maxColdKeys bounds an MGET that goes shard by shard. A longer one is like a long pipeline, and gets a spare lane.
	maxColdKeys = 1024
)

// suitsShardByShard reports whether op is a wide MGET, and all that its client is waiting for.
func suitsShardByShard(c *pipeline.Conn, op *pipeline.Op, parts *parts) bool {
	wide := op.Spec.Is(command.CacheableByKey) && parts.count >= minColdParts && len(op.Keys) <= maxColdKeys && !op.Oversized()
	return wide && !op.Pipelined && !c.HoldsState() && c.Queue.Empty()
}

// sendShardByShard sends the parts in one call for each run of a shard's slots, which costs far less than a call for each.
func sendShardByShard(c *pipeline.Conn, op *pipeline.Op, parts *parts) {
	var calls []*pipeline.Call
	var shard *upstream.Shard
	for keySlot, args := range parts.of(op) {
		if owner := c.Redis.Owner(keySlot); owner != shard {
			shard = owner
			call := c.EmptyCall()
			call.Request.Slot = keySlot
			call.Request.ManySlots = true
			call.Hazards = pipeline.MayRetry // so that no later command overtakes a part that is redirected
			c.Relief.Weigh(call)
			calls = append(calls, call)
		}
		calls[len(calls)-1].Append(args)
	}
	c.Queue.Gathering(&pipeline.Gather{Parts: len(calls), Join: parts.join}, func() {
		for _, call := range calls {
			c.Send(call, false)
		}
	})
}
