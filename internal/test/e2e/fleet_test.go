package e2e

import (
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/test/redistest"
)

func serveMany(t testing.TB, n int, url string, args ...string) (sidecars []*server) {
	for range n {
		sidecars = append(sidecars, serve(t, url, args...))
	}
	return sidecars
}

func TestAKeyThatIsColdInEachSidecarIsCachedByAll(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	settings := writeFile(t, "fleet: web\nrules: [{match: 'session:*', redact: true, reads: cached}]")
	sidecars := serveMany(t, 5, redis.URL(), "--config", settings)
	var conns []*redistest.Conn
	for _, s := range sidecars {
		conns = append(conns, redistest.Dial(t, s.addr))
	}
	ticker := time.NewTicker(time.Second / 20)
	defer ticker.Stop()
	redistest.Eventually(t, "every sidecar to cache it", func() bool {
		for range 5 {
			<-ticker.C
			for _, conn := range conns {
				conn.Do("GET", "session:secret")
			}
			conns[0].Do("GET", "private")
		}
		return !slices.ContainsFunc(sidecars, func(s *server) bool { return s.metric(`commands_total{route="cached"}`) == 0 })
	})

	status, _, _ := heatsink(t, "fleet", "status", "--redis", redis.URL(), "--config", settings)
	if !strings.Contains(status, "Sidecars in web: 5, with the same rules") || !strings.Contains(status, "hot in sum: 1\n  session:*#") {
		t.Error(status)
	}
	for _, key := range redis.Keys() {
		if stored := redis.Do("GET", key); redis.Do("PTTL", key) == redistest.Int(-1) || strings.Contains(stored, "secret") || stored[0] == '$' && !strings.Contains(stored, `"format":1`) {
			t.Errorf("%s: %s", key, stored)
		}
	}
}

func TestAnOverrideReachesEverySidecarAndLapsesWithoutRedis(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	sidecars := []*server{serve(t, redis.URL(), "--fleet", "web", "--journal", "none"), serve(t, redis.URL(), "--fleet", "web", "--salt", "likes")}
	stranger := serve(t, redis.URL(), "--fleet", "other")
	fleet := func(args string) string {
		out, complaint, _ := heatsink(t, append(strings.Fields("fleet "+args), "--redis", redis.URL(), "--fleet", "web")...)
		return out + complaint
	}
	awaitObserving := func(want int) {
		t.Helper()
		for _, s := range sidecars {
			redistest.Eventually(t, "the mode to change", func() bool { return s.metric("observing") == want })
		}
	}
	for args, want := range map[string]string{
		"set x colour=red --for 1m": "expected FIELD=VALUE", "set x reads=quick --for 1m": "reads: expected", "set x pin=true": "--for",
		"set x split=2 --for 1m": "can't be steered", "set x read_from=replicas --for 1m": "needs max_stale", "clear x": "no such override",
	} {
		if got := fleet(args); !strings.Contains(got, want) {
			t.Errorf("%s: %s", args, got)
		}
	}

	fleet("set views:* increments=deferred --for 1h")
	fleet("set * mode=observe --for 1h")
	sidecars = append(sidecars, serve(t, redis.URL(), "--fleet", "web", "--journal", "none"))
	awaitObserving(1)
	redistest.Eventually(t, "one to say that it can't defer", func() bool {
		status := fleet("status")
		return strings.Contains(status, "NOT honoured by 1: views:* increments=deferred") && strings.Contains(status, "web: 3, whose rules DIFFER") && strings.Contains(status, "Overrides: 2")
	})
	sidecars[0].signal(syscall.SIGHUP)
	redistest.Eventually(t, "a reload", func() bool { return strings.Contains(sidecars[0].log(), "reloaded") })
	if sidecars[0].metric("observing") != 1 || stranger.metric("observing") != 0 {
		t.Error("a reload has ended it, or it has reached another fleet")
	}
	redis.Do("FLUSHALL")
	redistest.Eventually(t, "the overrides to be put back", func() bool { return strings.Contains(fleet("status"), "Overrides: 2") })
	fleet("clear")
	awaitObserving(0)

	fleet("set * mode=observe --for 4s")
	awaitObserving(1)
	redis.Kill()
	awaitObserving(0)
}

// Every later release must pass this with the same file.
func TestAFleetsKeysOfFormat1AreRead(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	conn, commands := redistest.Dial(t, redis.Addr), readFile(t, "testdata/format1/fleet.txt")
	conn.SendRaw(commands)
	for range strings.Lines(commands) {
		conn.Reply()
	}
	status, complaint, _ := heatsink(t, "fleet", "status", "--redis", redis.URL(), "--fleet", "web")
	for _, want := range []string{"pod-1", "Overrides: 1\n  feed:* max_stale=1s", "flags  database 0  about 8000 a second"} {
		if !strings.Contains(status, want) {
			t.Errorf("no %q in\n%s%s", want, status, complaint)
		}
	}
}
