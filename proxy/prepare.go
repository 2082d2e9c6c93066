package proxy

import (
	"hash/maphash"
	"runtime"

	"github.com/heatsink/heatsink/internal/base/epoch"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/report"
)

// prepared returns the call for a command, or nil if it has been answered with an error.
func (c *client) prepared(r *request) *call {
	var disturbed attempt
	if r.disturbs() {
		if refusal := c.refusedAgain(r); refusal != nil {
			c.answer(report.Local, refusal)
			return nil
		}
		disturbed = attempt{c.session.Pool(), r.spec}
	}
	call := c.newCall(r)
	call.disturbed = disturbed
	if err := c.prepare(call, r); err != nil {
		c.fail(call, err)
		return nil
	}
	if r.spec.Is(command.ListsKeys) {
		call.edit(func(reply []byte) []byte { return hideKeys(reply, c.proxy.ledger.Namespace()) })
	}
	return call
}

// prepare does what must come before an ordinary command is sent. A write voids
// what is cached and ends the proof for increments, until it has been answered.
// Any command waits until its keys hold their deferred and salted increments.
func (c *client) prepare(call *call, r *request) error {
	db := c.session.DB()
	call.request.Writes = call.request.Writes || r.spec.Is(command.Changes)
	if r.spec.Is(command.Lua) {
		call.request.Script = true
		c.shareScript(r)
	}
	switch {
	case r.spec.Is(command.ChangesRights):
		call.begin(&c.proxy.redis.Everything)
	case r.spec.Is(command.WritesAll):
		return c.prepareGlobal(call)
	case r.spec.Is(command.WritesUnnamed):
		call.markScript()
		if err := c.settleOwn(); err != nil {
			return err
		}
	}
	if r.spec.Is(command.ReadsUnnamed) {
		call.fenceIf(true)
		if err := c.settleUndeclared(r.spec); err != nil {
			return err
		}
	}
	for i, name := range r.names {
		state := stateOf(r.keys[i])
		if r.spec.Is(command.Writes) {
			state = c.proxy.beginWrite(call, db, name, state)
		}
		if err := c.follow(call, state); err != nil {
			return err
		}
	}
	if otherDB, name, ok := r.spec.OtherDatabase(r.Args); ok {
		return c.follow(call, c.proxy.beginWrite(call, otherDB, name, nil))
	}
	return nil
}

func (c *client) prepareGlobal(call *call) error {
	call.begin(&c.proxy.redis.Everything)
	call.fenceIf(true)
	return c.settleAll()
}

// follow puts a call after a key's earlier increments, and before the client's later ones.
func (c *client) follow(call *call, state *hotState) error {
	if state == nil {
		return nil
	}
	c.queuedHot = true
	call.fenceIf(state.kept)
	return c.settle(state)
}

// coldWrites counts the unanswered writes to keys that have no state, by hash. A
// key that turns hot can't be served until those that began before are over.
type coldWrites [8192]epoch.Clock

var coldSeed = maphash.MakeSeed()

func (w *coldWrites) of(name []byte) *epoch.Clock {
	return &w[maphash.Bytes(coldSeed, name)%uint64(len(w))]
}

// beginWrite counts a write that isn't a hot increment, either in the key's state,
// which it returns, or as a cold one. state is what the key had a moment ago.
func (p *Proxy) beginWrite(call *call, db int, name []byte, state *hotState) *hotState {
	p.keepFromReplicas(call, name)
	for {
		if state != nil {
			if state.beginWrite() {
				call.writing = append(call.writing, state.book.Clocks.Writes)
				call.begin(state.book.Clocks.Others)
				return state
			}
			runtime.Gosched() // the detector is about to drop the state, or to keep it after all
		}
		// Count first and look second. A state is published first and checks the
		// count second, so at least one of the two sees the other.
		cold := p.coldWrites.of(name)
		cold.Begin()
		if state = stateOf(p.detector.Find(db, name)); state == nil {
			call.writing = append(call.writing, cold)
			return nil
		}
		cold.End()
	}
}
