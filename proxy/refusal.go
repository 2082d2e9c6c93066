package proxy

// A command that Redis refuses must have no effect. Once it has been refused, what it began
// is cancelled. But while it is in flight it keeps others from the cache, and it may have
// forced a fold, so a stream of them would undo all relief. So a command like one that was
// lately refused gets a dry run first.

import (
	"bytes"
	"slices"
	"sync/atomic"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/upstream"
)

// maxRefusals bounds the refusals that are remembered. Past it, the oldest is forgotten.
const maxRefusals = 1024

// attempt is a command's name, sent by an identity.
type attempt struct {
	pool *upstream.Pool
	spec *command.Spec
}

// refusals are the attempts that disturbed a hot key, and that Redis then refused.
type refusals struct {
	attempts *lru.Cache[attempt, struct{}]
	any      atomic.Bool // spares most proxies the lookup
}

func newRefusals() *refusals {
	attempts, _ := lru.New[attempt, struct{}](maxRefusals) // fails only for a size below 1
	return &refusals{attempts: attempts}
}

func (r *refusals) add(a attempt) {
	r.attempts.Add(a, struct{}{})
	r.any.Store(true)
}

func (r *refusals) has(a attempt) bool { return r.any.Load() && r.attempts.Contains(a) }

// disturbs reports whether preparing for a command can cost other clients their relief.
func (r *request) disturbs() bool {
	if r.spec.Is(command.WritesAll) || r.spec.Is(command.ChangesRights) || r.spec.Is(command.ReadsUnnamed) {
		return true
	}
	return slices.ContainsFunc(r.keys, func(key *hotKey) bool {
		state := stateOf(key)
		return state != nil && (state.kept || r.spec.Is(command.Writes))
	})
}

// refusedAgain returns Redis's refusal of a command like one that it has lately refused, or nil.
func (c *client) refusedAgain(r *request) (refusal []byte) {
	tried := attempt{c.session.Pool(), r.spec}
	if !c.proxy.refusals.has(tried) || c.session.Pinned() {
		return nil
	}
	c.barrier()
	verdict, refusal := c.proxy.redis.DryRun(c.session.Identity(), c.slotOf(r), r.Command)
	if verdict != upstream.Refused {
		c.proxy.refusals.attempts.Remove(tried)
	}
	return refusal
}

// wasRefused reports whether Redis turned the command, or the whole transaction, away unrun.
func (call *call) wasRefused(reply upstream.Reply) bool {
	if len(call.writing) == 0 && call.disturbed == (attempt{}) {
		return false
	}
	last := reply.Frame
	if call.request.Extra > 0 {
		for frame := range resp.All(reply.Frame) {
			last = frame
		}
	}
	switch {
	case len(last) == 0:
		return false
	case call.request.Extra > 0 && resp.HasError(last, "EXECABORT"):
		return true
	case call.request.Script:
		// A script can write and then return any error. Only these words are Redis's own.
		return resp.HasError(last, "NOPERM") && bytes.Contains(last, []byte(" permissions to "))
	}
	return upstream.IsRefusal(last)
}
