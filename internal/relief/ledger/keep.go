package ledger

import (
	"context"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/heatsink/heatsink/internal/base/mono"
)

// retryPause is the time between tries at a fold that something is waiting for.
const retryPause = 50 * time.Millisecond

// Keeper decides what a book's sources are, and when they are folded. Apart from
// Owes, its methods are called one at a time.
type Keeper interface {
	// Owes reports whether a command on the key has to wait for a fold.
	Owes() bool
	// Fold brings the key up to date with every source.
	Fold(ctx context.Context) error
	// Tend does what is due. Once the key has cooled, it reports whether the book
	// may be forgotten.
	Tend(ctx context.Context, hot bool) (done bool, err error)
	// Finish follows the last fold before the process stops, which gave err.
	Finish(ctx context.Context, err error)
}

// keeping is the part of a Book that runs its Keeper.
type keeping struct {
	keeper   Keeper
	interval time.Duration
	wake     chan struct{}

	turn      *semaphore.Weighted
	settledAt mono.Time // when the last fold for Settle began; guarded by turn

	stateMu        sync.Mutex
	idle, released bool
	problem        error
}

func newKeeping() keeping {
	return keeping{turn: semaphore.NewWeighted(1), wake: make(chan struct{}, 1)}
}

// Keep starts the goroutine that calls keeper.Tend each period. interval is the
// time between folds.
func (b *Book) Keep(keeper Keeper, interval, period time.Duration, hot func() bool) {
	b.keeper, b.interval = keeper, interval
	b.Ledger.keepers.Go(func() {
		ticker := time.NewTicker(period)
		defer ticker.Stop()
		for {
			select {
			case <-b.Ledger.stop:
				b.finish()
				return
			case <-ticker.C:
			case <-b.wake:
			}
			if released := b.tend(hot()); released {
				return
			}
		}
	})
}

// Wake has the keeper tend the book without waiting for its period.
func (b *Book) Wake() {
	select {
	case b.wake <- struct{}{}:
	default:
	}
}

func (b *Book) tend(hot bool) (released bool) {
	b.stateMu.Lock()
	b.idle = b.idle && !hot
	idle, released := b.idle, b.released
	b.stateMu.Unlock()
	if idle || released {
		return released
	}

	ctx, cancel := b.deadline()
	defer cancel()
	if b.turn.Acquire(ctx, 1) != nil {
		return false
	}
	defer b.turn.Release(1)
	done, err := b.keeper.Tend(ctx, hot)

	b.stateMu.Lock()
	defer b.stateMu.Unlock()
	if err != nil && b.problem == nil {
		b.Ledger.Log.Warn("can't keep a counter's records", "key", b.Ledger.Config().ShowKey(b.Key), "db", b.DB, "error", err)
	}
	b.idle, b.problem = done && !hot, err
	return false
}

// Problem returns the error from the last time that the book was tended.
func (b *Book) Problem() error {
	b.stateMu.Lock()
	defer b.stateMu.Unlock()
	return b.problem
}

// Release stops keeping the book, if its key has cooled and nothing is left to do.
func (b *Book) Release() bool {
	b.stateMu.Lock()
	defer b.stateMu.Unlock()
	b.released = b.idle
	return b.released
}

// Owes reports whether Settle has anything to wait for.
func (b *Book) Owes() bool { return b.keeper.Owes() }

// Settle returns once the key holds every increment acknowledged before the call,
// or with an error after patience. Callers that overlap share a fold.
func (b *Book) Settle(patience time.Duration) error {
	asked := mono.Now()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	err := context.DeadlineExceeded
	for b.turn.Acquire(ctx, 1) == nil {
		failure := b.foldUnlessSince(ctx, asked)
		b.turn.Release(1)
		if failure == nil {
			return nil
		}
		if ctx.Err() == nil {
			err = failure
		}
		select {
		case <-ctx.Done():
		case <-time.After(retryPause):
		}
	}
	return fmt.Errorf("the key's pending increments couldn't be added to it within redis.timeout: %w", err)
}

func (b *Book) foldUnlessSince(ctx context.Context, asked mono.Time) error {
	began := mono.Now()
	if b.settledAt > asked || !b.keeper.Owes() {
		return nil
	}
	if err := b.keeper.Fold(ctx); err != nil {
		return err
	}
	b.settledAt = began
	return nil
}

func (b *Book) finish() {
	err := b.Settle(b.Ledger.Redis.Timeout())
	if err != nil {
		b.Ledger.unfinished.Add(1)
		b.Ledger.Log.Error("the last fold failed", "key", b.Ledger.Config().ShowKey(b.Key), "db", b.DB, "error", err)
	}
	ctx, cancel := b.deadline()
	defer cancel()
	b.keeper.Finish(ctx, err)
}

func (b *Book) deadline() (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.Background(), b.Ledger.Redis.Timeout())
}
