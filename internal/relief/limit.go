package relief

import (
	"slices"

	"github.com/heatsink/heatsink/internal/pipeline"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/relief/limit"
	"github.com/heatsink/heatsink/internal/report"
)

// limitHandler refuses the commands that would reach Redis faster than a rule allows.
type limitHandler struct{ passive }

func (limitHandler) Before(c *Conn, op *Op) error {
	switch {
	case op.Transaction != nil:
		return c.chargeTransaction(op.Transaction)
	case op.Spec.Is(command.Shapes): // were WATCH refused, a transaction behind it would run unguarded
		return nil
	}
	return c.charge(op)
}

// charge counts an op that is about to go to Redis against its limits, once, or else returns the refusal.
func (c *Conn) charge(op *Op) error {
	if op.charged != nil || op.Prepaid {
		return nil
	}
	var refusal []byte
	op.charged, refusal = c.engine.rules.Load().charge(op.Keys, nil)
	return limited(refusal)
}

// chargeTransaction lets one in whole, if each of its caps has room for one command. Its other commands
// are charged even so, which may put a cap in debt until time has refilled it.
func (c *Conn) chargeTransaction(t *pipeline.Transaction) error {
	rules := c.engine.rules.Load()
	var admitted []*limit.Cap
	for op := range t.Commands {
		charged, refusal := rules.charge(op.Keys, admitted)
		if refusal != nil {
			return limited(refusal)
		}
		for _, c := range charged {
			if !slices.Contains(admitted, c) {
				admitted = append(admitted, c)
			}
		}
	}
	return nil
}

func limited(refusal []byte) error {
	if refusal == nil {
		return nil
	}
	return &pipeline.Refusal{Route: report.Limited, Frame: refusal}
}

// charge counts a command against the cap of each of its keys, and returns those. It
// stops at one that refuses, unless that is among admitted.
func (r *rules) charge(names [][]byte, admitted []*limit.Cap) (charged []*limit.Cap, refusal []byte) {
	if r.limited == nil {
		return nil, nil
	}
	for _, name := range names {
		c := r.caps[r.limited(name)]
		if c == nil || slices.Contains(charged, c) {
			continue
		}
		allowed := true
		if slices.Contains(admitted, c) {
			c.Charge()
		} else {
			allowed = c.Take()
		}
		if !allowed {
			return nil, c.Refusal
		}
		charged = append(charged, c)
	}
	return charged, nil
}

// chargeFrame is charge for a command whose op is no longer at hand.
func (r *rules) chargeFrame(frame []byte) (charged []*limit.Cap, refusal []byte) {
	if r.limited == nil {
		return nil, nil
	}
	args := resp.Parse(frame).Args
	return r.charge(command.Lookup(args).Keys(nil, args), nil)
}

// countAndRefund notes the route of an op that has been charged.
func (c *Conn) countAndRefund(op *Op, route report.Route) {
	c.Count(route)
	refund(op.charged, route)
}

// refund gives back the charge for a command on one key, if it needed no command of its own after all.
func refund(charged []*limit.Cap, route report.Route) {
	if charged != nil && route != report.Passed && route != report.Salted {
		charged[0].Refund()
	}
}

// sharedCaps returns those that are for the whole fleet.
func (e *Engine) sharedCaps() (shared []*limit.Cap) {
	for _, c := range e.rules.Load().caps {
		if c.PerFleet {
			shared = append(shared, c)
		}
	}
	return shared
}
