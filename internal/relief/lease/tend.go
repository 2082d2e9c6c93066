package lease

// A record has a goroutine while anyone waits for its key, or its lease may have to be ended. That includes a lease
// which this sidecar has granted, since the key may be filled by someone who doesn't come this way.

import (
	"slices"
	"time"

	"github.com/heatsink/heatsink/internal/base/guard"
	"github.com/heatsink/heatsink/internal/base/mono"
)

// Between looks there is an eighth of the time waited so far, within these.
const minPoll, maxPoll = 2 * time.Millisecond, 40 * time.Millisecond

// rouse has the record's goroutine look soon, and reports whether there is one. It needs the lock.
func (l *Leases) rouse(key Key, r *record) (tended bool) {
	switch {
	case r.tending:
		select {
		case r.stir <- struct{}{}:
		default:
		}
	case l.tending < maxTending && l.ctx.Err() == nil:
		r.tending = true
		l.tending++
		l.running.Go(func() { l.tend(key, r) })
	}
	return r.tending
}

func (l *Leases) tend(key Key, r *record) {
	for {
		look := l.nextLook(key, r)
		if look == nil {
			return
		}
		var verdict Verdict
		err := guard.Run(l.log, func() (err error) {
			verdict, err = look.run()
			return err
		})
		if err != nil {
			verdict = Unleased
			l.noteFailure(err)
		}
		pause := l.conclude(r, look, verdict)
		if pause > 0 {
			select {
			case <-time.After(pause):
			case <-r.stir:
			case <-l.ctx.Done():
			}
		}
	}
}

// nextLook returns nil, and ends the tending, if there is nothing to look for.
func (l *Leases) nextLook(key Key, r *record) *look {
	l.mu.Lock()
	defer l.mu.Unlock()
	mayEnd := r.filled || r.leased && (r.found || mono.Now() < r.watchUntil)
	var next *look
	if (len(r.waiters) > 0 || mayEnd) && l.ctx.Err() == nil {
		next = newLook(l.redis, key, len(r.waiters), r.knowledge)
		next.filled = r.filled
		next.meter = l.meters.Of(key.DB, key.Name)
	} else {
		r.tending = false
		l.tending--
	}
	r.found = false
	r.filled = false
	return next
}

// conclude hands out a look's verdict, and returns how long to pause before the next.
func (l *Leases) conclude(r *record, look *look, verdict Verdict) (pause time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := mono.Now()
	r.knowledge = look.knowledge
	switch verdict {
	case Granted:
		l.stats.Granted++
		if l.tending < maxTending/2 { // the rest are kept for readers who wait
			r.watchUntil = now.Add(look.key.Term + tail/2)
		}
	case Filled:
		r.passUntil = 0
		r.watchUntil = 0
	case Unleased:
		r.passUntil = now.Add(unleasedFor)
		r.watchUntil = 0
	}

	waiting := l.tell(r, look.waiters, verdict)
	switch {
	case waiting > 0:
		return min(max(now.Sub(r.waiters[0].since)/8, minPoll), maxPoll)
	case len(r.waiters) == 0 && r.leased && now < r.watchUntil:
		return min(look.key.Term, tail) / 4
	}
	return 0
}

// tell gives a verdict to the record's first few waiters, who missed before the look began. It returns how many of them
// are still waiting.
func (l *Leases) tell(r *record, few int, verdict Verdict) (waiting int) {
	covered := slices.DeleteFunc(slices.Clone(r.waiters[:few]), func(w *Waiter) bool { return w.wake == nil })
	told := covered
	switch {
	case verdict == Pending, verdict == Granted && len(covered) < few: // one has taken the miss already
		told = nil
	case verdict == Granted:
		told = covered[:1]
	}
	for _, w := range told {
		if verdict == Filled && w.Waited() {
			l.stats.Refilled++
		}
		w.verdict.Store(uint32(verdict))
		w.wake()
	}
	rest := covered[len(told):]
	for _, w := range rest {
		w.waited.Store(true)
	}
	r.waiters = slices.Concat(rest, r.waiters[few:])
	return len(rest)
}

func (l *Leases) noteFailure(err error) {
	l.mu.Lock()
	l.stats.Failures++
	l.mu.Unlock()
	l.warn.Do(func() {
		l.log.Warn("can't take a lease, so misses are answered at once; heatsink doctor checks the rights that leases need", "error", err)
	})
}
