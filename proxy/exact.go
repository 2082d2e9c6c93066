package proxy

// An exact read of a hot key is answered from the cache once a check has shown that the
// entry still holds; see cache/check.go. The read takes effect at that check, so the check
// must come after the client's earlier commands to the shard, and before its later ones.
//
//  1. A read is held, with its place among the replies, while the client's batch goes on
//     with other such reads or with commands to other shards.
//  2. Then the client's goroutine waits for one check, and answers them in order.
//  3. From the first that has no valid entry on, they are fetched, which keeps that order.
//  4. If other commands go to the shard too, a check would take a round trip of its own. Then
//     reads are fetched with those commands, unless they are worth more than the round trip.

import (
	"slices"
	"sync"

	"github.com/heatsink/heatsink/cache"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/slot"
	"github.com/heatsink/heatsink/internal/redis/upstream"
	"github.com/heatsink/heatsink/internal/report"
)

// maxInterruptions bounds the checks that one batch waits for between its other commands, so
// that a long mixed pipeline doesn't take a round trip for each read.
const maxInterruptions = 2

// heldReads are a client's exact reads that have been neither answered nor sent. The
// outbox's limits bound them.
type heldReads struct {
	reads   []heldRead
	shards  []*upstream.Shard
	hits    []cache.Hit // of the reads before the first miss, in order
	work    int         // that those would save
	missed  bool
	answers upstream.Answers
}

type heldRead struct {
	call *call
	// key is nil for an MGET of several keys, which is forwarded whole if it must be fetched.
	key  *cache.Key
	hits int
	// parts is how many reads, ending with this one, are one command of the client's. It is
	// more than 1 for a command that was split by slot, and 0 for its other parts.
	parts int
	route report.Route
}

var heldReadsPool = sync.Pool{New: func() any { return new(heldReads) }}

// holdRead takes a cacheable read of a key whose reads are exact.
func (c *client) holdRead(r *request, state *hotState) {
	read := heldRead{call: c.newCall(r), key: state.cache}
	read.call.fenceIf(state.kept)
	h := c.holding()
	if !h.missed {
		hit, found := state.cache.Find(c.cacheRead(r.Frame, r.gated))
		if found {
			h.addHit(hit)
			read.hits = 1
		}
		h.missed = !found
	}
	c.hold(read)
}

// holdMGET takes an MGET whose keys all have hits.
func (c *client) holdMGET(r *request, hits []cache.Hit) {
	read := heldRead{call: c.newCall(r)}
	h := c.holding()
	if !h.missed {
		for _, hit := range hits {
			h.addHit(hit)
		}
		read.hits = len(hits)
	}
	c.hold(read)
}

func (c *client) holding() *heldReads {
	if c.held == nil {
		c.held = heldReadsPool.Get().(*heldReads)
	}
	return c.held
}

func (h *heldReads) isEmpty() bool { return h == nil || len(h.reads) == 0 }

func (h *heldReads) addHit(hit cache.Hit) {
	h.hits = append(h.hits, hit)
	h.work += hit.Work()
}

func (c *client) hold(read heldRead) {
	h := c.held
	if !c.outbox.gathers() {
		read.parts = 1
	}
	h.reads = append(h.reads, read)
	shard := c.proxy.redis.Owner(max(read.call.request.Slot, 0))
	if !slices.Contains(h.shards, shard) {
		h.shards = append(h.shards, shard)
	}
	read.call.held = true
	c.outbox.expect(read.call)
}

// countAsOne has the last n held reads counted as one command, if they are all parts of g.
func (h *heldReads) countAsOne(g *gather, n int) (ok bool) {
	if h == nil || len(h.reads) < n || h.reads[len(h.reads)-n].call.gather != g {
		return false
	}
	h.reads[len(h.reads)-1].parts = n
	return true
}

// concerns reports whether a command in keySlot must keep its order with the held reads.
func (c *client) concerns(h *heldReads, keySlot int) bool {
	return keySlot == slot.None || slices.Contains(h.shards, c.proxy.redis.Owner(keySlot))
}

// keepBehindReads lets a command in keySlot follow the reads that are held, if any are.
func (c *client) keepBehindReads(keySlot int) {
	if c.held != nil && c.concerns(c.held, keySlot) {
		c.finishReads(true)
	}
}

// finishReads answers or sends the reads that are held, if any are. followed says that
// another command is about to go to their shards.
func (c *client) finishReads(followed bool) {
	h := c.held
	if h == nil {
		return
	}
	c.held = nil
	answered := 0
	if c.awaitTurn(h, followed) {
		cache.Check(h.hits)
		answered = h.answerFromCache()
	}
	for i := answered; i < len(h.reads); i++ {
		h.reads[i].route = c.fetchHeld(h.reads[i])
	}
	h.answers.Flush()
	c.proxy.countHeld(h.reads)

	clear(h.reads)
	clear(h.hits)
	*h = heldReads{reads: h.reads[:0], shards: h.shards[:0], hits: h.hits[:0], answers: h.answers}
	heldReadsPool.Put(h)
}

// awaitTurn reports whether the hits are worth a check. If so, it returns once the client's
// earlier commands to their shards have been answered.
func (c *client) awaitTurn(h *heldReads, followed bool) bool {
	if len(h.hits) == 0 {
		return false
	}
	precedes := func(other *call) bool { return !other.held && c.concerns(h, other.request.Slot) }
	preceded := c.outbox.awaits(precedes)
	if preceded || followed || h.missed {
		if h.work < cache.RoundTripWork || c.interruptions == maxInterruptions {
			return false
		}
		c.interruptions++
	}
	if preceded {
		c.session.Release()
		c.commit()
		c.outbox.awaitAll(precedes)
	} else {
		c.session.Pause() // what is for other shards needn't wait
	}
	return true
}

// answerFromCache follows the check, and returns how many of the reads it has answered.
func (h *heldReads) answerFromCache() (answered int) {
	hits := h.hits
	for i := range h.reads {
		read := &h.reads[i]
		own := hits[:read.hits]
		hits = hits[read.hits:]
		reply := replyOf(own)
		if reply == nil {
			return i
		}
		read.route = report.Shared
		if slices.ContainsFunc(own, cache.Hit.Paid) {
			read.route = report.Passed
		}
		h.answers.Give(read.call, reply)
	}
	return len(h.reads)
}

// replyOf returns nil unless there are hits and all still hold. Several are those of an MGET.
func replyOf(hits []cache.Hit) []byte {
	switch len(hits) {
	case 0:
		return nil
	case 1:
		return hits[0].Reply()
	}
	whole := resp.AppendArray(nil, len(hits))
	for _, hit := range hits {
		reply := hit.Reply()
		if reply == nil {
			return nil
		}
		whole = append(whole, resp.Elements(reply)...)
	}
	return whole
}

// fetchHeld sends a read to Redis after all.
func (c *client) fetchHeld(read heldRead) report.Route {
	call := read.call
	call.held = false
	charged, refusal := c.proxy.chargeFrame(call.frame)
	if refusal != nil {
		call.Receive(upstream.Reply{Frame: refusal})
		return report.Limited
	}
	if read.key == nil {
		c.session.Queue(&call.request)
		return report.Passed
	}
	route := read.key.Fetch(c.cacheRead(call.frame, call.request.Gate != nil), call)
	if route != report.Passed && charged != nil {
		charged[0].Refund() // it has one key
	}
	return route
}

// countHeld doesn't go by the client's own counts, which a command that is being split by
// slot puts back as they were.
func (p *Proxy) countHeld(reads []heldRead) {
	var counts [report.Routes]uint64
	for i, read := range reads {
		if read.parts == 0 {
			continue
		}
		route := read.route
		for _, part := range reads[i+1-read.parts : i] {
			if part.route != route {
				route = report.Passed
			}
		}
		counts[route]++
	}
	for route, n := range counts {
		if n > 0 {
			p.routes[route].Add(n)
		}
	}
}
