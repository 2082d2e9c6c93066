package relief

// Under a deferred rule, a limiter's whole operation is answered here: its increment, and whatever it does
// about the key's expiry. That holds only while the last fold has shown the key with time to live. The first
// and the last moments of a window go to Redis, so only Redis ever creates the key or gives it its first expiry.

import (
	"time"

	"github.com/heatsink/heatsink/buffer"
	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/pipeline"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/relief/counter"
	"github.com/heatsink/heatsink/internal/relief/merge"
	"github.com/heatsink/heatsink/internal/report"
)

// estimate is what a deferred operation is answered from.
type estimate struct {
	from         *counter.Deferrer
	count, added int64
	ttl          time.Duration
	example      []byte // of a counting script's reply
}

func (h *counterHandler) deferCommand(c *Conn, op *Op) outcome {
	// A TTL mustn't miss its client's own EXPIRE, if that is on its way to Redis. Another TTL is no
	// reason, or a client that always has one unanswered would never be answered here again.
	followsWrite := op.merging.How == command.ReadTTL && c.mayBeOn(h.key) && !h.key.clocks.Writes.Stamp().Quiet()
	if !op.counted[0].Hot() || followsWrite {
		return leftToRedis
	}
	var e estimate
	if op.merging.How == command.Counting {
		e.example = h.key.merge.Example(c.Session.Pool(), op.Spec, op.Args)
	}
	result := h.take(c, &e, op.Spec.Cost(), hotCommand{h.key, op.facts})
	if result == answeredHere {
		c.scratch = e.appendReply(c.scratch[:0], c, &op.facts)
		c.answerDeferred(op.Op, &e, c.scratch, 0)
	}
	return result
}

func (h *counterHandler) deferTransaction(c *Conn, op *pipeline.Op, commands []hotCommand) outcome {
	counted := c.engine.detector.Find(h.key.db, []byte(h.key.name))
	if h.deferrers == nil || counted == nil || !counted.Hot() {
		return leftToRedis
	}
	c.keepBehindReads(op.Slot)
	var e estimate
	result := h.take(c, &e, len(commands)+command.TransactionCost, commands...)
	if result != answeredHere {
		return result
	}
	var seen Op
	for queued := range op.Transaction.Commands {
		c.detect(&seen, queued)
	}
	seen.meterTransaction(false)
	results := resp.AppendArray(c.scratch[:0], len(commands))
	for i := range commands {
		results = e.appendReply(results, c, &commands[i].facts)
	}
	c.scratch = results
	c.answerDeferred(op, &e, results, len(commands))
	return answeredHere
}

// take defers all of an operation, which would cost Redis so many commands, or none of it.
func (h *counterHandler) take(c *Conn, e *estimate, cost int, commands ...hotCommand) outcome {
	var increment, expiry *command.Merging
	needsTTL := false
	e.from = h.deferrers.Latest()
	for i := range commands {
		m := &commands[i].merging
		switch {
		case !commands[i].commutes(h.key), m.How.Adds() && (increment != nil || commands[i].deferrer == nil):
			return leftToRedis
		case m.How.Adds():
			increment = m
			e.from = commands[i].deferrer
		}
		if m.Slides() {
			expiry = m
		}
		needsTTL = needsTTL || commands[i].needsTTL()
	}

	now := mono.Now()
	offered := cost
	if increment == nil { // a key that is never incremented needs no source
		offered = 0
	}
	if !h.mayLeaveKey(c) || !e.from.Offer(offered, c.LastScript(), now) {
		return leftToRedis
	}
	// The client's own increment may be about to create the key afresh. Its EXPIRE must then follow it to
	// Redis, since a fold gives no key its first expiry.
	if needsTTL && h.creating.Load() > 0 && increment == nil && c.mayBeOn(h.key) {
		return leftToRedis
	}
	for i := range commands {
		lacksExample := commands[i].merging.How == command.Counting && e.example == nil
		if lacksExample || !h.key.merge.Allows(c.Session.Pool(), commands[i].spec, now) {
			return renewsGrants
		}
	}
	known := true
	if needsTTL {
		e.ttl, known = e.from.State.TTL()
	} else if increment == nil || increment.Bounded { // a bound needs a recent count
		known = e.from.State.Exists()
	}
	// The expiry is first, since it is harmless for Redis to repeat if the increment then has to go there.
	if known && expiry != nil {
		known = h.deferrers.Expire(e.from, expiry.TTL)
	}
	if known && increment != nil {
		e.count, e.added, known = e.from.Add(increment.By, boundOf(increment))
	}
	if !known {
		return leftToRedis
	}
	h.deferrers.NoteAnswered(e.from, cost, now)
	c.markDirty(h.key)
	return answeredHere
}

func boundOf(increment *command.Merging) int64 {
	if increment.Bounded {
		return increment.Bound
	}
	return buffer.NoBound
}

// needsTTL reports whether a command's reply depends on the key's having an expiry.
func (f *facts) needsTTL() bool {
	switch f.merging.How {
	case command.Expiry, command.FirstExpiry, command.ReadTTL:
		return true
	case command.Counting:
		return f.spec.Counter.TTL != 0
	}
	return f.merging.How == command.BoundedSum && f.merging.TTL != 0
}

// appendReply must be called for an operation's commands in their order.
func (e *estimate) appendReply(dst []byte, c *Conn, f *facts) []byte {
	if f.merging.Slides() {
		e.ttl = f.merging.TTL
	}
	switch f.merging.How {
	case command.KeySum, command.FieldSum:
		return resp.AppendInt(dst, e.count)
	case command.BoundedSum:
		return resp.AppendInt(resp.AppendInt(resp.AppendArray(dst, 2), e.count), e.added)
	case command.Counting:
		return merge.AppendCount(dst, f.spec.Counter, e.example, e.count, e.ttl.Milliseconds())
	case command.Expiry, command.ReadExists:
		return resp.AppendInt(dst, 1)
	case command.ReadTTL:
		if f.spec.Name == "pttl" {
			return resp.AppendInt(dst, e.ttl.Milliseconds())
		}
		return resp.AppendInt(dst, int64(e.ttl.Round(time.Second)/time.Second))
	default:
		return append(dst, merge.NoChange(f.spec, c.Session.Identity().RESP3)...)
	}
}

// answerDeferred answers a command, or a transaction of so many. If it has added anything, the reply waits for the journal.
func (c *Conn) answerDeferred(op *pipeline.Op, e *estimate, reply []byte, queued int) {
	c.Count(report.Deferred)
	for range queued {
		c.Queue.Put(pipeline.ReplyQueued)
	}
	if e.added != 0 && e.from.Journaled() {
		c.answerOnceCommitted(op, e.from, reply)
	} else {
		c.Queue.Put(reply)
	}
}
