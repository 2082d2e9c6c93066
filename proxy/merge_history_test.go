package proxy_test

// Histories of many clients' merged writes, checked against one server that runs each connection's in order.

import (
	"fmt"
	"math/bits"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/report"
	"github.com/heatsink/heatsink/internal/test/redistest"
)

const mergingClients = 5 // all but the last on one sidecar

// modelKey is the key k. It has one field or scored member, f; or a set's members are digits, and a list's are letters.
type modelKey struct {
	exists bool
	number int    // or a bit for each of a set's members
	list   string // from its head
	ttl    int    // in seconds; 0 for none, and -1 for one that may run out at any moment
}

func (k *modelKey) add(by int) int {
	k.exists = true
	k.number += by
	return k.number
}

func (k *modelKey) value() string {
	if !k.exists {
		return redistest.Nil
	}
	return redistest.BulkInt(k.number)
}

func flag(set bool) string {
	if set {
		return redistest.Int(1)
	}
	return redistest.Int(0)
}

// run returns a command's reply.
func (k *modelKey) run(command string) string {
	words := strings.Fields(command)
	last, _ := strconv.Atoi(words[len(words)-1])
	existed := k.exists
	switch words[0] {
	case "INCRBY", "HINCRBY":
		return redistest.Int(k.add(last))
	case "INCR":
		return redistest.Int(k.add(1))
	case "ZINCRBY":
		return redistest.BulkInt(k.add(2))
	case "INCREX":
		if k.number >= last {
			return array(redistest.Int(k.number), redistest.Int(0))
		}
		return array(redistest.Int(k.add(1)), redistest.Int(1))
	case "EVALSHA":
		return k.runScript(words, last)
	case "GET", "HGET", "ZSCORE":
		return k.value()
	case "EXISTS":
		return flag(existed)
	case "DEL":
		*k = modelKey{}
		return flag(existed)
	case "SET", "SETNX", "HSET", "ZADD", "PFADD":
		return k.runStore(words[0], last)
	case "LPUSH", "LTRIM", "LINDEX", "SADD", "SREM", "SCARD":
		return k.runOnCollection(words, last)
	}
	return k.runOnExpiry(words, last)
}

func (k *modelKey) runScript(words []string, ttl int) string {
	switch words[1] {
	case withOwnScripts("$sell"):
		inStock := k.number > 0
		if inStock {
			k.number--
		}
		return flag(inStock)
	case withOwnScripts("$hit"):
		if k.add(1) == 1 {
			k.ttl = ttl
		}
		return "*2\r\n" + redistest.Int(k.number)
	}
	if k.add(2) == 2 {
		k.ttl = ttl
	}
	return redistest.Int(k.number)
}

func (k *modelKey) runStore(name string, number int) string {
	existed := k.exists
	k.exists = true
	switch {
	case name == "SET":
		k.number, k.ttl = number, 0
		return redistest.OK
	case name == "HSET", name == "SETNX" && !existed:
		k.number = number
	case name == "ZADD":
		k.number = 1
	}
	return flag(!existed)
}

func (k *modelKey) runOnCollection(words []string, member int) string {
	before := k.number
	switch words[0] {
	case "LPUSH":
		k.exists, k.list = true, words[2]+k.list
		return redistest.Int(len(k.list))
	case "LTRIM":
		k.list = k.list[:min(len(k.list), member+1)]
		return redistest.OK
	case "LINDEX":
		if len(k.list) <= member {
			return redistest.Nil
		}
		return redistest.Bulk(k.list[member : member+1])
	case "SCARD":
		return redistest.Int(bits.OnesCount(uint(k.number)))
	case "SADD":
		k.exists, k.number = true, k.number|1<<member
	default:
		k.number &^= 1 << member
	}
	if k.number == 0 {
		*k = modelKey{}
	}
	return flag(k.number != before)
}

func (k *modelKey) runOnExpiry(words []string, ttl int) string {
	switch {
	case words[0] == "GETEX" && !k.exists:
		return redistest.Nil
	case words[0] == "GETEX":
		k.ttl = ttl
		return k.value()
	case words[0] == "TTL" && !k.exists:
		return redistest.Int(-2)
	case words[0] == "TTL" && k.ttl == 0:
		return redistest.Int(-1)
	case words[0] == "TTL":
		return roundTTLs(redistest.Int(max(k.ttl, 0)))
	case !k.exists, len(words) == 4 && k.ttl != 0:
		return flag(false)
	case words[0] == "PEXPIRE":
		k.ttl = -1
	default:
		k.ttl, _ = strconv.Atoi(words[2])
	}
	return flag(true)
}

// mergedOp is a command or a transaction, and its results.
type mergedOp struct {
	client, turn int
	commands     []string
	results      string
}

type mergedState struct {
	key   modelKey
	turns [mergingClients]int
}

func (s mergedState) step(op mergedOp) (next mergedState, legal bool) {
	s.turns[op.client]++
	var results strings.Builder
	for _, command := range op.commands {
		results.WriteString(s.key.run(command))
	}
	return s, s.turns[op.client] == op.turn && strings.HasPrefix(op.results, results.String()) // $hit's PTTL isn't modelled
}

var mergedModel = porcupine.NondeterministicModel{
	Init: func() []any { return []any{mergedState{}} },
	Step: func(state, input, _ any) (states []any) {
		before := []mergedState{state.(mergedState)}
		if before[0].key.ttl < 0 {
			before = append(before, mergedState{turns: before[0].turns})
		}
		for _, s := range before {
			if next, legal := s.step(input.(mergedOp)); legal {
				states = append(states, next)
			}
		}
		return states
	},
}

// mergedForms are the operations of each history. N is a digit and L a letter; a "|" makes a transaction.
var mergedForms = map[string][]string{
	"counter":      {"INCR k", "INCRBY k N", "EXPIRE k 1000", "EXPIRE k 2000", "EXPIRE k 3000 NX", "TTL k", "EXISTS k", "GET k"},
	"transactions": {"INCR k|EXPIRE k 1000", "SETNX k 0|INCRBY k 2|TTL k", "GET k|EXISTS k"},
	"strings":      {"SET k N", "SETNX k N", "GETEX k EX 1000", "GET k"},
	"hash":         {"HINCRBY k f N", "HINCRBY k f 1|EXPIRE k 1000", "HSET k f 1", "HGET k f"},
	"sorted set":   {"ZINCRBY k 2 f", "ZINCRBY k 2 f", "ZADD k 1 f", "ZSCORE k f"},
	"list":         {"LPUSH k L", "LTRIM k 0 2", "LPUSH k L|LTRIM k 0 2", "LINDEX k 1"},
	"set":          {"SADD k N", "SADD k N", "SREM k N", "SCARD k"},
	"HyperLogLog":  {"PFADD k f", "EXISTS k"},
	"scripts":      {"EVALSHA $add 1 k 2 1000", "EVALSHA $hit 1 k 2000", "EVALSHA $hit 1 k 2000", "TTL k"},
	"stock":        {"EVALSHA $sell 1 k", "EVALSHA $sell 1 k", "EVALSHA $sell 1 k", "INCR k"},
	"INCREX":       {"INCREX k UBOUND 9", "GET k"},
}

func TestHistoriesOfMergedWritesAreLinearizable(t *testing.T) {
	t.Parallel()
	for name := range mergedForms {
		t.Run(name, func(t *testing.T) { wantLinearizableMerging(t, name, "auto") })
	}
	for _, name := range []string{"counter", "list", "stock"} {
		t.Run(name+", paced", func(t *testing.T) { wantLinearizableMerging(t, name, "2ms") })
	}
}

func wantLinearizableMerging(t *testing.T, name, pace string) {
	t.Parallel()
	yaml := ownScripts + "\ncache: {max_age: 1h}\nrules: [{match: k, pin: true, scripts: shared, pace: " + pace + "}]"
	server, h := standalone(t, yaml)
	if name == "INCREX" && strings.HasPrefix(server.Do("INCREX", "other"), "-") {
		t.Skip("this server has no INCREX")
	}
	conns := append(h.dialMany(4), startHeatsink(t, server.URL(), yaml).dial())
	loadOwnScripts(conns[0])
	history := mergedHistory{random: rand.New(rand.NewPCG(uint64(fromEnvironment(t, "HEATSINK_TEST_SEED", 1)), 0)), forms: mergedForms[name]}
	rounds := 0
	redistest.Eventually(t, "writes to merge", func() bool {
		history.round(conns)
		rounds++
		return rounds >= fromEnvironment(t, "HEATSINK_TEST_ROUNDS", 600)/10 && h.count(report.Merged)+h.count(report.Shared) >= 30
	})
	if result := porcupine.CheckOperationsTimeout(mergedModel.ToModel(), history.operations, time.Minute); result != porcupine.Ok {
		t.Errorf("%d operations: %v", len(history.operations), result)
	}
}

type mergedHistory struct {
	random *rand.Rand
	forms  []string
	turns  [mergingClients]int

	mu         sync.Mutex
	operations []porcupine.Operation
}

// round has each client send a short pipeline, all at once. They use one or two forms, so that they have something to merge.
func (h *mergedHistory) round(conns []*redistest.Conn) {
	forms := []string{h.forms[h.random.IntN(len(h.forms))], h.forms[h.random.IntN(len(h.forms))]}
	var clients sync.WaitGroup
	defer clients.Wait()
	for client, conn := range conns {
		var ops []mergedOp
		for range 1 + h.random.IntN(3) {
			form := forms[h.random.IntN(2)]
			if h.random.IntN(30) == 0 {
				form = []string{"DEL k", "PEXPIRE k 2"}[h.random.IntN(2)]
			}
			fill := strings.NewReplacer(" NX", " NX", " N", fmt.Sprint(" ", h.random.IntN(6)), " L", fmt.Sprintf(" %c", 'a'+h.random.IntN(3)))
			h.turns[client]++
			ops = append(ops, mergedOp{client: client, turn: h.turns[client], commands: strings.Split(fill.Replace(withOwnScripts(form)), "|")})
		}
		clients.Go(func() { h.send(conn, ops) })
	}
}

func (h *mergedHistory) send(conn *redistest.Conn, ops []mergedOp) {
	var pipeline []string
	for _, op := range ops {
		if len(op.commands) > 1 {
			pipeline = slices.Concat(pipeline, []string{"MULTI"}, op.commands, []string{"EXEC"})
		} else {
			pipeline = append(pipeline, op.commands[0])
		}
	}
	called := mono.Now()
	replies := conn.Pipeline(pipeline...)
	returned := mono.Now()

	h.mu.Lock()
	defer h.mu.Unlock()
	for _, op := range ops {
		op.results, replies = replies[0], replies[1:]
		if n := len(op.commands); n > 1 {
			_, op.results, _ = strings.Cut(replies[n], "\r\n")
			replies = replies[n+1:]
		}
		if slices.Contains(op.commands, "TTL k") {
			op.results = roundTTLs(op.results)
		}
		h.operations = append(h.operations, porcupine.Operation{ClientId: op.client, Input: op, Call: int64(called), Return: int64(returned)})
	}
}
