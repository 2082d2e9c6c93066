package lease

import (
	"slices"
	"time"

	"github.com/heatsink/heatsink/internal/base/guard"
	"github.com/heatsink/heatsink/internal/base/mono"
)

// review has the key's lease ended, if there is one and the key has been filled. It needs the lock, as does start.
func (l *Leases) review(key Key, r *record, filled bool) {
	if !r.leased && !r.tending {
		return
	}
	r.found = true
	r.filled = r.filled || filled
	l.start(key, r)
	select {
	case r.stir <- struct{}{}:
	default:
	}
}

// start reports whether the record has its goroutine.
func (l *Leases) start(key Key, r *record) (started bool) {
	if r.tending || l.tending == maxTending || l.ctx.Err() != nil {
		return r.tending
	}
	r.tending = true
	l.tending++
	l.running.Go(func() { l.tend(key, r) })
	return true
}

// tend looks at Redis until nobody is waiting.
func (l *Leases) tend(key Key, r *record) {
	began := mono.Now()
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
		waiting := l.conclude(r, look, verdict)
		if waiting {
			select {
			case <-time.After(min(max(mono.Now().Sub(began)/8, minPoll), maxPoll)):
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
	if len(r.waiters) == 0 && (!r.leased || !r.found) || l.ctx.Err() != nil {
		r.tending = false
		r.found = false
		r.filled = false
		l.tending--
		return nil
	}
	next := newLook(l.redis, key, len(r.waiters))
	next.leased = r.leased
	next.filled = r.filled
	r.found = false
	r.filled = false
	return next
}

// conclude hands out a look's verdict, and reports whether some who went by it are still waiting.
func (l *Leases) conclude(r *record, look *look, verdict Verdict) (waiting bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	r.leased = look.leased
	r.expiresAt = look.expiresAt
	switch verdict {
	case Granted:
		l.stats.Granted++
	case Filled:
		r.passUntil = 0
	case Unleased:
		r.passUntil = mono.Now().Add(unleasedFor)
	}

	// Only those who missed before the look can go by it.
	covered := slices.DeleteFunc(slices.Clone(r.waiters[:look.waiters]), func(w *Waiter) bool { return w.wake == nil })
	told := covered
	switch {
	case verdict == Pending, verdict == Granted && len(covered) < look.waiters: // one has taken the miss already
		told = nil
	case verdict == Granted:
		told = covered[:1]
	case verdict == Filled:
		l.stats.Refilled += uint64(len(told))
	}
	for _, w := range told {
		w.verdict.Store(uint32(verdict))
		w.wake()
	}
	r.waiters = slices.Concat(covered[len(told):], r.waiters[look.waiters:])
	return len(covered) > len(told)
}

func (l *Leases) noteFailure(err error) {
	l.mu.Lock()
	l.stats.Failures++
	l.mu.Unlock()
	l.warn.Do(func() {
		l.log.Warn("can't take a lease, so misses are answered at once; heatsink doctor checks the rights that leases need", "error", err)
	})
}
