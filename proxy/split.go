package proxy

import (
	"slices"

	"github.com/heatsink/heatsink/internal/command"
	"github.com/heatsink/heatsink/internal/resp"
	"github.com/heatsink/heatsink/internal/slot"
	"github.com/heatsink/heatsink/internal/split"
	"github.com/heatsink/heatsink/internal/upstream"
)

func (p *Proxy) isHot(db int, name []byte) bool {
	key := p.detector.Find(db, name)
	return key != nil && key.Hot()
}

func (c *client) maySplit(name []byte) bool { return c.proxy.splits.Covers(c.session.DB(), name) }

// meetSplits gates a command that works on a split key, and has any other's keys made
// plain. It returns the reply if that fails.
func (c *client) meetSplits(r *request) (failure []byte) {
	if !c.proxy.splits.InPlay() {
		return nil
	}
	// A client that tracks a key would never hear of changes to its parts.
	r.gated = len(r.names) == 1 && split.Servable(r.spec, r.Args) && len(r.Frame) <= maxSharedFrame &&
		c.tracking.Load() == nil && c.maySplit(r.names[0])
	if !r.gated {
		return c.makePlain(r)
	}
	if c.sentToGate = true; r.spec.Kind.Writes() {
		c.written.note(c.proxy.redis, slot.None) // a part may be on any shard
	}
	return nil
}

// makePlain is meetSplits for a command that must go to its keys themselves.
func (c *client) makePlain(r *request) (failure []byte) { return c.makePlainIn(c.session.DB(), r) }

func (c *client) makePlainIn(db int, r *request) (failure []byte) {
	if !c.proxy.splits.InPlay() || !r.spec.Accepts(len(r.Args)) {
		return nil
	}
	if c.sentToGate && (len(r.names) == 0 || r.spec.Kind == command.Script || slices.ContainsFunc(r.names, c.maySplit)) {
		c.barrier()
	}
	plain := func(db int, name []byte) []byte {
		if !c.proxy.splits.Covers(db, name) {
			return nil
		}
		return c.proxy.splits.MakePlain(c.session.Pool(), db, string(name), c.barrier)
	}
	for _, name := range r.names {
		if failure := plain(db, name); failure != nil {
			return failure
		}
	}
	if db, name, ok := r.spec.OtherDatabase(r.Args); ok {
		return plain(db, name)
	}
	return nil
}

func (c *client) makeQueuedPlain(t *transaction) (failure []byte) {
	if !c.proxy.splits.InPlay() {
		return nil
	}
	identity := c.session.Identity()
	for _, q := range t.commands {
		cmd := resp.Parse(t.frames[q.start:])
		if q.spec.Name == "select" && q.spec.Accepts(len(cmd.Args)) {
			c.barrier()
			// One that Redis will refuse changes nothing.
			if next, _, _ := identityAfter(identity, q.spec, cmd.Args); !resp.IsError(c.session.Try(next, &upstream.Request{Frame: cmd.Frame, Slot: slot.None}).Frame) {
				identity = next
			}
		}
		if failure := c.makePlainIn(identity.DB, &request{Command: cmd, spec: q.spec, names: q.spec.Keys(nil, cmd.Args)}); failure != nil {
			return failure
		}
	}
	return nil
}

// splitsByKey reports whether a command such as DEL must be cut up even on one server.
func (c *client) splitsByKey(spec *command.Spec, args [][]byte) bool {
	return spec.Spread == command.ByKeySum && c.proxy.splits.InPlay() && slices.ContainsFunc(args[1:], c.maySplit)
}
