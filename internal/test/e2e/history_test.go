package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/operator/page/pagetest"
	"github.com/heatsink/heatsink/internal/report"
	"github.com/heatsink/heatsink/internal/test/redistest"
)

var tags = regexp.MustCompile(`<title>.*</title>|<[^>]*>`)

// wantOnPage looks for patterns in the text of a sidecar's page.
func wantOnPage(t *testing.T, sidecar *server, patterns ...string) {
	t.Helper()
	text := tags.ReplaceAllString(pagetest.Visit(t, "http://"+sidecar.admin+"/", 500*time.Millisecond), "")
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(text) {
			t.Errorf("no %s in\n%s", pattern, text)
		}
	}
}

// keepSending sends some commands, one at a time, up to 100 times a second. It ends with the test, or when told to.
func keepSending(t *testing.T, addr string, commands ...string) (stop func()) {
	conn := redistest.Dial(t, addr)
	ctx, cancel := context.WithCancel(t.Context())
	var sending sync.WaitGroup
	sending.Go(func() {
		for tick := time.Tick(10 * time.Millisecond); ctx.Err() == nil; <-tick {
			for _, command := range commands {
				conn.Pipeline(command)
			}
		}
	})
	stop = func() {
		cancel()
		sending.Wait()
	}
	t.Cleanup(stop)
	return stop
}

func TestASurgeThatHasEndedIsShownAsThat(t *testing.T) {
	t.Parallel()
	sidecar := serve(t, redistest.Start(t).URL(), "--cache", "caf*")
	stop := keepSending(t, sidecar.addr, slices.Repeat([]string{"GET café"}, 8)...)
	awaitOverview(t, sidecar.admin, "an incident and a finding", func(o report.Overview) bool {
		return len(o.Incidents) == 1 && o.Incidents[0].Commands > 1000 && len(o.Findings) == 1
	})
	stop()
	awaitOverview(t, sidecar.admin, "its end", func(o report.Overview) bool {
		if slices.ContainsFunc(o.Findings, func(f report.Finding) bool { return f.Severity != report.Info }) {
			t.Fatalf("%+v", o.Findings)
		}
		return o.Incidents[0].End != nil && len(o.Findings) == 0
	})
	wantOnPage(t, sidecar, `café was hot until \d\d:\d\d:\d\d UTC, at up to [\d,]+ a second, and was cached: (9\d|100)% saved`, `Surges.*café.*UTC.*UTC.*cached`)
	if incidents := sidecar.get("/api/v1/incidents"); !strings.Contains(incidents, `"key":"café"`) || !strings.Contains(sidecar.log(), `msg="a key has turned hot" key=café`) {
		t.Error(incidents)
	}
}

func TestAnUnhandledKeyLeadsTwoHundredHotterOnes(t *testing.T) {
	t.Parallel()
	const secret = "item:Xk3fQ9zLp0Vb7Rt2mYw8HcJd5NgA1u"
	sidecar := serve(t, redistest.Start(t).URL(), "--config", writeFile(t, "{hotkey: {threshold: 20}, rules: [{match: 'item:*', reads: cached}]}"))
	keys := []string{secret}
	for i := range 198 {
		keys = append(keys, fmt.Sprint("item:", i))
	}
	keepReading(t, sidecar.addr, keys...)
	keepSending(t, sidecar.addr, "CLIENT SETNAME orders", "INCR next-id")
	awaitOverview(t, sidecar.admin, "200 hot keys", func(o report.Overview) bool {
		return o.HotKeys == 200 && len(o.Keys) == 21 && len(o.Keys[0].Clients) > 0 && o.Keys[0].Key == "next-id"
	})
	wantOnPage(t, sidecar, `next-id on \S+ is hot at \d+ a second, and isn't handled because its commands come one at a time`,
		`200 hot, 21 listed`, `INCR 100%100% from orders · user default · 127.0.0.1:\d+`, `Looks like an ID generator`, `reserve a block of IDs`)
	if metrics := sidecar.get("/metrics"); !strings.Contains(metrics, `heatsink_hot_key_saved_per_second{db="0",key="next-id"`) {
		t.Error("the key that sends most has no series")
	}
	for match, want := range map[string]int{"ITEM:19": 9, secret: 1, secret[:len(secret)-1]: 0} {
		var found struct{ Keys []report.HotKey }
		body := sidecar.get("/api/v1/hotkeys?match=" + url.QueryEscape(match))
		if err := json.Unmarshal([]byte(body), &found); err != nil || len(found.Keys) != want || strings.Contains(body, secret) {
			t.Errorf("%s: got %v and %s", match, err, body)
		}
	}
}
