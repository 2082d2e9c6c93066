package proxy

import (
	"github.com/heatsink/heatsink/internal/command"
	"github.com/heatsink/heatsink/internal/report"
	"github.com/heatsink/heatsink/internal/resp"
	"github.com/heatsink/heatsink/internal/slot"
	"github.com/heatsink/heatsink/internal/upstream"
)

// checkAdmission finds out whether Redis would serve a new connection that sent
// no AUTH. The shared one proves nothing: it may be older than the password.
func (c *client) checkAdmission() {
	c.setBarred(c.proxy.redis.Admission(c.proxy.settings().Cache.MaxAge))
}

func (c *client) setBarred(reply []byte) {
	c.barred, c.admitted = reply, reply == nil
	c.parser.Stranger = reply != nil && resp.HasError(reply, "NOAUTH")
}

// turnAway answers a command of a client that isn't admitted, before it can touch
// anything that others use, unless it is one that Redis takes from anyone.
func (c *client) turnAway(spec *command.Spec, cmd resp.Command) bool {
	switch {
	case spec.Kind == command.Quit || spec.Kind == command.HTTP:
		return false
	case !c.parser.Stranger: // Redis is away, or full
		c.answer(report.Local, c.barred)
		c.endIfMisled(true)
	case spec.Kind == command.Identify || spec.Kind == command.Reset:
		return false
	case spec.Plainly(cmd.Args):
		c.answer(report.Local, c.barred)
	default: // Redis looks at the name and the arity first
		c.answer(report.Passed, c.proxy.redis.Alone(upstream.Identity{}, &upstream.Request{Frame: cmd.Frame, Slot: slot.None}).Frame)
	}
	return true
}
