package redistest

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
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
