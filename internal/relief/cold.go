package relief

import (
	"slices"

	"github.com/heatsink/heatsink/internal/pipeline"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/relief/findings"
	"github.com/heatsink/heatsink/internal/relief/meter"
)

// DetectIfCold implements pipeline.Relief.
func (c *Conn) DetectIfCold(op *pipeline.Op) (cold bool) {
	if c.leasing != nil || slices.ContainsFunc(op.Keys, c.isOfInterest) {
		return false
	}
	c.Detect(op).meterEach((*meter.Key).Send) // one may just have turned hot
	c.leaveUnpaced()
	return true
}

// isOfInterest reports whether a read of a key would meet any handler, its own or one from newRules.
func (c *Conn) isOfInterest(name []byte) bool {
	r := c.engine.rules.Load()
	switch {
	case r.limited != nil && r.limited(name) != "",
		r.leased != nil && r.leased(name) != 0,
		r.replicated != nil && r.replicated(name) != 0,
		c.MayBeSplit(name):
		return true
	}
	return stateOf(c.engine.detector.Find(c.Session.DB(), name)) != nil
}

// Weigh implements pipeline.Relief.
func (c *Conn) Weigh(call *pipeline.Call) {
	db := c.Session.DB()
	call.Edit(func(replies []byte) []byte {
		if len(replies) >= findings.Large { // or else none weighs much
			c.engine.weighEach(db, call.Request.Frame, replies)
		}
		return replies
	})
}

func (e *Engine) weighEach(db int, reads, replies []byte) {
	var args [][]byte
	for read := range resp.All(reads) {
		var reply []byte
		reply, replies = resp.Cut(replies)
		args = resp.AppendArgs(args[:0], read)
		if len(args) == 2 {
			e.weigh(e.detector.Find(db, args[1]), db, args[1], len(reply))
		}
	}
}

// weigh takes the size of the reply to a read of one key.
func (e *Engine) weigh(counted *countedKey, db int, name []byte, size int) {
	e.detector.ObserveReply(counted, db, name, size)
	if size >= findings.Large {
		e.diagnoser.NoteSize(db, name, size)
	}
}
