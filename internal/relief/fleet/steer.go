package fleet

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/heatsink/heatsink/internal/base/mono"
)

// overrideUpdate is the overrides, and Redis's clock at a moment of ours.
type overrideUpdate struct {
	list []Override
	now  int64
	at   mono.Time
}

// takeOverrides puts a copy's overrides in force. It also writes back any that this sidecar has and the
// copy lacks, as after a flush. Otherwise they would be in force here, and nobody could see or clear them.
func (e *Exchange) takeOverrides(ctx context.Context, copyNumber int, text string) error {
	found, err := decode[overrides](cmp.Or(text, encode(overrides{versioned: versioned{format}})))
	if err != nil {
		return err
	}
	at := mono.Now()
	now, err := e.now(ctx, copyNumber)
	if err != nil {
		return fmt.Errorf("reading Redis's clock: %w", err)
	}
	e.overrides = merged(now, found.List, e.overrides)
	select {
	case <-e.overrideUpdate: // which hasn't been taken, and is out of date
	default:
	}
	e.overrideUpdate <- overrideUpdate{e.overrides, now, at}
	if slices.EqualFunc(e.overrides, merged(now, found.List), func(a, b Override) bool { return a.SetAt == b.SetAt }) {
		e.lastText = text
		return nil
	}
	e.lastText = "incomplete"
	return e.mergeInto(ctx, copyNumber, now, e.overrides)
}

// applyOverrides calls Steer whenever the overrides change or one expires. It has its own goroutine, so
// that they expire on time even while Redis is slow.
func (e *Exchange) applyOverrides(ctx context.Context) {
	var s overrideUpdate
	var lapse <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case s = <-e.overrideUpdate:
		case <-lapse:
		}
		now := s.now + mono.Now().Sub(s.at).Microseconds()
		list := inForce(s.list, now)
		lapse = nil
		if len(list) > 0 {
			first := slices.MinFunc(list, func(a, b Override) int { return cmp.Compare(a.Until, b.Until) })
			lapse = time.After(time.Duration(first.Until-now) * time.Microsecond)
		}
		e.Steer(list[:min(len(list), maxOverrides)])
	}
}
