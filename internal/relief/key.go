package relief

import (
	"sync/atomic"

	"github.com/cespare/xxhash/v2"

	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/hotkey"
	"github.com/heatsink/heatsink/internal/base/epoch"
	"github.com/heatsink/heatsink/internal/pipeline"
	"github.com/heatsink/heatsink/internal/relief/counter"
	"github.com/heatsink/heatsink/internal/relief/merge"
	"github.com/heatsink/heatsink/internal/relief/meter"
	"github.com/heatsink/heatsink/internal/relief/pace"
	"github.com/heatsink/heatsink/internal/relief/reads"
)

// countedKey is one that the detector counts exactly: a candidate, or one that has a state.
type countedKey = hotkey.Key[keyState]

// keyState is what is kept for a key, from when it turns hot until it has cooled and its
// handlers have wound down.
type keyState struct {
	db       int
	name     string
	settings *config.Config // that it was made under
	policy   config.Policy
	clocks   counter.Clocks
	replaces *epoch.Clock // counts the writes that may have put any value in it
	usage    usage
	bit      uint64 // stands for it, and some others, in a set of keys
	*watch
	shadow *shadow // nil unless it is under observe

	handlers []Handler
	reads    *reads.Key      // the cache handler's; nil if the policy rules that out
	merge    *merge.Key      // nil only under observe
	gate     *pace.Gate      // nil if it is never paced
	counter  *counterHandler // nil unless it is buffered
	// buffered is set if its increments may be deferred or salted, so that Redis may lack some.
	buffered bool

	// prior counts the writes that began before this state did, which its own clocks don't know of.
	prior     *epoch.Clock
	priorDone atomic.Bool
	retired   atomic.Bool // it takes no more writes
	outdated  atomic.Bool // the settings now call for another
}

func stateOf(counted *countedKey) *keyState {
	if counted == nil {
		return nil
	}
	return counted.State()
}

func (e *Engine) firstKeyState(db int, name string, hot func() bool) *keyState {
	return e.newKeyState(db, name, hot, e.coldWrites.of([]byte(name)), &watch{meter: meter.Key{Totals: &e.savings}})
}

// newKeyState builds a key's handlers from its policy. A new mechanism for hot keys is added here.
func (e *Engine) newKeyState(db int, name string, hot func() bool, prior *epoch.Clock, watched *watch) *keyState {
	settings := e.Settings()
	key := &keyState{
		db: db, name: name, settings: settings, policy: settings.PolicyFor([]byte(name)),
		clocks: counter.NewClocks(&e.redis.Everything), replaces: e.redis.Everything.Child(),
		prior: prior, bit: 1 << (xxhash.Sum64String(name) % 64), watch: watched,
	}
	if key.policy.Observe {
		key.shadow = newShadow(settings, key.policy)
		return key
	}
	key.merge = e.newMergeKey(key)
	key.gate = e.newGate(key.policy)
	// The counter is first because it alone may refuse to close, and the rest must then stay open.
	if key.policy.Increments == config.IncrementsDeferred || key.policy.Salt != 0 {
		key.handlers = append(key.handlers, e.newCounterHandler(key, hot))
	}
	key.handlers = append(key.handlers, &mergeHandler{key: key})
	if key.policy.Reads != config.ReadsDirect {
		key.handlers = append(key.handlers, e.newCacheHandler(key))
	}
	return key
}

// priorWritesDone reports whether the key's own clocks know of every unanswered write to it.
func (key *keyState) priorWritesDone() bool {
	if !key.priorDone.Load() && key.prior.Stamp().Quiet() {
		key.priorDone.Store(true)
	}
	return key.priorDone.Load()
}

// beginWrite counts a call as a write in flight, unless the state is being retired.
func (key *keyState) beginWrite(call *pipeline.Call) (counted bool) {
	// Count first and look second. retire does the reverse, so one of the two sees the other.
	key.clocks.Writes.Begin()
	if key.retired.Load() {
		key.clocks.Writes.End()
		return false
	}
	call.AdoptWrite(key.clocks.Writes)
	return true
}

// beginOverwrite counts a write on the clocks that its facts don't excuse it from. op may be nil.
func (key *keyState) beginOverwrite(call *pipeline.Call, op *Op) {
	if op == nil || !op.keepsNumber {
		call.BeginWrite(key.replaces)
	}
	if key.buffered && (op == nil || !op.runsBeside(key)) {
		call.BeginWrite(key.clocks.Overwrites)
	}
}

// retire gives up the state of a key that has cooled, if nothing needs it. No
// write may be in flight, because the key's next state wouldn't know of it.
func (key *keyState) retire() (retired bool) {
	key.retired.Store(true)
	if key.clocks.Writes.Stamp().Quiet() {
		retired = key.closeHandlers()
	}
	if retired {
		key.clocks.Writes.Begin() // never ended, so that a read which still has the state finds nothing in it
	}
	key.retired.Store(retired)
	return retired
}

func (key *keyState) closeHandlers() (closed bool) {
	for _, h := range key.handlers {
		closed = h.Close()
		if !closed {
			return false
		}
	}
	return true
}
