package pipeline

// A driver that puts many callers on one connection sends a celebrity's command over and over, back to back.
// A mechanism that takes the first may take these repeats with it. They are then neither parsed nor routed,
// and one call stands for them all.

import (
	"bytes"
	"iter"

	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/upstream"
)

// MaxRepeats bounds those that go with one command.
const MaxRepeats = 63

// Repeated reports whether the command being routed has a repeat that could be taken.
func (c *Conn) Repeated(op *Op) bool {
	return bytes.HasPrefix(op.Following, op.Frame) && c.Queue.next == treatment{}
}

// TakeRepeats removes up to most repeats of the command being routed from the client's input, as far as the queue has
// room, and returns how many. The caller must answer them and count their routes.
func (c *Conn) TakeRepeats(op *Op, most int) int {
	most = min(most, MaxRepeats, c.Queue.room()-1)
	for op.Repeats < most && c.Repeated(op) {
		op.Following = op.Following[len(op.Frame):]
		op.Repeats++
	}
	return op.Repeats
}

// eachReply yields the replies to a command and its repeats. If frames has fewer, the last stands for the rest.
func eachReply(frames []byte, repeats int) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		var frame []byte
		for range 1 + repeats {
			if len(frames) > 0 {
				frame, frames = resp.Cut(frames)
			}
			if !yield(frame) {
				return
			}
		}
	}
}

// allRefused reports whether Redis ran neither a command nor any of its repeats.
func allRefused(frames []byte) bool {
	for frame := range resp.All(frames) {
		if !upstream.IsRefusal(frame) {
			return false
		}
	}
	return true
}
