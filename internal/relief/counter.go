package relief

import (
	"sync/atomic"

	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/pipeline"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/relief/counter"
	"github.com/heatsink/heatsink/internal/relief/salt"
	"github.com/heatsink/heatsink/internal/report"
)

// counterHandler defers or salts a hot key's increments. Those that it can't are merged, and it keeps
// account of them.
type counterHandler struct {
	engine *Engine
	key    *keyState
	state  *counter.State // of the key itself, and not of any field
	// creating counts the commands on their way to Redis that create the key if it has gone.
	creating atomic.Int64

	// It has either the first, or the other two.
	deferrers *counter.Deferrers
	salt      *salt.Key
	salter    *counter.Salter
}

func (e *Engine) newCounterHandler(key *keyState, hot func() bool) Handler {
	h := &counterHandler{engine: e, key: key}
	settings := key.settings
	active := func() bool { return hot() && key.priorWritesDone() && !key.outdated.Load() }
	if key.policy.Salt != 0 {
		h.state = e.counters.NewState(key.db, key.name, key.clocks, settings.Salt.FoldInterval)
		h.state.Meter = &key.meter
		h.salt = salt.Start(h.state, settings.Salt, key.policy.Salt, active)
		h.salter = counter.NewSalter(h.state, h.salt)
	} else {
		h.state = e.counters.NewState(key.db, key.name, key.clocks, settings.Buffer.Interval)
		h.state.Meter = &key.meter
		h.deferrers = counter.StartDeferring(h.state, e.deferOptions(settings), active)
	}
	key.counter = h
	key.buffered = true
	e.buffered.add(h)
	return h
}

// states yields every counter that the key has.
func (h *counterHandler) states(yield func(*counter.State) bool) {
	if h.deferrers == nil {
		yield(h.state)
	} else {
		h.deferrers.States(yield)
	}
}

func (h *counterHandler) expiryPending() bool {
	for state := range h.states {
		if state.ExpiryPending() {
			return true
		}
	}
	return false
}

func (e *Engine) deferOptions(settings *config.Config) counter.DeferOptions {
	return counter.DeferOptions{Interval: settings.Buffer.Interval, IdleAfter: settings.Hotkey.Cooldown, Journal: e.journal.Load()}
}

// noteReached tells a salted key of an increment that went to the key itself.
func (key *keyState) noteReached(sum, value int64) {
	if key.buffered && key.counter.salt != nil {
		key.counter.salt.Reached(sum, value)
	}
}

func (h *counterHandler) Handle(c *Conn, op *Op) (taken bool) {
	how := op.merging.How
	switch {
	case h.key.policy.MaxStale > 0 && op.Spec.IsGet():
		return h.get(c, op)
	case op.mayBeSplit || c.Queue.Gather() != nil || !h.key.merges(how) || !op.commutes(h.key):
		return false
	}
	c.keepBehindReads(op.Slot) // even if it is deferred, since a fold may follow at once
	outcome := leftToRedis
	if h.deferrers != nil {
		outcome = h.deferCommand(c, op)
	} else if how == command.KeySum {
		outcome = h.saltIncrement(c, op)
	}
	switch {
	case outcome == answeredHere:
	case outcome == leftToRedis && how.Reads():
		return false
	default:
		c.submit(op, h.key, outcome == renewsGrants)
	}
	return true
}

// outcome is what has come of trying to defer or salt an operation.
type outcome uint8

const (
	leftToRedis  outcome = iota
	renewsGrants         // it must reach Redis as it is, to show that others may be answered without it
	answeredHere
)

// mayLeaveKey reports whether a client's increment may go elsewhere than to the key. It may not if an earlier
// command of the client could touch the key, and hasn't been answered.
//
// This must be asked before LastScript. A script stores its time and then retires, so if none is pending, that is up to date.
func (h *counterHandler) mayLeaveKey(c *Conn) bool { return !c.Queue.Pending(pipeline.OnCounter) }

func (h *counterHandler) saltIncrement(c *Conn, op *Op) outcome {
	if !op.counted[0].Hot() || !h.mayLeaveKey(c) || !h.salt.Open() || !h.state.ReadSince(c.LastScript().Elapsed()) {
		return leftToRedis
	}
	pool := c.Session.Pool()
	if !h.key.merge.Allows(pool, op.Spec, mono.Now()) {
		return renewsGrants
	}
	c.StayShared()
	op.accounted = h.key
	op.hazards |= pipeline.ViaPart
	call, err := c.Before(op)
	if err != nil {
		c.Fail(err)
		return answeredHere
	}
	c.Count(report.Salted)
	c.Queue.Reserve(call)
	c.markDirty(h.key)
	known := op.facts
	h.salter.Add(c.Session.Sender(), counter.Increment{By: op.merging.By, To: call, Otherwise: func() {
		call.Edit(known.account(h.key))
		h.key.meter.Send(1)
		pool.Send(&call.Request)
	}})
	return answeredHere
}

// get answers a GET under max_stale from the last known value and this process's increments, with no fold.
func (h *counterHandler) get(c *Conn, op *Op) (taken bool) {
	if !op.WellFormed() || c.readable(op.counted[0]) != h.key || !h.state.Active() {
		return false
	}
	c.Await(pipeline.ViaPart)
	// The value must have been read after the client's last script, and include its own writes.
	now := mono.Now()
	maxStale := min(h.key.policy.MaxStale, now.Sub(c.LastScript()))
	pool := c.Session.Pool()
	if (h.key.clocks.Writes.Stamp().Quiet() || c.Queue.Empty()) && h.key.merge.Allows(pool, op.Spec, now) {
		value, known := h.state.Value(maxStale)
		if known {
			c.scratch = resp.AppendBulkInt(c.scratch[:0], value)
			c.Answer(report.Cached, c.scratch)
			return true
		}
	}

	call, err := c.Before(op)
	if err != nil {
		c.Fail(err)
		return true
	}
	c.Count(report.Passed)
	c.Queue.Reserve(call)
	call.Request.To = h.key.merge.Renewing(pool, op.Spec, call)
	c.Session.Send(&call.Request)
	return true
}

// Before puts an op after the key's earlier increments, and before the client's later ones, unless it commutes with them.
func (h *counterHandler) Before(c *Conn, op *Op) error {
	how := op.merging.How
	switch {
	case op.runsBeside(h.key) && op.merging.Bounded: // Redis must judge the bound by all that has been allowed
	case op.runsBeside(h.key) && how != command.ReadTTL, how == command.ReadExists:
		return nil
	case how == command.ReadTTL && !h.expiryPending():
		return nil
	case how != command.ReadTTL:
		op.hazards |= pipeline.OnCounter
	}
	return c.flushKey(h.key)
}

// runsBeside reports whether the op commutes with a key's deferred or salted increments, and is being accounted for.
func (op *Op) runsBeside(key *keyState) bool {
	return op.accounted == key && stateOf(op.counted[0]) == key && op.commutes(key)
}

func (h *counterHandler) Status() []Action {
	if h.salt != nil {
		return []Action{{report.Salted, h.salt.Withheld()}}
	}
	return []Action{{report.Deferred, h.deferrers.Withheld(h.key.settings.Cache.MaxAge)}}
}

func (h *counterHandler) Close() (closed bool) {
	if h.deferrers != nil {
		closed = h.deferrers.Stop()
	} else {
		closed = h.state.Stop()
	}
	if closed {
		h.engine.buffered.remove(h)
	}
	return closed
}

// retireUnlessSalted has the key's parts removed as the handler winds down, unless the next policy keeps them.
func (h *counterHandler) retireUnlessSalted(next config.Policy) {
	if h.salt != nil && (next.Observe || next.Salt != h.key.policy.Salt) {
		h.salt.Retire()
	}
}
