package counter

import (
	"github.com/heatsink/heatsink/buffer"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/upstream"
)

// Parts is somewhere other than the key that a batch's sum can go.
type Parts interface {
	// Add sends sum, unless it returns false. The reply is the counter's estimated
	// value, a null if the sum was certainly not taken, or an error.
	Add(sum int64, to upstream.Receiver) bool
}

// Salter sends a salted counter's concurrent increments to its parts, as one. The caller must have seen to
// the client's rights.
type Salter struct {
	state *State
	parts Parts
	// Signs are kept apart because a mixed sum can hide an overflow.
	up, down *buffer.Batcher[Increment]
}

// Increment is a client's, for a Salter.
type Increment struct {
	By int64
	// To gets the estimate, or an error.
	To upstream.Receiver
	// Otherwise sends it to the key itself, if no part takes it. It mustn't block.
	Otherwise func()
}

// NewSalter returns a Salter for a counter.
func NewSalter(state *State, parts Parts) *Salter {
	s := &Salter{state: state, parts: parts}
	s.up = buffer.NewBatcher(func(batch buffer.Batch[Increment]) { s.send(s.up, batch.Members) })
	s.down = buffer.NewBatcher(func(batch buffer.Batch[Increment]) { s.send(s.down, batch.Members) })
	return s
}

// Add joins an increment to the next batch.
func (s *Salter) Add(sender *buffer.Sender, inc Increment) {
	if inc.By < 0 {
		s.down.Join(sender, inc)
	} else {
		s.up.Join(sender, inc)
	}
}

func (s *Salter) send(batcher *buffer.Batcher[Increment], members []Increment) {
	var sum buffer.Sum
	for _, m := range members {
		sum.Add(m.By)
	}
	sent := s.parts.Add(sum.Combined(), upstream.ReceiverFunc(func(reply upstream.Reply) {
		defer batcher.Done()
		if resp.IsNull(reply.Frame) {
			sendToKey(members)
			return
		}
		last, accepted := resp.Int(reply.Frame)
		var frame []byte
		for _, m := range members {
			if accepted {
				frame = resp.AppendInt(frame[:0], sum.Reply(m.By, last))
				reply = reply.With(frame)
			}
			m.To.Receive(reply)
		}
	}))
	if !sent {
		sendToKey(members)
		go batcher.Done() // which needs the lock that this is called with
	}
}

func sendToKey(members []Increment) {
	for _, m := range members {
		m.Otherwise()
	}
}
