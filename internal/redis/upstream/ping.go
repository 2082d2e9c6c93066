package upstream

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

const (
	// pingEvery bounds how often a shard that gives no other replies is asked.
	pingEvery = time.Second
	// pingPatience is how long PingQuiet waits.
	pingPatience = 250 * time.Millisecond
)

// pings is what a Shard knows of its own.
type pings struct {
	refused atomic.Bool // for heatsink's own password

	mu      sync.Mutex
	replies uint64    // of all kinds, when it was last looked at
	lastAt  mono.Time // of that look
	sentAt  mono.Time // of the PING that is unanswered, or 0
}

// PingQuiet asks the shards that have given no reply lately, since nothing else would show that they are gone. It
// is for when someone is watching, so that a fleet at rest sends nothing. Stats has the outcome.
func (r *Redis) PingQuiet() {
	var answers []chan struct{}
	for _, shard := range r.Shards() {
		due := shard.claimPing()
		if !due {
			continue
		}
		answered := make(chan struct{})
		answers = append(answers, answered)
		r.AdminPool(0).connTo(shard).Send(&Request{Frame: pingFrame, To: ReceiverFunc(func(reply Reply) {
			shard.pings.refused.Store(resp.HasError(reply.Frame, "WRONGPASS"))
			shard.endPing()
			close(answered)
		})})
	}
	deadline := time.After(pingPatience)
	for _, answered := range answers {
		select {
		case <-answered:
		case <-deadline:
			return
		}
	}
}

func (s *Shard) claimPing() (due bool) {
	p := &s.pings
	p.mu.Lock()
	defer p.mu.Unlock()
	now := mono.Now()
	if p.sentAt != 0 || now.Sub(p.lastAt) < pingEvery {
		return false
	}
	// After a long time, replies say nothing of the present.
	replies := s.latency.Counts().Count
	due = replies == p.replies || now.Sub(p.lastAt) > 3*pingEvery || p.refused.Load()
	p.replies = replies
	p.lastAt = now
	if due {
		p.sentAt = now
		p.replies++
	}
	return due
}

func (s *Shard) endPing() {
	s.pings.mu.Lock()
	defer s.pings.mu.Unlock()
	s.pings.sentAt = 0
}

// silence returns how long a PING has gone unanswered, or 0.
func (s *Shard) silence() time.Duration {
	s.pings.mu.Lock()
	defer s.pings.mu.Unlock()
	if s.pings.sentAt == 0 {
		return 0
	}
	return mono.Now().Sub(s.pings.sentAt)
}
