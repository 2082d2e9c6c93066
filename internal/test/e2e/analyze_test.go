package e2e

import (
	"bufio"
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/heatsink/heatsink/internal/operator/analyze"
	"github.com/heatsink/heatsink/internal/relief/findings"
	"github.com/heatsink/heatsink/internal/test/redistest"
)

func TestAnalyzeReadsWhatRedisCLIPrints(t *testing.T) {
	socket := filepath.Join(shortTempDir(t), "redis.sock")
	redis := redistest.Start(t, "--unixsocket", socket)
	monitor := command(redistest.Program(t, "redis-cli"), "-s", socket, "MONITOR")
	printed, err := monitor.StdoutPipe()
	if err != nil || monitor.Start() != nil {
		t.Fatal("starting redis-cli", err)
	}
	t.Cleanup(func() { _, _ = monitor.Process.Kill(), monitor.Wait() })
	var capture strings.Builder
	lines := bufio.NewScanner(printed)
	captureUntil := func(end string) {
		for !strings.HasSuffix(lines.Text(), end) && lines.Scan() {
			capture.WriteString(lines.Text() + "\n")
		}
	}
	captureUntil("OK")

	const binary = "a \x00\xff\"\\\r\n"
	local, remote := redistest.Dial(t, socket), redistest.Dial(t, redis.Addr)
	local.Do("SET", binary, "secret")
	for range 200 {
		local.Do("GET", binary)
	}
	remote.Do("SELECT", "3")
	remote.Do("EVAL", "return redis.call('SET', 'scripted', ARGV[1])", "0", "secret")
	remote.Do("ECHO", "done")
	captureUntil(`"done"`)

	path := writeFile(t, capture.String())
	stdout, stderr, _ := heatsink(t, "analyze", path, "--shards", "3", "--json")
	var r analyze.Report
	if err := json.Unmarshal([]byte(stdout), &r); err != nil || stderr != "" {
		t.Fatal(err, stderr)
	}
	const shown = `a \x00\xff\"\\\r\n`
	scripted := slices.ContainsFunc(r.Keys, func(k findings.Load) bool { return k.Name == "scripted" && k.DB == 3 && k.Writes == 1 })
	if r.Capture.Commands != 205 || r.Capture.Unreadable != 0 || !scripted || r.Keys[0].Name != shown || len(r.Shards) != 3 {
		t.Error(stdout)
	}
	if text, _, _ := heatsink(t, "analyze", path); !strings.Contains(text, shown) || strings.Contains(text+stdout, "secret") {
		t.Error(text, stdout)
	}
}

func TestAnalyzeReportsAtCtrlC(t *testing.T) {
	var out bytes.Buffer
	cmd := command(program, "analyze", "-")
	cmd.Stdout, cmd.Stderr = &out, &out
	in, err := cmd.StdinPipe()
	if err != nil || cmd.Start() != nil {
		t.Fatal("starting heatsink", err)
	}
	// It is more than a pipe holds, so heatsink is running once it has been written.
	_, _ = in.Write(bytes.Repeat([]byte(strings.Repeat("k", 99)+"\n"), 2000))
	_ = cmd.Process.Signal(os.Interrupt)
	if err := cmd.Wait(); err != nil || !strings.HasPrefix(out.String(), "Read 2,000 keys.") || !strings.Contains(out.String(), "interrupted") {
		t.Errorf("%v\n%s", err, &out)
	}
}

func TestAnalyzeSaysWhyItCannot(t *testing.T) {
	for _, c := range []struct {
		args   []string
		status int
		reason string
	}{
		{[]string{"-", "--shards", "0"}, exitUsage, "from 1 to 16384"},
		{[]string{"-"}, exitFailed, "standard input: it is empty"},
		{[]string{t.TempDir()}, exitFailed, "is a directory"},
		{[]string{"redis://u:secret@nowhere"}, exitFailed, "xxxxx@nowhere: no such file"},
		{[]string{program}, exitFailed, "binary"},
	} {
		stdout, stderr, status := heatsink(t, append([]string{"analyze"}, c.args...)...)
		if stdout != "" || status != c.status || !strings.Contains(stderr, c.reason) {
			t.Errorf("%q: status %d\n%s%s", c.args, status, stdout, stderr)
		}
	}
}
