package doctor

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/internal/test/redistest"
)

// secret begins every password in these tests, and may be in no report.
const secret = "hunter2"

// everyRule asks for all that heatsink can need of Redis.
const everyRule = `rules: [{match: "views:*", increments: deferred}, {match: "likes:*", salt: 2}, {match: "flags", pin: true}]`

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func do(t *testing.T, server *redistest.Server, command string) {
	t.Helper()
	if reply := server.Do(strings.Fields(command)...); reply != redistest.OK {
		t.Fatalf("%s: %s", command, reply)
	}
}

func writeFile(t *testing.T, text string) (path string) {
	t.Helper()
	path = filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// configure gives a journal of its own to a configuration that names none.
func configure(t *testing.T, text string, urls ...string) *config.Config {
	t.Helper()
	flags := config.Flags{Redis: urls, Listen: "127.0.0.1:0", Admin: "off"}
	if !strings.Contains(text, "journal:") {
		flags.Journal = t.TempDir()
	}
	settings, err := config.Parse("test", []byte(text), flags)
	must(t, err)
	return settings
}

// outcome is a report, and the test that it is for.
type outcome struct {
	Report
	t       *testing.T
	printed string
}

func examine(t *testing.T, text string, urls ...string) outcome {
	t.Helper()
	return examineAfter(t, 0, text, urls...)
}

func examineAfter(t *testing.T, later time.Duration, text string, urls ...string) outcome {
	t.Helper()
	report, err := examineAt(t.Context(), configure(t, text, urls...), time.Now().Add(later))
	must(t, err)
	return outcomeOf(t, report)
}

func outcomeOf(t *testing.T, report Report) outcome {
	t.Helper()
	var printed strings.Builder
	if report.Print(&printed); strings.Contains(printed.String(), secret) {
		t.Errorf("a password is shown:\n%s", &printed)
	}
	return outcome{report, t, printed.String()}
}

// finds checks every finding, in order. Each of wants is "level check: some of its words".
func (o outcome) finds(wants ...string) outcome {
	o.t.Helper()
	var got []string
	for _, result := range o.results {
		for _, f := range result.findings {
			got = append(got, string(f.level)+" "+result.check+": "+where(f.at)+f.what)
		}
	}
	same, failure := len(got) == len(wants), false
	for i, want := range wants {
		heading, words, _ := strings.Cut(want, ": ")
		same = same && strings.HasPrefix(got[i], heading+": ") && strings.Contains(got[i], words)
		failure = failure || strings.HasPrefix(want, "FAIL")
	}
	if !same || o.Failed() != failure {
		o.t.Errorf("want %q, got:\n%s", wants, o.printed)
	}
	return o
}

func (o outcome) says(texts ...string) {
	o.t.Helper()
	for _, text := range texts {
		if !strings.Contains(o.printed, text) {
			o.t.Errorf("want %q in:\n%s", text, o.printed)
		}
	}
}

// advice returns each ACL command in the report, as an operator would copy it.
func (o outcome) advice() (commands []string) {
	for line := range strings.Lines(o.printed) {
		if i := strings.Index(line, "ACL SETUSER"); i >= 0 {
			commands = append(commands, strings.Replace(line[i:], "PASSWORD", secret, 1))
		}
	}
	return commands
}

func (o outcome) mend(servers ...*redistest.Server) {
	o.t.Helper()
	for _, server := range servers {
		for _, command := range o.advice() {
			do(o.t, server, command)
			if strings.Contains(command, ">"+secret) { // a new user
				grantNewerRights(server)
			}
		}
	}
}

// grantNewerRights adds the commands that only some servers have, which a second run would ask for.
func grantNewerRights(server *redistest.Server) {
	server.Do("ACL", "SETUSER", "heatsink", "+waitaof")
	server.Do("ACL", "SETUSER", "heatsink", "+hpttl")
}

func asHeatsink(addr string) string { return "redis://heatsink:" + secret + "@" + addr }

func TestAHealthyServerPassesEveryCheckAndIsLeftAsItWas(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	for _, pattern := range []string{"views:*", "likes:*", "flags", "*"} {
		do(t, redis, "SET "+keyMatching(pattern)+" 7") // the very keys that are probed
	}
	state := func() string {
		return redis.Do("DEBUG", "DIGEST") + redis.Info("rdb_changes_since_last_save") + redis.Info("number_of_cached_scripts") +
			redis.Info("tracking_total_keys") + redis.Do("ACL", "LIST") + redis.Do("CONFIG", "GET", "*")
	}
	before := state()
	examine(t, everyRule, redis.URL()).finds().says("a single server", "\n10 ok, 0 warnings, 0 failures\n")
	if state() != before {
		t.Error("Redis was changed")
	}
}

func TestAnInterruptedExaminationBlamesNoServer(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := Examine(ctx, configure(t, "", "redis://"+redistest.FreeAddr(t))); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestAReportSaysASharedProblemOnceAndCantSteerTheTerminal(t *testing.T) {
	t.Parallel()
	var v assessment
	for _, addr := range words("a:1 b:1 c:1 d:1") {
		v.add(problem{fail, "it said \x1b[2J", "much", "this"}, addr)
	}
	v.add(problem{warn, "it is odd", "little", "that"}, "a:1", "b:1")
	got := outcomeOf(t, Report{[]result{{"files", assessment{okText: "fine"}}, {"reach", v}}, words("rights tracking")}).printed
	const want = `ok    files         fine
FAIL  reach         a:1 and 3 more: it said ?[2J
                    lost: much
                    mend: this
warn  reach         a:1, b:1: it is odd
                    lost: little
                    mend: that

1 ok, 1 warning, 1 failure; couldn't check rights, tracking
`
	if got != want {
		t.Errorf("got:\n%s", got)
	}
}
