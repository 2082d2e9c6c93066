package salt

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"sync/atomic"

	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/internal/base/mono"
)

// retryAfter is how many fold intervals auto waits before it tries again to salt a key that has an expiry
// or a hold.
const retryAfter = 10

// flusher decides when a key is folded, widened and retired.
type flusher struct {
	key      *Key
	layout   *layout
	settings config.Salt
	fixed    int // the rule's width, or 0 for auto

	because  atomic.Pointer[string] // why the key isn't salted
	surveyed atomic.Bool            // it has looked for parts that other sidecars have made

	nextLook mono.Time
	nextTry  mono.Time // at salting it, under auto
	failure  error     // of the last review
	refused  bool      // the last review couldn't salt the key, so the next needn't hurry
	counts   foldCounts
	turn     uint64    // Key.turn at the last review
	rate     float64   // the fleet's writes a second
	busyAt   mono.Time // when the rate last called for parts
	cooled   bool
}

func newFlusher(k *Key, settings config.Salt, width int) *flusher {
	f := &flusher{key: k, layout: k.layout, settings: settings, fixed: max(width, 0)}
	k.gaps.since = k.state.Now()
	f.setRefused(false)
	f.explain("its layout hasn't been read yet")
	return f
}

func (f *flusher) explain(because string) { f.because.Store(&because) }

// setRefused records whether the last review failed to salt the key. It also sets how many writes wake the
// flusher early: enough to show that the key needs its full width, or 0 for never.
func (f *flusher) setRefused(refused bool) {
	wakeAt := max(int64(float64(f.settings.RatePerPart*f.widest())*ratePeriod.Seconds()), fewestWrites)
	f.refused = refused
	if refused {
		wakeAt = 0
	} else if f.fixed > 0 {
		wakeAt = 1
	}
	f.key.gaps.wakeAt.Store(wakeAt)
}

// Dirty implements counter.Flusher. Other sidecars may have added to any part.
func (f *flusher) Dirty() bool { return f.key.Width() > 0 || !f.surveyed.Load() }

// Fold implements counter.Flusher.
func (f *flusher) Fold(ctx context.Context) error {
	if !f.surveyed.Load() {
		f.survey(ctx)
	}
	if f.key.Width() == 0 {
		return nil
	}
	// A write such as GETDEL mustn't leave behind what is on its way to a part.
	if !f.key.state.Clocks.Overwrites.Stamp().Quiet() {
		if err := f.key.writing.Acquire(ctx, allWrites); err != nil {
			return err
		}
		f.key.writing.Release(allWrites)
	}
	return f.layout.fold(ctx)
}

// survey is for a command that comes before the first review. If it fails, that review reports why.
func (f *flusher) survey(ctx context.Context) {
	defer f.surveyed.Store(true)
	f.busyAt = f.key.state.Now()
	if listed, _ := f.layout.mayListParts(ctx); listed {
		_ = f.layout.look(ctx)
	}
}

// Finish implements counter.Flusher. The parts stay, for the other sidecars.
func (*flusher) Finish(context.Context, error) {}

// Tick implements counter.Flusher.
func (f *flusher) Tick(ctx context.Context, hot bool) (done bool, err error) {
	now := f.key.state.Now()
	salted := f.key.Width() > 0
	rate, measured := f.key.gaps.take(now)
	if measured && !salted {
		f.rate = rate
	}
	if !hot && !f.cooled { // measure afresh, to see whether anyone else still writes
		f.key.open.Store(false)
		f.counts = foldCounts{}
		f.nextLook = now
	}
	f.cooled = !hot
	if f.cooled && !salted {
		return true, nil
	}
	if urgent := !salted && !f.refused && f.wantedWidth() > 1; urgent || now >= f.nextLook {
		interval := f.settings.FoldInterval
		f.nextLook = now.Add(interval*3/4 + rand.N(interval/2))
		f.failure = f.review(ctx, now)
		f.surveyed.Store(true)
		f.setRefused(f.key.Width() == 0 && f.wantedWidth() > 1)
		f.key.open.Store(hot && f.key.Width() > 0 && !f.layout.records.Hold && !f.layout.records.Expires)
	}
	return f.key.Width() == 0, f.failure
}

// review reads the layout, and does what it and the rate call for.
func (f *flusher) review(ctx context.Context, now mono.Time) error {
	l := f.layout
	wasSalted := f.key.Width() > 0
	if !wasSalted && f.leavesPlain(now) {
		// Another sidecar may salt it even so, and then reads here must wait for folds.
		if listed, err := l.mayListParts(ctx); !listed {
			f.explain(f.whyPlain())
			return err
		}
	}
	if err := l.look(ctx); err != nil {
		return err
	}
	if !wasSalted {
		f.counts = foldCounts{}
		f.busyAt = now
	}
	if f.key.Width() == 0 {
		if wasSalted { // another sidecar has retired it, so the rate is out of date
			f.rate = 0
		}
		return f.begin(ctx, now)
	}

	if l.records.Now.Sub(l.records.FoldedAt) >= f.settings.FoldInterval*2/3 { // skip the fold if another sidecar has just made one
		if err := l.fold(ctx); err != nil {
			return err
		}
	}
	rate, measured := f.counts.take(l.records, f.settings.FoldInterval/2)
	if measured {
		f.rate = rate
	}
	busy := f.busy()
	if busy {
		f.busyAt = now
	}
	switch leaving := f.cooled && measured; {
	case l.broken(), f.cooled && f.key.unwanted.Load(), leaving && !busy, now.Sub(f.busyAt) >= f.settings.Cooldown:
		f.rate = 0
		return f.retire(ctx)
	case leaving:
		err := l.fold(ctx)
		if err == nil {
			l.forget()
		}
		return err
	case !f.cooled && f.wantedWidth() > f.key.Width():
		return l.widen(ctx, f.wantedWidth())
	}
	return nil
}

// retire takes a retirement one step further. While it is only waiting for replicas, it returns the
// previous review's error, so that the status doesn't change.
func (f *flusher) retire(ctx context.Context) error {
	err := f.layout.retireWithin(ctx, f.settings.Cooldown, replicaWait)
	if errors.Is(err, errPostponed) {
		return f.failure
	}
	return err
}

// leavesPlain reports whether auto has no cause to try salting a plain key now.
func (f *flusher) leavesPlain(now mono.Time) bool {
	return f.fixed == 0 && (f.wantedWidth() < 2 || now < f.nextTry)
}

// whyPlain says why the key isn't salted, by the rate and the layout as last read.
func (f *flusher) whyPlain() string {
	switch records := f.layout.records; {
	case f.fixed == 0 && len(f.key.state.Redis.Shards()) == 1:
		return "there is only one shard"
	case f.fixed == 0 && f.wantedWidth() < 2:
		return "its writes are within salt.rate_per_part"
	case records.Expires:
		return "the key has an expiry"
	case records.Hold:
		return "it was retired less than salt.cooldown ago"
	}
	return "the key isn't an integer, or was just written in another way"
}

// begin salts a plain key, or notes why not.
func (f *flusher) begin(ctx context.Context, now mono.Time) error {
	f.explain(f.whyPlain())
	switch records := f.layout.records; {
	case records.Expires || records.Hold:
		f.nextTry = now.Add(retryAfter * f.settings.FoldInterval)
	case f.wantedWidth() > 1 && !f.cooled:
		return f.layout.widen(ctx, f.wantedWidth())
	}
	return nil
}

// widest keeps auto from putting two parts on a shard, which would do the same work
// for both as for one.
func (f *flusher) widest() int {
	return min(f.settings.MaxWidth, len(f.key.state.Redis.Shards()))
}

func (f *flusher) wantedWidth() int {
	if f.fixed == 0 {
		return int(min(math.Ceil(f.rate/float64(f.settings.RatePerPart)), float64(f.widest())))
	}
	if f.rate > 0 || f.key.gaps.active() {
		return f.fixed
	}
	return 0
}

// busy reports whether a salted key still earns its parts.
func (f *flusher) busy() bool {
	if f.fixed == 0 {
		return 2*f.rate >= float64(f.settings.RatePerPart)
	}
	// The fleet's count moves only every countEvery writes, so also check whether this process has written
	// at all.
	previous := f.turn
	f.turn = f.key.turn.Load()
	return f.rate > 0 || f.turn != previous
}
