package redistest

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"
)

// StartReplica returns once a new replica of s is in step with it.
func (s *Server) StartReplica() *Server {
	s.t.Helper()
	replica := Start(s.t, "--replicaof", "127.0.0.1", s.Port())
	replica.AwaitSync(s)
	return replica
}

// AwaitSync returns once s is a replica that has all that primary had at the call.
func (s *Server) AwaitSync(primary *Server) {
	s.t.Helper()
	offset := func(of *Server) int { n, _ := strconv.Atoi(of.Info("master_repl_offset")); return n }
	target := offset(primary)
	Eventually(s.t, "the replica to sync", func() bool { return s.Info("master_link_status") == "up" && offset(s) >= target })
}

// StartSentinel starts one that watches s under a name, and decides alone.
func (s *Server) StartSentinel(master, password string) *Server {
	s.t.Helper()
	sentinel := &Server{t: s.t, dir: s.t.TempDir()}
	sentinel.configFile = filepath.Join(sentinel.dir, "sentinel.conf")
	text := fmt.Sprintf("sentinel monitor %s 127.0.0.1 %s 1\nrequirepass %q\n", master, s.Port(), password)
	if err := os.WriteFile(sentinel.configFile, []byte(text), 0o600); err != nil {
		s.t.Fatal(err)
	}
	return sentinel.launchOnFreePort(false, []string{"--sentinel"})
}

// StartTwin starts another server on the same port of another loopback address.
func (s *Server) StartTwin(ip string) *Server {
	s.t.Helper()
	twin := &Server{t: s.t, dir: s.t.TempDir(), Addr: net.JoinHostPort(ip, s.Port())}
	s.t.Cleanup(twin.Kill)
	twin.Restart()
	return twin
}

// Pair is a shard of a Cluster, with one replica.
type Pair struct {
	Primary, Replica *Server
	link             *slowLink
}

// StartPairs starts a Cluster whose shards each have a replica that is in step.
func StartPairs(t testing.TB, shards int, args ...string) (primaries Cluster, pairs []Pair) {
	t.Helper()
	args = append([]string{"--repl-diskless-sync-delay", "0", "--cluster-allow-replica-migration", "no"}, args...)
	var replicas Cluster
	for range shards {
		p := Pair{Primary: start(t, true, args), Replica: start(t, true, args)}
		p.link = p.Primary.startSlowLink()
		p.Primary.must("CONFIG", "SET", "cluster-announce-port", port(p.link.addr.String()))
		pairs = append(pairs, p)
		primaries = append(primaries, p.Primary)
		replicas = append(replicas, p.Replica)
	}
	primaries.form()
	for _, replica := range replicas {
		for _, primary := range primaries {
			replica.must("CLUSTER", "MEET", "127.0.0.1", primary.Port(), primary.busPort)
		}
	}
	for _, p := range pairs {
		Eventually(t, "the nodes to meet", func() bool { return p.Replica.knows(p.Primary) && p.Primary.knows(p.Replica) })
		p.Replica.must("CLUSTER", "REPLICATE", p.Primary.must("CLUSTER", "MYID"))
	}
	for _, p := range pairs {
		p.Replica.AwaitSync(p.Primary)
		Eventually(t, "the primary to know its replica", func() bool {
			return strings.Contains(p.Primary.must("CLUSTER", "NODES"), "slave "+p.Primary.must("CLUSTER", "MYID"))
		})
		p.AwaitSync()
		p.Primary.must("CONFIG", "RESETSTAT") // or a test would count those WAITs, which are many on a slow machine
	}
	return primaries, pairs
}

// AwaitSync returns once the replica has confirmed all that the primary had at the call.
func (p Pair) AwaitSync() {
	conn := Dial(p.Primary.t, p.Primary.Addr)
	defer conn.Close()
	Eventually(p.Primary.t, "the replica to confirm", func() bool {
		return conn.Pipeline("FUNCTION FLUSH", "WAIT 1 100")[1] == Int(1) // a write with no key
	})
}

// Lag delays what the primary sends to its replica from now on.
func (p Pair) Lag(by time.Duration) { p.link.lag.Store(int64(by)) }

// DropLink ends replication until mend is called. Both nodes stay in the Cluster.
func (p Pair) DropLink() (mend func()) {
	p.Replica.must("CONFIG", "SET", "masterauth", "wrong", "masteruser", "nobody")
	p.Primary.must("CLIENT", "KILL", "TYPE", "replica")
	return func() { p.Replica.must("CONFIG", "SET", "masterauth", "", "masteruser", "") }
}

// FailOver promotes the replica with only what has reached it, and returns once the
// old primary has stepped down.
func (p Pair) FailOver() {
	p.link.severed.Store(true)
	p.Replica.must("CLUSTER", "FAILOVER", "TAKEOVER")
	p.Replica.must("CONFIG", "SET", "masterauth", "", "masteruser", "")
	Eventually(p.Primary.t, "the primary to step down", func() bool { return p.Primary.Info("role") == "slave" })
}
