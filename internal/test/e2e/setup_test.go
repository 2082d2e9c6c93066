package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/heatsink/heatsink/internal/test/redistest"
)

func TestThePrintedACLIsEnoughToServeAndUnsalt(t *testing.T) {
	t.Parallel()
	const password = "p@ss/w:rd#1"
	redis := redistest.Start(t, "--requirepass", "admin")
	admin := redistest.Dial(t, redis.Addr)
	admin.Want("AUTH admin", redistest.OK)
	settings := writeFile(t, `
fleet: web
redis: {username: sidecar}
rules: [{match: likes, salt: 2, pin: true}, {match: board, split: 2}, {match: page, lease: 1s}]`)
	as := []string{"HEATSINK_REDIS_PASSWORD=" + password, "--config", settings}
	where := slices.Concat(as, []string{"--redis", redis.Addr})

	printed, complaint, status := heatsink(t, slices.Concat([]string{"doctor", "--print-acl"}, where)...)
	if status != 0 || complaint != "" || strings.Count(printed, "\n") != 1 || strings.Contains(printed, password) {
		t.Fatalf("status %d: %s%s", status, printed, complaint)
	}
	admin.Want(printed+" >"+password, redistest.OK)
	if said, _, _ := heatsink(t, slices.Concat([]string{"doctor"}, where)...); !strings.Contains(said, " 0 warnings, 0 failures") {
		t.Error(said)
	}

	sidecar := serve(t, "valkey://"+redis.Addr, as...)
	conn := redistest.Dial(t, sidecar.addr)
	conn.Want("AUTH admin", redistest.OK)
	sent := 0
	redistest.Eventually(t, "an increment to be salted", func() bool {
		sent += len(conn.Pipeline("INCR likes"))
		return sidecar.metric(`commands_total{route="salted"}`) > 0
	})
	sidecar.kill()
	if said, complaint, status := heatsink(t, slices.Concat([]string{"unsalt", "--all"}, where)...); status != 0 {
		t.Error(said, complaint)
	}
	admin.Want("GET likes", redistest.BulkInt(sent))
}

func TestServersThatAreNotOneClusterAreRefused(t *testing.T) {
	t.Parallel()
	both := []string{"--redis", redistest.Start(t).Addr, "--redis", redistest.Start(t).Addr}
	for command, want := range map[string]string{"serve --listen 127.0.0.1:0 --admin off": "isn't in a Cluster", "doctor": "heatsink doesn't start"} {
		if said, complaint, status := heatsink(t, append(strings.Fields(command), both...)...); status != 1 || !strings.Contains(said+complaint, want) {
			t.Errorf("%s: status %d: %s%s", command, status, said, complaint)
		}
	}
}

func TestOnlyAVariableThatNothingReadsIsWarnedOf(t *testing.T) {
	t.Parallel()
	_, complaint, status := heatsink(t, "HEATSINK_REDIS_URL=hunter2", "HEATSINK_MODE=observe", "HEATSINK_SHARDS=3", "HEATSINK_PORT_6380_TCP=tcp://a", "config", "check")
	if status != 0 || !strings.HasSuffix(complaint, " variables=HEATSINK_REDIS_URL\n") || strings.Contains(complaint, "hunter2") {
		t.Errorf("status %d: %s", status, complaint)
	}
}

func TestASocketHasItsModeAndTheStandardMetricsAreThere(t *testing.T) {
	t.Parallel()
	path := filepath.Join(shortTempDir(t), "s")
	sidecar := serve(t, redistest.Start(t).URL(), "--listen", "unix:"+path, "--config", writeFile(t, "socket_mode: 0662"))
	if info, err := os.Stat(path); err != nil || info.Mode().Perm() != 0o662 {
		t.Error(info, err)
	}
	metrics := sidecar.get("/metrics")
	for _, name := range []string{"go_goroutines", "process_cpu_seconds_total", "heatsink_process_cpu_seconds_total"} {
		if !strings.Contains(metrics, "\n"+name+" ") {
			t.Errorf("%s is missing", name)
		}
	}
}

func TestASeedFromOutsideTheClusterIsRefused(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 1)
	for stranger, want := range map[string]string{redistest.Start(t).Addr: "isn't in a Cluster", redistest.StartCluster(t, 1)[0].Addr: "different Clusters"} {
		_, complaint, status := heatsink(t, "serve", "--listen", "127.0.0.1:0", "--admin", "off", "--redis", cluster[0].Addr, "--redis", stranger)
		if status != 1 || !strings.Contains(complaint, want) {
			t.Errorf("status %d: %s", status, complaint)
		}
	}
}
