package e2e

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/heatsink/heatsink/internal/report"
	"github.com/heatsink/heatsink/internal/test/redistest"
)

func headline(o report.Overview) (text string) {
	for _, span := range o.Verdict[0].Spans {
		text += span.Text
	}
	return text
}

func TestTheVerdictNamesWhatIsWrongWithRedisAndSinceWhen(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		ail  func(*redistest.Server) (mend func())
		load string
		says string
	}{
		"stopped and idle": {func(r *redistest.Server) func() { r.Kill(); return r.Restart }, "", "is unreachable"},
		"frozen and idle":  {(*redistest.Server).Freeze, "", "(has left a PING unanswered|is unreachable)"},
		"slow":             {func(*redistest.Server) func() { return func() {} }, "DEBUG SLEEP 0.4", `(takes [\d,]+ ms to answer|has left a PING unanswered)`},
		"full": {func(r *redistest.Server) func() {
			r.Do("CONFIG", "SET", "maxmemory", "1")
			return func() { r.Do("CONFIG", "SET", "maxmemory", "0") }
		}, "SET k v", `fails \d+% of its commands with OOM`},
		"rotated": {func(r *redistest.Server) func() {
			r.Do("CONFIG", "SET", "requirepass", "hunter2")
			return func() {}
		}, "AUTH old", `refuses [\d,.]+ sign-ins a second with WRONGPASS`},
		"locked": {func(r *redistest.Server) func() {
			r.Do("CONFIG", "SET", "requirepass", "hunter2")
			return func() {}
		}, "GET k", `refuses \d+% of the commands with NOAUTH`},
	} {
		t.Run(name, func(t *testing.T) {
			redis := redistest.Start(t)
			sidecar := serve(t, redis.URL())
			mend := c.ail(redis)
			conn := redistest.Dial(t, sidecar.addr)
			says := regexp.MustCompile(c.says + `.*\. That began by \d\d:\d\d:\d\d UTC\.`)
			send := func() {
				if c.load != "" {
					conn.Pipeline(c.load)
				}
			}
			var seen report.Overview
			awaitOverview(t, sidecar.admin, c.says, func(o report.Overview) bool {
				send()
				seen = o
				return o.Verdict[0].Tone == report.ToneBad && says.MatchString(headline(o))
			})
			if slices.ContainsFunc(seen.Verdict, func(n report.Notice) bool { return n.Tone == report.ToneGood }) {
				t.Errorf("%+v", seen.Verdict)
			}
			stop := func() {}
			if c.load != "" {
				stop = keepSending(t, sidecar.addr, c.load)
			}
			wantOnPage(t, sidecar, says.String())
			if frame, _, _ := heatsink(t, "top", "--once", "--admin", sidecar.admin); !regexp.MustCompile(c.says).MatchString(frame) {
				t.Error(frame)
			}
			stop()
			mend()
			if c.load == "" {
				awaitOverview(t, sidecar.admin, "the trouble to end", func(o report.Overview) bool { return o.Verdict[0].Tone == report.ToneGood })
			}
		})
	}
}

func TestCommandsThatFailAreNotSentAndGetNoRule(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t, "--maxmemory", "1")
	sidecar := serve(t, redis.URL())
	conn := redistest.Dial(t, sidecar.addr)
	awaitOverview(t, sidecar.admin, "a finding that blames the shard", func(o report.Overview) bool {
		conn.Pipeline(slices.Repeat([]string{"INCR views"}, 20)...)
		return o.Load.OfferedPerSecond > 500 && o.Load.SentPerSecond < o.Load.OfferedPerSecond/10 && slices.ContainsFunc(o.Findings, func(f report.Finding) bool {
			return f.Code == "hot_key" && f.Fix.Rule == "" && strings.Contains(f.Fix.Advice, "OOM")
		})
	})
}

func TestTheVerdictSaysWhenARuleOverridesObserve(t *testing.T) {
	t.Parallel()
	sidecar := serve(t, redistest.Start(t).URL(), "--config", writeFile(t, "{mode: observe, rules: [{match: a, mode: active}, {match: b, pin: true}]}"))
	wantOnPage(t, sidecar, "No key is hot", "but a rule says mode: active")
}

func TestTheVerdictSaysWhenHeatsinksOwnPasswordIsWrong(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	redis.Do("ACL", "SETUSER", "heatsink", "on", ">right", "+@all")
	sidecar := serve(t, "redis://heatsink:wrong@"+redis.Addr)
	awaitOverview(t, sidecar.admin, "the refusal", func(o report.Overview) bool { return strings.Contains(headline(o), "heatsink's own password") })
}

func TestAKeyWhoseCommandsFailNamesTheErrorAndSparesOthers(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	redis.Do("RPUSH", "list", "v")
	sidecar := serve(t, redis.URL(), "--cache", "*")
	keepReading(t, sidecar.addr, "list", "list", "list", "good", "good", "good")
	awaitOverview(t, sidecar.admin, "a key that fails, and one that is cached", func(o report.Overview) bool {
		return strings.Contains(headline(o), "of its commands fail with WRONGTYPE") && o.Keys[0].SentPerSecond < 30 && o.Keys[1].Handled &&
			len(o.Findings) > 0 && strings.Contains(o.Findings[0].Fix.Advice, "WRONGTYPE") && o.Findings[0].Fix.Rule == ""
	})
}

func TestPartsOnOneServerAreNoRelief(t *testing.T) {
	t.Parallel()
	sidecar := serve(t, redistest.Start(t).URL(), "--config", writeFile(t, "rules: [{match: views, salt: 4}]"))
	keepSending(t, sidecar.addr, "INCR views", "INCR views")
	awaitOverview(t, sidecar.admin, "a salted key that isn't handled", func(o report.Overview) bool {
		return len(o.Keys) > 0 && o.Keys[0].Width == 4 && o.Keys[0].Unhandled() && strings.HasPrefix(o.Keys[0].Next, "Remove its salt")
	})
}
