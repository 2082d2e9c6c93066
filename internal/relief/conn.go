package relief

import (
	"bytes"
	"sync"

	"github.com/heatsink/heatsink/internal/pipeline"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/relief/limit"
	"github.com/heatsink/heatsink/internal/relief/merge"
	"github.com/heatsink/heatsink/internal/report"
)

// Conn is a client's connection, with what the mechanisms keep for it.
type Conn struct {
	*pipeline.Conn
	engine      *Engine
	caller      Caller
	current     *Op // nil between batches
	scratch     []byte
	lastCounted *countedKey // the first key of the latest command that had any

	held          *heldReads // or nil
	onHotKeys     uint64     // the bits of the keys for which OnHotKey has been raised
	mergingOn     uint64     // those of the keys on which this batch has merged a write
	submitter     merge.Submitter
	clock         clock
	shared        sharedCall
	pacing        pacing
	leasing       *leasing // or nil
	interruptions uint8    // the round trips that this batch has waited for between other commands
	readingAgain  bool     // the op is a leased read, which must reach the primary
	dirty         dirtyCounters
	uncommitted   *uncommitted // nil until it has had a deferred increment
}

// Caller says who a connection's client is, in text that is fit to show.
type Caller interface{ Caller() report.Client }

// Attach readies a zero Conn for a connection.
func (e *Engine) Attach(c *Conn, conn *pipeline.Conn, caller Caller) {
	c.caller = caller
	c.Conn = conn
	c.engine = e
	conn.Relief = c
}

// Op is an op that the detector has seen.
type Op struct {
	*pipeline.Op
	facts // zero unless its first key has a state
	// accounted is set to that state if the op is going by a way that keeps account of it; see facts.account.
	accounted *keyState
	counted   []*countedKey   // for each key; nil if the detector isn't counting it
	hazards   pipeline.Hazard // that its call must raise
	charged   []*limit.Cap    // nil until it has been charged to any
	// mayBeSplit is set if its key may be split, and it works on one that is.
	mayBeSplit bool
	// plain is set once its keys are sure not to be split.
	plain bool
	// paced is set if it is joining a batch, and so needs no round trip of its own.
	paced bool
	// foreseenSaved is set under observe, if active mode would have saved it.
	foreseenSaved bool
}

var ops = sync.Pool{New: func() any { return new(Op) }}

// recycle gives an op back to the pool, so that an idle client needs none.
func (op *Op) recycle() {
	op.reset(nil)
	if cap(op.counted) > pipeline.KeptKeys {
		op.counted = nil
	}
	ops.Put(op)
}

// reset keeps only the op's memory. It is cleared where it stands, which is quicker than copying a literal over it.
func (op *Op) reset(to *pipeline.Op) {
	counted := op.counted[:0]
	*op = Op{}
	op.Op = to
	op.counted = counted
}

// Order comes first for every command. It waits for the client's earlier ones that this could overtake.
func (c *Conn) Order(op *pipeline.Op) {
	if terms := c.engine.rules.Load().leased; terms != nil || c.leasing != nil {
		c.orderLeased(op, terms)
	}
	hazards := pipeline.MayRetry
	if !op.Spec.Is(command.Reads) {
		hazards |= pipeline.OnReplica
	}
	c.Await(hazards)
	c.awaitSharedCalls(op)
	// Reads stay held only across a command that is sure to come to Handle, whole or in parts.
	spread := op.Spec.Spread
	if c.held != nil && (op.Spec.Is(command.Dedicated) || spread != command.OneShard && !spread.ByKey()) {
		c.finishReads(true)
	}
}

// Detect shows an op's keys to the detector. The result is valid until the next call.
func (c *Conn) Detect(op *pipeline.Op) *Op {
	if c.current == nil {
		c.current = ops.Get().(*Op)
	}
	c.detect(c.current, op)
	return c.current
}

func (c *Conn) detect(seen *Op, op *pipeline.Op) {
	seen.reset(op)
	e := c.engine
	db := c.Session.DB()
	if op.Spec.Is(command.Lua) {
		op.Spec = e.rules.Load().scripts.Refine(op.Spec, op.Args)
	}
	anyHot := false
	for i, name := range op.Keys {
		counted := e.detector.Observe(db, name, op.Spec.Is(command.Writes), len(op.Frame)/len(op.Keys))
		seen.counted = append(seen.counted, counted)
		if key := stateOf(counted); key != nil {
			anyHot = true
			key.usage.note(op, e.ticks.Load())
			if key.gate == nil {
				c.leaveUnpaced()
			}
			if i == 0 && (len(op.Keys) == 1 || op.Spec.Is(command.Lua)) {
				seen.establish(op, key)
			}
		}
		c.sample(op, name, counted, seen.counted[0] != c.lastCounted)
		if e.exchange != nil {
			e.exchange.Observe(db, name)
		}
	}
	if len(op.Keys) > 0 {
		c.lastCounted = seen.counted[0]
	}
	if anyHot {
		c.meterOffer(seen)
	}
}

// newCall returns the call for an op, with the hazards that it has gathered so far.
func (c *Conn) newCall(op *Op) *pipeline.Call {
	call := c.NewCall(op.Op)
	call.Hazards = op.hazards
	op.witness(call)
	if op.mayBeSplit {
		call.Request.Interceptor = c.engine.splits
	}
	if op.Spec.Is(command.Reads) && len(op.Keys) == 1 {
		call.Read.DB = c.Session.DB()
		call.Read.Name = within(call.Request.Frame, op.Keys[0])
		if op.counted[0] != nil {
			call.Read.Counted = op.counted[0]
		}
	}
	return call
}

// within finds a key in a copy of its command, which spares a copy of the key.
func within(frame, key []byte) []byte {
	at := bytes.Index(frame, key)
	if at < 0 { // a module may name any key
		return nil
	}
	return frame[at:][:len(key)]
}

// Replied implements pipeline.Relief.
func (c *Conn) Replied(call *pipeline.Call, size int, refused bool) {
	if refused && call.Attempt.Spec != nil {
		c.engine.refusals.add(call.Attempt)
	}
	read := &call.Read
	if len(read.Name) == 0 {
		return
	}
	counted, _ := read.Counted.(*countedKey)
	for range 1 + call.Repeats {
		c.engine.weigh(counted, read.DB, read.Name, size)
	}
}

// SendHeld implements pipeline.Relief.
func (c *Conn) SendHeld() {
	c.clock = clock{}
	c.pacing.hurried = true
	c.endPacing()
	c.finishReads(false)
	c.Session.Hasten()
	c.Commit()
}

// FinishReads sees to the reads that wait for a lease or a check. It is the first step at the end of a batch.
// unfinished says that more has come than was routed.
func (c *Conn) FinishReads(unfinished bool) {
	if c.leasing != nil {
		c.tendLeases()
	}
	if unfinished || !c.pacing.waitsForBeat() {
		c.endPacing()
	}
	enrolled := c.enrolPacedReads()
	if !enrolled {
		c.finishReads(false)
	}
}

// EndBatch is the last. Unlike SendHeld, it lets a batch of many clients' commands go on gathering.
func (c *Conn) EndBatch() {
	c.pauseSession()
	c.Commit()
	c.interruptions = 0
	c.clock = clock{}
	c.submitter = merge.Submitter{}
	c.dirty.failed = nil
	if c.current != nil {
		c.current.recycle()
		c.current = nil
	}
}
