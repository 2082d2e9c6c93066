package e2e

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/redis/slot"
	"github.com/heatsink/heatsink/internal/test/redistest"
)

// skewed is counters, of which the first of three shards has most. Three keys there are deferred, salted and split.
type skewed struct {
	t        *testing.T
	cluster  redistest.Cluster
	sidecar  *server
	counters []string
	special  [3]string

	sent    sync.Map // an *atomic.Int64 for each key
	stopped atomic.Bool
	clients sync.WaitGroup
}

func startSkewed(t *testing.T) *skewed {
	s := &skewed{t: t, cluster: redistest.StartCluster(t, 3)}
	quota := map[*redistest.Server]int{s.cluster[0]: 140, s.cluster[1]: 30, s.cluster[2]: 30}
	for i := 0; len(s.counters) < 200; i++ {
		if key := fmt.Sprint("n:", i); quota[s.cluster.Home(key)] > 0 {
			quota[s.cluster.Home(key)]--
			s.counters = append(s.counters, key)
		}
	}
	for _, server := range s.cluster {
		server.Do("CONFIG", "SET", "cluster-slot-stats-enabled", "yes") // which Redis 7 refuses
	}
	// They share slots with counters.
	onFirst := slices.DeleteFunc(slices.Clone(s.counters), func(key string) bool { return s.cluster.Home(key) != s.cluster[0] })
	for i, kind := range []string{"deferred", "salted", "split"} {
		s.special[i] = kind + "{" + onFirst[i] + "}"
	}
	s.sidecar = serve(t, s.cluster[0].URL(), "--journal", t.TempDir(), "--config", writeFile(t, `
hotkey: {threshold: 1000000}
rules:
  - {match: "deferred*", pin: true, increments: deferred}
  - {match: "salted*", pin: true, salt: 3}
  - {match: "split*", pin: true, split: 3}`))
	for range 2 {
		conn := redistest.Dial(t, s.sidecar.addr)
		s.clients.Go(func() { s.load(conn) })
	}
	t.Cleanup(s.stop)
	return s
}

func (s *skewed) count(key string) int64 {
	n, _ := s.sent.LoadOrStore(key, new(atomic.Int64))
	return n.(*atomic.Int64).Add(1)
}

func (s *skewed) load(conn *redistest.Conn) {
	for tick := time.Tick(10 * time.Millisecond); !s.stopped.Load(); <-tick {
		var commands []string
		for range 40 {
			commands = append(commands, "INCR "+s.counters[rand.N(len(s.counters))])
		}
		commands = append(commands, "INCR "+s.special[0], "INCR "+s.special[0])
		if rand.N(4) == 0 {
			commands = append(commands, "INCR "+s.special[1], fmt.Sprint("SADD ", s.special[2], " m", s.count("members")))
		}
		for i, reply := range conn.Pipeline(commands...) {
			if !strings.HasPrefix(reply, ":") {
				s.t.Errorf("%s = %q", commands[i], reply)
				return
			}
			s.count(strings.Fields(commands[i])[1])
		}
	}
}

func (s *skewed) stop() {
	s.stopped.Store(true)
	s.clients.Wait()
}

func (s *skewed) wantExact() {
	s.stop()
	conn := redistest.Dial(s.t, s.sidecar.addr)
	for _, key := range append(s.counters, s.special[0], s.special[1]) {
		conn.Want("GET "+key, redistest.BulkInt(int(s.count(key)-1)))
	}
	conn.Want("SCARD "+s.special[2], redistest.Int(int(s.count(s.special[2])-1)))
}

// busiest returns the largest share of the commands that a shard has, by Redis's count.
func (s *skewed) busiest() float64 {
	var ran [3]float64
	for i, server := range s.cluster {
		ran[i] = -float64(server.Commands())
	}
	time.Sleep(time.Second)
	for i, server := range s.cluster {
		ran[i] += float64(server.Commands())
	}
	return slices.Max(ran[:]) / (ran[0] + ran[1] + ran[2])
}

// source returns the flags that say where the load comes from: the servers, if they can tell.
func (s *skewed) source() (flags []string) {
	if strings.Contains(s.cluster[0].Do("CLUSTER", "SLOT-STATS", "SLOTSRANGE", "0", "0"), "cpu-usec") {
		return []string{"--measure", "3s"}
	}
	var lines strings.Builder
	for i := range 4000 {
		key := s.counters[i%len(s.counters)]
		if i%100 == 0 {
			key = s.special[i/100%3]
		}
		fmt.Fprintf(&lines, "1700000000.%06d [0 10.0.0.1:1] \"INCR\" %q\n", i, key)
	}
	return []string{"--capture", writeFile(s.t, lines.String())}
}

func rebalanceOn(t *testing.T, cluster redistest.Cluster, wantStatus int, says string, args ...string) {
	t.Helper()
	out, complaint, status := heatsink(t, append([]string{"rebalance", "--redis", cluster[0].Addr}, args...)...)
	if status != wantStatus || !strings.Contains(out+complaint, says) {
		t.Fatalf("%q: status %d\n%s%s", args, status, out, complaint)
	}
}

// ownSlots returns what each node says that it has, half-moved slots included.
func ownSlots(cluster redistest.Cluster) (all []string) {
	for _, server := range cluster {
		for line := range strings.Lines(server.Do("CLUSTER", "NODES")) {
			if strings.Contains(line, "myself") {
				all = append(all, strings.Join(strings.Fields(line)[8:], " "))
			}
		}
	}
	return all
}

// killWhileMoving kills a run once it has changed something, a little later each time, and reports whether it had to.
func (s *skewed) killWhileMoving(after time.Duration, args ...string) (killed bool) {
	before := ownSlots(s.cluster)
	run := command(program, append([]string{"rebalance", "--redis", s.cluster[0].Addr}, args...)...)
	run.Stderr = s.t.Output()
	if err := run.Start(); err != nil {
		s.t.Fatal(err)
	}
	ended := make(chan error, 1)
	go func() { ended <- run.Wait() }()
	for slices.Equal(ownSlots(s.cluster), before) && len(ended) == 0 {
		time.Sleep(time.Millisecond)
	}
	time.Sleep(after)
	_ = run.Process.Kill() // which fails if it has ended
	<-ended
	if run.ProcessState.ExitCode() > 0 {
		s.t.Fatalf("%q failed", args)
	}
	return !run.ProcessState.Exited()
}

func TestRebalanceEvensASkewedClusterUnderLoadAndGoesBack(t *testing.T) {
	t.Parallel()
	s := startSkewed(t)
	plan := filepath.Join(t.TempDir(), "plan.json")
	original := ownSlots(s.cluster)
	before := s.busiest()
	rebalanceOn(t, s.cluster, 0, "Nothing has changed", append(s.source(), "--plan", plan)...)
	if !slices.Equal(ownSlots(s.cluster), original) {
		t.Fatal("slots moved without --apply")
	}
	kills := 0
	for kills < 8 && s.killWhileMoving(time.Duration(kills)*700*time.Microsecond, "--plan", plan, "--apply") {
		kills++
	}
	rebalanceOn(t, s.cluster, 0, "Done", "--plan", plan, "--apply")
	after := s.busiest()
	t.Logf("the busiest shard had %.2f and then %.2f, after %d kills", before, after, kills)
	if before < 0.6 || after > 1.15/3 {
		t.Fail()
	}
	s.killWhileMoving(0, "--plan", plan, "--undo")
	rebalanceOn(t, s.cluster, 0, "Done", "--plan", plan, "--undo")
	if got := ownSlots(s.cluster); !slices.Equal(got, original) {
		t.Errorf("after undoing: %q", got)
	}
	for _, key := range s.special { // which the plan may have left where they were
		rebalanceOn(t, s.cluster, 0, "Done", "--plan", planToMove(t, s.cluster, key), "--apply")
	}
	time.Sleep(300 * time.Millisecond) // for some folds in their new places
	s.wantExact()
}

// planToMove saves a plan that moves one key's slot from its home to the last shard.
func planToMove(t *testing.T, cluster redistest.Cluster, key string) (path string) {
	return writeFile(t, fmt.Sprintf(`{"format": 1, "shards": [{"id": %q}, {"id": %q}], "moves": [{"slot": %d, "from": 0, "to": 1}]}`,
		nodeID(cluster.Home(key)), nodeID(cluster[len(cluster)-1]), slot.Of([]byte(key))))
}

func nodeID(server *redistest.Server) string { return strings.Fields(server.Do("CLUSTER", "MYID"))[1] }

func TestRebalanceCarriesOnFromEveryStepInEitherDirection(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 2)
	from, to := cluster[0], cluster[1]
	number := strconv.Itoa(slot.Of([]byte("b")))
	plan := planToMove(t, cluster, "b")
	from.Do("MSET", "{b}1", "v", "{b}2", "v")
	steps := []func(){
		func() { to.Do("CLUSTER", "SETSLOT", number, "IMPORTING", nodeID(from)) },
		func() { from.Do("CLUSTER", "SETSLOT", number, "MIGRATING", nodeID(to)) },
		func() { from.Do("MIGRATE", "127.0.0.1", to.Port(), "{b}1", "0", "1000") },
		func() { from.Do("MIGRATE", "127.0.0.1", to.Port(), "{b}2", "0", "1000") },
		func() { to.Do("CLUSTER", "SETSLOT", number, "NODE", nodeID(to)) },
	}
	original := ownSlots(cluster)
	for taken := range steps {
		for _, resumed := range []bool{true, false} {
			for _, step := range steps[:taken+1] {
				step()
			}
			if resumed {
				rebalanceOn(t, cluster, 0, "Done", "--plan", plan, "--apply")
				redistest.Dial(t, to.Addr).Want("EXISTS {b}1 {b}2", redistest.Int(2))
			}
			rebalanceOn(t, cluster, 0, "Done", "--plan", plan, "--undo")
			redistest.Dial(t, from.Addr).Want("EXISTS {b}1 {b}2", redistest.Int(2))
			if got := ownSlots(cluster); !slices.Equal(got, original) {
				t.Fatalf("after %d steps: %q", taken+1, got)
			}
		}
	}
}

func TestRebalanceIsolatesAKeyOnAnEmptyShard(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 2)
	empty := cluster.AddNode()
	append(cluster, empty).AwaitAgreement()
	cluster.Home("b").Do("SET", "user:{b}", "v")
	plan := filepath.Join(t.TempDir(), "plan.json")
	rebalanceOn(t, cluster, 0, "1 slot, 1 key", "--isolate", "{b}", "--capture", writeFile(t, "user:{b}\n"), "--plan", plan, "--apply")
	redistest.Dial(t, empty.Addr).Want("GET user:{b}", redistest.Bulk("v"))
	rebalanceOn(t, cluster, 0, "Done", "--plan", plan, "--undo")
	redistest.Dial(t, cluster.Home("b").Addr).Want("GET user:{b}", redistest.Bulk("v"))
}

func TestRebalanceSaysWhenItCannotOrWillNotHelp(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 3)
	oneKey := writeFile(t, strings.Repeat("b\n", 100))
	plan := planToMove(t, cluster, "b")
	rebalanceOn(t, cluster, 0, "Moving won't help", "--capture", oneKey)
	rebalanceOn(t, cluster, 1, "--capture")
	rebalanceOn(t, cluster, 2, "already has a plan", "--capture", oneKey, "--plan", plan)
	rebalanceOn(t, cluster, 2, "isn't a plan", "--plan", oneKey, "--apply")
	rebalanceOn(t, cluster, 2, "no plan", "--plan", filepath.Join(os.TempDir(), "absent"), "--undo")
	rebalanceOn(t, redistest.Cluster{redistest.Start(t)}, 1, "isn't a Cluster")

	elsewhere := cluster.BeginMigration("b", cluster[0], cluster[1])
	rebalanceOn(t, cluster, 1, "half moved", "--plan", plan, "--apply")
	elsewhere.Finish()
	rebalanceOn(t, cluster, 1, "no longer fits", "--plan", plan, "--apply")
	cluster[2].Kill()
	rebalanceOn(t, cluster, 1, cluster[2].Addr, "--capture", oneKey)
}

func TestRebalanceOverwritesNothingAfterItsSourceFailsOverMidSlot(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 2, "--repl-diskless-sync-delay", "0")
	from, to := cluster[0], cluster[1]
	successor := cluster.AddNode()
	append(cluster, successor).AwaitAgreement()
	successor.Replicate(from)
	plan := planToMove(t, cluster, "b")
	from.Do("MSET", "{b}1", "moved", "{b}2", "v")
	cluster.BeginMigration("b", from, to).Move("{b}1")
	successor.AwaitSync(from)
	successor.Do("CLUSTER", "FAILOVER", "TAKEOVER")
	redistest.Eventually(t, "the failover", func() bool {
		return from.Info("role") == "slave" && successor.Do("SET", "{b}1", "since") == redistest.OK
	})
	cluster[0] = successor
	rebalanceOn(t, cluster, 1, "nothing was overwritten", "--plan", plan, "--apply")
	successor.Do("DEL", "{b}1")
	rebalanceOn(t, cluster, 0, "Done", "--plan", plan, "--apply")
	redistest.Dial(t, to.Addr).Want("MGET {b}1 {b}2", "*2\r\n"+redistest.Bulk("moved")+redistest.Bulk("v"))
}
