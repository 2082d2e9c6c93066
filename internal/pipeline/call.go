package pipeline

import (
	"bytes"
	"sync"

	"github.com/heatsink/heatsink/internal/base/epoch"
	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/slot"
	"github.com/heatsink/heatsink/internal/redis/upstream"
)

const (
	// keptBytes bounds each buffer of a pooled call.
	keptBytes = 4 << 10
	// inlineBytes is the room that a call starts with.
	inlineBytes = 80 // which makes the whole 512 bytes
)

// Call is a command that is waiting for its reply, or a reply that is waiting for its turn.
// It is recycled once it has been answered, so nobody may use it after that.
type Call struct {
	// Request is answered to the Call, unless its To is replaced.
	Request upstream.Request
	// Witness, unless it is nil, is told if the outcome is an error.
	Witness interface{ NoteFailure(reply []byte) }
	// Acks is how many replicas must have its write before the reply is passed on, or config.AcksAll.
	Acks int
	// Read and Attempt are told to Relief.Replied, if either is set.
	Read    Read
	Attempt Attempt
	// Repeats is how many more of its command it stands for. It must be set before the call has its place. It is
	// answered with a reply for each, or with one for all.
	Repeats int
	// Hazards are raised when it gets its place in the queue.
	Hazards Hazard
	// Unsent is set while it has a place, but a mechanism is holding it back.
	Unsent bool

	inReadBuffer bool // frame wasn't copied, so the socket's lease counts its memory
	inOrder      bool // nothing that Redis sends after the reply can overtake it
	conn         *Conn
	frame        []byte
	writes       []*epoch.Clock // that count it as in flight
	afterWrite   []func(reply []byte)
	suspension   *Suspension

	// Guarded by the queue.
	treatment
	answered bool
	next     *Call
	reply    []byte // in frame's memory, if it fits
}

// Read is the one key that a call reads, so that the reply's size can count towards its heat.
type Read struct {
	DB   int
	Name []byte // in the call's frame
	// Counted is the detector's record of the key, if it has one.
	Counted interface{ Hot() bool }
}

// Attempt is a command's name, sent by an identity.
type Attempt struct {
	Pool *upstream.Pool
	Spec *command.Spec
}

// Thousands of calls are in flight at once, so what one costs is mostly misses in the CPU's cache. A new one has room
// for a small frame right behind it.
var calls = sync.Pool{New: func() any {
	block := new(struct {
		Call
		room [inlineBytes]byte
	})
	block.frame = block.room[:0]
	return &block.Call
}}

// NewCall returns a call with its own copy of op's command. It must then be given a place in the
// queue, or be cancelled.
func (c *Conn) NewCall(op *Op) *Call {
	call := c.EmptyCall()
	if op.Oversized() { // so it isn't in a buffer that is used again
		call.frame = op.Frame
		call.inReadBuffer = true
	} else {
		call.frame = append(call.frame, op.Frame...)
	}
	call.Request.Frame = call.frame
	call.Request.Slot = op.Slot
	call.Include(op)
	return call
}

// EmptyCall returns a call for a reply that the caller will get by itself.
func (c *Conn) EmptyCall() *Call {
	call := calls.Get().(*Call)
	call.conn = c
	call.Request.Slot = slot.None
	call.Request.To = call
	return call
}

// Include describes one of the call's commands in its request. NewCall has done so for its own.
func (call *Call) Include(op *Op) {
	request := &call.Request
	request.Writes = request.Writes || op.Spec.Is(command.Changes)
	request.Script = request.Script || op.Spec.Is(command.Lua)
	if op.Slot == slot.None && !request.Script { // only a Cluster's router and a merged script ask for the keys
		return
	}
	for _, key := range op.Keys {
		request.Keys = upstream.Fingerprint(request.Keys, key)
	}
}

// SetFrames replaces what is sent with count commands, whose replies come together.
func (call *Call) SetFrames(frames []byte, count int) {
	call.frame = frames
	call.inReadBuffer = false
	call.Request.Frame = frames
	call.Request.Extra = count - 1
}

// Append adds a command to what an EmptyCall sends. Their replies come together.
func (call *Call) Append(args [][]byte) {
	if len(call.frame) > 0 {
		call.Request.Extra++
	}
	call.frame = resp.AppendCommand(call.frame, args...)
	call.Request.Frame = call.frame
}

// BeginWrite has a clock count the call as a write in flight, until it is answered.
func (call *Call) BeginWrite(clock *epoch.Clock) {
	clock.Begin()
	call.AdoptWrite(clock)
}

// AdoptWrite is BeginWrite for a clock whose Begin the caller has called.
func (call *Call) AdoptWrite(clock *epoch.Clock) { call.writes = append(call.writes, clock) }

// AfterWrite has note called with the reply to a call that has begun a write, unless Redis refuses it. note mustn't block.
func (call *Call) AfterWrite(note func(reply []byte)) {
	call.afterWrite = append(call.afterWrite, note)
}

// Edit has the reply pass through change.
func (call *Call) Edit(change func(reply []byte) []byte) {
	call.Request.To = upstream.ReceiverFunc(func(reply upstream.Reply) {
		if !reply.LockedOut() {
			reply.Frame = change(reply.Frame)
		}
		call.Receive(reply)
	})
}

// Receive answers the call. Any goroutine may call it.
func (call *Call) Receive(reply upstream.Reply) {
	// A driver signs in again, with today's password, only if its connection ends.
	hangUp := reply.LockedOut()
	if s := call.suspension; s != nil {
		hangUp = hangUp || reply.Failed && s.abandoned.Load()
		// This comes first, so that a client which has its reply never finds itself still blocked.
		call.conn.suspension.Store(nil)
		defer s.end()
	}

	c := call.conn
	if hangUp {
		c.HangUp()
	}
	// The clocks come before the reply, so that whoever hears of a write finds it over.
	refused := call.wasRefused(reply)
	call.endWrites(refused)
	if !refused {
		for _, note := range call.afterWrite {
			note(reply.Frame)
		}
	}
	if call.Hazards&Script != 0 {
		c.scriptAt.Store(int64(mono.Now()))
	}
	if len(call.Read.Name) > 0 || call.Attempt.Spec != nil {
		c.Relief.Replied(call, len(reply.Frame), refused)
	}
	call.tellWitness(reply.Frame)
	if reply.Unknown { // it may be what ended a shared connection
		c.Queue.noteBulky()
	}
	if call.Acks != 0 && call.acknowledges(reply) {
		call.awaitReplicas(reply)
		return
	}
	flush := c.Queue.complete(call, reply.Frame, hangUp)
	if flush {
		reply.FlushSoon(&c.Queue)
	}
}

// Answer is Receive for a reply that the connection's own goroutine has made. It may not be
// written until the batch ends.
func (call *Call) Answer(frame []byte) {
	call.tellWitness(frame)
	call.conn.Queue.complete(call, frame, false)
}

func (call *Call) tellWitness(frames []byte) {
	if call.Witness == nil {
		return
	}
	_, last := call.lastFrame(frames)
	if len(last) == 0 || !resp.IsError(last) { // repeats are taken to have succeeded if the first has
		return
	}
	for outcome := range eachReply(last, call.Repeats) {
		if resp.IsError(outcome) {
			call.Witness.NoteFailure(outcome)
		}
	}
}

// lastFrame splits off the reply that gives the outcome, which in a transaction is EXEC's.
func (call *Call) lastFrame(frames []byte) (before, last []byte) {
	last = frames
	if call.Request.Extra > 0 {
		for frame := range resp.All(frames) {
			last = frame
		}
	}
	return frames[:len(frames)-len(last)], last
}

// wasRefused reports whether Redis turned the command, or the whole transaction, away unrun.
func (call *Call) wasRefused(reply upstream.Reply) bool {
	if len(call.writes) == 0 && call.Attempt.Spec == nil {
		return false
	}
	_, last := call.lastFrame(reply.Frame)
	switch {
	case len(last) == 0:
		return false
	case call.Repeats > 0:
		return allRefused(reply.Frame)
	case call.Request.Extra > 0 && resp.HasError(last, "EXECABORT"):
		return true
	case call.Request.Script:
		// A script can write and then return any error. Only these words are Redis's own.
		return resp.HasError(last, "NOPERM") && bytes.Contains(last, []byte(" permissions to "))
	}
	return upstream.IsRefusal(last)
}

// endWrites undoes BeginWrite. A call that never ran leaves no trace on the clocks.
func (call *Call) endWrites(neverRan bool) {
	for _, clock := range call.writes {
		if neverRan {
			clock.Cancel()
		} else {
			clock.End()
		}
	}
}

// callOverhead is about what a call takes besides its frame.
const callOverhead = 512

// size is the memory that the call takes until it is answered. Its frame may be copied once more, to be sent.
func (call *Call) size() int {
	if call.inReadBuffer {
		return callOverhead
	}
	return 2*len(call.frame) + callOverhead
}

// Cancel ends a call that has no place in the queue, and won't be sent.
func (call *Call) Cancel() {
	call.endWrites(true)
	call.recycle()
}

func (call *Call) recycle() {
	frame := reusable(call.frame)
	if reply := reusable(call.reply); cap(reply) > cap(frame) {
		frame = reply
	}
	clear(call.writes)
	writes := reusable(call.writes)
	*call = Call{}
	call.frame = frame
	call.writes = writes
	calls.Put(call)
}

func reusable[T any](buffer []T) []T {
	if cap(buffer) > keptBytes {
		return nil
	}
	return buffer[:0]
}
