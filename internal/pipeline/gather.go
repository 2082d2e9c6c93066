package pipeline

import (
	"slices"

	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/upstream"
	"github.com/heatsink/heatsink/internal/report"
)

// Gather puts together the replies to a command that has been cut into parts, such as an MGET
// over several slots. Each part is routed as a command of its own.
type Gather struct {
	// Parts is how many there are.
	Parts int
	// Join makes the client's reply from theirs.
	Join func([]upstream.Reply) []byte

	// Guarded by the queue.
	frames  []byte // the latest replies, which share one allocation
	replies []upstream.Reply
	bytes   int

	// For the connection's goroutine.
	counted int
	route   report.Route
}

// Gathering gives g the replies to the commands that route sends or answers.
func (q *Queue) Gathering(g *Gather, route func()) {
	q.mu.Lock()
	q.next.gather = g
	q.mu.Unlock()

	route()

	q.mu.Lock()
	defer q.mu.Unlock()
	q.next.gather = nil
	if q.late != nil {
		q.append(q.late, treatment{})
		q.late = nil
	}
}

// Gather returns the one that the command being routed is a part of, or nil.
func (q *Queue) Gather() *Gather { return q.next.gather }

// gather takes the next part's reply, and passes on the client's once it has them all.
func (q *Queue) gather(t treatment, frame []byte) {
	g := t.gather
	memory := q.unread.quota
	// Joining them takes as much again, and more while the joined reply grows.
	if int64(g.bytes+len(frame)) > memory.Largest()/3 {
		frame = resp.Refusal("the command has run, but its reply doesn't fit in " + memory.Setting())
	}
	g.bytes += len(frame)
	q.unread.add(len(frame))
	g.keep(frame)
	if len(g.replies) == g.Parts {
		q.unread.add(-g.bytes)
		q.pass(g.Join(g.replies), t.detention)
	}
}

func (g *Gather) keep(frame []byte) {
	if cap(g.frames)-len(g.frames) < len(frame) {
		g.frames = make([]byte, 0, max(len(frame), keptBytes))
	}
	g.frames = append(g.frames, frame...)
	kept := slices.Clip(g.frames[len(g.frames)-len(frame):])
	g.replies = slices.Grow(g.replies, g.Parts-len(g.replies))
	g.replies = append(g.replies, upstream.Reply{Frame: kept})
}

// CountIn is Count for a command that was routed earlier, as a part of g if that isn't nil. The
// parts count as one command, which stayed away from Redis only if they all did, for one reason.
func (c *Conn) CountIn(g *Gather, route report.Route) {
	if g == nil {
		c.routes[route]++
		return
	}
	spared := route == report.Cached || route == report.Shared || route == report.Limited
	if !spared || g.counted > 0 && route != g.route {
		route = report.Passed
	}
	g.route = route
	g.counted++
	if g.counted == g.Parts {
		c.routes[route]++
	}
}
