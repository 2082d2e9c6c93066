package proxy

import (
	"slices"

	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/slot"
	"github.com/heatsink/heatsink/internal/redis/upstream"
	"github.com/heatsink/heatsink/internal/relief/split"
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
	if c.sentToGate = true; r.spec.Is(command.Writes) {
		c.written.note(c.proxy.redis, slot.None) // a part may be on any shard
	}
	return nil
}

// makePlain is meetSplits for a command that must go to its keys themselves.
func (c *client) makePlain(r *request) (failure []byte) {
	if !c.proxy.splits.InPlay() {
		return nil
	}
	keys := c.keysToHold(c.session.DB(), r)
	if len(keys) == 0 {
		return nil
	}
	c.barrier()
	if failure := c.proxy.splits.Vet(c.session.Pool(), c.slotOf(r), split.Command{Command: r.Command, Spec: r.spec}); failure != nil {
		return failure
	}
	return c.holdPlain(keys)
}

// keyInDB names a key in any database.
type keyInDB struct {
	db   int
	name string
}

// keysToHold returns those of a command's keys that may be split. It first waits for the
// client's gated commands, if this one could overtake them.
func (c *client) keysToHold(db int, r *request) (keys []keyInDB) {
	if !r.spec.Accepts(len(r.Args)) {
		return nil
	}
	if c.sentToGate && (len(r.names) == 0 || r.spec.Is(command.WritesUnnamed) || slices.ContainsFunc(r.names, c.maySplit)) {
		c.barrier()
	}
	if r.spec.Is(command.NamesChannel) { // whose "key" is a shard channel
		return nil
	}
	add := func(db int, name []byte) {
		if c.proxy.splits.Covers(db, name) && !c.proxy.splits.Held(db, string(name)) {
			keys = append(keys, keyInDB{db, string(name)})
		}
	}
	for _, name := range r.names {
		add(db, name)
	}
	if otherDB, name, ok := r.spec.OtherDatabase(r.Args); ok {
		add(otherDB, name)
	}
	return keys
}

func (c *client) holdPlain(keys []keyInDB) (failure []byte) {
	for _, key := range keys {
		if failure := c.proxy.splits.MakePlain(key.db, key.name); failure != nil {
			return failure
		}
	}
	return nil
}

// makeQueuedPlain is makePlain for a transaction. If Redis refuses any of its commands,
// none of them runs.
func (c *client) makeQueuedPlain(t *transaction) (failure []byte) {
	if !c.proxy.splits.InPlay() {
		return nil
	}
	var keys []keyInDB
	var commands []split.Command
	identity := c.session.Identity()
	for _, q := range t.commands {
		cmd := resp.Parse(t.frames[q.start:])
		if q.spec.Name == "select" && q.spec.Accepts(len(cmd.Args)) {
			identity = c.identityAfterSelect(identity, q.spec, cmd)
		}
		keys = append(keys, c.keysToHold(identity.DB, &request{Command: cmd, spec: q.spec, names: q.spec.Keys(nil, cmd.Args)})...)
		if q.spec.Control != command.Multi && q.spec.Control != command.Watch { // which are never queued
			commands = append(commands, split.Command{Command: cmd, Spec: q.spec})
		}
	}
	if len(keys) == 0 {
		return nil
	}
	c.barrier()
	if failure := c.vetTransaction(t.slot, commands); failure != nil {
		return failure
	}
	return c.holdPlain(keys)
}

// identityAfterSelect leaves the identity as it is if Redis will refuse the SELECT.
func (c *client) identityAfterSelect(identity upstream.Identity, spec *command.Spec, cmd resp.Command) upstream.Identity {
	c.barrier()
	next, _, _ := identityAfter(identity, spec, cmd.Args)
	reply := c.session.Try(next, &upstream.Request{Frame: cmd.Frame, Slot: slot.None})
	if resp.IsError(reply.Frame) {
		return identity
	}
	return next
}

// vetTransaction returns EXEC's reply if Redis would refuse it, or any of the commands.
func (c *client) vetTransaction(keySlot int, commands []split.Command) (failure []byte) {
	pool := c.session.Pool()
	reply := pool.Run(&upstream.Request{Frame: emptyTransaction, Extra: 1, Slot: keySlot})
	if reply.Failed {
		return reply.Frame
	}
	if _, execReply := resp.Cut(reply.Frame); resp.IsError(execReply) {
		return execReply
	}
	failure = c.proxy.splits.Vet(pool, keySlot, commands...)
	if failure != nil && upstream.IsRefusal(failure) {
		return replyAborted
	}
	return failure
}

// vetBeforeCutting is for a DEL that is cut up only because a key of it may be split.
// Redis refuses it whole for one key that the client has no right to.
func (c *client) vetBeforeCutting(spec *command.Spec, cmd resp.Command) (failure []byte) {
	if !spec.Is(command.Writes) || !c.splitsByKey(spec, cmd.Args) {
		return nil
	}
	keySlot := c.proxy.redis.SlotOf(cmd.Args[1])
	elsewhere := func(name []byte) bool { return slot.Of(name) != keySlot }
	if c.proxy.redis.Cluster() && slices.ContainsFunc(cmd.Args[2:], elsewhere) {
		return nil
	}
	c.barrier()
	return c.proxy.splits.Vet(c.session.Pool(), keySlot, split.Command{Command: cmd, Spec: spec})
}

// splitsByKey reports whether a command such as DEL must be cut up even on one server.
func (c *client) splitsByKey(spec *command.Spec, args [][]byte) bool {
	return spec.Spread == command.ByKeySum && c.proxy.splits.InPlay() && slices.ContainsFunc(args[1:], c.maySplit)
}
