package redistest

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/slot"
)

// Cluster is primaries that began with equal shares of the slots, in order.
type Cluster []*Server

// StartCluster returns once every node serves its slots.
func StartCluster(t testing.TB, shards int, args ...string) Cluster {
	t.Helper()
	var c Cluster
	for range shards {
		c = append(c, start(t, true, args))
	}
	c.form()
	return c
}

// form shares out the slots among new nodes, and has them meet.
func (c Cluster) form() {
	shards := len(c)
	for i, s := range c {
		s.must("CLUSTER", "SET-CONFIG-EPOCH", strconv.Itoa(i+1))
		s.must("CLUSTER", "ADDSLOTSRANGE", strconv.Itoa(i*slot.Count/shards), strconv.Itoa((i+1)*slot.Count/shards-1))
		for _, other := range c[:i] {
			s.must("CLUSTER", "MEET", "127.0.0.1", other.Port(), other.busPort)
		}
	}
	c.AwaitAgreement()
}

// AwaitAgreement returns once every node is up, and has the same owner for each slot.
func (c Cluster) AwaitAgreement() {
	for _, s := range c {
		Eventually(s.t, "the Cluster to agree", func() bool {
			return strings.Contains(s.Do("CLUSTER", "INFO"), "cluster_state:ok") && slices.Equal(s.owners(), c[0].owners())
		})
	}
}

// owners returns each range of slots, with its primary's port.
func (s *Server) owners() (owners []string) {
	for owned := range resp.All(resp.Elements([]byte(s.Do("CLUSTER", "SLOTS")))) {
		fields := slices.Collect(resp.All(resp.Elements(owned)))
		owners = append(owners, string(slices.Concat(fields[0], fields[1], slices.Collect(resp.All(resp.Elements(fields[2])))[1])))
	}
	return owners
}

// AddNode returns a new primary with no slots, once it and c know one another.
func (c Cluster) AddNode(args ...string) *Server {
	s := start(c[0].t, true, args)
	for _, other := range c {
		s.must("CLUSTER", "MEET", "127.0.0.1", other.Port(), other.busPort)
	}
	for _, other := range c {
		Eventually(s.t, "the nodes to meet", func() bool { return s.knows(other) && other.knows(s) })
	}
	return s
}

func (s *Server) knows(other *Server) bool {
	return strings.Contains(s.must("CLUSTER", "NODES"), other.must("CLUSTER", "MYID"))
}

// Replicate makes a node of a Cluster the replica of another.
func (s *Server) Replicate(primary *Server) {
	s.must("CLUSTER", "REPLICATE", primary.must("CLUSTER", "MYID"))
	s.AwaitSync(primary)
}

func (s *Server) must(args ...string) string {
	s.t.Helper()
	reply := []byte(s.Do(args...))
	if resp.IsError(reply) {
		s.t.Fatalf("%q: %s", args, reply)
	}
	return string(resp.Text(reply))
}

// Home returns the shard that began with key's slot.
func (c Cluster) Home(key string) *Server {
	for i, s := range c {
		if slot.Of([]byte(key)) < (i+1)*slot.Count/len(c) {
			return s
		}
	}
	panic("unreachable")
}

// Keys returns the keys of every shard.
func (c Cluster) Keys() (keys []string) {
	for _, s := range c {
		keys = append(keys, s.Keys()...)
	}
	return keys
}

func (s *Server) epoch() int {
	_, rest, _ := strings.Cut(s.must("CLUSTER", "INFO"), "cluster_current_epoch:")
	n, _ := strconv.Atoi(strings.Fields(rest)[0])
	return n
}

// Migration is a slot on its way from one shard to another.
type Migration struct {
	cluster  Cluster
	slot     string
	from, to *Server
}

// BeginMigration marks the slot of key as migrating.
func (c Cluster) BeginMigration(key string, from, to *Server) Migration {
	m := Migration{c, strconv.Itoa(slot.Of([]byte(key))), from, to}
	to.must("CLUSTER", "SETSLOT", m.slot, "IMPORTING", from.must("CLUSTER", "MYID"))
	from.must("CLUSTER", "SETSLOT", m.slot, "MIGRATING", to.must("CLUSTER", "MYID"))
	return m
}

// Move moves one key.
func (m Migration) Move(key string) {
	m.from.must("MIGRATE", "127.0.0.1", m.to.Port(), key, "0", "10000")
}

// Keys returns those that have yet to move.
func (m Migration) Keys() (keys []string) {
	for key := range resp.All(resp.Elements([]byte(m.from.Do("CLUSTER", "GETKEYSINSLOT", m.slot, "10000")))) {
		keys = append(keys, string(resp.Text(key)))
	}
	return keys
}

// Finish moves the keys that are left, and hands the slot over.
func (m Migration) Finish() {
	for keys := m.Keys(); len(keys) > 0; keys = m.Keys() {
		m.Move(keys[0])
	}
	// The new owner's epoch must be the highest, and it may not have heard of the last move.
	for _, s := range m.cluster {
		Eventually(s.t, "the epochs to agree", func() bool { return m.to.epoch() >= s.epoch() })
	}
	owner := m.to.must("CLUSTER", "MYID")
	for _, s := range append(Cluster{m.to, m.from}, m.cluster...) {
		s.must("CLUSTER", "SETSLOT", m.slot, "NODE", owner)
	}
}

// BusPort returns the port on which a node of a Cluster talks to the others.
func (s *Server) BusPort() string { return s.busPort }
