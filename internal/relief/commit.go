package relief

import (
	"bytes"
	"slices"

	"github.com/heatsink/heatsink/internal/pipeline"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/relief/counter"
	"github.com/heatsink/heatsink/internal/relief/journal"
)

// maxUncommitted bounds the increments that wait for one commit.
const maxUncommitted = 256

var replyNotDurable = resp.Refusal("neither the journal nor Redis has taken the increment, which may or may not count")

// uncommitted is a client's deferred increments that the journal may not have yet.
// Their replies wait here until it has.
type uncommitted struct {
	counters []*counter.Deferrer
	replies  []byte
	runs     []run
	count    int
	serial   uint64 // of the last
}

// run is increments that followed one another, and so need only one place in the queue.
type run struct {
	call  *pipeline.Call
	end   int // of their replies
	count int
}

func (c *Conn) answerOnceCommitted(op *pipeline.Op, d *counter.Deferrer, reply []byte) {
	if c.uncommitted == nil {
		c.uncommitted = new(uncommitted)
	}
	u := c.uncommitted
	if u.count == 0 || u.serial+1 != op.Serial {
		call := c.EmptyCall()
		c.Queue.Reserve(call)
		u.runs = append(u.runs, run{call: call})
	}
	if !slices.Contains(u.counters, d) {
		u.counters = append(u.counters, d)
	}
	u.replies = append(u.replies, reply...)
	u.count++
	u.serial = op.Serial
	last := &u.runs[len(u.runs)-1]
	last.end = len(u.replies)
	last.count++
	if u.count == maxUncommitted {
		c.Commit()
	}
}

// Commit waits for the journal, and lets the replies to deferred increments go. It must come before the
// connection's goroutine waits for its queue or its socket.
func (c *Conn) Commit() {
	u := c.uncommitted
	if u == nil || u.count == 0 {
		return
	}
	err := c.makeDurable(u.counters)
	start := 0
	for _, r := range u.runs {
		replies := u.replies[start:r.end]
		start = r.end
		if err != nil {
			replies = bytes.Repeat(replyNotDurable, r.count)
		}
		r.call.Answer(replies)
	}
	clear(u.counters)
	*u = uncommitted{counters: u.counters[:0], replies: u.replies[:0], runs: u.runs[:0]}
}

// makeDurable gets the counters' increments into the journal, or else into Redis.
func (c *Conn) makeDurable(counters []*counter.Deferrer) error {
	groups := make([]*journal.Group, 0, 8)
	for _, d := range counters {
		groups = append(groups, d.Commit())
	}
	for i, group := range groups {
		err := group.Wait()
		if err != nil {
			err = c.flushCounter(counters[i].State)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
