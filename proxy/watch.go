package proxy

import (
	"slices"

	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/slot"
	"github.com/heatsink/heatsink/internal/redis/upstream"
	"github.com/heatsink/heatsink/internal/report"
)

// watch is the keys that a client's private connections are watching.
type watch struct {
	keys   map[watchedKey]struct{}
	bytes  int
	shards []*upstream.Shard // more than one only if slot has moved, or crossSlot
	slot   int
	// crossSlot is set if, on a Cluster, no transaction could check all the keys.
	crossSlot bool
}

type watchedKey struct {
	db   int
	name string
}

// size, and within, may be called on nil.
func (w *watch) size() int {
	if w == nil {
		return 0
	}
	return w.bytes
}

// within reports whether a transaction in keySlot can check the watched keys.
func (w *watch) within(keySlot int) bool {
	return w == nil || !w.crossSlot && (keySlot == slot.None || w.slot == slot.None || keySlot == w.slot)
}

func (c *client) startWatching(spec *command.Spec, cmd resp.Command) {
	r := c.sample(spec, cmd)
	if c.spansSlots(r) {
		c.answer(report.Local, replyCrossSlot)
		return
	}
	failure := c.makePlain(r)
	if failure != nil && resp.HasError(failure, "NOPERM") { // after which Redis keeps the connection
		c.answer(report.Local, failure)
		return
	}
	if failure != nil {
		c.reject(failure)
		return
	}
	call := c.prepared(r)
	if call == nil {
		return
	}
	c.await(call, func() upstream.Reply {
		c.session.Pin(true)
		defer c.repin()
		reply := c.session.Private().Run(&call.request)
		if !resp.IsError(reply.Frame) {
			c.noteWatched(r, reply.Shard)
		}
		return reply
	})
}

func (c *client) noteWatched(r *request, shard *upstream.Shard) {
	keySlot := slot.None
	if c.proxy.redis.Cluster() {
		keySlot = c.slotOf(r)
	}
	if c.watch == nil {
		c.watch = &watch{keys: map[watchedKey]struct{}{}, slot: keySlot}
	}
	w := c.watch
	if w.crossSlot = w.crossSlot || keySlot != w.slot; !slices.Contains(w.shards, shard) {
		w.shards = append(w.shards, shard)
	}
	for _, name := range r.names {
		key := watchedKey{c.session.DB(), string(name)}
		if _, known := w.keys[key]; !known {
			w.keys[key], w.bytes = struct{}{}, w.bytes+len(name)+queuedOverhead
		}
	}
}

// settleWatched makes the increments that were acknowledged since WATCH count as
// the changes that they are.
func (c *client) settleWatched() error {
	if c.watch == nil {
		return nil
	}
	for key := range c.watch.keys {
		if state := stateOf(c.proxy.detector.Find(key.db, []byte(key.name))); state != nil {
			if err := c.settle(state); err != nil {
				return err
			}
		}
	}
	return nil
}

// execWatched runs a transaction where its keys are watched. If they have moved
// they may have changed unseen, so it fails as it would if they had.
func (c *client) execWatched(request *upstream.Request) upstream.Reply {
	if w := c.watch; len(w.shards) == 1 {
		request.Slot = w.slot
		if reply := c.session.Private().RunOn(w.shards[0], request); !reply.Redirected {
			c.stopWatching(w.shards[0])
			return reply
		}
	}
	c.stopWatching(nil)
	if c.session.Identity().RESP3 {
		return upstream.Reply{Frame: []byte("_\r\n")}
	}
	return upstream.Reply{Frame: []byte("*-1\r\n")}
}

// stopWatching follows the end of a transaction, which has run on done, if anywhere.
func (c *client) stopWatching(done *upstream.Shard) {
	for _, shard := range c.watch.shards {
		if shard != done { // not by UNWATCH, which the client may have no right to
			c.session.Private().RunOn(shard, &upstream.Request{Frame: emptyTransaction, Extra: 1, Slot: slot.None})
		}
	}
	c.watch = nil
	c.repin()
}

func (c *client) unwatch(spec *command.Spec, cmd resp.Command) {
	if c.watch == nil {
		call := c.newCall(c.sample(spec, cmd))
		call.edit(func(reply []byte) []byte {
			if resp.HasError(reply, "BUSY") { // Redis takes it even so
				return replyOK
			}
			return reply
		})
		c.send(call, false)
		return
	}
	c.barrier()
	reply := merge(command.AllAgree, c.session.Private().RunOnEach(c.watch.shards, cmd.Frame))
	if !resp.IsError(reply.Frame) {
		c.watch = nil
		c.repin()
	}
	c.pass(reply)
}
