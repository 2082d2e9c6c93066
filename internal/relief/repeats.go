package relief

// Three mechanisms take a command's repeats with it: cached reads, exact reads and merged increments. See pipeline/repeats.go.

import (
	"github.com/heatsink/heatsink/internal/pipeline"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/sock"
	"github.com/heatsink/heatsink/internal/relief/merge"
)

// takeRepeatedReads takes as many as would fill a buffer with replies of the expected size, which is 0 if there is no telling.
func (c *Conn) takeRepeatedReads(op *Op, replySize int) (repeats int) {
	if replySize == 0 || !c.Repeated(op.Op) {
		return 0
	}
	return c.TakeRepeats(op.Op, sock.BufferSize/replySize)
}

// takeRepeatedIncrements has an op's operation and call stand for its repeats too, if they may.
func (c *Conn) takeRepeatedIncrements(op *Op, merged *merge.Operation, call *pipeline.Call) {
	if c.Repeated(op.Op) && call.Acks == 0 && merged.MayRepeat(c.Session.Pool()) {
		call.Repeats = c.TakeRepeats(op.Op, pipeline.MaxRepeats)
		merged.Repeat(call.Repeats)
	}
}

// detectRepeats counts and samples those that were taken, as if each had come to Detect.
func (c *Conn) detectRepeats(op *Op) {
	e := c.engine
	for range op.Repeats {
		db, name := c.Session.DB(), op.Keys[0]
		counted := e.detector.Observe(db, name, op.Spec.Is(command.Writes), len(op.Frame))
		c.sample(op.Op, name, counted, false)
		if e.exchange != nil {
			e.exchange.Observe(db, name)
		}
		c.meterOffer(op)
	}
}
