package pipeline

import (
	"bytes"
	"testing"

	"github.com/heatsink/heatsink/internal/base/quota"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/sock"
	"github.com/heatsink/heatsink/internal/redis/upstream"
)

func TestRepeatsFillTheQueueNoFurtherThanSingleCommands(t *testing.T) {
	unansweredOnceCrowded := func(replySize, mostRepeats int) int {
		var c Conn
		c.Init(new(sock.Conn), &upstream.Redis{Memory: quota.New(1 << 30)}, nil)
		c.Queue.newBatch = true
		frame := resp.Frame("GET", "k")
		for !c.Queue.crowded {
			op := &Op{Command: resp.Command{Frame: frame}, Following: bytes.Repeat(frame, 100)}
			c.Queue.Expect(replySize)
			call := c.EmptyCall()
			call.Repeats = c.TakeRepeats(op, mostRepeats)
			c.Queue.Reserve(call)
		}
		return c.Queue.calls
	}
	for _, replySize := range []int{10, 200 << 10, 5 << 20} {
		if got, want := unansweredOnceCrowded(replySize, MaxRepeats), unansweredOnceCrowded(replySize, 0); got != want {
			t.Errorf("with replies of %d bytes, %d commands are unanswered, not %d", replySize, got, want)
		}
	}
}
