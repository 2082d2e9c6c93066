package pace

// A client that loops on a key sends nothing until it has its reply, so waiting would only slow it. Nothing but
// a trial tells it from a stream of independent callers. So a wait costs its length in credit, each arrival
// that joins one earns some, and without any, the key waits for a hundredth of the time.

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/internal/base/mono"
)

const (
	// In units of pacing.max_wait: what joining a wait earns, and the most that can be saved up.
	earned, maxCredit = 2, 8
	// trialShare is the inverse of the time that a key may spend waiting in vain.
	trialShare = 100
	// onePipeline is how far apart a client's writes may be, if it doesn't wait for replies between them.
	onePipeline = time.Millisecond
)

// Gate paces one key.
type Gate struct {
	pacer *Pacer
	fixed time.Duration // or 0
	waits recentWaits

	mu       sync.Mutex
	credit   time.Duration
	seenAt   mono.Time
	triedGap time.Duration
	// The latest wait, and the client that began it.
	from, until mono.Time
	opener      uint64
}

// NewGate returns a gate whose gap is fixed, or with 0, follows its shard's load.
func (p *Pacer) NewGate(fixed time.Duration) *Gate { return &Gate{pacer: p, fixed: fixed} }

// Arrive returns when a client's commands should leave for the key's shard, or 0 for at once.
func (g *Gate) Arrive(shard *Shard, client uint64) (until mono.Time) {
	gap := g.fixed
	if gap == 0 {
		gap = time.Duration(shard.gap.Load())
	}
	if gap == 0 {
		return 0
	}
	now := mono.Now()
	until = now.Add(gap - (now.Elapsed()+g.pacer.phase)%gap)
	if g.fixed == 0 {
		admitted := g.admit(client, now, until, gap, time.Duration(shard.maxWait.Load()))
		if !admitted {
			return 0
		}
	}
	g.waits.note(now, gap)
	shard.waits.note(now, gap)
	return until
}

// admit settles the credit for an arrival, and reports whether it may wait.
func (g *Gate) admit(client uint64, now, until mono.Time, gap, maxWait time.Duration) (admitted bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	trial := gap + gap/2
	g.credit = max(g.credit, min(g.credit+now.Sub(g.seenAt)/trialShare, trial))
	g.seenAt = now
	if gap > g.triedGap+g.triedGap/2 { // it may gather what a shorter one didn't
		g.credit = max(g.credit, trial)
	}

	switch {
	case now < g.until:
		if client != g.opener || now.Sub(g.from) > onePipeline {
			g.credit = min(g.credit+earned*maxWait, maxCredit*maxWait)
		}
		return true
	case g.credit < gap:
		return false
	}
	g.credit -= max(until.Sub(now), onePipeline) // a timer is about that coarse
	g.triedGap = gap
	g.from = now
	g.until = until
	g.opener = client
	return true
}

// Wait returns the longest gap that the key has just been held to.
func (g *Gate) Wait() time.Duration { return g.waits.longest(mono.Now()) }

// recentWaits keeps the longest of about the last second, to show. A race can only blur that.
type recentWaits struct{ gap, at atomic.Int64 }

func (r *recentWaits) note(now mono.Time, gap time.Duration) {
	if int64(gap) > r.gap.Load() || r.age(now) > time.Second/2 {
		r.gap.Store(int64(gap))
		r.at.Store(int64(now))
	}
}

func (r *recentWaits) longest(now mono.Time) time.Duration {
	if r.age(now) > time.Second {
		return 0
	}
	return time.Duration(r.gap.Load()).Round(10 * time.Microsecond)
}

func (r *recentWaits) age(now mono.Time) time.Duration { return now.Sub(mono.Time(r.at.Load())) }
