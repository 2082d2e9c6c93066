package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/test/redistest"
)

// Only a command or a stop folds a deferred key here.
const databaseRules = `
cache: {max_age: 1h}
buffer: {interval: 1h}
hotkey: {cooldown: 1h}
salt: {fold_interval: 20ms, cooldown: 1h}
rules:
  - {match: "deferred*", pin: true, increments: deferred}
  - {match: "salted*", pin: true, salt: 3}
  - {match: "split*", pin: true, split: 3}`

// clusterWithDatabases skips the test on a server whose Cluster has only database 0.
func clusterWithDatabases(t *testing.T) redistest.Cluster {
	if redistest.Start(t).Do("CONFIG", "GET", "cluster-databases") == "*0\r\n" {
		t.Skip("this server has no cluster-databases")
	}
	return redistest.StartCluster(t, 3, "--cluster-databases", "8")
}

func dialDatabase(t *testing.T, addr string, db int) *redistest.Conn {
	conn := redistest.Dial(t, addr)
	conn.Want(fmt.Sprint("SELECT ", db), redistest.OK)
	return conn
}

// sendUntil repeats a command until it has taken route, and returns how often it was sent.
func (s *server) sendUntil(route string, conn *redistest.Conn, command string) (sent int) {
	series := fmt.Sprintf("commands_total{route=%q}", route)
	before := s.metric(series)
	redistest.Eventually(s.t, command+" to be "+route, func() bool {
		if reply := conn.Pipeline(command)[0]; resp.IsError([]byte(reply)) {
			s.t.Fatalf("%s = %q", command, reply)
		}
		sent++
		return s.metric(series) > before
	})
	return sent
}

// splitSet makes a set of five members, and returns once it has three parts.
func (s *server) splitSet(conn *redistest.Conn, key string) {
	redistest.Eventually(s.t, key+" to be split", func() bool {
		conn.Do("SADD", key, "a", "b", "c", "d", "e")
		for _, hot := range s.hotKeys() {
			if hot.Key == key {
				return hot.Width == 3 && hot.MovingTo == 0
			}
		}
		return false
	})
}

func TestEveryDatabaseOfAClusterKeepsItsOwnKeys(t *testing.T) {
	t.Parallel()
	cluster := clusterWithDatabases(t)
	where := []string{"--redis", cluster[0].URL(), "--config", writeFile(t, databaseRules)}
	start := func(journal string) *server {
		return serveWith(t, program, slices.Concat(where, []string{"--journal", journal})...)
	}
	direct := func(key string, db int) *redistest.Conn { return dialDatabase(t, cluster.Home(key).Addr, db) }
	counters := []string{"deferred", "salted:1", "salted:2"}
	for _, key := range counters {
		direct(key, 0).Want("SET "+key+" 1000000", redistest.OK)
	}

	journal := t.TempDir()
	sidecar := start(journal)
	conn := dialDatabase(t, sidecar.addr, 1)
	sent := map[string]int{}
	for _, key := range counters {
		route, _, _ := strings.Cut(key, ":")
		sent[key] = sidecar.sendUntil(route, conn, "INCR "+key)
		conn.Want("GET "+key, redistest.BulkInt(sent[key]))
		sent[key] += len(conn.Pipeline(slices.Repeat([]string{"INCR " + key}, 100)...))
	}
	sidecar.splitSet(conn, "split:1")
	sidecar.splitSet(conn, "split:2")

	sidecar.kill()
	sidecar = start(journal)
	dialDatabase(t, sidecar.addr, 1).Want("GET deferred", redistest.BulkInt(sent["deferred"]))
	sidecar.stop()

	// Each of these databases is on one shard alone.
	for i, shard := range cluster {
		for _, tag := range []string{"a", "b", "c"} {
			if cluster.Home(tag) == shard {
				dialDatabase(t, shard.Addr, 2+i).Want("ZADD heatsink:{"+tag+"}:part:ORPHAN:gone 0 up 0 down", redistest.Int(2))
			}
		}
	}
	unsalt := func(args ...string) {
		if stdout, stderr, status := heatsink(t, slices.Concat([]string{"unsalt"}, args, where)...); status != 0 {
			t.Fatalf("unsalt exited with %d: %s%s", status, stdout, stderr)
		}
	}
	wantPlain := func(salted, split string) {
		direct(salted, 1).Want("GET "+salted, redistest.BulkInt(sent[salted]))
		direct(split, 1).Want("SCARD "+split, redistest.Int(5))
	}
	unsalt("salted:1", "split:1")
	wantPlain("salted:1", "split:1")
	unsalt("--all")
	wantPlain("salted:2", "split:2")

	for _, key := range counters {
		direct(key, 0).Want("GET "+key, redistest.BulkInt(1000000))
	}
	for _, shard := range cluster {
		for db := range 5 {
			wantNothingLeftForGood(t, dialDatabase(t, shard.Addr, db))
		}
	}
}

func wantNothingLeftForGood(t *testing.T, conn *redistest.Conn) {
	t.Helper()
	for key := range resp.All(resp.Elements([]byte(conn.Do("KEYS", "heatsink:*")))) {
		if name := string(resp.Text(key)); conn.Do("TTL", name) == redistest.Int(-1) {
			t.Errorf("%s is left for good", name)
		}
	}
}

func TestATransactionOnAClusterReleasesAKeyInTheDatabaseThatItSelects(t *testing.T) {
	t.Parallel()
	sidecar := serve(t, clusterWithDatabases(t)[0].URL(), "--config", writeFile(t, databaseRules), "--journal", "none")
	sidecar.splitSet(dialDatabase(t, sidecar.addr, 1), "split")
	replies := redistest.Dial(t, sidecar.addr).Pipeline("MULTI", "SELECT 1", "SELECT 99", "SCARD split", "EXEC")
	if result := replies[len(replies)-1]; !strings.HasSuffix(result, redistest.Int(5)) {
		t.Errorf("EXEC = %q", result)
	}
}

func TestStorageSkewIsFoundInAnyDatabaseOfACluster(t *testing.T) {
	t.Parallel()
	cluster := clusterWithDatabases(t)
	full := cluster.Home("{heap}")
	full.Do("SET", "{heap}small", "v")
	dialDatabase(t, full.Addr, 3).Do("EVAL", "for i = 1, 2500 do redis.call('SET', '{heap}:' .. i, string.rep('v', 10000)) end", "1", "{heap}")
	sidecar := serve(t, cluster[0].URL())
	conn := redistest.Dial(t, sidecar.addr)
	redistest.Eventually(t, "the keys in database 3 to be blamed", func() bool {
		conn.Pipeline(slices.Repeat([]string{"GET page"}, 20)...)
		found, ok := findingIn(t, sidecar.get("/api/v1/findings"), "storage_skew")
		return ok && found.Subject == full.Addr && len(found.Blame) > 0 && found.Blame[0].Name == "{heap}:*"
	})
}
