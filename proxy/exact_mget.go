package proxy

// MGET is atomic, so all of its values must be those of one instant. Each hot key is looked up
// as an MGET of that key alone, which Redis checks against the same rights.

import (
	"slices"

	"github.com/heatsink/heatsink/cache"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/upstream"
)

// mgetExact serves an MGET from the entries of keys whose reads are exact, and reports
// whether it did.
func (c *client) mgetExact(r *request) bool {
	if len(r.keys) == 1 {
		state := c.exactState(r.keys[0])
		if state != nil {
			c.holdRead(r, state)
		}
		return state != nil
	}

	// With any other key, Redis gets a command anyway. Then only large values are worth a check.
	allExact := !slices.ContainsFunc(r.keys, func(key *hotKey) bool { return c.exactState(key) == nil })
	if !allExact && c.pipelining {
		return false
	}
	var hits []cache.Hit
	var found []bool // for each key, once there is a hit
	work := 0
	for i, key := range r.keys {
		state := c.exactState(key)
		if state == nil || !allExact && state.cache.Small() {
			continue
		}
		c.scratch = resp.AppendCommand(c.scratch[:0], mgetName, r.names[i])
		read := cache.Read{Session: c.session, Frame: c.scratch}
		hit, ok := state.cache.Find(read)
		if !ok {
			state.cache.Prefetch(read)
			continue
		}
		if found == nil {
			found = make([]bool, len(r.keys))
		}
		found[i] = true
		hits = append(hits, hit)
		work += hit.Work()
		c.proxy.detector.ObserveReply(key, c.session.DB(), r.names[i], hit.Size())
	}
	switch {
	case len(hits) == 0:
		return false
	case len(hits) == len(r.keys):
		c.holdMGET(r, hits)
		return true
	case work < cache.RoundTripWork || c.pipelining:
		return false
	}
	c.mgetAroundHits(r, hits, found)
	return true
}

// exactState returns a key's state if an MGET may use its entries after a check.
func (c *client) exactState(key *hotKey) *hotState {
	state := c.cacheFor(key)
	if state == nil || state.kept || !state.cache.Exact() {
		return nil
	}
	return state
}

// mgetAroundHits fetches the keys that have no hit, and then checks the hits. Those that
// were valid before the fetch and after it held their values when it ran.
func (c *client) mgetAroundHits(r *request, confirm []cache.Hit, found []bool) {
	c.barrier()
	if c.overLimit(r) {
		return
	}
	call := c.prepared(r)
	if call == nil {
		return
	}
	rest := [][]byte{mgetName}
	for i, name := range r.names {
		if !found[i] {
			rest = append(rest, name)
		}
	}
	c.answerWith(call, func() upstream.Reply {
		fetched := c.session.Do(&upstream.Request{Frame: resp.AppendCommand(nil, rest...), Slot: call.request.Slot})
		if resp.IsError(fetched.Frame) {
			return fetched
		}
		cache.Check(confirm)
		values := hits{values: make([][]byte, len(found))}
		for i := range found {
			if !found[i] {
				continue
			}
			reply := confirm[0].Reply()
			if reply == nil {
				return c.session.Pool().Run(&call.request)
			}
			values.values[i] = resp.Elements(reply)
			confirm = confirm[1:]
		}
		return fetched.With(values.reply(resp.Elements(fetched.Frame)))
	})
}
