package e2e

import (
	"bufio"
	"encoding/json"
	"html"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/heatsink/heatsink/internal/operator/page/pagetest"
	"github.com/heatsink/heatsink/internal/report"
	"github.com/heatsink/heatsink/internal/test/redistest"
)

// keepReading reads keys in turn, 100 times over each second, until the test ends.
func keepReading(t *testing.T, addr string, keys ...string) {
	client := redis.NewClient(&redis.Options{Addr: addr})
	var reading sync.WaitGroup
	reading.Go(func() {
		defer client.Close()
		for tick := time.Tick(10 * time.Millisecond); t.Context().Err() == nil; <-tick {
			pipeline := client.Pipeline()
			for _, key := range keys {
				pipeline.Get(t.Context(), key)
			}
			_, _ = pipeline.Exec(t.Context()) // a failure shows as keys that aren't hot
		}
	})
	t.Cleanup(reading.Wait)
}

func awaitOverview(t *testing.T, admin, what string, ready func(report.Overview) bool) {
	t.Helper()
	redistest.Eventually(t, what, func() bool {
		response, err := http.Get("http://" + admin + "/api/v1/overview")
		if err != nil {
			t.Fatal(err)
		}
		defer response.Body.Close()
		var o report.Overview
		return json.NewDecoder(response.Body).Decode(&o) == nil && ready(o)
	})
}

func TestThePageAndTopNameTheCelebrityAndKeepKeysHarmless(t *testing.T) {
	const markup, controls, secret = "<img src=x onerror=document.body.remove()>", "\x1b[2J\xff", "session:hunter2"
	redis := redistest.Start(t)
	redis.Do("SET", "celebrity", "value")
	sidecar := serve(t, redis.URL(), "--config", writeFile(t, "rules: [{match: 'session:*', redact: true}]"))
	keepReading(t, sidecar.addr, slices.Concat(slices.Repeat([]string{"celebrity"}, 20), slices.Repeat([]string{markup, controls, secret}, 4))...)
	awaitOverview(t, sidecar.admin, "four shared keys", func(o report.Overview) bool {
		return o.HotKeys == 4 && len(o.Keys) == 4 && !slices.ContainsFunc(o.Keys, func(key report.TrackedKey) bool { return !key.Handled })
	})
	verdict := regexp.MustCompile(`celebrity on ` + redis.Addr + ` is hot at [\d,]+ a second, and is shared: \d+% saved\.`)
	check := func(t *testing.T, text string) {
		t.Helper()
		if !verdict.MatchString(text) || !strings.Contains(text, `\x1b[2J\xff`) || !strings.Contains(text, "session:*#") || strings.Contains(text, "\x1b") {
			t.Errorf("got\n%s", text)
		}
	}

	t.Run("page", func(t *testing.T) {
		document := pagetest.Visit(t, "http://"+sidecar.admin+"/", 500*time.Millisecond)
		check(t, tags.ReplaceAllString(document, ""))
		if !strings.Contains(document, "<code>"+html.EscapeString(markup)+"</code>") || strings.Contains(document, "hunter2") {
			t.Errorf("got\n%s", document)
		}
	})
	t.Run("top", func(t *testing.T) {
		frame, complaint, status := heatsink(t, "top", "--once", "--admin", sidecar.admin)
		if check(t, frame); status != 0 || strings.Contains(frame, "hunter2") {
			t.Errorf("status %d\n%s%s", status, frame, complaint)
		}
	})
	t.Run("top --json", func(t *testing.T) {
		text, complaint, _ := heatsink(t, "HEATSINK_ADMIN="+strings.TrimPrefix(sidecar.admin, "127.0.0.1"), "top", "--once", "--json")
		var o report.Overview
		if err := json.Unmarshal([]byte(text), &o); err != nil || o.Keys[0].Key != "celebrity" || strings.Count(text, "\n") != 1 || strings.Contains(text, "hunter2") {
			t.Errorf("got %v from\n%s%s", err, text, complaint)
		}
	})
}

func TestTopFindsASidecarOrSaysWhyNot(t *testing.T) {
	redis, socket := redistest.Start(t), "unix:"+filepath.Join(shortTempDir(t), "admin")
	serve(t, redis.URL(), "--admin", socket)
	for _, test := range []struct {
		admin, says string
		status      int
	}{
		{socket, "No key is hot", 0},
		{redistest.FreeAddr(t), "connection refused", 1},
		{redis.Addr, "can't reach heatsink at " + redis.Addr, 1},
		{"off", "the admin port is off", 2},
	} {
		if out, complaint, status := heatsink(t, "HEATSINK_ADMIN="+test.admin, "top", "--once"); status != test.status || !strings.Contains(out+complaint, test.says) {
			t.Errorf("%s: status %d\n%s%s", test.admin, status, out, complaint)
		}
	}
}

func TestTheDemoStaysWithEveryActionOnShowAndThenCleansUp(t *testing.T) {
	redis := redistest.Start(t)
	demo := command(program, "demo", "--duration", "1s", "--stay", "--redis", redis.URL())
	demo.Stderr = t.Output()
	out, err := demo.StdoutPipe()
	if err == nil {
		err = demo.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	defer demo.Process.Kill() //nolint:errcheck // it has usually gone
	admin, found := "", false
	for lines := bufio.NewScanner(out); !found && lines.Scan(); {
		_, admin, found = strings.Cut(lines.Text(), "heatsink top --admin ")
	}
	if !found {
		t.Fatalf("the demo ended with %v, and gave no address", demo.Wait())
	}
	awaitOverview(t, admin, "every action, and a key that none helps", func(o report.Overview) bool {
		var actions []string
		unhelped := false
		for _, key := range o.Keys {
			actions, unhelped = append(actions, key.Actions...), unhelped || key.Hot && len(key.Actions) == 0 && strings.HasSuffix(key.Key, "events")
		}
		slices.Sort(actions)
		return unhelped && slices.Equal(slices.Compact(actions), []string{"cached", "deferred", "merged", "salted", "shared"})
	})
	if err := demo.Process.Signal(os.Interrupt); err != nil {
		t.Fatal(err)
	}
	if err := demo.Wait(); err != nil || len(redis.Keys()) > 0 {
		t.Errorf("the demo ended with %v, and left %q", err, redis.Keys())
	}
}
