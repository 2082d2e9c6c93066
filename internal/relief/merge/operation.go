package merge

import (
	"bytes"
	"slices"
	"sync"

	"github.com/heatsink/heatsink/buffer"
	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/pipeline"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/upstream"
	"github.com/heatsink/heatsink/internal/relief/limit"
)

// Operation is one client's command, or its whole transaction.
type Operation struct {
	// Request is as the client sent it, and its receiver gets the reply.
	Request  *upstream.Request
	Commands []Command
	// At is a moment since it was received, as of which its evidence is judged.
	At mono.Time
	// Alone keeps it from merging.
	Alone bool
	// Until, unless it is 0, lets its batch go on gathering until the session pauses, which will be by then.
	Until mono.Time
	// Caps are the limits that it has been charged to, which count only what reaches Redis.
	Caps []*limit.Cap

	identity *upstream.Pool
	client   uint64
	place    buffer.Place
	// refusal is set if it hasn't run, although Redis might take it alone.
	refusal []byte
	first   [1]Command // spares most operations an allocation
}

// Command is one of an Operation's.
type Command struct {
	command.Merging
	Spec *command.Spec
	Key  *Key
	// Frame is the command's part of the Request.
	Frame []byte
	// Edit, if set, may change the reply. It is called exactly once, with an error if there was none.
	Edit func(reply []byte) []byte

	op      *Operation
	repeats int       // By includes theirs
	args    [][]byte  // nil until they are needed
	few     [4][]byte // where most commands' args fit
	reply   []byte
}

var operations = sync.Pool{New: func() any { return new(Operation) }}

// NewOperation returns one with no commands yet. It is recycled once it has been answered.
func NewOperation() *Operation {
	op := operations.Get().(*Operation)
	op.Commands = op.first[:0]
	return op
}

func (op *Operation) recycle() {
	*op = Operation{}
	operations.Put(op)
}

// Add appends a command. edit is its Edit.
func (op *Operation) Add(spec *command.Spec, merging command.Merging, key *Key, edit func(reply []byte) []byte) {
	op.Commands = append(op.Commands, Command{})
	c := &op.Commands[len(op.Commands)-1]
	c.Spec = spec
	c.Merging = merging
	c.Key = key
	c.Edit = edit
}

// Load gives the operation its Request, once it has all its Commands.
func (op *Operation) Load(request *upstream.Request) {
	op.Request = request
	if !op.isTransaction() {
		op.Commands[0].op = op
		op.Commands[0].Frame = request.Frame
		return
	}
	_, queued := resp.Cut(request.Frame)
	for i := range op.Commands {
		op.Commands[i].op = op
		op.Commands[i].Frame, queued = resp.Cut(queued)
	}
}

func (op *Operation) isTransaction() bool { return op.Request.Extra > 0 }

func (c *Command) arguments() [][]byte {
	if c.args == nil {
		c.args = resp.AppendArgs(c.few[:0], c.Frame)
	}
	return c.args
}

// field returns the hash's field or the sorted set's member that the command adds to, or nil.
func (c *Command) field() []byte {
	switch c.How {
	case command.FieldSum:
		return c.arguments()[2]
	case command.ScoreSum:
		return c.arguments()[3]
	default:
		return nil
	}
}

func (op *Operation) cost() int {
	if op.isTransaction() {
		return len(op.Commands) + command.TransactionCost
	}
	return (1 + op.repeats()) * op.Commands[0].Spec.Cost()
}

func (op *Operation) mayJoin() bool {
	if op.Alone {
		return false
	}
	for i := range op.Commands {
		c := &op.Commands[i]
		if !c.Key.mayJoin(op.identity, c, op.At) {
			return false
		}
	}
	return true
}

// mayWait reports whether the evidence on which the operation has joined will last until its batch leaves.
func (op *Operation) mayWait() bool {
	if op.Until == 0 {
		return false
	}
	for i := range op.Commands {
		c := &op.Commands[i]
		if c.mayWakeWaiters() && !c.Key.staysOccupied(op.Until) {
			return false
		}
	}
	return true
}

func (op *Operation) refund() {
	for _, c := range op.Caps {
		c.Refund()
	}
}

func (op *Operation) charge() {
	for _, c := range op.Caps {
		c.Charge()
	}
}

// answer gives the client its commands' replies, as part of the one that Redis sent.
func (op *Operation) answer(reply upstream.Reply) {
	if !op.isTransaction() {
		op.Request.To.Receive(reply.With(op.Commands[0].edited()))
		return
	}
	frames := slices.Concat(pipeline.ReplyOK, bytes.Repeat(pipeline.ReplyQueued, len(op.Commands)))
	frames = resp.AppendArray(frames, len(op.Commands))
	for i := range op.Commands {
		frames = append(frames, op.Commands[i].edited()...)
	}
	op.Request.To.Receive(reply.With(frames))
}

// edited takes the reply, which may be large and mustn't wait for the rest of the batch.
func (c *Command) edited() []byte {
	reply := c.reply
	c.reply = nil
	if c.Edit == nil {
		return reply
	}
	return c.Edit(reply)
}

// fail gives the client a reply that has no result for any of its commands.
func (op *Operation) fail(reply upstream.Reply) {
	cause := causeOf(reply.Frame)
	for i := range op.Commands {
		op.Commands[i].reply = cause
		op.Commands[i].edited()
	}
	op.Request.To.Receive(reply)
}

var replyNoResult = resp.Refusal("Redis gave no result")

// causeOf returns the error that explains replies which have no result.
func causeOf(replies []byte) []byte {
	if cause := firstError(replies); cause != nil {
		return cause
	}
	return replyNoResult
}

// firstError returns nil if there is none.
func firstError(replies []byte) []byte {
	for reply := range resp.All(replies) {
		if resp.IsError(reply) {
			return reply
		}
	}
	return nil
}
