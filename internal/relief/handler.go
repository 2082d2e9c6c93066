// Package relief decides what is done for each hot key, and joins the mechanisms to a client's
// connection. Every mechanism is reached through a Handler:
//
//	Detect ─ Handle: split ─ the key's own: counter, merge, cache ─ replica ─┬─ taken
//	                                                                         └─ Before: limit ─ split ─ the keys' own
//
// The split, replica and limit handlers apply to cold keys too, and exist only if a rule asks
// for them. So with no rules, a command on a cold key meets no handler at all.
package relief

import (
	"github.com/heatsink/heatsink/internal/pipeline"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/report"
)

// Handler is a mechanism, as a connection sees it. Handle and Before run on the connection's goroutine.
type Handler interface {
	// Handle answers or sends op, or else reports that it hasn't taken it.
	Handle(c *Conn, op *Op) (taken bool)
	// Before readies the keys for an op that the handler isn't taking. After an error, the op isn't sent.
	Before(c *Conn, op *Op) error
	// Status says what it is doing for its key, or why it isn't.
	Status() []Action
	// Close ends its work for a key that has cooled, or reports that it hasn't wound down yet.
	Close() (closed bool)
}

// Action is something that is done for a key, unless Withheld says why not.
type Action struct {
	Route    report.Route
	Withheld string
}

// passive is a Handler that does nothing. The others embed it for the methods that they don't need.
type passive struct{}

func (passive) Handle(*Conn, *Op) bool  { return false }
func (passive) Before(*Conn, *Op) error { return nil }
func (passive) Status() []Action        { return nil }
func (passive) Close() bool             { return true }

// Handle offers op to each mechanism in turn, and reports whether one took it.
func (c *Conn) Handle(op *Op) (taken bool) {
	rules := c.engine.rules.Load()
	taken = c.offer(rules.first, op)
	if taken || op.Oversized() || c.HoldsState() || c.readingAgain {
		return taken
	}
	taken = c.offer(op.handlers(), op)
	if taken {
		c.detectRepeats(op)
		return true
	}
	return c.offer(rules.last, op)
}

func (c *Conn) offer(handlers []Handler, op *Op) (taken bool) {
	for _, h := range handlers {
		taken = h.Handle(c, op)
		if taken {
			return true
		}
	}
	return false
}

// runBefore has each of handlers do what must come before op.
func (c *Conn) runBefore(handlers []Handler, op *Op) error {
	for _, h := range handlers {
		if err := h.Before(c, op); err != nil {
			return err
		}
	}
	return nil
}

// handlers returns those of the op's key. A script is relieved by its first key's. Of the other commands on
// several keys only MGET can be, and any one key's cache handler sees to all of it.
func (op *Op) handlers() []Handler {
	keys := op.counted
	switch {
	case len(keys) < 2 || op.Spec.Is(command.CacheableByKey):
	case op.Spec.Is(command.Lua):
		keys = keys[:1]
	default:
		return nil
	}
	for _, counted := range keys {
		key := stateOf(counted)
		if key != nil && (len(keys) == 1 || key.reads != nil) {
			return key.handlers
		}
	}
	return nil
}

var _ pipeline.Relief = (*Conn)(nil)
