package proxy

import (
	"slices"

	"github.com/heatsink/heatsink/internal/base/epoch"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/upstream"
	"github.com/heatsink/heatsink/internal/report"
)

var mgetName = []byte("MGET")

// hits are the values of an MGET that came from the cache.
type hits struct {
	values    [][]byte // for each key; nil if it has to be fetched
	witnesses []witness
}

type witness struct {
	writes *epoch.Clock
	stamp  epoch.Stamp
}

// current reports whether no hit has been written since it was found. MGET is
// atomic, so it mustn't show half of an MSET.
func (h *hits) current() bool {
	return !slices.ContainsFunc(h.witnesses, func(g witness) bool { return !g.writes.Unchanged(g.stamp) })
}

// reply fills the gaps between the hits from a run of fetched values.
func (h *hits) reply(fetched []byte) []byte {
	reply := resp.AppendArray(nil, len(h.values))
	for _, value := range h.values {
		if value == nil {
			value, fetched = resp.Cut(fetched)
		}
		reply = append(reply, value...)
	}
	return reply
}

// readSomeHot serves an MGET whose hot keys are cached, and reports whether it did.
func (c *client) readSomeHot(r *request) bool {
	return c.mgetExact(r) || c.mgetCached(r)
}

// mgetCached serves the keys that a rule lets be answered with no check, and fetches the rest.
func (c *client) mgetCached(r *request) bool {
	found := c.findHits(r)
	switch {
	case found == nil || !found.current():
		return false
	case len(found.witnesses) == len(r.names):
		c.answer(report.Cached, found.reply(nil))
		return true
	case c.pipelining: // what follows would have to wait for a possible second try
		return false
	}
	c.keepBehindReads(c.slotOf(r))
	if c.overLimit(r) {
		return true
	}

	call := c.prepared(r)
	if call == nil {
		return true
	}
	rest := [][]byte{mgetName}
	for i, name := range r.names {
		if found.values[i] == nil {
			rest = append(rest, name)
		}
	}
	pool := c.session.Pool()
	c.mayReread = true
	c.routes[report.Passed]++
	c.outbox.expect(call)
	c.session.Send(&upstream.Request{Frame: resp.AppendCommand(nil, rest...), Slot: call.request.Slot, To: upstream.ReceiverFunc(func(reply upstream.Reply) {
		switch {
		case resp.IsError(reply.Frame):
			call.Receive(reply)
		case found.current():
			call.Receive(reply.With(found.reply(resp.Elements(reply.Frame))))
		default:
			pool.Send(&call.request)
		}
	})})
	return true
}

// findHits looks each hot key up as an MGET of that key alone, which Redis checks
// against the same rights. It returns nil if there is no hit.
func (c *client) findHits(r *request) (found *hits) {
	for i, key := range r.keys {
		state := c.cacheFor(key)
		if state == nil || state.kept || state.cache.Exact() {
			continue
		}
		c.scratch = resp.AppendCommand(c.scratch[:0], mgetName, r.names[i])
		read, writes := c.cacheRead(c.scratch, false), state.book.Clocks.Writes
		stamp := writes.Stamp()
		reply := state.cache.Get(read)
		if reply == nil {
			state.cache.Prefetch(read)
			continue
		}
		if found == nil {
			found = &hits{values: make([][]byte, len(r.keys))}
		}
		found.values[i], found.witnesses = resp.Elements(reply), append(found.witnesses, witness{writes, stamp})
		c.proxy.detector.ObserveReply(key, c.session.DB(), r.names[i], len(reply))
	}
	return found
}
