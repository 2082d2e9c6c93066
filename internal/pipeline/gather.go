package pipeline

import (
	"slices"
	"sync"

	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/sock"
	"github.com/heatsink/heatsink/internal/redis/upstream"
	"github.com/heatsink/heatsink/internal/report"
)

// Gather puts together the replies to a command that has been cut into parts, such as an MGET
// over several slots. Each part is routed as a command of its own.
type Gather struct {
	// Parts is how many there are.
	Parts int
	// Join appends the client's reply to dst.
	Join func(dst []byte, replies []upstream.Reply) []byte

	// Guarded by the queue.
	kept  *keptReplies // nil until the first comes, and after the last
	bytes int

	// For the connection's goroutine.
	counted int
	route   report.Route
}

// keptReplies are a Gather's so far. Their memory is used again, unless there was much of it.
type keptReplies struct {
	replies []upstream.Reply
	frames  []byte // the latest replies, which share one allocation
	joined  []byte
}

var keptRepliesPool = sync.Pool{New: func() any { return new(keptReplies) }}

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
	if g.kept == nil {
		g.kept = keptRepliesPool.Get().(*keptReplies)
	}
	kept := g.kept
	kept.add(frame)
	if len(kept.replies) < g.Parts {
		return
	}
	q.unread.add(-g.bytes)
	g.kept = nil
	kept.joined = g.Join(kept.joined[:0], kept.replies)
	q.pass(kept.joined, t.detention)
	if max(g.bytes, len(kept.joined)) <= sock.BufferSize {
		kept.recycle()
	}
}

func (k *keptReplies) add(frame []byte) {
	if cap(k.frames)-len(k.frames) < len(frame) {
		k.frames = make([]byte, 0, max(len(frame), keptBytes, min(2*cap(k.frames), sock.BufferSize)))
	}
	k.frames = append(k.frames, frame...)
	kept := slices.Clip(k.frames[len(k.frames)-len(frame):])
	k.replies = append(k.replies, upstream.Reply{Frame: kept})
}

func (k *keptReplies) recycle() {
	clear(k.replies)
	k.replies = k.replies[:0]
	k.frames = k.frames[:0]
	keptRepliesPool.Put(k)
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
