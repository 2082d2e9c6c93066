package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/heatsink/heatsink/internal/redistest"
	"github.com/heatsink/heatsink/internal/report"
)

// The tests run this binary again as heatsink itself, signals and exit status included.
const beHeatsink = "HEATSINK_TEST_AS_MAIN=1"

func TestMain(m *testing.M) {
	if name, _, _ := strings.Cut(beHeatsink, "="); os.Getenv(name) != "" {
		main()
		return
	}
	m.Run()
}

// command takes leading arguments of the form NAME=VALUE as the environment.
func command(args ...string) *exec.Cmd {
	env := []string{beHeatsink, "GORACE=atexit_sleep_ms=0"}
	for len(args) > 0 && strings.HasPrefix(args[0], "HEATSINK_") {
		env, args = append(env, args[0]), args[1:]
	}
	cmd := exec.Command(os.Args[0], args...)
	cmd.Env = env
	return cmd
}

func heatsink(t testing.TB, args ...string) (stdout, stderr string, status int) {
	t.Helper()
	var out, errOut bytes.Buffer
	cmd := command(args...)
	cmd.Stdout, cmd.Stderr = &out, &errOut
	if err := cmd.Run(); cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return out.String(), errOut.String(), cmd.ProcessState.ExitCode()
}

func writeFile(t testing.TB, text string) (path string) {
	t.Helper()
	path = filepath.Join(t.TempDir(), "settings.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// server is a running heatsink serve.
type server struct {
	t                    testing.TB
	process              *exec.Cmd
	logPath, addr, admin string
}

var servingLine = regexp.MustCompile(`msg=serving listen=(\S+) admin=(\S+) `)

func serve(t testing.TB, url string, args ...string) *server {
	t.Helper()
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	s := &server{t: t, logPath: log.Name()}
	s.process = command(append([]string{"serve", "--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0", "--redis", url}, args...)...)
	s.process.Stderr = log
	if err := s.process.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.stop)
	redistest.Eventually(t, "heatsink to start", func() bool { return servingLine.MatchString(s.log()) })
	found := servingLine.FindStringSubmatch(s.log())
	s.addr, s.admin = found[1], found[2]
	return s
}

func (s *server) log() string {
	text, err := os.ReadFile(s.logPath)
	if err != nil {
		s.t.Fatal(err)
	}
	return string(text)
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
	response, err := http.Get("http://" + s.admin + "/api/v1/hotkeys")
	if err != nil {
		s.t.Fatal(err)
	}
	defer response.Body.Close()
	var body struct{ Keys []report.HotKey }
	if err := json.NewDecoder(response.Body).Decode(&body); err != nil {
		s.t.Fatal(err)
	}
	return body.Keys
}
