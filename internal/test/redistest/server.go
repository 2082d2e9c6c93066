// Package redistest starts real Redis servers and Clusters on loopback, for tests
// and benchmarks.
package redistest

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/redis/resp"
)

// patience bounds every wait. It is reached only when a test is failing.
const patience = 30 * time.Second

// Server is a redis-server process, which ends with its test.
type Server struct {
	Addr    string
	TLSAddr string // after StartTLS

	t          testing.TB
	dir        string
	args       []string
	busPort    string // in a Cluster
	configFile string // of a Sentinel
	process    *exec.Cmd
	exited     chan struct{}
}

// Start starts a standalone server. args are further options for redis-server.
// HEATSINK_TEST_REDIS names another program to run in its place.
func Start(t testing.TB, args ...string) *Server {
	t.Helper()
	return start(t, false, args)
}

func start(t testing.TB, cluster bool, args []string) *Server {
	t.Helper()
	return (&Server{t: t, dir: t.TempDir()}).launchOnFreePort(cluster, args)
}

func (s *Server) launchOnFreePort(cluster bool, args []string) *Server {
	t := s.t
	t.Helper()
	t.Cleanup(s.Kill)
	// Another process can take a free port before Redis does.
	for range 5 {
		s.Addr, s.args = FreeAddr(t), args
		if cluster {
			s.busPort = port(FreeAddr(t))
			s.args = append([]string{"--cluster-enabled", "yes", "--cluster-port", s.busPort}, args...)
		}
		if s.launch() {
			return s
		}
	}
	t.Fatalf("redis-server didn't start:\n%s", s.log())
	return nil
}

func (s *Server) launch() (up bool) {
	s.t.Helper()
	program := Program(s.t, cmp.Or(os.Getenv("HEATSINK_TEST_REDIS"), "redis-server"))
	logFile := filepath.Join(s.dir, "log")
	if err := os.WriteFile(logFile, nil, 0o600); err != nil {
		s.t.Fatal(err)
	}
	host, _, _ := strings.Cut(s.Addr, ":")
	options, ready := []string{"--save", "", "--enable-debug-command", "yes"}, "Ready to accept connections"
	if s.configFile != "" {
		options, ready = []string{s.configFile}, "+monitor master"
	}
	process := exec.Command(program, slices.Concat(options, []string{"--bind", host, "--port", s.Port(), "--dir", s.dir, "--logfile", logFile}, s.args)...)
	if err := process.Start(); err != nil {
		s.t.Fatal(err)
	}
	exited := make(chan struct{})
	s.process, s.exited = process, exited
	go func() {
		_ = process.Wait() // it is always killed
		close(exited)
	}()
	Eventually(s.t, "redis-server to start or fail", func() bool {
		select {
		case <-exited:
			return true
		default:
			up = strings.Contains(s.log(), ready)
			return up
		}
	})
	return up
}

func (s *Server) log() string {
	text, _ := os.ReadFile(filepath.Join(s.dir, "log")) // launch has created it
	return string(text)
}

// URL returns the server's address as heatsink's configuration takes it.
func (s *Server) URL() string { return "redis://" + s.Addr }

// Port returns the port of Addr.
func (s *Server) Port() string { return port(s.Addr) }

func port(addr string) string { return addr[strings.LastIndexByte(addr, ':')+1:] }

// Kill ends the process.
func (s *Server) Kill() {
	if s.process != nil {
		_ = s.process.Process.Kill() // fails only if it has ended
		<-s.exited
	}
}

// Restart starts an empty server at the same address.
func (s *Server) Restart() {
	s.t.Helper()
	s.Kill()
	up := s.launch()
	if !up {
		s.t.Fatalf("redis-server didn't start again:\n%s", s.log())
	}
}

// Freeze stops the process, with its connections open, until thaw is called.
func (s *Server) Freeze() (thaw func()) {
	s.t.Helper()
	if err := s.process.Process.Signal(syscall.SIGSTOP); err != nil {
		s.t.Fatal(err)
	}
	return func() { _ = s.process.Process.Signal(syscall.SIGCONT) }
}

// Do runs one command on a new connection, and returns the raw reply.
func (s *Server) Do(args ...string) string {
	s.t.Helper()
	conn := Dial(s.t, s.Addr)
	defer conn.Close()
	return conn.Do(args...)
}

// Info returns a field of INFO, or "" if there is none.
func (s *Server) Info(field string) string {
	s.t.Helper()
	_, rest, _ := strings.Cut(s.Do("INFO", "everything"), "\n"+field+":")
	value, _, _ := strings.Cut(rest, "\r")
	return value
}

// Calls returns how many times a command has run, inside scripts too.
func (s *Server) Calls(command string) int {
	s.t.Helper()
	calls, _, _ := strings.Cut(strings.TrimPrefix(s.Info("cmdstat_"+command), "calls="), ",")
	n, _ := strconv.Atoi(calls) // 0 if it hasn't run
	return n
}

// Commands returns how many commands have run, inside scripts too.
func (s *Server) Commands() int {
	s.t.Helper()
	n, err := strconv.Atoi(s.Info("total_commands_processed"))
	if err != nil {
		s.t.Fatal(err)
	}
	return n
}

// Keys returns every key in database 0.
func (s *Server) Keys() (keys []string) {
	s.t.Helper()
	for key := range resp.All(resp.Elements([]byte(s.Do("KEYS", "*")))) {
		keys = append(keys, string(resp.Text(key)))
	}
	return keys
}

// FreeAddr returns a loopback address that nothing is listening on.
func FreeAddr(t testing.TB) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	return listener.Addr().String()
}

// Eventually waits for a condition.
func Eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !condition(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

var announceSkip sync.Once

// Program returns the path of a program. Without it the test is skipped, or fails
// under CI.
func Program(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		Missing(t, name)
	}
	return path
}

// Missing skips the test for lack of something, or fails it under CI.
func Missing(t testing.TB, name string) {
	t.Helper()
	problem := name + " isn't installed; scripts/test installs what the tests need"
	if os.Getenv("CI") != "" {
		t.Fatal(problem)
	}
	announceSkip.Do(func() {
		// go test hides all that a passing package prints, so this goes past it.
		if stderr, err := os.OpenFile(fmt.Sprintf("/proc/%d/fd/2", os.Getppid()), os.O_WRONLY|os.O_APPEND, 0); err == nil {
			defer stderr.Close()
			fmt.Fprintf(stderr, "SKIPPED tests in %s: %s\n", filepath.Base(os.Args[0]), problem)
		}
	})
	t.Skip(problem)
}
