package pipeline

// Under an acks rule, a write is over for everyone else once its primary has answered. Only its own
// client's reply waits for the replicas, in its place in the queue.

import (
	"cmp"
	"slices"

	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/sock"
	"github.com/heatsink/heatsink/internal/redis/upstream"
)

// acknowledges reports whether a reply could tell the client that it has written. Nil does so for a command such as GETSET,
// but not for one that blocked or for a transaction.
func (call *Call) acknowledges(reply upstream.Reply) bool {
	_, last := call.lastFrame(reply.Frame)
	if len(last) == 0 {
		return false
	}
	nothingRan := resp.IsNull(last) && (call.Request.Blocks || call.Request.Extra > 0)
	return !resp.IsError(last) && !nothingRan
}

func (call *Call) awaitReplicas(reply upstream.Reply) {
	c := call.conn
	frames := sock.Keep(nil, reply.Frame)
	shard := cmp.Or(reply.Shard, c.Redis.Owner(max(call.Request.Slot, 0)))
	c.Redis.AwaitReplicas(shard, call.Request.Slot, call.Acks, func(err error) {
		if err != nil {
			before, _ := call.lastFrame(frames)
			frames = slices.Concat(before, resp.Refusal("the write happened, but isn't confirmed: "+err.Error()))
		}
		flush := c.Queue.complete(call, frames, false)
		if flush {
			c.Queue.Flush()
		}
	})
}
