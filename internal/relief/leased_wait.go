package relief

// What a client's goroutine does about its detained reads. A miss, a verdict or a timer brings it here.

import (
	"slices"
	"time"

	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/pipeline"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/relief/lease"
)

// tendLeases releases the replies that needn't wait any longer, and has the rest wait.
func (c *Conn) tendLeases() {
	l := c.leasing
	if l.following {
		c.endLeasing()
		return
	}
	for {
		first, reply := c.Queue.FirstDetained()
		if reply == nil {
			c.restLeasing()
			return
		}
		read := l.reads[slices.IndexFunc(l.reads, func(r *leasedRead) bool { return &r.Detainable == first.Read })]
		missing := l.awaited(read, reply)
		if l.waiter == nil && len(missing) > 0 {
			l.waiter = l.leases.Await(missing[0], c.Socket.Nudge)
		}
		if len(missing) == 0 || l.waiter == nil || mono.Now().Sub(first.Since) >= l.waiter.Key.Term {
			c.Queue.ReleaseWhile(func(d pipeline.Detained) bool { return d == first })
			continue
		}
		verdict := l.waiter.Verdict()
		if verdict == lease.Pending {
			c.nudgeAt(&l.timer, first.Since.Add(l.waiter.Key.Term))
			return
		}
		c.obey(verdict, read, missing)
		l.waiter = nil
	}
}

// restLeasing is for when nothing is detained. It lets go of large commands once they have been answered.
func (c *Conn) restLeasing() {
	const recheck = 20 * time.Millisecond
	l := c.leasing
	l.stopWaiting()
	switch {
	case l.bytes <= keptLeasedBytes:
	case !c.Queue.Idle():
		c.nudgeAt(&l.timer, mono.Now().Add(recheck))
	default:
		c.endLeasing()
	}
}

// obey acts on a verdict for the first detained read.
func (c *Conn) obey(verdict lease.Verdict, read *leasedRead, missing []lease.Key) {
	l := c.leasing
	switch verdict {
	case lease.Granted:
		l.futile = 0
		for _, key := range missing {
			if key != l.waiter.Key {
				l.leases.Claim(key)
			}
		}
		c.releaseOneCaller()
	case lease.Filled:
		c.readAgain()
		c.noteIfStillMissed(read)
	}
}

// releaseOneCaller lets the first reply go, and those to the different reads straight after it. They are most likely
// one caller's pipeline, and that caller mustn't wait for itself.
func (c *Conn) releaseOneCaller() {
	var released []*pipeline.Detainable
	c.Queue.ReleaseWhile(func(d pipeline.Detained) bool {
		repeated := slices.Contains(released, d.Read)
		released = append(released, d.Read)
		return !repeated
	})
}

// noteIfStillMissed keeps a read from going round for ever on a key that exists, but lacks its field or is of another
// type. It takes two tries, since the key may only have been deleted again.
func (c *Conn) noteIfStillMissed(read *leasedRead) {
	l := c.leasing
	first, reply := c.Queue.FirstDetained()
	if l.waiter.Waited() || first.Read != &read.Detainable || !slices.Contains(l.awaited(read, reply), l.waiter.Key) {
		l.futile = 0
		return
	}
	l.futile++
	if l.futile == 2 {
		l.futile = 0
		l.leases.NoteAbsent(l.waiter, read.hash)
	}
}

// readAgain gives the detained reads fresh replies, and waits for them.
func (c *Conn) readAgain() {
	l := c.leasing
	c.readingAgain = true
	for _, read := range l.reads {
		var op pipeline.Op
		op.Set(c.Redis, read.spec, resp.Parse(read.frame))
		c.Queue.Detain(pipeline.Detention{Read: &read.Detainable, Again: true})
		c.Uncounted(func() { c.Dispatcher.Redispatch(&op) })
	}
	c.readingAgain = false
	c.Queue.Detain(pipeline.Detention{})
	c.Barrier()
	for _, key := range l.keys { // under max_stale, the miss could be served from memory for a while yet
		if state := stateOf(c.engine.detector.Find(key.DB, l.names[key.index])); state != nil && state.policy.MaxStale > 0 {
			state.clocks.Writes.Bump()
		}
	}
}

func (l *leasing) stopWaiting() {
	if l.waiter != nil {
		l.leases.Cancel(l.waiter)
		l.waiter = nil
	}
	if l.timer != nil {
		l.timer.Stop()
	}
}
