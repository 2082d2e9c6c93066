package proxy

import (
	"slices"
	"strconv"

	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/slot"
	"github.com/heatsink/heatsink/internal/redis/upstream"
	"github.com/heatsink/heatsink/internal/report"
)

// shardBits of a SCAN cursor say which shard it is for. Redis's own cursors stay
// far below the rest, being positions in a table.
const shardBits = 10

// spread runs a command on a Cluster as if that were one server, unless one shard
// can answer it. It reports whether it did.
func (c *client) spread(spec *command.Spec, cmd resp.Command) bool {
	switch {
	case !spec.Accepts(len(cmd.Args)):
		return false
	case spec.Spread.ByKey():
		return c.scatter(spec, cmd)
	case spec.Spread == command.OneNode:
		c.refuse(forOneNode(spec))
	case spec.Spread == command.OptIn:
		if !c.tracking.Load().takes(cmd.Args[2]) {
			return false
		}
		c.answer(report.Local, replyOK)
	case spec.Spread == command.SlotNumber:
		number, ok := resp.ParseInt(cmd.Args[2])
		if !ok || number < 0 || number >= slot.Count {
			return false
		}
		call := c.newCall(c.sample(spec, cmd))
		call.request.Slot = int(number)
		c.send(call, false)
	case spec.Spread == command.Cursor:
		cursor, err := strconv.ParseUint(string(cmd.Args[1]), 10, 64)
		if err != nil {
			return false
		}
		if call := c.prepared(c.sample(spec, cmd)); call != nil {
			c.await(call, func() upstream.Reply { return c.scan(cursor, cmd) })
		}
	default:
		if call := c.prepared(c.sample(spec, cmd)); call != nil {
			c.await(call, func() upstream.Reply { return c.broadcast(spec, cmd) })
		}
	}
	return true
}

func (c *client) broadcast(spec *command.Spec, cmd resp.Command) upstream.Reply {
	pool := c.session.Via()
	if spec.Is(command.Urgent) || len(cmd.Frame) > maxSharedFrame {
		pool = c.proxy.redis.Aside(c.urgentIdentity())
		defer pool.Close()
	}
	if spec.Name == "script|exists" {
		c.loadScripts(cmd.Args[2:], c.proxy.redis.Shards()...)
	}
	replies := pool.RunOnEach(c.proxy.redis.Shards(), cmd.Frame)
	ranSomewhere := slices.ContainsFunc(replies, func(r upstream.Reply) bool { return !upstream.IsRefusal(r.Frame) })
	if ranSomewhere && (spec.Is(command.WritesAll) || spec.Is(command.ChangesRights)) {
		c.proxy.redis.Everything.Bump() // the reply may be another shard's refusal
	}
	reply := merge(spec.Spread, replies)
	if spec.Name == "script|flush" && !resp.IsError(reply.Frame) {
		c.proxy.scripts.Purge()
	}
	return reply
}

func (c *client) scan(cursor uint64, cmd resp.Command) upstream.Reply {
	shards := c.proxy.redis.Shards()
	index, position := cursor&(1<<shardBits-1), cursor>>shardBits
	if index >= uint64(len(shards)) { // a shard has left, so the rest may have moved up
		index, position = 0, 0
	}
	own := withArg(cmd, 1, strconv.AppendUint(nil, position, 10))
	reply := c.session.Via().RunOn(shards[index], &upstream.Request{Frame: own.Frame, Slot: slot.None})
	if resp.IsError(reply.Frame) {
		return reply
	}
	next, keys := resp.Cut(resp.Elements(reply.Frame))
	if position, _ = strconv.ParseUint(string(resp.Text(next)), 10, 64); position == 0 {
		index = (index + 1) % uint64(len(shards))
	}
	return reply.With(append(resp.AppendBulk(resp.AppendArray(nil, 2), strconv.FormatUint(position<<shardBits|index, 10)), keys...))
}

// scatter splits a command by its keys' slots, if there are several. Each part is
// routed as a command of its own, so a hot key's never leaves the process.
func (c *client) scatter(spec *command.Spec, cmd resp.Command) bool {
	step := 1
	if spec.Spread == command.ByKeyPair {
		step = 2
	}
	if len(cmd.Args) <= 1+step {
		return false
	}
	if (len(cmd.Args)-1)%step != 0 { // Redis would see CROSSSLOT first
		c.dispatch(spec, resp.Build(cmd.Args[0], cmd.Args[1], nil, cmd.Args[1]))
		return true
	}
	keys := len(cmd.Args) / step
	g, partOf := &gather{spread: spec.Spread, order: make([]int, 0, keys)}, make(map[int]int, keys)
	parts := make([][][]byte, 0, keys) // each without the command's name
	for item := range slices.Chunk(cmd.Args[1:], step) {
		keySlot := c.proxy.redis.SlotOf(item[0])
		if spec.Spread == command.ByKeySum && c.maySplit(item[0]) {
			keySlot = slot.Count + len(parts) // it goes alone
		}
		i, known := partOf[keySlot]
		if known {
			parts[i] = append(parts[i], item...)
		} else {
			i, partOf[keySlot], parts = len(parts), len(parts), append(parts, item)
		}
		g.order = append(g.order, i)
	}
	if g.parts = len(parts); g.parts == 1 {
		return false
	}

	if failure := c.vetBeforeCutting(spec, cmd); failure != nil {
		c.answer(report.Local, failure)
		return true
	}
	if spec.Is(command.Writes) && c.proxy.rules.Load().limited != nil { // so that a limit refuses all of it or none
		if c.overLimit(&request{names: spec.Keys(nil, cmd.Args)}) {
			return true
		}
		c.prepaid = true
		defer func() { c.prepaid = false }()
	}
	counted := c.routes
	c.pipelining = true
	c.outbox.gathering(g, func() {
		var part resp.Command
		for _, items := range parts {
			part.Args = append(append(part.Args[:0], cmd.Args[0]), items...)
			part.Frame = resp.AppendCommand(reusable(part.Frame), part.Args...)
			c.dispatch(spec, part)
		}
	})
	route := report.Passed // it counts as one command
	if int(c.routes[report.Cached]-counted[report.Cached]) == len(parts) {
		route = report.Cached
	}
	c.routes = counted
	if !c.held.countAsOne(g, len(parts)) {
		c.routes[route]++
	}
	return true
}

// gather puts the replies to a scattered command together. The outbox guards it.
type gather struct {
	spread  command.Spread
	parts   int
	order   []int  // each key's part
	frames  []byte // the latest replies, which share one allocation
	replies []upstream.Reply
}

// add takes the next part's reply, and returns the client's once it has them all.
func (g *gather) add(frame []byte) []byte {
	if cap(g.frames)-len(g.frames) < len(frame) {
		g.frames = make([]byte, 0, max(len(frame), keptBytes))
	}
	g.frames = append(g.frames, frame...)
	kept := slices.Clip(g.frames[len(g.frames)-len(frame):])
	if g.replies = append(slices.Grow(g.replies, g.parts-len(g.replies)), upstream.Reply{Frame: kept}); len(g.replies) < g.parts {
		return nil
	}
	if g.spread != command.ByKeyList || firstError(g.replies) != nil {
		return merge(g.spread, g.replies).Frame
	}
	values := elementsOf(g.replies)
	reply := resp.AppendArray(nil, len(g.order))
	for _, part := range g.order {
		var value []byte
		value, values[part] = resp.Cut(values[part])
		reply = append(reply, value...)
	}
	return reply
}
