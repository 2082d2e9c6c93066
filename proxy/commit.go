package proxy

import (
	"bytes"
	"slices"

	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/slot"
	"github.com/heatsink/heatsink/internal/relief/journal"
	"github.com/heatsink/heatsink/internal/report"
)

// maxUnwritten bounds the increments that wait for one commit.
const maxUnwritten = 256

// unwritten is a client's deferred increments that the journal may not have yet.
// Their replies wait here until it has.
type unwritten struct {
	counters []*hotState
	replies  []byte
	runs     []run
	count    int
	latest   uint64 // the serial of the last
}

// run is increments that followed one another, and so need only one place in line.
type run struct {
	call       *call
	end, count int
}

func (c *client) answerDeferred(state *hotState, estimate int64) {
	c.debts.owe(state)
	if !state.counter.Journaled() {
		c.scratch = resp.AppendInt(c.scratch[:0], estimate)
		c.answer(report.Deferred, c.scratch)
		return
	}
	c.routes[report.Deferred]++
	u := &c.unwritten
	if u.count == 0 || u.latest+1 != c.serial {
		call := c.callFor(slot.None)
		c.outbox.expect(call)
		u.runs = append(u.runs, run{call: call})
	}
	if !slices.Contains(u.counters, state) {
		u.counters = append(u.counters, state)
	}
	u.replies, u.count, u.latest = resp.AppendInt(u.replies, estimate), u.count+1, c.serial
	last := &u.runs[len(u.runs)-1]
	if last.end, last.count = len(u.replies), last.count+1; u.count == maxUnwritten {
		c.commit()
	}
}

// commit waits for the journal, and lets the replies go. It must come before the
// client's goroutine waits for its outbox or its socket.
func (c *client) commit() {
	u := &c.unwritten
	if u.count == 0 {
		return
	}
	start, err := 0, c.makeDurable(u.counters)
	for _, r := range u.runs {
		replies := u.replies[start:r.end]
		if start = r.end; err != nil {
			replies = bytes.Repeat(resp.Refusal("neither the journal nor Redis has taken the increment, which may or may not count"), r.count)
		}
		c.outbox.complete(r.call, replies, false)
	}
	clear(u.counters)
	*u = unwritten{counters: u.counters[:0], replies: u.replies[:0], runs: u.runs[:0]}
}

// makeDurable gets the counters' increments into the journal, or else into Redis.
func (c *client) makeDurable(counters []*hotState) error {
	groups := make([]*journal.Group, 0, 8)
	for _, state := range counters {
		groups = append(groups, state.counter.Commit())
	}
	for i, group := range groups {
		if group.Wait() == nil {
			continue
		}
		if err := c.settleBook(counters[i].book); err != nil {
			return err
		}
	}
	return nil
}
