package upstream

import (
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/heatsink/heatsink/internal/epoch"
	"github.com/heatsink/heatsink/internal/mono"
	"github.com/heatsink/heatsink/internal/resp"
)

// hedgeAfter is how long RunOnAny gives one shard before it turns to the rest.
const hedgeAfter = 50 * time.Millisecond

var pingFrame = resp.Frame("PING")

// Leave is a moment at which Redis was asked whether it allows something. The
// zero Leave has lapsed.
type Leave struct {
	at     mono.Time
	rights epoch.Stamp
}

// Asking returns the Leave for a question that is about to be sent.
func (r *Redis) Asking() Leave { return Leave{mono.Now(), r.Everything.Stamp()} }

// Holds reports whether an answer is younger than maxAge and than any known
// change of rights.
func (r *Redis) Holds(l Leave, maxAge time.Duration) bool {
	return mono.Now().Sub(l.at) < maxAge && r.Everything.Unchanged(l.rights)
}

// admission is what Redis last said to a new connection that sent no AUTH.
type admission struct {
	asking singleflight.Group

	mu      sync.Mutex
	asked   Leave
	refusal []byte
}

// Admission returns nil if, within maxAge, Redis has served a new connection that
// sent no AUTH. Otherwise it returns the error that such a one gets.
func (r *Redis) Admission(maxAge time.Duration) (refusal []byte) {
	a := &r.admission
	a.mu.Lock()
	asked, refusal := a.asked, a.refusal
	a.mu.Unlock()
	if r.Holds(asked, maxAge) {
		return refusal
	}
	answer, _, _ := a.asking.Do("", func() (any, error) {
		asked, reply := r.Asking(), r.Ask(Identity{}, pingFrame)
		var refusal []byte
		if reply.Failed || turnsAway(reply.Frame) {
			refusal = reply.Frame
		}
		if refusal == nil || resp.HasError(refusal, "NOAUTH") {
			a.mu.Lock()
			defer a.mu.Unlock()
			a.asked, a.refusal = asked, refusal
		}
		return refusal, nil
	})
	return answer.([]byte)
}

// unwelcome begins what Redis says to a connection that it is about to close.
var unwelcome = []string{"DENIED", "ERR max number of clients"}

func turnsAway(reply []byte) bool {
	return resp.HasError(reply, "NOAUTH") || resp.HasError(reply, unwelcome...)
}

// Ask runs a command that changes nothing but its connection, on a new one.
func (r *Redis) Ask(identity Identity, frame []byte) Reply {
	pool := r.Aside(identity)
	defer pool.Close()
	reply := pool.RunOnAny(&Request{Frame: frame})
	reply.Failed = reply.Failed || resp.HasError(reply.Frame, unwelcome...)
	return reply
}

// RunOnAny runs harmless commands on whichever shard answers first, and waits.
func (p *Pool) RunOnAny(r *Request) (reply Reply) {
	layout := p.redis.layout.Load()
	if layout.unknown != nil {
		return Reply{Frame: layout.unknown, Failed: true}
	}
	replies := make(Await, len(layout.shards))
	first := layout.anyShard()
	p.link(first).Send(r.again(replies))
	unanswered := len(layout.shards)
	select {
	case reply = <-replies:
		if unanswered--; !reply.Failed {
			return reply
		}
	case <-time.After(hedgeAfter):
	}
	for _, shard := range layout.shards {
		if shard != first {
			p.link(shard).Send(r.again(replies))
		}
	}
	for range unanswered {
		if reply = <-replies; !reply.Failed {
			break
		}
	}
	return reply
}
