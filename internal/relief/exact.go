package relief

// An exact read of a hot key is answered from the cache once a check has shown that the
// entry still holds; see reads/check.go. The read takes effect at that check, so the check
// must come after the client's earlier commands to the shard, and before its later ones.
//
//  1. A read is held, with its place among the replies, while the client's batch goes on
//     with other such reads or with commands to other shards.
//  2. Then the client's goroutine waits for one check, and answers them in order.
//  3. From the first that has no valid entry on, they are fetched, which keeps that order.
//  4. If other commands go to the shard too, a check would take a round trip of its own. Then
//     reads are fetched with those commands, unless they are worth more than the round trip.
//  5. Paced reads take their places in a check at the end of the batch, and stay held until the beat.

import (
	"slices"
	"sync"

	"github.com/heatsink/heatsink/internal/pipeline"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/slot"
	"github.com/heatsink/heatsink/internal/redis/upstream"
	"github.com/heatsink/heatsink/internal/relief/meter"
	"github.com/heatsink/heatsink/internal/relief/reads"
	"github.com/heatsink/heatsink/internal/report"
)

// maxInterruptions bounds the round trips that one batch waits for between its other commands, so
// that a long mixed pipeline doesn't take a round trip for each read.
const maxInterruptions = 2

// heldReads are a client's exact reads that have been neither answered nor sent. The
// queue's limits bound them.
type heldReads struct {
	reads   []heldRead
	shards  []*upstream.Shard
	hits    []reads.Hit // of the reads before the first miss, in order
	work    int         // that those would save
	missed  bool
	answers upstream.Answers
}

type heldRead struct {
	call   *pipeline.Call
	gather *pipeline.Gather // nil unless it is a part of the client's command
	// key is nil for an MGET of several keys, which is forwarded whole if it must be fetched.
	key  *reads.Key
	hits int
	// meters are those of an MGET's keys.
	meters []*meter.Key
}

var heldReadsPool = sync.Pool{New: func() any { return new(heldReads) }}

// holdRead takes a cacheable read of a key whose reads are exact.
func (c *Conn) holdRead(op *Op, key *keyState) {
	c.pace(op, key)
	read := heldRead{call: c.newCall(op), key: key.reads}
	h := c.holding()
	hit, found := reads.Hit{}, false
	if !h.missed {
		hit, found = key.reads.Find(c.readOf(op))
	}
	h.missed = !found

	length := key.reads.LongestReply()
	if found {
		length = max(length, hit.Size())
	}
	c.Queue.Expect(length)
	read.call.Repeats = c.takeRepeatedReads(op, length)
	if found {
		hit.Repeats = read.call.Repeats
		h.addHit(hit)
		read.hits = 1
	}
	c.hold(read)
}

// holdMGET takes an MGET whose keys all have hits.
func (c *Conn) holdMGET(op *Op, hits []reads.Hit) {
	read := heldRead{call: c.newCall(op), meters: make([]*meter.Key, len(op.counted))}
	for i, counted := range op.counted {
		c.pace(op, counted.State())
		read.meters[i] = &counted.State().meter
	}
	length := 0
	for _, hit := range hits {
		length += hit.Size()
	}
	c.Queue.Expect(length)
	h := c.holding()
	if !h.missed {
		for _, hit := range hits {
			h.addHit(hit)
		}
		read.hits = len(hits)
	}
	c.hold(read)
}

func (c *Conn) holding() *heldReads {
	if c.held == nil {
		c.held = heldReadsPool.Get().(*heldReads)
	}
	return c.held
}

func (h *heldReads) isEmpty() bool { return h == nil || len(h.reads) == 0 }

func (h *heldReads) addHit(hit reads.Hit) {
	h.hits = append(h.hits, hit)
	h.work += hit.Work()
}

func (c *Conn) hold(read heldRead) {
	h := c.held
	read.gather = c.Queue.Gather()
	h.reads = append(h.reads, read)
	shard := c.Redis.Owner(max(read.call.Request.Slot, 0))
	if !slices.Contains(h.shards, shard) {
		h.shards = append(h.shards, shard)
	}
	read.call.Unsent = true
	c.Queue.Reserve(read.call)
}

// concerns reports whether a command in keySlot must keep its order with the held reads.
func (c *Conn) concerns(h *heldReads, keySlot int) bool {
	return keySlot == slot.None || slices.Contains(h.shards, c.Redis.Owner(keySlot))
}

// keepBehindReads lets a command in keySlot follow the reads that are held, if any are.
func (c *Conn) keepBehindReads(keySlot int) {
	if c.held != nil && c.concerns(c.held, keySlot) {
		c.finishReads(true)
	}
}

// enrolPacedReads reports whether the held reads will wait for the beat.
func (c *Conn) enrolPacedReads() (enrolled bool) {
	h := c.held
	if h == nil || h.missed || !c.pacing.waitsForBeat() || c.Queue.Unanswered(c.precedes(h)) {
		return false
	}
	reads.Enrol(h.hits)
	return true
}

// precedes returns a test for the calls that must be answered before the held reads' check.
func (c *Conn) precedes(h *heldReads) func(*pipeline.Call) bool {
	return func(other *pipeline.Call) bool { return !other.Unsent && c.concerns(h, other.Request.Slot) }
}

// finishReads answers or sends the reads that are held, if any are. followed says that
// another command is about to go to their shards.
func (c *Conn) finishReads(followed bool) {
	h := c.held
	if h == nil {
		return
	}
	c.held = nil
	answered := 0
	checking := c.awaitTurn(h, followed)
	if checking {
		reads.Check(h.hits)
		answered = c.answerFromCache(h)
	}
	for _, read := range h.reads[answered:] {
		repeats := read.call.Repeats // since the call may be answered at once
		c.countHeld(read, repeats, c.fetchHeld(read))
	}
	h.answers.Flush()

	clear(h.reads)
	clear(h.hits)
	*h = heldReads{reads: h.reads[:0], shards: h.shards[:0], hits: h.hits[:0], answers: h.answers}
	heldReadsPool.Put(h)
}

// awaitTurn reports whether the hits are worth a check. If so, it returns once the client's
// earlier commands to their shards have been answered.
func (c *Conn) awaitTurn(h *heldReads, followed bool) bool {
	if len(h.hits) == 0 {
		return false
	}
	precedes := c.precedes(h)
	preceded := c.Queue.Unanswered(precedes)
	if preceded || followed || h.missed {
		if h.work < reads.RoundTripWork || c.interruptions == maxInterruptions {
			return false
		}
		c.interruptions++
	}
	if preceded {
		c.Session.Flush()
		c.Commit()
		c.Queue.AwaitAll(precedes)
	} else {
		c.Session.Pause() // what is for other shards needn't wait
	}
	return true
}

// answerFromCache follows the check, and returns how many of the reads it has answered.
func (c *Conn) answerFromCache(h *heldReads) (answered int) {
	hits := h.hits
	for i, read := range h.reads {
		own := hits[:read.hits]
		hits = hits[read.hits:]
		reply := replyOf(own)
		if reply == nil {
			return i
		}
		route := report.Shared
		if slices.ContainsFunc(own, reads.Hit.Paid) {
			route = report.Passed
		}
		c.countHeld(read, read.call.Repeats, route)
		h.answers.Give(read.call, reply)
	}
	return len(h.reads)
}

// countHeld counts a read's route, and that of the repeats which share its reply.
func (c *Conn) countHeld(read heldRead, repeats int, route report.Route) {
	c.CountIn(read.gather, route)
	if route == report.Passed {
		route = report.Shared
	}
	c.CountRepeats(route, repeats)
}

// replyOf returns nil unless there are hits and all still hold. Several are those of an MGET.
func replyOf(hits []reads.Hit) []byte {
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
func (c *Conn) fetchHeld(read heldRead) report.Route {
	call := read.call
	call.Unsent = false
	charged, refusal := c.engine.rules.Load().chargeFrame(call.Request.Frame)
	if refusal != nil {
		read.meterEach((*meter.Key).Divert)
		call.Receive(upstream.Reply{Frame: refusal})
		return report.Limited
	}
	if read.key == nil {
		read.meterEach((*meter.Key).Send)
		c.pacing.hurried = true
		c.Session.Queue(&call.Request)
		return report.Passed
	}
	fetch := reads.Read{Session: c.Session, Frame: call.Request.Frame, Patient: c.pacing.waitsForBeat()}
	if call.Request.Interceptor != nil {
		fetch.Splits = c.engine.splits
	}
	route := read.key.Fetch(fetch, call)
	refund(charged, route)
	return route
}

func (r *heldRead) meterEach(count func(k *meter.Key, cost int)) {
	if r.key != nil {
		count(r.key.Meter(), 1+r.call.Repeats)
	}
	for _, k := range r.meters {
		count(k, 1)
	}
}
