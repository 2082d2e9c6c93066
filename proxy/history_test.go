package proxy_test

// Histories of three sidecars and a direct client, checked against one server that runs
// each connection's commands in order.

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/report"
	"github.com/heatsink/heatsink/internal/test/redistest"
)

const (
	historyClients = 7 // two for each sidecar, and the direct one
	historyTTL     = 8 * time.Millisecond
	// expirySlack allows for Redis's clock, which counts whole milliseconds.
	expirySlack = 2 * time.Millisecond
)

var historyKeys = [2]string{"{t}a", "{t}b"}

// historyOp is a read or a write of one or both keys.
type historyOp struct {
	command string
	keys    []int
	writes  bool
	value   string // that it writes; empty to delete
	expires bool

	client           int
	turn             int      // among its client's; 0 for a write whose outcome is unknown
	seen             []string // for each key
	called, returned mono.Time
}

type historyValue struct {
	text string
	// It expires at some moment between these, if they are set.
	earliest, latest mono.Time
}

type historyState struct {
	values [2]historyValue
	turns  [historyClients]int
}

func (s historyState) step(op historyOp) (next historyState, legal bool) {
	if op.turn > 0 {
		if s.turns[op.client] != op.turn-1 {
			return s, false
		}
		s.turns[op.client] = op.turn
	}
	for i, key := range op.keys {
		value := &s.values[key]
		switch volatile := value.latest != 0; {
		case op.expires:
			*value = historyValue{op.value, op.called.Add(historyTTL - expirySlack), op.returned.Add(historyTTL + expirySlack)}
		case op.writes:
			*value = historyValue{text: op.value}
		case op.seen[i] == "" && volatile && op.returned >= value.earliest:
			*value = historyValue{}
		case op.seen[i] != value.text, volatile && op.called > value.latest:
			return s, false
		}
	}
	return s, true
}

var historyModel = porcupine.Model{
	Init: func() any { return historyState{} },
	Step: func(state, input, _ any) (bool, any) {
		next, legal := state.(historyState).step(input.(historyOp))
		return legal, next
	},
}

// history is one run.
type history struct {
	t        *testing.T
	sidecars []*heatsink
	direct   string // the address that the direct client begins with
	scripts  bool
	oneKey   atomic.Bool // no command is to have both, which would wait for a migration to end
	values   atomic.Int64
	rounds   [historyClients]atomic.Int64
	ops      [historyClients][]historyOp
}

func newHistory(t *testing.T, url, direct, yaml string) *history {
	h := &history{t: t, direct: direct, scripts: true}
	for range 3 {
		h.sidecars = append(h.sidecars, startHeatsink(t, url, yaml))
	}
	return h
}

func (h *history) pick(random *rand.Rand, writePercent int) historyOp {
	key := random.IntN(2)
	name := historyKeys[key]
	if random.IntN(100) >= writePercent {
		if random.IntN(4) == 0 && !h.oneKey.Load() {
			return historyOp{command: "MGET " + historyKeys[0] + " " + historyKeys[1], keys: []int{0, 1}}
		}
		return historyOp{command: "GET " + name, keys: []int{key}}
	}
	op := historyOp{keys: []int{key}, writes: true, value: strconv.FormatInt(h.values.Add(1), 10)}
	switch dice := random.IntN(6); {
	case dice == 0:
		op.command, op.value = "DEL "+name, ""
	case dice == 1:
		op.command, op.expires = fmt.Sprint("SET ", name, " ", op.value, " PX ", historyTTL.Milliseconds()), true
	case dice == 2 && !h.oneKey.Load():
		op.command, op.keys = fmt.Sprint("MSET ", historyKeys[0], " ", op.value, " ", historyKeys[1], " ", op.value), []int{0, 1}
	case dice == 3 && h.scripts:
		op.command = fmt.Sprintf("EVAL return(redis.call('set','%s',%s)) 1 {t}other", name, op.value)
	default:
		op.command = "SET " + name + " " + op.value
	}
	return op
}

// record notes what came of a pipeline. A write that failed may have run, at any time.
func (h *history) record(client int, ops []historyOp, replies []string, called mono.Time) {
	returned, turn := mono.Now(), 0
	for _, earlier := range slices.Backward(h.ops[client]) {
		if turn = earlier.turn; turn > 0 {
			break
		}
	}
	for i, op := range ops {
		reply := []byte(replies[i])
		op.client, op.called, op.returned = client, called, returned
		switch failed := resp.IsError(reply) || replies[i] == redistest.Closed; {
		case failed && !op.writes:
			continue
		case failed:
			op.returned = returned.Add(time.Hour)
		default:
			turn++
			op.turn = turn
			if reply[0] == '*' {
				reply = resp.Elements(reply)
			}
			for value := range resp.All(reply) {
				op.seen = append(op.seen, string(resp.Text(value)))
			}
		}
		h.ops[client] = append(h.ops[client], op)
	}
}

// directly follows redirects, as a cluster-mode driver does.
func (h *history) directly(conns map[string]*redistest.Conn, command string) string {
	for addr, commands := h.direct, []string{command}; ; {
		if conns[addr] == nil {
			conns[addr] = redistest.Dial(h.t, addr)
		}
		reply := conns[addr].Pipeline(commands...)[len(commands)-1]
		switch words := strings.Fields(reply); words[0] {
		case "-MOVED":
			h.direct, addr, commands = words[2], words[2], []string{command}
		case "-ASK":
			addr, commands = words[2], []string{"ASKING", command}
		default:
			return reply
		}
	}
}

// run keeps every client busy until disturb returns.
func (h *history) run(disturb func()) {
	var done atomic.Bool
	var clients sync.WaitGroup
	defer clients.Wait()
	defer done.Store(true)
	seed := uint64(fromEnvironment(h.t, "HEATSINK_TEST_SEED", 1))
	for client := range historyClients {
		random := rand.New(rand.NewPCG(seed, uint64(client)))
		conns := map[string]*redistest.Conn{}
		send := func(commands ...string) []string { return []string{h.directly(conns, commands[0])} }
		deepest, writePercent := 1, 4
		if client < 2*len(h.sidecars) {
			conn := h.sidecars[client/2].dial()
			conn.Do("HELLO", strconv.Itoa(2+client%2))
			send, deepest, writePercent = conn.Pipeline, 1+client%3*2, 1
		}
		clients.Go(func() {
			for !done.Load() {
				ops := make([]historyOp, 1+random.IntN(deepest))
				commands := make([]string, len(ops))
				for i := range ops {
					ops[i] = h.pick(random, writePercent)
					commands[i] = ops[i].command
				}
				called := mono.Now()
				h.record(client, ops, send(commands...), called)
				h.rounds[client].Add(1)
				time.Sleep(time.Duration(random.IntN(2)) * time.Millisecond) // so that a history stays short enough to check
			}
		})
	}
	disturb()
}

// await returns once every client has had n more rounds.
func (h *history) await(n int) {
	for client := range historyClients {
		target := h.rounds[client].Load() + int64(n)
		redistest.Eventually(h.t, "a client's rounds", func() bool { return h.rounds[client].Load() >= target })
	}
}

// awaitHits returns once every sidecar has answered n more reads with no command of their own.
func (h *history) awaitHits(n int) {
	hits := func(s *heatsink) int {
		stats := s.Proxy.Stats()
		return int(min(stats.Cache.Checks, stats.Commands[report.Shared]) + stats.Commands[report.Cached])
	}
	var targets []int
	for _, s := range h.sidecars {
		targets = append(targets, hits(s)+n)
	}
	for i, s := range h.sidecars {
		redistest.Eventually(h.t, "reads from memory", func() bool { return hits(s) >= targets[i] })
	}
	h.await(1)
}

func (h *history) check() porcupine.CheckResult {
	var ops []porcupine.Operation
	for _, op := range slices.Concat(h.ops[:]...) {
		ops = append(ops, porcupine.Operation{ClientId: op.client, Input: op, Call: int64(op.called), Return: int64(op.returned)})
	}
	h.t.Logf("%d operations", len(ops))
	return porcupine.CheckOperationsTimeout(historyModel, ops, 2*time.Minute)
}

func (h *history) wantLinearizable() {
	if result := h.check(); result != porcupine.Ok {
		h.t.Errorf("porcupine says %s", result)
	}
}

func historyLength(t *testing.T) int { return fromEnvironment(t, "HEATSINK_TEST_ROUNDS", 600) / 6 }

// withSlowTracking runs a history in which each push is 2 ms late.
func withSlowTracking(t *testing.T, yaml string, hits int) *history {
	server := redistest.Start(t)
	server.Do("DEBUG", "SET-ACTIVE-EXPIRE", "0") // so that Redis announces no expiry
	h := newHistory(t, server.StartTrackingRelay(2*time.Millisecond).URL(), server.Addr, yaml)
	h.run(func() {
		const atOnce = 100 // since each wait has a deadline, which a busy machine must meet
		for left := hits; left > 0; left -= atOnce {
			h.awaitHits(min(left, atOnce))
		}
	})
	return h
}

func TestHistoriesAreLinearizableThoughPushesAreLate(t *testing.T) {
	t.Parallel()
	withSlowTracking(t, allHot, historyLength(t)).wantLinearizable()
}

func TestWithoutTheCheckTheyAreNot(t *testing.T) {
	t.Parallel()
	if result := withSlowTracking(t, allCached, 1000).check(); result != porcupine.Illegal {
		t.Errorf("porcupine says %s", result)
	}
}

func TestHistoriesAreLinearizableWhileASlotMoves(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 2)
	from := cluster.Home("t")
	h := newHistory(t, cluster[0].URL(), from.Addr, allHot)
	h.scripts = false // one that writes a key that it doesn't declare can leave it on both shards
	h.run(func() {
		for range historyLength(t) / 30 {
			to := another(cluster, from)
			h.awaitHits(20)
			h.oneKey.Store(true)
			h.await(2)
			migration := cluster.BeginMigration("t", from, to)
			h.await(5)
			migration.Move(historyKeys[0])
			h.await(5)
			migration.Finish()
			h.oneKey.Store(false)
			from = to
		}
		h.awaitHits(20)
	})
	h.wantLinearizable()
}

func TestHistoriesAreLinearizableAcrossAPlannedFailover(t *testing.T) {
	t.Parallel()
	quickSync := []string{"--repl-diskless-sync-delay", "0"}
	cluster := redistest.StartCluster(t, 1, quickSync...)
	replica := cluster.AddNode(quickSync...)
	replica.Replicate(cluster[0])
	redistest.Eventually(t, "the primary to know its replica", func() bool { return strings.Contains(cluster[0].Do("CLUSTER", "NODES"), "slave") })
	h := newHistory(t, cluster[0].URL(), cluster[0].Addr, allHot)
	h.run(func() {
		h.awaitHits(historyLength(t) / 3)
		wantReplies(t, []string{replica.Do("CLUSTER", "FAILOVER")}, redistest.OK)
		redistest.Eventually(t, "the failover", func() bool { return cluster[0].Info("role") == "slave" })
		h.awaitHits(historyLength(t) / 3)
	})
	h.wantLinearizable()
}
