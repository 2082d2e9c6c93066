package relief

import (
	"slices"

	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/pipeline"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/relief/merge"
)

// maxMergedCommands bounds a transaction that may merge with others.
const maxMergedCommands = 64

// hotCommand is one of a transaction whose commands all merge.
type hotCommand struct {
	key *keyState
	facts
}

// HandleTransaction takes a transaction that arrived whole and has no WATCH, if every command of it can merge.
// After an error it hasn't been sent.
func (c *Conn) HandleTransaction(op *pipeline.Op) (taken bool, err error) {
	commands := c.hotCommands(op.Transaction)
	if len(commands) == 0 {
		return false, nil
	}
	first := commands[0].key
	oneKey := !slices.ContainsFunc(commands, func(h hotCommand) bool { return h.key != first })
	anyBuffered := slices.ContainsFunc(commands, func(h hotCommand) bool { return h.key.buffered })
	if !oneKey && (anyBuffered || c.Redis.Cluster()) {
		return false, nil
	}
	outcome := leftToRedis
	if first.buffered {
		outcome = first.counter.deferTransaction(c, op, commands)
	}
	if outcome == answeredHere {
		return true, nil
	}
	if !first.buffered && !first.merge.Worthwhile() {
		return false, nil
	}
	return true, c.submitTransaction(op, commands, outcome == renewsGrants)
}

// hotCommands returns nil unless every command merges. It doesn't show them to the detector.
func (c *Conn) hotCommands(t *pipeline.Transaction) (commands []hotCommand) {
	if c.HoldsState() {
		return nil
	}
	for op := range t.Commands {
		if len(op.Keys) != 1 || len(commands) == maxMergedCommands || c.MayBeSplit(op.Keys[0]) {
			return nil
		}
		key := stateOf(c.engine.detector.Find(c.Session.DB(), op.Keys[0]))
		if key == nil {
			return nil
		}
		var known facts
		known.establish(op, key)
		if !key.merges(known.merging.How) || op.Spec.Is(command.Lua) {
			return nil
		}
		commands = append(commands, hotCommand{key, known})
	}
	return commands
}

func (c *Conn) submitTransaction(op *pipeline.Op, commands []hotCommand, alone bool) error {
	c.StayShared()
	seen := c.Detect(op)
	seen.accounted = commands[0].key
	var until mono.Time
	for _, h := range commands {
		until = c.pace(seen, h.key)
	}
	call, err := c.Before(seen)
	if err != nil {
		return err
	}
	op.Transaction.Load(call)
	merged := merge.NewOperation()
	for _, h := range commands {
		merged.Add(h.spec, h.merging, h.key.merge, h.account(h.key))
	}
	merged.At = mono.Now()
	merged.Alone = alone
	merged.Load(&call.Request)
	c.merge(merged, call, until)
	return nil
}
