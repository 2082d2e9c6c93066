package relief

// A command that Redis refuses must have no effect. Once it has been refused, what it began
// is cancelled. But while it is in flight it keeps others from the cache, and it may have
// forced a fold, so a stream of them would undo all relief. So a command like one that was
// lately refused gets a dry run first.

import (
	"slices"
	"sync/atomic"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/heatsink/heatsink/internal/pipeline"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/upstream"
)

// maxRefusals bounds the refusals that are remembered. Past it, the oldest is forgotten.
const maxRefusals = 1024

// refusals are the attempts that disturbed a hot key, and that Redis then refused.
type refusals struct {
	attempts *lru.Cache[pipeline.Attempt, struct{}]
	any      atomic.Bool // spares most proxies the lookup
}

func newRefusals() *refusals {
	attempts, _ := lru.New[pipeline.Attempt, struct{}](maxRefusals) // fails only for a size below 1
	return &refusals{attempts: attempts}
}

func (r *refusals) add(attempt pipeline.Attempt) {
	r.attempts.Add(attempt, struct{}{})
	r.any.Store(true)
}

func (r *refusals) has(attempt pipeline.Attempt) bool {
	return r.any.Load() && r.attempts.Contains(attempt)
}

// disturbs reports whether readying the op's keys can cost other clients their relief.
func (op *Op) disturbs() bool {
	if op.Spec.Is(command.WritesAll | command.ChangesRights | command.ReadsUnnamed) {
		return true
	}
	return slices.ContainsFunc(op.counted, func(counted *countedKey) bool {
		key := stateOf(counted)
		return key != nil && (key.buffered || op.Spec.Is(command.Writes))
	})
}

// dryRunIfRefusedBefore returns Redis's refusal of an op like one that it has lately refused.
func (c *Conn) dryRunIfRefusedBefore(op *Op, attempt pipeline.Attempt) error {
	refusals := c.engine.refusals
	if !refusals.has(attempt) || c.Session.Pinned() {
		return nil
	}
	c.Barrier()
	verdict, refusal := c.Redis.DryRun(c.Session.Identity(), op.Slot, op.Command)
	if verdict != upstream.Refused {
		refusals.attempts.Remove(attempt)
	}
	return pipeline.Refuse(refusal)
}
