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

// keeper decides when a key is folded, widened and retired.
type keeper struct {
	key      *Key
	layout   *layout
	settings config.Salt
	fixed    int // the rule's width, or 0 for auto

	because atomic.Pointer[string] // why the key isn't salted

	nextLook mono.Time
	failure  error // of the last review
	refused  bool  // the last review couldn't salt the key, so the next needn't hurry
	counts   counts
	turn     uint64    // the key's, at the last review
	rate     float64   // the fleet's writes a second
	busyAt   mono.Time // when the rate last called for parts
	cooled   bool
}

func newKeeper(k *Key, policy config.Policy) *keeper {
	kp := &keeper{key: k, layout: k.layout, settings: k.book.Ledger.Config().Salt, fixed: max(policy.Salt, 0)}
	k.gaps.since = mono.Now()
	kp.setRefused(false)
	kp.explain("its layout hasn't been read yet")
	return kp
}

func (kp *keeper) explain(because string) { kp.because.Store(&because) }

// setRefused also says how many writes should wake the keeper before its period is
// over: as many as prove that the key needs its full width.
func (kp *keeper) setRefused(refused bool) {
	plenty := max(int64(float64(kp.settings.RatePerPart*kp.widest())*ratePeriod.Seconds()), fewestWrites)
	if kp.refused = refused; refused {
		plenty = 0
	} else if kp.fixed > 0 {
		plenty = 1
	}
	kp.key.gaps.plenty.Store(plenty)
}

// Owes implements ledger.Keeper. Other sidecars may have added to any part.
func (kp *keeper) Owes() bool { return kp.key.Width() > 0 }

// Fold implements ledger.Keeper.
func (kp *keeper) Fold(ctx context.Context) error {
	// A write such as GETDEL mustn't leave behind what is on its way to a part.
	if !kp.key.book.Clocks.Others.Stamp().Quiet() {
		if err := kp.key.writing.Acquire(ctx, allWrites); err != nil {
			return err
		}
		kp.key.writing.Release(allWrites)
	}
	return kp.layout.fold(ctx)
}

// Finish implements ledger.Keeper. The parts stay, for the other sidecars.
func (*keeper) Finish(context.Context, error) {}

// Tend implements ledger.Keeper.
func (kp *keeper) Tend(ctx context.Context, hot bool) (done bool, err error) {
	now, salted := mono.Now(), kp.key.Width() > 0
	if rate, ok := kp.key.gaps.take(now); ok && !salted {
		kp.rate = rate
	}
	if !hot && !kp.cooled { // measure afresh, to see whether anyone else still writes
		kp.key.open.Store(false)
		kp.counts, kp.nextLook = counts{}, now
	}
	if kp.cooled = !hot; kp.cooled && !salted {
		return true, nil
	}
	if urgent := !salted && !kp.refused && kp.wantedWidth() > 1; urgent || now >= kp.nextLook {
		interval := kp.settings.FoldInterval
		kp.nextLook = now.Add(interval*3/4 + rand.N(interval/2))
		kp.failure = kp.review(ctx, now)
		kp.setRefused(kp.key.Width() == 0 && kp.wantedWidth() > 1)
		kp.key.open.Store(hot && kp.key.Width() > 0 && !kp.layout.records.Hold && !kp.layout.records.Expires)
	}
	return kp.key.Width() == 0, kp.failure
}

// review reads the layout, and does what it and the rate call for.
func (kp *keeper) review(ctx context.Context, now mono.Time) error {
	l, wasSalted := kp.layout, kp.key.Width() > 0
	if err := l.look(ctx); err != nil {
		return err
	}
	if !wasSalted {
		kp.counts, kp.busyAt = counts{}, now
	}
	if kp.key.Width() == 0 {
		if wasSalted { // by another sidecar's hand, so the rate is out of date
			kp.rate = 0
		}
		return kp.begin(ctx)
	}

	if l.records.Now.Sub(l.records.FoldedAt) >= kp.settings.FoldInterval*2/3 { // or else another sidecar just has
		if err := l.fold(ctx); err != nil {
			return err
		}
	}
	rate, measured := kp.counts.take(l.records, kp.settings.FoldInterval/2)
	if measured {
		kp.rate = rate
	}
	busy := kp.busy()
	if busy {
		kp.busyAt = now
	}
	switch leaving := kp.cooled && measured; {
	case l.broken(), kp.cooled && kp.key.unwanted.Load(), leaving && !busy, now.Sub(kp.busyAt) >= kp.settings.Cooldown:
		kp.rate = 0
		return kp.retire(ctx)
	case leaving:
		err := l.fold(ctx)
		if err == nil {
			l.forget()
		}
		return err
	case !kp.cooled && kp.wantedWidth() > kp.key.Width():
		return l.widen(ctx, kp.wantedWidth())
	}
	return nil
}

// retire may take several reviews. One that only waits changes nothing, not even the last failure.
func (kp *keeper) retire(ctx context.Context) error {
	err := kp.layout.retireWithin(ctx, kp.settings.Cooldown, briefly)
	if errors.Is(err, errPostponed) {
		return kp.failure
	}
	return err
}

// begin salts a plain key, or notes why not.
func (kp *keeper) begin(ctx context.Context) error {
	switch records := kp.layout.records; {
	case kp.fixed == 0 && len(kp.key.book.Ledger.Redis.Shards()) == 1:
		kp.explain("there is only one shard")
	case records.Expires:
		kp.explain("the key has an expiry")
	case records.Hold:
		kp.explain("it was retired less than salt.cooldown ago")
	case kp.fixed == 0 && kp.wantedWidth() < 2:
		kp.explain("its writes are within salt.rate_per_part")
	default:
		kp.explain("the key isn't an integer, or was just written in another way")
		if kp.wantedWidth() > 1 && !kp.cooled {
			return kp.layout.widen(ctx, kp.wantedWidth())
		}
	}
	return nil
}

// widest keeps auto from putting two parts on a shard, which would do the same work
// for both as for one.
func (kp *keeper) widest() int {
	return min(kp.settings.MaxWidth, len(kp.key.book.Ledger.Redis.Shards()))
}

func (kp *keeper) wantedWidth() int {
	if kp.fixed == 0 {
		return int(min(math.Ceil(kp.rate/float64(kp.settings.RatePerPart)), float64(kp.widest())))
	}
	if kp.rate > 0 || kp.key.gaps.active() {
		return kp.fixed
	}
	return 0
}

// busy reports whether a salted key still earns its parts.
func (kp *keeper) busy() bool {
	if kp.fixed == 0 {
		return 2*kp.rate >= float64(kp.settings.RatePerPart)
	}
	previous := kp.turn // a trickle of our own may be too little for the count
	kp.turn = kp.key.turn.Load()
	return kp.rate > 0 || kp.turn != previous
}
