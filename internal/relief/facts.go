package relief

import (
	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/internal/pipeline"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/relief/counter"
)

// facts are what a command on a hot key is known to do to its first key. Any write is taken to do the
// worst, unless they say otherwise.
type facts struct {
	spec    *command.Spec
	merging command.Merging
	// keepsNumber is set if it can't take a number near a limit in one step.
	keepsNumber bool
	// deferrer is the one that may take an increment, or nil.
	deferrer *counter.Deferrer
}

// establish fills in zero facts.
func (f *facts) establish(op *pipeline.Op, key *keyState) {
	f.spec = op.Spec
	f.merging = op.Spec.Merging(op.Args)
	switch f.merging.How {
	case command.NoMerge, command.Store, command.Repeat:
	case command.FirstStore: // which is how some limiters start a window
		start, isNumber := resp.ParseInt(op.Args[2])
		f.keepsNumber = isNumber && 0 <= start && start <= command.MaxDelta
	default:
		f.keepsNumber = true
	}
	switch {
	case !f.merging.How.Increments() || !key.buffered || key.counter.deferrers == nil:
	case f.merging.How == command.FieldSum:
		f.deferrer = key.counter.deferrers.Field(op.Args[2])
	default:
		f.deferrer = key.counter.deferrers.Own()
	}
}

// keepsCache reports whether a write only slides an expiry, so far that no cached reply could outlast it. Under
// max_stale, the key may then keep its replies.
func (f *facts) keepsCache(key *keyState) bool {
	stale := key.policy.Reads == config.ReadsCached && key.policy.MaxStale > 0
	return stale && !key.buffered && f.merging.Prolongs(key.settings.Cache.MaxAge)
}

// commutes reports whether a command can reach a deferred or salted key ahead of the increments that it lacks.
func (f *facts) commutes(key *keyState) bool {
	m := &f.merging
	lasts := !m.Absolute && key.counter.state.IsLong(m.TTL)
	switch {
	case m.How == command.KeySum, m.How == command.ReadExists, m.How == command.ReadTTL:
		return true
	case key.counter.deferrers == nil:
		return false
	case m.How == command.FirstStore:
		return f.keepsNumber && (m.TTL == 0 || lasts)
	case m.How == command.Expiry, m.How == command.FirstExpiry:
		return lasts
	case m.How == command.BoundedSum: // at its bound it leaves the expiry alone, which an estimate can't foresee
		return m.TTL == 0 || lasts && (m.IfNone || !m.Bounded)
	}
	return m.How == command.Counting || m.How == command.FieldSum
}
