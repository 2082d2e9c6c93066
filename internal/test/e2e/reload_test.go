package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/heatsink/heatsink/internal/test/redistest"
)

func (s *server) awaitLog(text string, times int) {
	s.t.Helper()
	redistest.Eventually(s.t, "the log to say "+text, func() bool { return strings.Count(s.log(), text) >= times })
}

// incrementUntil returns how many increments it took for one to go by route.
func (s *server) incrementUntil(route string, conn *redistest.Conn, key string) (sent int) {
	s.t.Helper()
	name := fmt.Sprintf("commands_total{route=%q}", route)
	before := s.metric(name)
	redistest.Eventually(s.t, key+" to be "+route, func() bool {
		if reply := conn.Pipeline("INCR "+key, "PING")[0]; reply[0] != ':' {
			s.t.Fatalf("INCR %s = %q", key, reply)
		}
		sent++
		return s.metric(name) > before
	})
	return sent
}

func TestAChangedConfigMapIsReloadedWithoutDroppingAClient(t *testing.T) {
	t.Parallel()
	dir, versions := t.TempDir(), 0
	publish := func(text string) { // as the kubelet does
		versions++
		data := filepath.Join(dir, fmt.Sprint("..", versions))
		if err := errors.Join(os.Mkdir(data, 0o700), os.WriteFile(data+"/settings", []byte(text), 0o600),
			os.Symlink(data, dir+"/..next"), os.Rename(dir+"/..next", dir+"/..data")); err != nil {
			t.Fatal(err)
		}
	}
	publish("")
	if err := os.Symlink("..data/settings", dir+"/settings"); err != nil {
		t.Fatal(err)
	}
	redis := redistest.Start(t)
	sidecar := serve(t, redis.URL(), "--config", dir+"/settings")
	conn := redistest.Dial(t, sidecar.addr)

	// Nothing here is folded by a timer, and nothing cools.
	slow := fmt.Sprintf("hotkey: {cooldown: 1h}\nbuffer: {interval: 1h, journal: %q}\nsalt: {fold_interval: 1h}\n", t.TempDir())
	publish(slow + "rules: [{match: views, pin: true, increments: deferred}, {match: likes, pin: true, salt: 2}]")
	views, likes := sidecar.incrementUntil("deferred", conn, "views"), sidecar.incrementUntil("salted", conn, "likes")

	publish("rules: [")
	sidecar.awaitLog("the last good one stays in force", 1)
	views += sidecar.incrementUntil("deferred", conn, "views")
	redistest.Eventually(t, "the metrics to show the failure", func() bool {
		return sidecar.metric(`config_reloads_total{result="failed"}`) > 0 && sidecar.metric("config_last_reload_successful") == 0
	})

	publish(slow + "redis: {timeout: 9s}")
	sidecar.awaitLog(`need a restart" settings=redis`, 1)
	redistest.Eventually(t, "the removed rules to leave nothing", func() bool {
		return redis.Do("MGET", "views", "likes") == "*2\r\n"+redistest.BulkInt(views)+redistest.BulkInt(likes) &&
			redis.Do("KEYS", "*:[rp]*") == "*0\r\n"
	})
	conn.Want("INCR views", redistest.Int(views+1))
	redistest.Eventually(t, "the metrics to show the success", func() bool { return sidecar.metric("config_last_reload_successful") == 1 })
}

const deferViews = "buffer: {interval: 1h}\nhotkey: {cooldown: 1h}\nrules: [{match: views, pin: true, increments: deferred}]"

func TestAReplayComesBeforeAnyCommandOnItsKeyWhateverTheRulesNowSay(t *testing.T) {
	t.Parallel()
	redis, journal := redistest.Start(t), t.TempDir()
	first := serve(t, redis.URL(), "--journal", journal, "--config", writeFile(t, strings.Replace(deferViews, "1h}", "1h, fsync: always}", 1)))
	sent := first.incrementUntil("deferred", redistest.Dial(t, first.addr), "views")
	if _, stderr, status := heatsink(t, "serve", "--listen", "127.0.0.1:0", "--admin", "off", "--redis", redis.URL(), "--journal", journal); status != 1 || !strings.Contains(stderr, "another heatsink") {
		t.Errorf("a second process: status %d, %s", status, stderr)
	}
	first.kill()

	redis.Do("ACL", "SETUSER", "default", "-incrby")
	second := serve(t, redis.URL(), "--journal", journal, "--config", writeFile(t, "redis: {timeout: 1s}\nbuffer: {interval: 1h}"))
	conn := redistest.Dial(t, second.addr)
	conn.WantError("GET views", "pending increments")
	conn.Want("GET other", redistest.Nil)
	redis.Do("ACL", "SETUSER", "default", "+incrby")
	conn.Want("GET views", redistest.BulkInt(sent))
}

func TestOnAFullDiskClientsGoOnAndNothingIsLost(t *testing.T) {
	t.Parallel()
	redis, journal := redistest.Start(t), t.TempDir()
	settings := writeFile(t, deferViews)
	sidecar := serve(t, redis.URL(), "--journal", journal, "--config", settings)
	conn := redistest.Dial(t, sidecar.addr)
	limitFiles := func(bytes uint64) {
		if err := unix.Prlimit(sidecar.process.Process.Pid, unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: bytes, Max: unix.RLIM_INFINITY}, nil); err != nil {
			t.Fatal(err)
		}
	}
	sent := sidecar.incrementUntil("deferred", conn, "views")
	limitFiles(10)
	// This one is deferred, so its reply is an estimate. It waits for Redis in the journal's place.
	if reply := conn.Do("INCR", "views"); reply[0] != ':' {
		t.Fatalf("INCR views = %q", reply)
	}
	sent++
	direct := redistest.Dial(t, redis.Addr)
	direct.Want("GET views", redistest.BulkInt(sent))
	for range 50 {
		sent++
		conn.Want("INCR views", redistest.Int(sent))
	}
	direct.Want("GET views", redistest.BulkInt(sent))
	limitFiles(unix.RLIM_INFINITY)
	sent += sidecar.incrementUntil("deferred", conn, "views")
	sidecar.kill()
	redistest.Dial(t, serve(t, redis.URL(), "--journal", journal, "--config", settings).addr).Want("GET views", redistest.BulkInt(sent))
}

// Every later release must pass this with the same files.
func TestWhatFormat1StoredIsOpenedWhole(t *testing.T) {
	t.Parallel()
	redis, journal := redistest.Start(t), t.TempDir()
	commands, err := os.ReadFile("testdata/format1/redis.txt")
	if err := errors.Join(err, os.CopyFS(journal, os.DirFS("testdata/format1"))); err != nil {
		t.Fatal(err)
	}
	loader := redistest.Dial(t, redis.Addr)
	loader.SendRaw(string(commands) + "QUIT\r\n")
	for reply := loader.Reply(); reply != redistest.Closed; reply = loader.Reply() {
		if reply[0] == '-' {
			t.Fatal(reply)
		}
	}
	sidecar := serve(t, redis.URL(), "--journal", journal)
	conn := redistest.Dial(t, sidecar.addr)
	conn.Want("GET views", redistest.BulkInt(1000+(70-40)-(5-2)))
	conn.Do("SELECT", "3")
	conn.Want("GET bin\xff{ary", redistest.BulkInt(7+9))
	sidecar.stop()
	if _, stderr, status := heatsink(t, "unsalt", "--all", "--redis", redis.URL()); status != 0 {
		t.Fatal(stderr)
	}
	direct := redistest.Dial(t, redis.Addr)
	direct.Want("GET likes", redistest.BulkInt(500+(30-10)+(25-20)-4))
	direct.Want("DBSIZE", redistest.Int(2))
}
