package relief

import (
	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/pipeline"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/relief/counter"
	"github.com/heatsink/heatsink/internal/relief/salt"
	"github.com/heatsink/heatsink/internal/report"
)

// counterHandler merges, defers or salts a hot key's increments.
type counterHandler struct {
	engine *Engine
	key    *keyState
	state  *counter.State
	merger *counter.Merger
	salt   *salt.Key // or nil
}

func (e *Engine) newCounterHandler(key *keyState, hot func() bool) Handler {
	h := &counterHandler{engine: e, key: key}
	settings := key.settings
	active := func() bool { return hot() && key.priorWritesDone() && !key.outdated.Load() }
	options := counter.MergeOptions{MaxAge: settings.Cache.MaxAge, KeepEvents: !key.policy.IncrementsChosen}
	deferred := key.policy.Increments == config.IncrementsDeferred

	if key.policy.Salt != 0 {
		h.state = e.counters.NewState(key.db, key.name, key.clocks, settings.Salt.FoldInterval)
		h.salt = salt.Start(h.state, settings.Salt, key.policy.Salt, active)
		options.Parts = h.salt
	} else {
		h.state = e.counters.NewState(key.db, key.name, key.clocks, settings.Buffer.Interval)
	}
	h.merger = counter.NewMerger(h.state, options)
	if deferred {
		h.merger.StartDeferring(e.deferOptions(settings), active)
	}

	key.counter = h
	key.buffered = deferred || h.salt != nil
	if key.buffered {
		e.buffered.add(h.state)
	}
	return h
}

func (e *Engine) deferOptions(settings *config.Config) counter.DeferOptions {
	return counter.DeferOptions{Interval: settings.Buffer.Interval, IdleAfter: settings.Hotkey.Cooldown, Journal: e.journal.Load()}
}

func (h *counterHandler) Handle(c *Conn, op *Op) (taken bool) {
	switch {
	case op.Spec.Is(command.Increments) && !op.mayBeSplit:
		return h.increment(c, op)
	case h.key.buffered && h.key.policy.MaxStale > 0 && op.Spec.IsGet():
		return h.get(c, op)
	}
	return false
}

func (h *counterHandler) increment(c *Conn, op *Op) (taken bool) {
	delta, ok := op.Spec.Delta(op.Args)
	if !ok {
		return false
	}
	c.keepBehindReads(op.Slot) // even if it is deferred, since a fold may follow at once
	increment := counter.Increment{Session: c.Session, Delta: delta}
	// Ask the scoreboard first. A script stores its time and then retires, so if none is pending,
	// LastScript is up to date.
	increment.InOrder = c.Queue.Pending(pipeline.OnCounter) || !op.counted[0].Hot()
	increment.After = c.LastScript()

	estimate, deferred := h.merger.Defer(increment)
	if deferred {
		c.markDirty(h.key)
		c.answerDeferred(op, h, estimate)
		return true
	}

	call, err := c.takeWrite(op, h.key)
	if err != nil {
		c.Fail(err)
		return true
	}
	if call == nil {
		return false
	}
	route := h.merger.Send(increment, &call.Request)
	if route == report.Salted {
		c.Queue.Raise(pipeline.ViaPart)
		c.markDirty(h.key)
	}
	c.countAndRefund(op, route)
	return true
}

// get answers a GET under max_stale from the last known value and this process's increments, with no fold.
func (h *counterHandler) get(c *Conn, op *Op) (taken bool) {
	if !op.WellFormed() || c.readable(op.counted[0]) != h.key || !h.state.Active() {
		return false
	}
	c.Await(pipeline.ViaPart)
	// The value must have been read after the client's last script, and include its own writes.
	maxStale := min(h.key.policy.MaxStale, mono.Now().Sub(c.LastScript()))
	if h.key.clocks.Writes.Stamp().Quiet() || c.Queue.Empty() {
		value, known := h.merger.Peek(c.Session, maxStale)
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
	h.merger.Get(c.Session, &call.Request)
	return true
}

// Before puts an op after the key's earlier increments, and before the client's later ones.
func (h *counterHandler) Before(c *Conn, op *Op) error {
	if h.key.buffered {
		op.hazards |= pipeline.OnCounter
	}
	return c.flushKey(h.key)
}

func (h *counterHandler) Status() []Action {
	merged, deferred := h.merger.Withheld()
	actions := []Action{{report.Merged, merged}}
	if h.key.policy.Increments == config.IncrementsDeferred {
		actions = append(actions, Action{report.Deferred, deferred})
	}
	if h.salt != nil {
		actions = append(actions, Action{report.Salted, h.salt.Withheld()})
	}
	return actions
}

func (h *counterHandler) Close() (closed bool) {
	if !h.key.buffered {
		return true
	}
	closed = h.state.Stop()
	if closed {
		h.engine.buffered.remove(h.state)
	}
	return closed
}

// retireUnlessSalted has the key's parts removed as the handler winds down, unless the next policy keeps them.
func (h *counterHandler) retireUnlessSalted(next config.Policy) {
	if h.salt != nil && (next.Observe || next.Salt != h.key.policy.Salt) {
		h.salt.Retire()
	}
}
