package proxy

import (
	"iter"
	"slices"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/upstream"
	"github.com/heatsink/heatsink/internal/report"
)

// blocked is a command that may wait for any time, on private connections. Its
// client's socket is still read meanwhile, to see whether the client leaves.
type blocked struct {
	pools     []*upstream.Pool
	abandoned atomic.Bool
	over      chan struct{}
}

// block runs BLPOP or its kin. cmd must be the client's to keep.
func (c *client) block(spec *command.Spec, cmd resp.Command) {
	c.barrier()
	r := c.sample(spec, cmd)
	if c.spansSlots(r) {
		c.answer(report.Local, replyCrossSlot)
		return
	}
	if c.overLimit(r) {
		return
	}
	if failure := c.makePlain(r); failure != nil {
		c.answer(report.Local, failure)
		return
	}
	call := c.newCall(r)
	for _, key := range r.keys {
		if err := c.follow(call, stateOf(key)); err != nil {
			c.fail(call, err)
			return
		}
	}
	private, db, names := c.session.Private(), c.session.DB(), slices.Clone(r.names)
	resume := c.suspend(call, private)
	call.request.Blocks = true
	call.request.To = upstream.ReceiverFunc(func(reply upstream.Reply) {
		// The write counts only now, or an idle worker would keep its keys out of the cache.
		if !resp.IsNull(reply.Frame) {
			for _, name := range names {
				c.proxy.beginWrite(call, db, name, nil)
			}
		}
		resume(reply)
	})
	private.Send(&call.request)
}

// suspend holds back the client's later commands until resume has answered call.
func (c *client) suspend(call *call, pools ...*upstream.Pool) (resume func(upstream.Reply)) {
	b := &blocked{pools: pools, over: make(chan struct{})}
	c.blocked.Store(b)
	c.routes[report.Passed]++
	call.inOrder = true
	c.outbox.expect(call)
	c.socket.Nudge() // the client may have left already
	return func(reply upstream.Reply) {
		// First, so that a client which has its reply never finds itself still blocked.
		c.blocked.Store(nil)
		call.conclude(reply, reply.LockedOut() || reply.Failed && b.abandoned.Load())
		close(b.over)
		c.socket.Nudge()
	}
}

// abandonBlocked makes sure that a client that is leaving takes nothing more, and
// still gets what it has taken.
func (c *client) abandonBlocked() {
	b := c.blocked.Load()
	if b == nil {
		return
	}
	b.abandoned.Store(true)
	for _, pool := range b.pools {
		pool.HangUp()
	}
	select {
	case <-b.over:
	case <-time.After(c.proxy.redis.Timeout()):
	}
	for _, pool := range b.pools {
		pool.Close()
	}
}

// connections yields Redis's ID for each connection that may be waiting. b may be nil.
func (b *blocked) connections() iter.Seq2[*upstream.Shard, int64] {
	return func(yield func(*upstream.Shard, int64) bool) {
		if b == nil {
			return
		}
		for _, pool := range b.pools {
			for shard, id := range pool.Connections() {
				if !yield(shard, id) {
					return
				}
			}
		}
	}
}
