package e2e

import (
	"net"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/heatsink/heatsink/internal/test/redistest"
)

func TestCommandsGiveResultsErrorsAndStatusesInTheirPlaces(t *testing.T) {
	good, bad := writeFile(t, "listen: file:1\nadmin: file:2\nmode: observe"), writeFile(t, "cache:\n  sise: 1")
	nobody := "redis://:hunter2@" + redistest.FreeAddr(t)
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer taken.Close()
	for _, test := range []struct {
		args   string
		status int
		says   string
	}{
		{"version", 0, "heatsink "},
		{"--help", 0, "unsalt"},
		{"config check --config " + good, 0, "valid"},
		{"HEATSINK_LISTEN=env:1 HEATSINK_ADMIN=env:2 HEATSINK_CONFIG=" + good + " config print --listen flag:1", 0, "listen: \"flag:1\"\nadmin: \"env:2\"\nmode: observe"},
		{"HEATSINK_SALT=a*,b* config explain b1", 0, `auto      rule "b*" (--salt)`},
		{"config explain a,b --salt a,b", 0, `rule "a,b"`},
		{"config print --redis " + nobody, 0, ":xxxxx@"},
		{"", 2, "expected one of"},
		{"serve " + nobody, 2, "unexpected argument"},
		{"config check --config " + bad, 2, "line 2: unknown field"},
		{"serve --config " + bad + ".missing", 2, "no such file"},
		{"serve --defer v*", 2, "needs --journal"},
		{"serve --mode loud", 2, "expected active or observe"},
		{"demo --duration 0s", 2, "from 1s"},
		{"unsalt", 2, "either keys or --all"},
		{"unsalt --all --redis " + nobody, 1, "can't reach Redis"},
		{"demo --redis " + nobody, 1, "can't reach Redis"},
		{"serve --listen " + taken.Addr().String() + " --redis " + nobody, 1, "address already in use"},
	} {
		said, silent, status := heatsink(t, strings.Fields(test.args)...)
		if test.status != 0 {
			said, silent = silent, said
		}
		if status != test.status || !strings.Contains(said, test.says) || silent != "" || strings.Contains(said, "hunter2") {
			t.Errorf("heatsink %s: status %d\n%s%s", test.args, status, said, silent)
		}
	}
}

func TestServeTakesOverADeadSocketAndSurvivesSIGHUP(t *testing.T) {
	redis, path := redistest.Start(t), filepath.Join(t.TempDir(), "s")
	killed := serve(t, redis.URL(), "--listen", "unix:"+path)
	killed.kill()

	sidecar := serve(t, redis.URL(), "--listen", "unix:"+path)
	sidecar.signal(syscall.SIGHUP)
	redistest.Eventually(t, "the signal", func() bool { return strings.Contains(sidecar.log(), "reloaded") })
	if _, stderr, status := heatsink(t, "serve", "--listen", "unix:"+path, "--redis", redis.URL()); status != 1 {
		t.Errorf("a second process on a live socket: status %d, %s", status, stderr)
	}
}

func TestUnsaltRecoversWhatADeadSidecarLeft(t *testing.T) {
	redis := redistest.Start(t)
	sidecar := serve(t, redis.URL(), "--config", writeFile(t, "salt: {fold_interval: 1h}\nrules: [{match: '*', pin: true, salt: 2}]"))
	conn, sent := redistest.Dial(t, sidecar.addr), 0
	redistest.Eventually(t, "both keys to be behind their parts", func() bool {
		conn.Pipeline("INCR a", "INCR b,c")
		sent++
		return redis.Do("GET", "a") != redistest.BulkInt(sent) && redis.Do("GET", "b,c") != redistest.BulkInt(sent)
	})
	sidecar.kill()
	redis.Do("ZADD", "heatsink:{1}:part:UNLISTED:gone", "0", "up", "0", "down")

	unsalt := func(want string, args ...string) {
		t.Helper()
		if got, stderr, status := heatsink(t, append([]string{"unsalt", "--redis", redis.URL()}, args...)...); got != want || status != 0 {
			t.Errorf("unsalt %s: status %d\n%s%s", args, status, got, stderr)
		}
	}
	before := redis.Do("DEBUG", "DIGEST")
	if unsalt("would unsalt a (database 0, parts: 2, orphans: 0)\n", "--dry-run", "a"); redis.Do("DEBUG", "DIGEST") != before {
		t.Error("a dry run changed Redis")
	}
	unsalt("unsalted b,c (database 0, parts: 2, orphans: 0)\nplain isn't salted or split\n", "b,c", "plain")
	unsalt("unsalted a (database 0, parts: 2, orphans: 0)\nunsalted gone (database 0, parts: 0, orphans: 1)\n", "--all")
	if keys := slices.Sorted(slices.Values(redis.Keys())); !slices.Equal(keys, []string{"a", "b,c"}) {
		t.Errorf("Redis holds %q", keys)
	}
	direct := redistest.Dial(t, redis.Addr)
	direct.Want("GET a", redistest.BulkInt(sent))
	direct.Want("GET b,c", redistest.BulkInt(sent))
}
