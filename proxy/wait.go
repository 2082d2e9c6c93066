package proxy

import (
	"math/bits"
	"slices"
	"sync/atomic"

	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/slot"
	"github.com/heatsink/heatsink/internal/redis/upstream"
)

// written is where a client has ever written, for WAIT.
type written struct {
	everywhere  bool
	slots       *[slot.Count / 64]uint64
	unconfirmed []custody // since the last WAIT, and that one's own

	// deputy has heatsink's own credentials, for a client that may not write a marker.
	deputy      *upstream.Pool
	needsDeputy atomic.Bool
}

// custody is a shard that took a write, and its count of outages then.
type custody struct {
	shard   *upstream.Shard
	outages uint64
}

// broken reports whether the shard may have lost the write. A marker on its
// successor would vouch for nothing.
func (c custody) broken() bool { return c.shard.Gone() || c.shard.Outages() != c.outages }

func (w *written) note(redis *upstream.Redis, keySlot int) {
	owner := redis.Owner(max(keySlot, 0))
	if !slices.ContainsFunc(w.unconfirmed, func(c custody) bool { return c.shard == owner }) {
		w.unconfirmed = append(w.unconfirmed, custody{owner, owner.Outages()})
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

func (w *written) shards(redis *upstream.Redis) (shards []*upstream.Shard) {
	if w.everywhere {
		return redis.Shards()
	}
	if w.slots == nil {
		return nil
	}
	for i, word := range w.slots {
		for ; word != 0; word &= word - 1 {
			if shard := redis.Owner(64*i + bits.TrailingZeros64(word)); !slices.Contains(shards, shard) {
				shards = append(shards, shard)
			}
		}
	}
	return shards
}

func (w *written) close() {
	if w.deputy != nil {
		w.deputy.Close()
		w.deputy = nil
	}
}

// wait runs WAIT or WAITAOF. Redis counts only the writes of the connection that
// waits, and the client's went on a shared one. So a private connection to each
// shard first writes a marker, which replicas can't have without all before it.
func (c *client) wait(cmd resp.Command) {
	c.barrier()
	if err := c.settleOwn(); err != nil {
		c.refuse(err.Error())
		return
	}
	redis, w := c.proxy.redis, &c.written
	doubtful := slices.ContainsFunc(w.unconfirmed, custody.broken)
	if w.unconfirmed = nil; doubtful {
		c.refuse("Redis has failed over or been away since this client wrote, so those writes can't be confirmed")
		return
	}
	if w.deputy == nil {
		w.deputy = redis.OwnAside(0, (*privateWatcher)(c))
	}
	job := waitJob{client: c, cmd: cmd, private: c.session.Private(), deputy: w.deputy}
	shards := w.shards(redis)
	if job.marked = len(shards) > 0; !job.marked {
		shards = []*upstream.Shard{redis.AnyShard()}
	}
	for _, shard := range shards { // this WAIT may give up, and be followed by another
		w.unconfirmed = append(w.unconfirmed, custody{shard, shard.Outages()})
	}
	resume := c.suspend(c.callFor(slot.None), job.private, job.deputy)
	go func() { resume(merge(command.AllLeast, upstream.SideBySide(shards, job.on))) }() // the client waits for resume
}

type waitJob struct {
	client          *client
	cmd             resp.Command
	private, deputy *upstream.Pool
	marked          bool
}

func (j waitJob) on(shard *upstream.Shard) upstream.Reply {
	pool := j.private
	if j.marked {
		var failure *upstream.Reply
		if pool, failure = j.markAsAnyone(shard); failure != nil {
			return *failure
		}
	}
	return pool.RunOn(shard, &upstream.Request{Frame: j.cmd.Frame, Slot: slot.None, Blocks: true})
}

// markAsAnyone returns the pool that has written the marker.
func (j waitJob) markAsAnyone(shard *upstream.Shard) (_ *upstream.Pool, failure *upstream.Reply) {
	needsDeputy := &j.client.written.needsDeputy
	if !needsDeputy.Load() {
		if failure = j.mark(j.private, shard); failure == nil || !resp.HasError(failure.Frame, "NOPERM") {
			return j.private, failure
		}
		needsDeputy.Store(true)
	}
	// The client must still have the right to wait. For no replica, that takes no time.
	forNobody := slices.Repeat([][]byte{[]byte("0")}, len(j.cmd.Args))
	forNobody[0] = j.cmd.Args[0]
	switch reply := j.private.RunOn(shard, &upstream.Request{Frame: resp.AppendCommand(nil, forNobody...), Slot: slot.None}); {
	case resp.HasError(reply.Frame, "ERR unknown command"): // which quotes the arguments
		return j.private, nil
	case resp.IsError(reply.Frame):
		return nil, &reply
	}
	if failure = j.mark(j.deputy, shard); failure != nil {
		return nil, &upstream.Reply{Frame: resp.Refusal(
			"to wait, the client's user or heatsink's own must be able to write under redis.key_prefix: " + string(resp.Text(failure.Frame)))}
	}
	return j.deputy, nil
}

// mark writes a key and removes it, in a slot that the shard isn't giving away.
func (j waitJob) mark(pool *upstream.Pool, shard *upstream.Shard) (failure *upstream.Reply) {
	p := j.client.proxy
	for keySlot := range p.redis.SlotsOf(shard) {
		key := p.ledger.KeyIn(keySlot, "wait")
		frames := slices.Concat(resp.Frame("SET", key, "", "PX", "1000"), resp.Frame("DEL", key))
		if reply := pool.RunOn(shard, &upstream.Request{Frame: frames, Extra: 1, Slot: keySlot, Writes: true}); !reply.Redirected {
			reply.Frame, _ = resp.Cut(reply.Frame)
			return firstError([]upstream.Reply{reply})
		}
	}
	return &upstream.Reply{Frame: resp.Error("TRYAGAIN heatsink: the shard that took the writes has just lost its slots")}
}
