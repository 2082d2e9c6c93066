// Package merge sends like commands on hot keys as one, and gives each client the reply that its own
// would have had. Commands that are all waiting may be treated as running back to back at one instant,
// so the replies are exact.
//
//		Operations ─ gather in a batch ─ plan: runs of like commands ─ steps to Redis ─ each run's recipe answers
//
//	 1. A batch gathers only while the one before it is in flight, so a lone command doesn't wait unless it is paced.
//	 2. A client's commands take effect in the order sent. See plan.go.
//	 3. Nothing is sent or answered on a right that Redis hasn't lately shown. See evidence.go.
//	 4. Nothing is sent again unless it is sure not to have run. See flight.go.
package merge

import (
	"sync/atomic"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/heatsink/heatsink/buffer"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/upstream"
	"github.com/heatsink/heatsink/internal/report"
)

// maxBatchers bounds those that are remembered. One that is forgotten finishes its batches.
const maxBatchers = 4096

// Merger holds the batches of all hot keys.
type Merger struct {
	redis    *upstream.Redis
	batchers *lru.Cache[batcherID, *buffer.Batcher[*Operation]]
	spanning spanning
	routes   [report.Routes]atomic.Uint64
}

// batcherID names the operations that gather together. On one server that is all of a lane's, so that a
// pipeline over several hot keys merges too. On a Cluster, where a migration can part any two keys, it is one key's.
type batcherID struct {
	lane *upstream.Pool
	key  *Key
}

// New returns a Merger with no batches.
func New(redis *upstream.Redis) *Merger {
	batchers, _ := lru.New[batcherID, *buffer.Batcher[*Operation]](maxBatchers) // fails only for a size below 1
	return &Merger{redis: redis, batchers: batchers}
}

// Routes returns how many operations have gone each way. That is known only once their batch has left.
func (m *Merger) Routes() (routes [report.Routes]uint64) {
	for route := range routes {
		routes[route] = m.routes[route].Load()
	}
	return routes
}

// Tick lets the batches go that have waited since the last, as one does behind a slow script.
func (m *Merger) Tick() {
	for _, batcher := range m.batchers.Values() {
		batcher.Hurry()
	}
}

// Submitter remembers a client's last batcher, which spares a pipeline the lock on them all. It must be zeroed
// after each batch of the client's commands, so that a batcher in use isn't forgotten.
type Submitter struct {
	id      batcherID
	batcher *buffer.Batcher[*Operation]
}

// Submit gets an operation to Redis, with others if it can. It returns before the reply has come, and
// reports whether the operation will wait as its Until allows.
func (m *Merger) Submit(session *upstream.Session, from *Submitter, op *Operation) (waits bool) {
	op.identity = session.Pool()
	op.client = session.ID()
	if !op.mayJoin() {
		for _, part := range op.apart() {
			m.routes[report.Passed].Add(1)
			session.Queue(m.alone(part))
		}
		return false
	}
	waits = op.mayWait()
	m.join(session, from, op, waits)
	return waits
}

func (m *Merger) join(session *upstream.Session, from *Submitter, op *Operation, patiently bool) {
	id := batcherID{lane: session.Via()}
	if m.redis.Cluster() {
		id.key = op.Commands[0].Key
	}
	if from.id != id {
		*from = Submitter{id, m.batcherFor(id)}
	}
	batcher := from.batcher
	op.refund()
	sender := session.Sender()
	op.place = batcher.Place(sender)
	if patiently {
		batcher.JoinPatiently(sender, op)
	} else {
		batcher.Join(sender, op)
	}
}

func (m *Merger) batcherFor(id batcherID) *buffer.Batcher[*Operation] {
	batcher, found := m.batchers.Get(id)
	if !found {
		batcher = m.newBatcher(id.lane)
		m.batchers.Add(id, batcher)
	}
	return batcher
}

func (m *Merger) newBatcher(lane *upstream.Pool) (batcher *buffer.Batcher[*Operation]) {
	batcher = buffer.NewBatcher(func(batch buffer.Batch[*Operation]) {
		f := &flight{merger: m, lane: lane, batcher: batcher, batch: batch}
		steps := plan(batch.Members)
		m.count(batch.Members, steps)
		lane.SendAll(f.requests(steps))
	})
	return batcher
}

// alone returns the request for an operation as its client sent it. Its reply is the next evidence.
func (m *Merger) alone(op *Operation) *upstream.Request {
	f := &flight{merger: m, batch: buffer.Batch[*Operation]{Members: []*Operation{op}, SenderID: op.client}}
	return f.requests([]*step{wholeStep(op)})[0]
}

// count notes the routes of a batch's operations. Of those that merged, as many count as passed on as
// the commands that were sent would have stood for.
func (m *Merger) count(ops []*Operation, steps []*step) {
	commands, offered, sent := 0, 0, 0
	for _, op := range ops {
		commands += 1 + op.repeats()
		offered += op.cost()
	}
	for _, s := range steps {
		sent += s.cost()
	}
	passed := min((commands*sent+offered-1)/offered, len(ops))
	m.routes[report.Passed].Add(uint64(passed))
	for _, op := range ops[:passed] {
		op.charge()
	}
	shared := 0
	for _, op := range ops[passed:] {
		if !op.Request.Writes {
			shared++
		}
	}
	m.routes[report.Shared].Add(uint64(shared))
	m.routes[report.Merged].Add(uint64(commands - passed - shared))
}

// The commands that heatsink may send in place of clients' own, or beside them.
var (
	incrBy     = command.Named("incrby")
	multi      = command.Named("multi")
	smismember = command.Named("smismember")
	serverTime = command.Named("time")
	addRest    = new(*command.Named("eval")) // rest.lua; a copy of the row keeps its grant apart from a client's EVAL
)
