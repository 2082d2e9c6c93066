package proxy

import (
	"slices"

	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/relief/ledger"
)

// maxOwed bounds the counters that a client remembers having added to.
const maxOwed = 16

// debts is what a client knows of the counters whose increments aren't yet in their keys.
type debts struct {
	// own holds those that it has added to. With one over maxOwed, it may be any.
	own []*hotState
	// failed holds those that couldn't be settled during this batch, so that a
	// pipeline waits out redis.timeout once, and not once for each command.
	failed map[*ledger.Book]error
}

func (d *debts) owe(state *hotState) {
	if len(d.own) <= maxOwed && !slices.Contains(d.own, state) {
		d.own = append(d.own, state)
	}
}

// settle waits until a key holds its deferred and salted increments.
func (c *client) settle(state *hotState) error {
	if !state.kept {
		return nil
	}
	if c.sentToParts {
		c.barrier()
	}
	return c.settleBook(state.book)
}

// awaitReplay settles what an earlier process left of a command's keys. If that
// fails it answers the command, and says so.
func (c *client) awaitReplay(pending []*ledger.Book, spec *command.Spec, cmd resp.Command) (failed bool) {
	names := spec.Keys(nil, cmd.Args)
	for _, book := range pending {
		// In any database, since the command may be queued behind a SELECT.
		if !spec.Is(command.WritesAll) && !spec.Is(command.ReadsUnnamed) && !slices.ContainsFunc(names, func(name []byte) bool { return string(name) == book.Key }) {
			continue
		}
		if err := c.settleBook(book); err != nil {
			c.reject(resp.Refusal(err.Error()))
			return true
		}
	}
	return false
}

func (c *client) settleBook(book *ledger.Book) error {
	if !book.Owes() {
		return nil
	}
	if err := c.debts.failed[book]; err != nil {
		return err
	}
	c.session.Release()
	c.outbox.Flush()
	patience := c.proxy.redis.Timeout()
	if c.debts.failed != nil {
		patience /= 20
	}
	err := book.Settle(patience)
	if err != nil {
		if c.debts.failed == nil {
			c.debts.failed = map[*ledger.Book]error{}
		}
		c.debts.failed[book] = err
	}
	return err
}

// settleOwn settles the counters that the client has added to, for a command
// that may use keys without naming them.
func (c *client) settleOwn() error {
	if len(c.debts.own) > maxOwed {
		return c.settleAll()
	}
	for _, state := range c.debts.own {
		if err := c.settle(state); err != nil {
			return err
		}
	}
	c.debts.own = nil
	return nil
}

// settleUndeclared is for a command that may read any key. It must see every increment that
// this process has acknowledged, to any client.
func (c *client) settleUndeclared(spec *command.Spec) error {
	if err := c.settleOwn(); err != nil {
		return err
	}
	if spec.Is(command.Lua) && c.proxy.settings().Scripts.DeclaredKeysOnly {
		return nil
	}
	for _, book := range c.proxy.kept.unfolded() {
		if err := c.settleBook(book); err != nil {
			return err
		}
	}
	return nil
}

func (c *client) settleAll() error {
	for key := range c.proxy.detector.Admitted() {
		if err := c.settle(key.State()); err != nil {
			return err
		}
	}
	c.debts.own = nil
	return nil
}
