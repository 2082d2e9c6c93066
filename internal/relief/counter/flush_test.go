package counter

import (
	"context"
	"errors"
	"testing"

	"github.com/heatsink/heatsink/internal/base/guard"
)

// buggyFlusher panics in as many calls as panics says, and then works.
type buggyFlusher struct{ panics, folds int }

func (b *buggyFlusher) maybePanic() {
	if b.panics > 0 {
		b.panics--
		panic("a bug")
	}
}

func (*buggyFlusher) Dirty() bool { return true }

func (b *buggyFlusher) Fold(context.Context) error {
	b.maybePanic()
	b.folds++
	return nil
}

func (b *buggyFlusher) Tick(ctx context.Context, _ bool) (bool, error) { return false, b.Fold(ctx) }

func (*buggyFlusher) Finish(context.Context, error) { panic("a bug") }

func TestAPanicInAFlusherIsAnErrorThatPasses(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	flusher := &buggyFlusher{panics: 1}
	f.flusher = flusher

	f.Tick(true)
	if err := f.Problem(); !errors.Is(err, guard.ErrPanic) {
		t.Errorf("after a panic, the problem is %v", err)
	}
	f.Tick(true)
	if err := f.Problem(); err != nil || flusher.folds != 1 {
		t.Errorf("the next tick made %d folds, and gave %v", flusher.folds, err)
	}

	flusher.panics = 1
	if err := f.Flush(patience); err != nil || flusher.folds != 2 {
		t.Errorf("a flush that met one panic gave %v, with %d folds in all", err, flusher.folds)
	}
	f.finish()
}
