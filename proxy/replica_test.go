package proxy_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/report"
	"github.com/heatsink/heatsink/internal/test/redistest"
)

const (
	maxStale     = 400 * time.Millisecond
	fromReplicas = `rules: [{match: "feed*", pin: true, read_from: replicas, max_stale: 400ms}]`
)

// variedReads are each different, so that none can be cached.
func variedReads(from, n int) (commands []string) {
	for i := range n {
		commands = append(commands, fmt.Sprint("GETRANGE feed 0 ", 100+from+i))
	}
	return commands
}

func (h *heatsink) awaitReplicas(conn *redistest.Conn, usable int) {
	h.t.Helper()
	sent := 0
	redistest.Eventually(h.t, "reads to go to replicas", func() bool {
		before := h.count(report.Replica)
		sent += len(conn.Pipeline(variedReads(1_000_000+sent, 2)...))
		conn.Do("CLIENT", "ID")
		return h.count(report.Replica) == before+2 && h.Proxy.Stats().Replicas.Usable == usable
	})
}

func TestReplicasTakeReadsThatCannotBeCached(t *testing.T) {
	t.Parallel()
	const quickSync = "--repl-diskless-sync-delay"
	for name, deploy := range map[string]func(*testing.T) (primary *redistest.Server, replicas []*redistest.Server, yaml string){
		"Sentinel": func(t *testing.T) (*redistest.Server, []*redistest.Server, string) {
			primary := redistest.Start(t, quickSync, "0")
			replicas := []*redistest.Server{primary.StartReplica(), primary.StartReplica()}
			return primary, replicas, fmt.Sprintf("redis: {sentinel: {master: main, addresses: %q}}\n", primary.StartSentinel("main", "").Addr)
		},
		"Cluster": func(t *testing.T) (*redistest.Server, []*redistest.Server, string) {
			nodes := redistest.StartCluster(t, 1, quickSync, "0")
			for range 2 {
				nodes = append(nodes, nodes.AddNode())
				nodes[len(nodes)-1].Replicate(nodes[0])
			}
			nodes.AwaitAgreement()
			return nodes[0], nodes[1:], ""
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			primary, replicas, yaml := deploy(t)
			h := startHeatsink(t, primary.URL(), yaml+fromReplicas)
			conn := h.dial()
			conn.Want("SET feed news", redistest.OK)
			h.awaitReplicas(conn, 2)
			const reads = 3000
			before := primary.Commands()
			for i := 0; i < reads; i += 50 {
				wantReplies(t, conn.Pipeline(variedReads(i, 50)...), slices.Repeat([]string{redistest.Bulk("news")}, 50)...)
			}
			ran := primary.Commands() - before
			if t.Logf("the primary ran %d commands for %d", ran, reads); ran > reads*4/10 || replicas[0].Calls("getrange") < reads/5 || replicas[1].Calls("getrange") < reads/5 {
				t.Fail()
			}
			h.repeatUntilKept(conn, "GET feed")
		})
	}
}

func TestANewRuleWaitsOutTheWritesThatItDidNotSee(t *testing.T) {
	t.Parallel()
	primary := redistest.Start(t, "--repl-diskless-sync-delay", "0")
	primary.StartReplica()
	const timeout = "redis: {timeout: 700ms}\n"
	h := startHeatsink(t, primary.URL(), timeout)
	began := time.Now()
	h.reload(primary.URL(), timeout+fromReplicas)
	if h.awaitReplicas(h.dial(), 1); time.Since(began) < 700*time.Millisecond {
		t.Error("a replica was read while such a write could still be in flight")
	}
}

func TestAReplicaNeverMakesAReadFailOrGoStale(t *testing.T) {
	t.Parallel()
	primary := redistest.Start(t, "--repl-diskless-sync-delay", "0")
	relay := primary.StartRelay()
	near, far := primary.StartReplica(), redistest.Start(t)
	far.Do("REPLICAOF", "127.0.0.1", relay.URL()[strings.LastIndexByte(relay.URL(), ':')+1:])
	far.AwaitSync(primary)
	h := startHeatsink(t, primary.URL(), fromReplicas)
	conn, direct, sent := h.dial(), redistest.Dial(t, primary.Addr), 0

	// The key counts up, and a read must have every write that was answered max_stale before it began.
	var writtenAt []time.Time
	readFor := func(d time.Duration) {
		for end := time.Now().Add(d); time.Now().Before(end); sent += 4 {
			direct.Do("INCR", "feed")
			writtenAt = append(writtenAt, time.Now())
			least, _ := slices.BinarySearchFunc(writtenAt, time.Now().Add(-maxStale), time.Time.Compare)
			for _, reply := range conn.Pipeline(variedReads(sent, 4)...) {
				if got := intOf(t, strings.Replace(reply, "$0\r\n", "$1\r\n0", 1)); got < least {
					t.Fatalf("read %d, when %d was long since written", got, least)
				}
			}
		}
	}
	h.awaitReplicas(conn, 2)
	relay.Poison("downstream", "latency", `"latency": 900`)
	readFor(2 * maxStale)
	h.awaitReplicas(conn, 1)

	thaw := near.Freeze()
	readFor(2 * maxStale)
	thaw()
	if h.Proxy.Stats().Replicas.Fallbacks == 0 {
		t.Error("no read met the stopped replica")
	}
	relay.Heal()
	h.awaitReplicas(conn, 2)
	near.Kill()
	readFor(maxStale / 2)

	relay.Poison("downstream", "latency", `"latency": 50`)
	h.awaitReplicas(conn, 1)
	for i := range 20 { // its own writes, before a read and behind one
		wantReplies(t, h.dial().Pipeline(variedReads(i, 1)[0], fmt.Sprint("SET feed ", i))[1:], redistest.OK)
		conn.Want(variedReads(100+i, 1)[0], redistest.BulkInt(i))
	}
	relay.Heal() // or toxiproxy leaves a goroutine with what it was delaying
}
