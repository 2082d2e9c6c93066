package relief

// A paced command joins its batch as usual, but its client doesn't say that the batch may leave until the
// gate's beat. Meanwhile the client's goroutine goes back to its socket, and a timer brings it back.
//
// Replies go in order, so whatever follows a paced command on its connection would wait too. So once a client
// has anything else for Redis, its paced commands leave at once, and a cold key never waits.

import (
	"time"

	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/relief/pace"
)

// pacing is a client's wait for the beat.
type pacing struct {
	until mono.Time // 0 unless a command is waiting
	timer *time.Timer

	// These are for the batch being routed.
	hurried bool          // something in it can't wait
	keys    uint64        // the bits of the keys whose gates it has passed
	arrival *pace.Shard   // to count it on, if it has only hot keys
	spec    *command.Spec // of one of its commands
}

func (e *Engine) newGate(policy config.Policy) *pace.Gate {
	if policy.Pace == config.PaceOff {
		return nil
	}
	return e.pacer.NewGate(policy.Pace)
}

// pace comes before a command on a hot key joins a batch. It returns until when that may gather, or 0.
func (c *Conn) pace(op *Op, key *keyState) (until mono.Time) {
	p := &c.pacing
	op.paced = true
	if p.hurried || key.gate == nil { // for which detect hurries the batch
		return 0
	}
	if p.keys&key.bit != 0 {
		return p.until
	}
	p.keys |= key.bit
	p.spec = op.Spec
	p.arrival = c.engine.pacer.Owner(max(op.Slot, 0))
	if p.arrival != nil {
		until = key.gate.Arrive(p.arrival, c.ID())
	}
	switch {
	case until == 0:
		p.hurried = true
		return 0
	case p.until == 0 || until < p.until:
		p.until = until
	}
	return p.until
}

// leaveUnpaced is for a command that mustn't wait, or that goes to Redis by itself and so takes a round trip in any case.
func (c *Conn) leaveUnpaced() {
	c.pacing.hurried = true
	c.pacing.arrival = nil
}

// waitsForBeat reports whether the client's paced commands may go on gathering.
func (p *pacing) waitsForBeat() bool { return p.until != 0 && !p.hurried && mono.Now() < p.until }

// endPacing lets the paced commands go with the session's next Pause or Flush.
func (c *Conn) endPacing() {
	p := &c.pacing
	if p.until == 0 {
		return
	}
	p.until = 0
	if p.timer != nil {
		p.timer.Stop()
	}
	c.shared.release()
}

// pauseSession ends a batch, for the session.
func (c *Conn) pauseSession() {
	p := &c.pacing
	if p.waitsForBeat() || c.held != nil { // the beat may have come since those were left to wait
		c.Session.SendQueued()
		c.nudgeAt(&p.timer, p.until)
	} else {
		c.endPacing()
		c.Session.Pause()
		c.mergingOn = 0
	}
	if p.arrival != nil {
		p.arrival.Count(p.spec)
	}
	p.hurried = false
	p.keys = 0
	p.arrival = nil
}

// nudgeAt has the client's goroutine run an empty batch at a moment. It makes the timer if there is none.
func (c *Conn) nudgeAt(timer **time.Timer, moment mono.Time) {
	wait := moment.Sub(mono.Now())
	if *timer == nil {
		*timer = time.AfterFunc(wait, c.Socket.Nudge)
	} else {
		(*timer).Reset(wait)
	}
}
