// Package rebalance evens out the load on a Cluster's shards, by moving slots with the servers' own migration.
//
// A Plan is only a list of moves. How far it has got is always read from the Cluster, so a run can be
// killed at any point and the next carries on.
package rebalance

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/heatsink/heatsink/internal/redis/slot"
	"github.com/heatsink/heatsink/internal/redis/upstream"
)

const (
	// askTimeout bounds a command that should be quick. Nodes get settleTime to agree, which they do by gossip.
	askTimeout, settleTime = 15 * time.Second, 10 * time.Second
	pollEvery              = 20 * time.Millisecond
)

var errUnsettled = errors.New("the Cluster is unhealthy, since its nodes disagree")

// node is a primary.
type node struct {
	id, addr string
	client   *redis.Client
}

// do isn't cut short by Ctrl-C, which takes effect between steps.
func (n *node) do(args ...any) *redis.Cmd { return n.doWithin(askTimeout, args...) }

func (n *node) doWithin(timeout time.Duration, args ...any) *redis.Cmd {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	cmd := n.client.Do(ctx, args...)
	if err := cmd.Err(); err != nil {
		cmd.SetErr(fmt.Errorf("%s: %w", n.addr, err))
	}
	return cmd
}

// member is a line of CLUSTER NODES.
type member struct {
	id, addr, primary string
	flags             []string
	slots             []int
	// migrating and importing have the other node's ID for each slot that is half moved. Only a node's own line has them.
	migrating, importing map[int]string
}

func (m member) is(flags ...string) bool {
	return slices.ContainsFunc(flags, func(flag string) bool { return slices.Contains(m.flags, flag) })
}

func parseMembers(text string) (members []member) {
	for line := range strings.Lines(text) {
		fields := strings.Fields(line)
		if len(fields) < 8 {
			continue
		}
		m := member{id: fields[0], primary: fields[3], flags: strings.Split(fields[2], ","), migrating: map[int]string{}, importing: map[int]string{}}
		addr, _, _ := strings.Cut(fields[1], "@")
		colon := max(strings.LastIndexByte(addr, ':'), 0) // an IPv6 address has no brackets here
		m.addr = net.JoinHostPort(addr[:colon], strings.TrimPrefix(addr[colon:], ":"))
		for _, field := range fields[8:] {
			m.addSlots(strings.Trim(field, "[]"))
		}
		members = append(members, m)
	}
	return members
}

// addSlots reads 5, 5-9, 5->-ID or 5-<-ID.
func (m *member) addSlots(field string) {
	firstText, rest, _ := strings.Cut(field, "-")
	first, _ := strconv.Atoi(firstText)
	switch {
	case strings.HasPrefix(rest, ">-"):
		m.migrating[first] = rest[2:]
	case strings.HasPrefix(rest, "<-"):
		m.importing[first] = rest[2:]
	default:
		last, _ := strconv.Atoi(cmp.Or(rest, firstText))
		for s := first; s <= min(last, slot.Count-1); s++ {
			m.slots = append(m.slots, s)
		}
	}
}

func (n *node) members() ([]member, error) {
	text, err := n.do("CLUSTER", "NODES").Text()
	return parseMembers(text), err
}

func (n *node) checkUp() error {
	info, err := n.do("CLUSTER", "INFO").Text()
	if err == nil && !strings.Contains(info, "cluster_state:ok") {
		err = fmt.Errorf("%w: %s has cluster_state:fail", errUnsettled, n.addr)
	}
	return err
}

// Cluster is the primaries, and their slots as they last were.
type Cluster struct {
	redis   *upstream.Redis
	clients map[string]*redis.Client // by address

	primaries []*node          // by address
	primaryOf map[string]*node // by the ID of any node
	owners    [slot.Count]*node
	open      map[int]transfer // the slots that are half moved
}

type transfer struct{ from, to *node }

// Open reads a Cluster, and refuses one that is unhealthy. It may have slots that are half moved. The caller must Close it.
func Open(ctx context.Context, r *upstream.Redis) (*Cluster, error) {
	if !r.Cluster() {
		return nil, errors.New("this Redis isn't a Cluster, or won't say so to these credentials, so there are no slots to move")
	}
	c := &Cluster{redis: r, clients: map[string]*redis.Client{}}
	if err := c.refresh(ctx); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// Close ends its connections.
func (c *Cluster) Close() {
	for _, client := range c.clients {
		client.Close()
	}
}

func (c *Cluster) nodeAt(id, addr string) *node {
	if c.clients[addr] == nil {
		c.clients[addr] = c.redis.Node(addr)
	}
	return &node{id, addr, c.clients[addr]}
}

func (c *Cluster) refresh(ctx context.Context) error {
	for began := time.Now(); ; time.Sleep(5 * pollEvery) {
		err := c.read()
		if !errors.Is(err, errUnsettled) || time.Since(began) > settleTime || ctx.Err() != nil {
			return err
		}
	}
}

func (c *Cluster) read() error {
	if err := c.readPrimaries(); err != nil {
		return err
	}
	c.owners = [slot.Count]*node{}
	c.open = map[int]transfer{}
	var others []member
	for _, n := range c.primaries {
		members, err := n.members()
		if err != nil {
			return fmt.Errorf("the Cluster is unhealthy: %w", err)
		}
		for _, m := range members {
			if !m.is("myself") {
				others = append(others, m)
			} else if err := c.claim(n, m); err != nil {
				return err
			}
		}
	}
	for _, m := range others {
		if slices.ContainsFunc(m.slots, func(s int) bool { return c.owners[s] != c.primaryOf[m.id] }) {
			return errUnsettled
		}
	}
	if unowned := slices.Index(c.owners[:], nil); unowned >= 0 {
		return fmt.Errorf("%w: none has slot %d", errUnsettled, unowned)
	}
	for _, n := range c.primaries {
		if err := n.checkUp(); err != nil && len(c.open) == 0 { // finishing a slot that is half moved may be the cure
			return err
		}
	}
	return nil
}

// claim takes what a primary says of itself.
func (c *Cluster) claim(n *node, self member) error {
	if !self.is("master") {
		return errUnsettled
	}
	for _, s := range self.slots {
		if c.owners[s] != nil {
			return errUnsettled
		}
		c.owners[s] = n
	}
	for s, to := range self.migrating {
		c.open[s] = transfer{n, c.primaryOf[to]}
	}
	for s, from := range self.importing {
		c.open[s] = transfer{c.primaryOf[from], n}
	}
	return nil
}

func (c *Cluster) readPrimaries() error {
	first := c.nodeAt("", c.redis.AnyShard().Addr)
	members, err := first.members()
	if err != nil {
		return err
	}
	advertised, err := first.advertised()
	if err != nil {
		return fmt.Errorf("%s: %w", first.addr, err)
	}
	c.primaries = nil
	c.primaryOf = map[string]*node{}
	for _, m := range members {
		if m.is("fail", "fail?", "handshake", "noaddr") {
			return fmt.Errorf("the Cluster is unhealthy: the node at %s is flagged %s; mend it, or CLUSTER FORGET it", m.addr, strings.Join(m.flags, ","))
		}
		if m.is("master") {
			c.primaryOf[m.id] = c.nodeAt(m.id, cmp.Or(advertised[m.id], m.addr))
			c.primaries = append(c.primaries, c.primaryOf[m.id])
		}
	}
	for _, m := range members {
		if !m.is("master") {
			c.primaryOf[m.id] = c.primaryOf[m.primary]
		}
	}
	slices.SortFunc(c.primaries, func(a, b *node) int { return strings.Compare(a.addr, b.addr) })
	return nil
}

// advertised returns the addresses that a node gives to clients, by ID. They may be names, which a certificate needs.
func (n *node) advertised() (map[string]string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), askTimeout)
	defer cancel()
	ranges, err := n.client.ClusterSlots(ctx).Result() //nolint:staticcheck // CLUSTER SHARDS needs Redis 7
	addrs := map[string]string{}
	for _, owned := range ranges {
		for _, owner := range owned.Nodes {
			if !strings.HasPrefix(owner.Addr, ":") {
				addrs[owner.ID] = owner.Addr
			}
		}
	}
	return addrs, err
}
