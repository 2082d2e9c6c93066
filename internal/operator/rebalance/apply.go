package rebalance

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/heatsink/heatsink/internal/report"
)

// An atomic step has up to stepSlots, and no more once it has stepKeys.
const stepSlots, stepKeys = 64, 10_000

// ErrUnfinished wraps an error that came once slots had begun to move.
var ErrUnfinished = errors.New("the plan isn't finished")

// pending is a move that is still to be made.
type pending struct {
	transfer
	slot int
	keys int64
}

// Apply makes those of a plan's moves that haven't been made, and says how it is getting on. When ctx ends, it stops after the current step.
func (c *Cluster) Apply(ctx context.Context, p *Plan, progress io.Writer) error {
	atomic, err := c.atomicMigration()
	if err != nil {
		return err
	}
	if err := c.settle(ctx, p, atomic); err != nil {
		return err
	}
	moves, err := c.remaining(p)
	if err != nil {
		return err
	}
	shownAt := time.Now()
	for len(moves) > 0 {
		if ctx.Err() != nil {
			return fmt.Errorf("%w: it was interrupted with %s to go, and none half moved", ErrUnfinished, report.Counted(len(moves), "slot"))
		}
		moved, err := c.step(moves, atomic)
		if err != nil {
			state := "which may be half moved"
			if atomic != nil {
				state = "which is whole on one shard"
			}
			return fmt.Errorf("%w: moving slot %d, %s: %w", ErrUnfinished, moves[0].slot, state, err)
		}
		moves = moves[moved:]
		if time.Since(shownAt) >= time.Second {
			fmt.Fprintf(progress, "Moved %s of %s.\n", report.Count(len(p.Moves)-len(moves)), report.Counted(len(p.Moves), "slot"))
			shownAt = time.Now()
		}
	}
	return c.refresh(context.WithoutCancel(ctx))
}

func (c *Cluster) step(moves []pending, atomic *migration) (moved int, err error) {
	first := moves[0]
	if atomic == nil {
		return 1, c.moveKeyByKey(first.slot, first.transfer)
	}
	var slots []int
	var keys int64
	for _, m := range moves {
		if m.transfer != first.transfer || len(slots) == stepSlots || keys >= stepKeys {
			break
		}
		slots = append(slots, m.slot)
		keys += m.keys
	}
	return len(slots), atomic.move(slots, first.transfer)
}

// settle sees out whatever an earlier run had begun, in either direction.
func (c *Cluster) settle(ctx context.Context, p *Plan, atomic *migration) error {
	if atomic != nil {
		for _, n := range c.primaries {
			if err := atomic.awaitIdle(ctx, n); err != nil {
				return err
			}
		}
		if err := c.refresh(ctx); err != nil {
			return err
		}
	}
	if _, err := c.remaining(p); err != nil {
		return err
	}
	err := c.refuseOpenSlots(func(s int, t transfer) bool {
		return slices.ContainsFunc(p.Moves, func(m Move) bool {
			planned := c.transferOf(p, m)
			return m.Slot == s && (t == planned || t == transfer{planned.to, planned.from})
		})
	})
	if err != nil || len(c.open) == 0 {
		return err
	}
	for s, t := range c.open {
		if err := c.moveKeyByKey(s, t); err != nil {
			return fmt.Errorf("%w: finishing slot %d: %w", ErrUnfinished, s, err)
		}
	}
	return c.refresh(ctx)
}

func (c *Cluster) refuseOpenSlots(ours func(int, transfer) bool) error {
	for _, s := range slices.Sorted(maps.Keys(c.open)) {
		if !ours(s, c.open[s]) {
			return fmt.Errorf("the Cluster is unhealthy: slot %d is half moved; finish the plan that began that, or run redis-cli --cluster fix", s)
		}
	}
	return nil
}

// transferOf follows a failover, since a shard is whichever primary its node now has.
func (c *Cluster) transferOf(p *Plan, m Move) transfer {
	return transfer{c.primaryOf[p.Shards[m.From].ID], c.primaryOf[p.Shards[m.To].ID]}
}

// remaining refuses a plan that no longer fits.
func (c *Cluster) remaining(p *Plan) (moves []pending, err error) {
	for _, m := range p.Moves {
		t := c.transferOf(p, m)
		switch owner := c.owners[m.Slot]; {
		case t.from == nil:
			return nil, fmt.Errorf("the plan no longer fits: its node at %s isn't in this Cluster", p.Shards[m.From].Addr)
		case t.to == nil:
			return nil, fmt.Errorf("the plan no longer fits: its node at %s isn't in this Cluster", p.Shards[m.To].Addr)
		case t.from == t.to && t.to.id != p.Shards[m.To].ID: // as a primary may become, once it has given away its last slot
			return nil, fmt.Errorf("the plan no longer fits: %s is now a replica of %s", p.Shards[m.To].Addr, t.to.addr)
		case owner == t.to:
		case owner == t.from:
			moves = append(moves, pending{t, m.Slot, m.Keys})
		default:
			return nil, fmt.Errorf("the plan no longer fits: slot %d has since gone to %s", m.Slot, owner.addr)
		}
	}
	return moves, nil
}

// Remaining returns how many of a plan's moves are still to be made.
func (c *Cluster) Remaining(p *Plan) (int, error) {
	moves, err := c.remaining(p)
	return len(moves), err
}
