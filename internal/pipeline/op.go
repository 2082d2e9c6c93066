package pipeline

import (
	"iter"
	"slices"
	"sync"

	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/slot"
	"github.com/heatsink/heatsink/internal/redis/upstream"
)

// KeptKeys bounds what a pooled op holds on to after a command with many keys.
const KeptKeys = 128

// Op is the unit of routing. It points into the client's read buffer, so it is valid only
// until the next command is read.
type Op struct {
	resp.Command
	Spec *command.Spec
	Keys [][]byte
	// Slot is that of the first key, or slot.None.
	Slot int

	// Serial numbers the client's commands.
	Serial uint64
	// Pipelined is set if more bytes came with the command.
	Pipelined bool
	// Following is those bytes, if the op is straight from the client. Repeats counts the commands that have been taken from them.
	Following []byte
	Repeats   int
	// InMulti is set if it comes while a transaction is open.
	InMulti bool
	// Prepaid is set for one part of a command that Relief.CheckWhole has charged to its limits.
	Prepaid bool
	// Transaction is nil unless the op is an EXEC.
	Transaction *Transaction
}

// Transaction is what an EXEC runs.
type Transaction struct {
	// Commands yields an op for each that was queued. Each is valid only until the next.
	Commands iter.Seq[*Op]
	// Watched yields the database and the name of each key under WATCH.
	Watched iter.Seq2[int, []byte]
	// Selects is set if a command changes the database.
	Selects bool
	// Load has a call send the whole transaction, and answer all of it but MULTI.
	Load func(*Call)
}

// Set makes op stand for a command, and reuses its memory.
func (op *Op) Set(redis *upstream.Redis, spec *command.Spec, cmd resp.Command) {
	op.Command = cmd
	op.Spec = spec
	op.Transaction = nil
	op.Keys = spec.Keys(op.Keys[:0], cmd.Args)
	op.Slot = slot.None
	if len(op.Keys) > 0 {
		op.Slot = redis.SlotOf(op.Keys[0])
	}
}

var ops = sync.Pool{New: func() any { return new(Op) }}

// BorrowOp returns one for a batch of commands, so that an idle client needs none.
func BorrowOp() *Op { return ops.Get().(*Op) }

// Return ends the use of a borrowed op, and lets go of the read buffer.
func (op *Op) Return() {
	keys := op.Keys[:0]
	if cap(keys) > KeptKeys {
		keys = nil
	}
	clear(keys[:cap(keys)])
	*op = Op{Keys: keys}
	ops.Put(op)
}

// EachCommand calls visit with each of a transaction's commands, or else with op itself.
func (op *Op) EachCommand(visit func(*Op)) {
	if op.Transaction == nil {
		visit(op)
		return
	}
	for queued := range op.Transaction.Commands {
		visit(queued)
	}
}

// WellFormed reports whether the command has the right number of arguments. Redis refuses any other.
func (op *Op) WellFormed() bool { return op.Spec.Accepts(len(op.Args)) }

// Oversized reports whether the command is too large for a shared connection.
func (op *Op) Oversized() bool { return len(op.Frame) > upstream.MaxSharedFrame }

// SpansSlots reports whether a Cluster's command has keys in several slots. Not every server
// refuses one, and nothing must be done to its keys either way.
func (op *Op) SpansSlots(redis *upstream.Redis) bool {
	if len(op.Keys) < 2 || !redis.Cluster() || !op.WellFormed() {
		return false
	}
	return slices.ContainsFunc(op.Keys[1:], func(key []byte) bool { return slot.Of(key) != op.Slot })
}

// WithArg returns the command with one argument replaced.
func WithArg(cmd resp.Command, i int, arg []byte) resp.Command {
	args := slices.Clone(cmd.Args)
	args[i] = arg
	return resp.Build(args...)
}
