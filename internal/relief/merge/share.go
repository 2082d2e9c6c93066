package merge

// Identical calls of a script may share one reply if it writes nothing, as a limiter's does once it is
// refusing. So calls that are waiting together are sent as one EVALSHA_RO. If Redis runs that, they all take
// its reply. If not, they run as usual, so their clients' later commands must wait until they are answered.

import (
	"slices"
	"strings"

	"github.com/heatsink/heatsink/buffer"
	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/upstream"
	"github.com/heatsink/heatsink/internal/report"
)

const (
	// A try that fails costs Redis a call. Each that succeeds earns credit for those that it saves, up to
	// maxCredit. With none left, so many calls go as usual before the next try.
	maxCredit    = 100
	restWritten  = 100
	restRejected = 100_000 // for a Redis or a user that has no EVALSHA_RO
	// maxQueues bounds the different calls that wait on one key.
	maxQueues = 256
)

// sharing is guarded by its Key's lock.
type sharing struct {
	queues       map[queueID]*CallQueue // while any of their calls is unanswered
	credit, rest int
}

type queueID struct {
	lane  *upstream.Pool
	frame string
}

// CallQueue is identical calls. One round of them is in flight at a time, so they keep their order.
type CallQueue struct {
	id       queueID
	key      *Key
	identity *upstream.Pool
	spec     *command.Spec

	// Guarded by the key's lock.
	waiting  []*upstream.Request
	wanted   bool // a client is ready for those to leave
	inFlight bool
}

// WantsCall reports whether a call of a script should go to Share. It must be asked once for each.
func (k *Key) WantsCall() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.rest = max(k.rest-1, 0)
	return k.rest == 0 && len(k.queues) < maxQueues
}

// Share queues a call behind the session's earlier commands. It leaves after the next Release, which
// the caller must see to. The session's later commands must wait for its reply, unless they are identical and come here too.
func (k *Key) Share(session *upstream.Session, spec *command.Spec, request *upstream.Request) *CallQueue {
	lane := session.Via()
	session.Flush()
	request.Origin = session.ID()
	k.mu.Lock()
	defer k.mu.Unlock()
	q := k.queues[queueID{lane, string(request.Frame)}]
	if q == nil {
		q = &CallQueue{id: queueID{lane, string(request.Frame)}, key: k, identity: session.Pool(), spec: spec}
		if k.queues == nil {
			k.queues = map[queueID]*CallQueue{}
		}
		k.queues[q.id] = q
	}
	q.waiting = append(q.waiting, request)
	return q
}

// Release lets the waiting calls leave, once the round before them has been answered.
func (q *CallQueue) Release() {
	q.key.mu.Lock()
	q.wanted = len(q.waiting) > 0
	starts := q.wanted && !q.inFlight
	q.inFlight = q.inFlight || starts
	q.key.mu.Unlock()
	if starts {
		q.next()
	}
}

// next sends the next round, if one is wanted. It ends a queue that is empty.
func (q *CallQueue) next() {
	k := q.key
	k.mu.Lock()
	if len(q.waiting) == 0 {
		delete(k.queues, q.id)
	}
	var round []*upstream.Request
	if q.wanted {
		round = q.waiting[:min(len(q.waiting), buffer.MaxBatch)]
		q.waiting = q.waiting[len(round):]
	}
	q.wanted = q.wanted && len(q.waiting) > 0
	q.inFlight = len(round) > 0
	// Only a call as the client sent it proves its right.
	tries := len(round) > 1 && k.rest == 0 && k.right(q.identity, q.spec).allows(mono.Now(), k.options.MaxAge)
	k.mu.Unlock()
	switch {
	case tries && !k.merger.redis.EmitsKeyMisses(k.slot, k.options.MaxAge):
		q.tryReadOnly(round)
	case len(round) > 0:
		q.runAsUsual(round)
	}
}

func (q *CallQueue) runAsUsual(round []*upstream.Request) {
	q.key.merger.routes[report.Passed].Add(uint64(len(round)))
	q.key.options.Meter.Send(len(round) * q.spec.Cost())
	last := round[len(round)-1]
	to := q.key.Renewing(q.identity, q.spec, last.To)
	last.To = upstream.ReceiverFunc(func(reply upstream.Reply) {
		to.Receive(reply)
		q.next()
	})
	q.id.lane.SendAll(round)
}

func (q *CallQueue) tryReadOnly(round []*upstream.Request) {
	first := round[0]
	args := slices.Clone(resp.Parse(first.Frame).Args)
	args[0] = []byte(strings.TrimSuffix(q.spec.Name, "_ro") + "_ro")
	try := &upstream.Request{Frame: resp.AppendCommand(nil, args...), Slot: first.Slot, Keys: first.Keys, Script: true}
	try.To = upstream.ReceiverFunc(func(reply upstream.Reply) {
		if !reply.Failed {
			q.key.noteTry(reply.Frame, len(round)-1)
		}
		if !reply.Failed && resp.IsError(reply.Frame) {
			q.runAsUsual(round)
			return
		}
		q.key.merger.routes[report.Passed].Add(1)
		q.key.merger.routes[report.Shared].Add(uint64(len(round) - 1))
		for _, request := range round {
			request.To.Receive(reply)
		}
		q.next()
	})
	q.key.options.Meter.Send(q.spec.Cost())
	q.id.lane.Send(try)
}

func (k *Key) noteTry(reply []byte, saved int) {
	k.mu.Lock()
	defer k.mu.Unlock()
	switch {
	case !resp.IsError(reply):
		k.credit = min(k.credit+saved, maxCredit)
		k.savedAt = mono.Now()
	case upstream.IsRefusal(reply):
		k.rest = restRejected
	case k.credit > 0:
		k.credit--
	default:
		k.rest = restWritten
	}
}
