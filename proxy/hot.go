package proxy

import (
	"sync/atomic"

	"github.com/heatsink/heatsink/buffer"
	"github.com/heatsink/heatsink/cache"
	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/hotkey"
	"github.com/heatsink/heatsink/internal/base/epoch"
	"github.com/heatsink/heatsink/internal/relief/ledger"
	"github.com/heatsink/heatsink/internal/relief/salt"
)

type hotKey = hotkey.Key[hotState]

// hotState composes the mechanisms for one key, from when it turns hot until it
// has cooled and none of them needs it. One that the policy rules out is nil.
type hotState struct {
	settings *config.Config // that it was made under
	policy   config.Policy
	book     *ledger.Book
	cache    *cache.Key
	counter  *buffer.Counter
	salt     *salt.Key
	kept     bool // its increments may be deferred or salted
	usage    usage

	// earlier counts the writes that began before this state did.
	earlier                    *epoch.Clock
	ripened, retired, outdated atomic.Bool
}

func stateOf(key *hotKey) *hotState {
	if key == nil {
		return nil
	}
	return key.State()
}

func (p *Proxy) admit(db int, name string, hot func() bool) *hotState {
	return p.newState(db, name, hot, p.coldWrites.of([]byte(name)))
}

func (p *Proxy) newState(db int, name string, hot func() bool, earlier *epoch.Clock) *hotState {
	settings := p.settings()
	everything, policy := &p.redis.Everything, settings.PolicyFor([]byte(name))
	s := &hotState{
		settings: settings, policy: policy, earlier: earlier,
		book: p.ledger.Book(db, name, ledger.Clocks{Writes: everything.Child(), Others: everything.Child()}),
	}
	if policy.Observe {
		return s
	}
	if policy.Reads != config.ReadsDirect {
		s.cache = p.cache.Key(db, name, policy, s.book.Clocks.Writes)
	}
	active := func() bool { return hot() && s.ripe() && !s.outdated.Load() }
	switch {
	case policy.Salt != 0:
		s.salt = salt.Keep(s.book, policy, active)
		s.counter, s.kept = buffer.Merging(s.book, s.salt), true
	case policy.Increments == config.IncrementsDeferred:
		s.counter, s.kept = buffer.Deferring(s.book, p.journal.Load(), active), true
	case policy.Increments == config.IncrementsMerged && policy.IncrementsChosen:
		s.counter = buffer.Merging(s.book, nil)
	case policy.Increments == config.IncrementsMerged:
		s.counter = buffer.MergingUnheard(s.book)
	}
	if s.kept {
		p.kept.add(s)
	}
	return s
}

// ripe reports whether the state's clocks know of every unanswered write to the key.
func (s *hotState) ripe() bool {
	if !s.ripened.Load() && s.earlier.Stamp().Quiet() {
		s.ripened.Store(true)
	}
	return s.ripened.Load()
}

// beginWrite counts a write in Clocks.Writes, unless the state is being released.
func (s *hotState) beginWrite() bool {
	writes := s.book.Clocks.Writes
	if writes.Begin(); s.retired.Load() {
		writes.End()
		return false
	}
	return true
}

// release gives up the state of a key that has cooled, if nothing needs it. No
// write may be in flight, because the key's next state wouldn't know of it.
func (p *Proxy) release(s *hotState) bool {
	s.retired.Store(true)
	if !s.book.Clocks.Writes.Stamp().Quiet() || s.kept && !s.book.Release() {
		s.retired.Store(false)
		return false
	}
	s.book.Clocks.Writes.Begin() // for good, in case a read still holds the state
	p.forget(s)
	return true
}

// forget drops what the proxy holds for a state that has been retired.
func (p *Proxy) forget(s *hotState) {
	p.kept.remove(s)
	if s.cache != nil {
		s.cache.Close()
	}
}
