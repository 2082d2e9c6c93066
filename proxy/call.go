package proxy

import (
	"sync"

	"github.com/heatsink/heatsink/internal/base/epoch"
	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/slot"
	"github.com/heatsink/heatsink/internal/redis/upstream"
	"github.com/heatsink/heatsink/internal/relief/findings"
)

// keptBytes bounds each buffer of a pooled call.
const keptBytes = 4 << 10

// call is a command that is waiting for its reply, or a reply that is waiting for
// its turn.
type call struct {
	client  *client
	request upstream.Request
	frame   []byte

	// What the reply puts an end to.
	writing        []*epoch.Clock
	script, fenced bool
	// disturbed is set if preparing for the command may have cost others their relief.
	disturbed attempt

	// The one key that is read, so that the reply's size can count towards it.
	key  *hotKey
	db   int
	name []byte

	// inOrder is set if nothing that Redis sends after the reply can overtake it.
	inOrder bool
	// held is set for an exact read while it is in heldReads. Only the client's goroutine uses it.
	held bool

	// Guarded by the outbox.
	treatment
	next     *call
	reply    []byte
	answered bool
}

var calls = sync.Pool{New: func() any { return new(call) }}

func (c *client) newCall(r *request) *call {
	call := c.callFor(c.slotOf(r))
	if len(r.Frame) > maxSharedFrame { // so large that it isn't in a buffer that is used again
		call.frame = r.Frame
	} else {
		call.frame = append(call.frame, r.Frame...)
	}
	call.request.Frame, call.request.Writes = call.frame, r.spec.Is(command.Writes)
	if call.noteKeys(r); r.gated {
		call.request.Gate = c.proxy.splits
	}
	if r.spec.Is(command.Reads) && len(r.names) == 1 {
		call.key, call.db, call.name = r.keys[0], c.session.DB(), append(call.name, r.names[0]...)
	}
	return call
}

func (c *client) callFor(keySlot int) *call {
	call := calls.Get().(*call)
	call.client, call.request = c, upstream.Request{Slot: keySlot, To: call}
	return call
}

func (call *call) noteKeys(r *request) {
	if call.request.Slot != slot.None {
		for _, name := range r.names {
			call.request.Keys = upstream.Fingerprint(call.request.Keys, name)
		}
	}
}

func (call *call) begin(clock *epoch.Clock) {
	clock.Begin()
	call.writing = append(call.writing, clock)
}

// markScript notes that the call may write any key.
func (call *call) markScript() {
	if !call.script {
		call.script = true
		call.client.scripts.Add(1)
	}
	call.fenceIf(true)
}

// fenceIf keeps the client's later increments behind the call.
func (call *call) fenceIf(needed bool) {
	if needed && !call.fenced {
		call.fenced = true
		call.client.fences.Add(1)
	}
}

// edit has the reply pass through change.
func (call *call) edit(change func(reply []byte) []byte) {
	call.request.To = upstream.ReceiverFunc(func(reply upstream.Reply) {
		if !reply.LockedOut() {
			reply.Frame = change(reply.Frame)
		}
		call.Receive(reply)
	})
}

// Receive implements upstream.Receiver.
func (call *call) Receive(reply upstream.Reply) {
	// A driver reconnects, with today's password, only if its connection ends.
	call.conclude(reply, reply.LockedOut())
}

// conclude answers the call, or else ends the connection where its reply would be.
func (call *call) conclude(reply upstream.Reply, hangUp bool) {
	c := call.client
	if hangUp {
		c.hangUp()
	}
	refused := call.wasRefused(reply)
	if refused && call.disturbed != (attempt{}) {
		c.proxy.refusals.add(call.disturbed)
	}
	call.end(refused) // first, so that whoever hears of a write finds it over
	if len(call.name) > 0 {
		c.proxy.detector.ObserveReply(call.key, call.db, call.name, len(reply.Frame))
		if len(reply.Frame) >= findings.Large {
			c.proxy.diagnoser.NoteSize(call.db, call.name, len(reply.Frame))
		}
	}
	if flush := c.outbox.complete(call, reply.Frame, hangUp); flush {
		reply.FlushSoon(&c.outbox)
	}
}

// end undoes what the call has begun. One that never ran leaves no trace on the clocks.
func (call *call) end(neverRan bool) {
	for _, clock := range call.writing {
		if neverRan {
			clock.Cancel()
		} else {
			clock.End()
		}
	}
	if call.script {
		call.client.scriptAt.Store(int64(mono.Now()))
		call.client.scripts.Add(-1)
	}
	if call.fenced {
		call.client.fences.Add(-1)
	}
}

// fail answers a call that couldn't be prepared.
func (c *client) fail(call *call, err error) {
	call.end(true)
	recycle(call)
	c.refuse(err.Error())
}

func recycle(used *call) {
	clear(used.writing)
	*used = call{
		frame: reusable(used.frame), name: reusable(used.name), reply: reusable(used.reply),
		writing: reusable(used.writing),
	}
	calls.Put(used)
}

func reusable[T any](buffer []T) []T {
	if cap(buffer) > keptBytes {
		return nil
	}
	return buffer[:0]
}
