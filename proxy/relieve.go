package proxy

import (
	"github.com/heatsink/heatsink/buffer"
	"github.com/heatsink/heatsink/cache"
	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/report"
)

// readHot serves a read of a hot key, and reports whether it did.
func (c *client) readHot(r *request) bool {
	state := c.cacheFor(r.keys[0])
	if state == nil {
		return false
	}
	if state.kept && state.policy.MaxStale > 0 && r.spec.IsGet() && len(r.Args) == 2 && state.book.Active() {
		c.readCounter(r, state)
		return true
	}
	if err := c.settle(state); err != nil {
		c.refuse(err.Error())
		return true
	}
	if state.cache.Exact() {
		c.holdRead(r, state)
		return true
	}
	read := c.cacheRead(r.Frame, r.gated)
	if reply := state.cache.Get(read); reply != nil {
		c.proxy.detector.ObserveReply(r.keys[0], c.session.DB(), r.names[0], len(reply))
		c.answer(report.Cached, reply)
		return true
	}
	c.keepBehindReads(c.slotOf(r))
	if c.overLimit(r) || c.readReplica(r, true) {
		return true
	}
	call := c.newCall(r)
	call.fenceIf(state.kept)
	c.outbox.expect(call)
	c.count(r, state.cache.Fetch(read, call))
	return true
}

// cacheFor returns a key's state if the client may use the cache for it now. A
// script in flight may be writing any key.
func (c *client) cacheFor(key *hotKey) *hotState {
	if key == nil || !key.Hot() || c.scripts.Load() > 0 {
		return nil
	}
	state := key.State()
	if state.cache == nil || !state.ripe() || state.cache.Bypassed() {
		return nil
	}
	// Were an earlier read still queued, a write could get ahead of it, and the
	// client would see the key go back.
	if c.queuedHot {
		c.session.Release()
		c.queuedHot = false
	}
	return state
}

func (c *client) cacheRead(frame []byte, gated bool) cache.Read {
	read := cache.Read{Session: c.session, Frame: frame, After: mono.Time(c.scriptAt.Load()), Alone: !c.pipelining && c.held.isEmpty()}
	if gated {
		read.Gate = c.proxy.splits
	}
	return read
}

// readCounter serves a GET of a deferred or salted key under max_stale.
func (c *client) readCounter(r *request, state *hotState) {
	if c.sentToParts {
		c.barrier()
	}
	// Nothing newer than the client's last script, or its writes in flight, will do.
	maxStale := min(state.policy.MaxStale, mono.Now().Sub(mono.Time(c.scriptAt.Load())))
	if state.book.Clocks.Writes.Stamp().Quiet() || c.outbox.empty() {
		if value, ok := state.counter.Peek(c.session, maxStale); ok {
			c.scratch = resp.AppendBulkInt(c.scratch[:0], value)
			c.answer(report.Cached, c.scratch)
			return
		}
	}
	c.keepBehindReads(c.slotOf(r))
	if c.overLimit(r) {
		return
	}
	call := c.prepared(r)
	if call == nil {
		return
	}
	c.routes[report.Passed]++
	c.outbox.expect(call)
	state.counter.Get(c.session, &call.request)
}

// incrementHot defers, salts or merges an increment, and reports whether it took it.
func (c *client) incrementHot(r *request) bool {
	delta, ok := r.spec.Delta(r.Args)
	if !ok {
		return false
	}
	state := stateOf(r.keys[0])
	if state == nil || state.counter == nil {
		return false
	}
	increment := buffer.Increment{Session: c.session, Delta: delta, InOrder: c.fences.Load() > 0 || !r.keys[0].Hot()}
	increment.After = mono.Time(c.scriptAt.Load()) // after fences, which a script leaves last
	if estimate, ok := state.counter.Defer(increment); ok {
		c.answerDeferred(state, estimate)
		return true
	}
	if c.overLimit(r) {
		return true
	}
	if !state.beginWrite() {
		return false
	}
	call := c.newCall(r)
	c.proxy.keepFromReplicas(call, r.names[0])
	call.writing = append(call.writing, state.book.Clocks.Writes)
	c.outbox.expect(call)
	route := state.counter.Send(increment, &call.request)
	if route == report.Salted {
		c.sentToParts = true
		c.debts.owe(state)
	}
	c.count(r, route)
	return true
}
