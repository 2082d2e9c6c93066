package merge

import (
	"bytes"
	"slices"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/slot"
	"github.com/heatsink/heatsink/internal/redis/upstream"
)

// Some recipes send a command that no client has. Its grant comes from a probe: a harmless form of it,
// sent once a batch could have used it. Nobody waits for that. From then on, each use renews the grant.

// expiryMargin is how far ahead an EXPIREAT must be to count as one that leaves its key alive.
const expiryMargin = 10 * time.Second

var (
	multiFrame = resp.Frame("MULTI")
	execFrame  = resp.Frame("EXEC")
)

func (k *Key) probeOf(spec *command.Spec) *upstream.Request {
	switch spec {
	case multi:
		if k.lacksPing.Load() {
			return &upstream.Request{Frame: slices.Concat(multiFrame, execFrame), Extra: 1}
		}
		// A Redis 7.0 that is full refuses to queue anything, even what it would run.
		return &upstream.Request{Frame: slices.Concat(multiFrame, resp.Frame("PING"), execFrame), Extra: 2}
	case smismember:
		return &upstream.Request{Frame: resp.Frame("SMISMEMBER", k.name, "")}
	case addRest:
		return &upstream.Request{Frame: addRestFrame(k, 0), Writes: true}
	case incrBy:
		return &upstream.Request{Frame: resp.Frame("INCRBY", k.name, "probe"), Writes: true} // Redis looks at the amount last
	default:
		return &upstream.Request{Frame: resp.Frame("TIME")}
	}
}

// offers reports whether heatsink may send a command of its own for an identity, and asks if that is due.
func (k *Key) offers(identity *upstream.Pool, spec *command.Spec, now mono.Time) bool {
	k.mu.Lock()
	r := k.right(identity, spec)
	holds := r.grant.Holds(now, k.options.MaxAge)
	due := (!holds || spec == serverTime) && r.claimRenewal(now, k.options.MaxAge)
	k.mu.Unlock()
	if due {
		k.probe(identity, spec)
	}
	return holds
}

func (k *Key) probe(identity *upstream.Pool, spec *command.Spec) {
	sent := k.now()
	request := k.probeOf(spec)
	request.Slot = k.slot
	request.Keys = k.fingerprint
	request.To = upstream.ReceiverFunc(func(reply upstream.Reply) { k.noteProbed(identity, spec, sent, reply.Frame) })
	k.options.Meter.Send(1 + request.Extra)
	identity.Send(request)
}

func (k *Key) noteProbed(identity *upstream.Pool, spec *command.Spec, sent moment, reply []byte) {
	k.mu.Lock()
	defer k.mu.Unlock()
	r := k.right(identity, spec)
	switch refusal := firstError(reply); {
	case refusal == nil, spec == incrBy && resp.HasError(refusal, "ERR value is not an integer"):
		r.note(sent, true)
		r.reply = bytes.Clone(reply)
	case spec == multi && upstream.IsRefusal(refusal) && !k.lacksPing.Swap(true):
		r.nextTry = 0
	case upstream.IsRefusal(refusal):
		r.denied = &sent.grant
		r.nextTry = 0
	default:
		r.nextTry = mono.Now().Add(k.options.MaxAge)
	}
}

// isWellAhead reports whether Redis's clock is known to be far from a time since the Unix epoch.
func (k *Key) isWellAhead(identity *upstream.Pool, at time.Duration, now mono.Time) bool {
	known := k.offers(identity, serverTime, now)
	if !known {
		return false
	}
	k.mu.Lock()
	r := k.right(identity, serverTime)
	askedAt, reply := r.grant.At(), r.reply
	k.mu.Unlock()
	first, _ := resp.Cut(resp.Elements(reply))
	seconds, ok := resp.ParseInt(resp.Text(first))
	return ok && at > time.Duration(seconds)*time.Second+now.Sub(askedAt)+expiryMargin
}

// spanning is whether one transaction may have keys of any slots. A vendor's proxy can pass for one server and refuse that.
type spanning struct {
	asked, allowed atomic.Bool
}

// spansSlots never waits. The first call has Redis asked.
func (m *Merger) spansSlots() bool {
	if !m.redis.Cluster() && !m.spanning.asked.Swap(true) {
		one, other := resp.Frame("PTTL", m.redis.Names.In(0, "probe")), resp.Frame("PTTL", m.redis.Names.In(slot.Count-1, "probe"))
		m.redis.AdminPool(0).Send(&upstream.Request{
			Frame: slices.Concat(multiFrame, one, other, execFrame), Extra: 3, Slot: slot.None,
			To: upstream.ReceiverFunc(func(reply upstream.Reply) {
				m.spanning.allowed.Store(firstError(reply.Frame) == nil)
				m.spanning.asked.Store(!reply.Failed || reply.LockedOut())
			}),
		})
	}
	return m.spanning.allowed.Load()
}
