// Package e2e tests and measures the heatsink program as users run it, in front of real servers.
package e2e

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/heatsink/heatsink/internal/report"
	"github.com/heatsink/heatsink/internal/test/bench"
	"github.com/heatsink/heatsink/internal/test/redistest"
)

// The exit statuses that the manual gives.
const (
	exitFailed = 1
	exitUsage  = 2
)

// worthDeferring is how many commands one buffer.interval must bring for a key to be deferred.
const worthDeferring = 16

// program is heatsink as it is released, so that its memory and speed are theirs.
// GOFLAGS can change that, and scripts/test turns off the profile.
var program string

func TestMain(m *testing.M) {
	bench.BeBystander()
	dir, err := os.MkdirTemp("", "heatsink")
	if err == nil {
		defer os.RemoveAll(dir)
		program = filepath.Join(dir, "heatsink")
		err = build(program)
	}
	if err != nil {
		panic(err)
	}
	m.Run()
}

func build(path string) error {
	compiler := exec.Command("go", "build", "-trimpath", "-buildvcs=false", "-ldflags=-s -w", "-o", path, "../../../cmd/heatsink")
	if !strings.Contains(os.Getenv("GOFLAGS"), "-race") { // which needs cgo
		compiler.Env = append(os.Environ(), "CGO_ENABLED=0")
	}
	if output, err := compiler.CombinedOutput(); err != nil {
		return fmt.Errorf("building heatsink: %w\n%s", err, output)
	}
	return nil
}

// command takes any argument of the form NAME=VALUE, in capitals, as the environment.
func command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program)
	cmd.Env = []string{"GORACE=atexit_sleep_ms=0"}
	for _, arg := range args {
		if name, _, assigns := strings.Cut(arg, "="); assigns && name == strings.ToUpper(name) {
			cmd.Env = append(cmd.Env, arg)
		} else {
			cmd.Args = append(cmd.Args, arg)
		}
	}
	return cmd
}

// shortTempDir is for Unix sockets, whose paths can't be as long as a test's name.
func shortTempDir(t testing.TB) string {
	dir, err := os.MkdirTemp("", "") //nolint:usetesting // see above
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

func heatsink(t testing.TB, args ...string) (stdout, stderr string, status int) {
	t.Helper()
	var out, errOut bytes.Buffer
	cmd := command(program, args...)
	cmd.Stdout, cmd.Stderr = &out, &errOut
	if err := cmd.Run(); cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return out.String(), errOut.String(), cmd.ProcessState.ExitCode()
}

func readFile(t testing.TB, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func writeFile(t testing.TB, text string) (path string) {
	t.Helper()
	path = filepath.Join(t.TempDir(), "settings.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// background runs another program until the test ends, and returns once it listens at addr.
func background(t testing.TB, addr, name string, args ...string) (pid int) {
	process := exec.Command(redistest.Program(t, name), args...)
	if err := process.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = process.Process.Kill()
		_ = process.Wait()
	})
	redistest.Eventually(t, name+" to start", func() bool {
		conn, err := net.Dial("tcp", addr)
		return err == nil && conn.Close() == nil
	})
	return process.Process.Pid
}

// server is a running heatsink serve.
type server struct {
	t           testing.TB
	process     *exec.Cmd
	addr, admin string

	mu     sync.Mutex
	logged bytes.Buffer
}

var servingLine = regexp.MustCompile(`msg=serving listen=(\S+) admin=(\S+) `)

func serve(t testing.TB, url string, args ...string) *server {
	t.Helper()
	return serveWith(t, program, append([]string{"--redis", url}, args...)...)
}

func serveWith(t testing.TB, program string, args ...string) *server {
	t.Helper()
	s := &server{t: t}
	s.process = command(program, append([]string{"serve", "--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0"}, args...)...)
	s.process.Stderr = s
	if err := s.process.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if s.stop(); t.Failed() {
			t.Logf("heatsink logged:\n%.2000s", s.log())
		}
	})
	redistest.Eventually(t, "heatsink to start", func() bool { return servingLine.MatchString(s.log()) })
	found := servingLine.FindStringSubmatch(s.log())
	s.addr, s.admin = found[1], found[2]
	return s
}

func (s *server) Write(line []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.logged.Write(line)
}

func (s *server) log() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.logged.String()
}

func (s *server) signal(signal os.Signal) {
	if err := s.process.Process.Signal(signal); err != nil {
		s.t.Fatalf("%v\n%s", err, s.log())
	}
}

func (s *server) kill() {
	s.signal(syscall.SIGKILL)
	_ = s.process.Wait() // which says that it was killed
}

func (s *server) get(path string) string {
	s.t.Helper()
	response, err := http.Get("http://" + s.admin + path)
	if err != nil {
		s.t.Fatalf("%v\n%s", err, s.log())
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusOK {
		s.t.Fatalf("%s: %s, %v\n%s", path, response.Status, err, body)
	}
	return string(body)
}

// metric returns the value of a series, named without heatsink_.
func (s *server) metric(series string) int {
	s.t.Helper()
	_, rest, _ := strings.Cut(s.get("/metrics"), "\nheatsink_"+series+" ")
	line, _, _ := strings.Cut(rest, "\n")
	value, err := strconv.ParseFloat(line, 64)
	if err != nil {
		s.t.Fatalf("%s: %v", series, err)
	}
	return int(value)
}

// stop sends SIGTERM, and expects a clean exit.
func (s *server) stop() {
	if s.process.ProcessState == nil {
		if err := errors.Join(s.process.Process.Signal(syscall.SIGTERM), s.process.Wait()); err != nil {
			s.t.Errorf("stopping heatsink: %v\n%s", err, s.log())
		}
	}
}

func (s *server) hotKeys() []report.HotKey {
	s.t.Helper()
	var body struct{ Keys []report.HotKey }
	if err := json.Unmarshal([]byte(s.get("/api/v1/hotkeys")), &body); err != nil {
		s.t.Fatal(err)
	}
	return body.Keys
}
