package rebalance

// The servers' ways to move a slot.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// keysAtOnce go in one MIGRATE, which holds up both shards while it runs.
	keysAtOnce     = 50
	migrateTimeout = time.Minute
	// atomicTimeout bounds the wait for one atomic step, which the servers carry on with regardless.
	atomicTimeout = 30 * time.Minute
)

// moveKeyByKey can be run again from any point. Meanwhile the source redirects each key that it no longer has.
func (c *Cluster) moveKeyByKey(s int, t transfer) error {
	if c.owners[s] != t.to {
		if err := c.remindOfOwner(s, t); err != nil {
			return err
		}
		if err := t.to.do("CLUSTER", "SETSLOT", s, "IMPORTING", t.from.id).Err(); err != nil {
			return err
		}
		if err := t.from.do("CLUSTER", "SETSLOT", s, "MIGRATING", t.to.id).Err(); err != nil {
			return err
		}
		if err := c.awaitTarget(s, t); err != nil {
			return err
		}
		if err := c.drain(s, t); err != nil {
			return err
		}
	}
	// The target must hear first. Otherwise each would redirect to the other.
	if err := t.to.do("CLUSTER", "SETSLOT", s, "NODE", t.to.id).Err(); err != nil {
		return err
	}
	c.owners[s] = t.to
	for _, n := range c.primaries {
		if n == t.to {
			continue
		}
		err := n.do("CLUSTER", "SETSLOT", s, "NODE", t.to.id).Err()
		if err != nil && !redis.HasErrorPrefix(errors.Unwrap(err), "Please use SETSLOT only") { // having lost its last slot, it is a replica
			return err
		}
	}
	return nil
}

// remindOfOwner is for a slot that was half moved when its source failed over. Redis 7's target then takes it to
// have no owner, and so stops serving any slot.
func (c *Cluster) remindOfOwner(s int, t transfer) error {
	if _, resumed := c.open[s]; !resumed {
		return nil
	}
	members, err := t.to.members()
	if err != nil || slices.ContainsFunc(members, func(m member) bool { return m.id == t.from.id && slices.Contains(m.slots, s) }) {
		return err
	}
	return t.to.do("CLUSTER", "SETSLOT", s, "NODE", t.from.id).Err()
}

// awaitTarget lets it come up again after that.
func (c *Cluster) awaitTarget(s int, t transfer) (err error) {
	if _, resumed := c.open[s]; !resumed {
		return nil
	}
	for began := time.Now(); time.Since(began) < settleTime; time.Sleep(pollEvery) {
		if err = t.to.checkUp(); err == nil {
			break
		}
	}
	return err
}

func (c *Cluster) drain(s int, t transfer) error {
	host, port, err := net.SplitHostPort(t.to.addr)
	if err != nil {
		return err
	}
	for {
		keys, err := t.from.do("CLUSTER", "GETKEYSINSLOT", s, keysAtOnce).Slice()
		if err != nil || len(keys) == 0 {
			return err
		}
		// There is no REPLACE. A key may be on both after a timeout or a failover, and either copy may be the good one.
		migrate := []any{"MIGRATE", host, port, "", 0, migrateTimeout.Milliseconds()}
		if own := c.redis.OwnCredentials(); own.Password != "" {
			migrate = append(migrate, "AUTH2", cmp.Or(own.Username, "default"), own.Password)
		}
		err = t.from.doWithin(2*migrateTimeout, slices.Concat(migrate, []any{"KEYS"}, keys)...).Err()
		if err != nil && strings.Contains(err.Error(), "BUSYKEY") {
			return fmt.Errorf("both %s and %s have a key of it, as a failover or a timeout can leave, and nothing was overwritten; "+
				"CLUSTER GETKEYSINSLOT on each lists them, so delete the copy that you don't want, after ASKING on the second", t.from.addr, t.to.addr)
		}
		if err != nil {
			return err
		}
	}
}

// migration is a way to move whole slots at once. No slot is ever half moved, and no client is redirected twice.
type migration struct {
	command string // as COMMAND INFO names it
	// start returns who to ask for the job, and what.
	start func(ranges []any, t transfer) (*node, []any)
	// jobs lists a node's, the latest first, and problem is the field that says why one failed.
	jobs    []any
	problem string
}

var migrations = []migration{{
	command: "cluster|migration", jobs: []any{"CLUSTER", "MIGRATION", "STATUS", "ALL"}, problem: "last_error",
	start: func(ranges []any, t transfer) (*node, []any) {
		return t.to, append([]any{"CLUSTER", "MIGRATION", "IMPORT"}, ranges...)
	},
}, {
	command: "cluster|migrateslots", jobs: []any{"CLUSTER", "GETSLOTMIGRATIONS"}, problem: "message",
	start: func(ranges []any, t transfer) (*node, []any) {
		return t.from, slices.Concat([]any{"CLUSTER", "MIGRATESLOTS", "SLOTSRANGE"}, ranges, []any{"NODE", t.to.id})
	},
}}

// atomicMigration returns Redis's or Valkey's if every primary has it, or else nil if they all have MIGRATE.
func (c *Cluster) atomicMigration() (*migration, error) {
	for i, m := range migrations {
		if known, err := c.allKnow(m.command); known || err != nil {
			return &migrations[i], err
		}
	}
	known, err := c.allKnow("migrate")
	if err == nil && !known {
		err = errors.New("a primary has neither MIGRATE nor an atomic migration, so no slot can be moved")
	}
	return nil, err
}

func (c *Cluster) allKnow(command string) (bool, error) {
	for _, n := range c.primaries {
		info, err := n.do("COMMAND", "INFO", command).Slice()
		if err != nil || len(info) != 1 || info[0] == nil {
			return false, err
		}
	}
	return true, nil
}

func (m *migration) move(slots []int, t transfer) error {
	slices.Sort(slots)
	var ranges []any
	for _, s := range slots {
		ranges = append(ranges, s, s)
	}
	asked, args := m.start(ranges, t)
	if err := asked.do(args...).Err(); err != nil {
		return err
	}
	for _, n := range []*node{asked, t.from, t.to} {
		if err := m.awaitIdle(context.Background(), n); err != nil {
			return err
		}
	}
	members, err := t.to.members()
	if err != nil || slices.ContainsFunc(members, func(m member) bool { return m.is("myself") && slices.Contains(m.slots, slots[0]) }) {
		return err
	}
	jobs, err := asked.do(m.jobs...).Slice()
	if err != nil || len(jobs) == 0 {
		return cmp.Or(err, errors.New("the server's migration ended without moving it"))
	}
	problem, _ := field[string](jobs[0], m.problem)
	return fmt.Errorf("the server's migration failed with %q; if the nodes have a password, Valkey needs it in primaryauth on each primary", strings.TrimSpace(problem))
}

var endStates = []string{"completed", "success", "failed", "canceled", "cancelled"}

func (m *migration) awaitIdle(ctx context.Context, n *node) error {
	running := func(job any) bool {
		state, _ := field[string](job, "state")
		return !slices.Contains(endStates, state)
	}
	for began := time.Now(); time.Since(began) < atomicTimeout && ctx.Err() == nil; time.Sleep(pollEvery) {
		jobs, err := n.do(m.jobs...).Slice()
		if err != nil || !slices.ContainsFunc(jobs, running) {
			return err
		}
	}
	return fmt.Errorf("%s is still busy with a migration", n.addr)
}
