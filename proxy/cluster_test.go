package proxy_test

import (
	"crypto/sha1"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/slot"
	"github.com/heatsink/heatsink/internal/report"
	"github.com/heatsink/heatsink/internal/test/redistest"
)

func another(cluster redistest.Cluster, than *redistest.Server) *redistest.Server {
	return cluster[(slices.Index(cluster, than)+1)%len(cluster)]
}

func TestCommandsAreRoutedBySlot(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 3)
	h := startHeatsink(t, cluster[0].URL(), allHot)
	conn := h.dial()
	var commands, want []string
	for i := range 100 {
		commands = append(commands, fmt.Sprintf("SET k%d %d", i, i), fmt.Sprintf("GET k%d", i))
		want = append(want, redistest.OK, redistest.BulkInt(i))
	}
	wantReplies(t, conn.Pipeline(commands...), want...)
	for _, shard := range cluster {
		if redirects := shard.Info("errorstat_MOVED"); redirects != "" || len(shard.Keys()) == 0 {
			t.Errorf("%s has %d keys, and redirected: %s", shard.Addr, len(shard.Keys()), redirects)
		}
	}
	h.repeatUntilKept(conn, "MGET k1")
	h.repeatUntilKept(conn, "MGET k2")
	h.repeatUntilKept(conn, "MGET k1 k2")
	conn.Want("SELECT 1", cluster[0].Do("SELECT", "1"))
}

func TestRedirectsAreFollowed(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 2)
	h := startHeatsink(t, cluster[0].URL(), allHot)
	conn, from := h.dial(), cluster.Home("t")
	conn.Want("MSET {t}a 1 {t}b 2", redistest.OK)
	h.repeatUntilKept(conn, "GET {t}missing")

	migration := cluster.BeginMigration("t", from, another(cluster, from))
	migration.Move("{t}a")
	wantReplies(t, conn.Pipeline("INCR {t}a", "GET {t}a"), redistest.Int(2), redistest.BulkInt(2))
	wantReplies(t, conn.Pipeline("MULTI", "INCR {t}a", "EXEC")[2:], array(redistest.Int(3)))

	conn.Send("SUNIONSTORE {t}c {t}b {t}a", "EXISTS {t}a {t}b")
	redistest.Eventually(t, "a TRYAGAIN", func() bool { return from.Info("errorstat_TRYAGAIN") != "" })
	migration.Finish()
	wantReplies(t, []string{conn.Reply()[:10], conn.Reply()}, "-WRONGTYPE", redistest.Int(2))

	// Redis announces nothing for a missing key whose slot has left.
	another(cluster, from).Do("SET", "{t}missing", "found")
	conn.Want("GET {t}missing", redistest.Bulk("found"))
}

func TestASlotMovesUnderLoadWithNothingLostOrReordered(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 3)
	h := startHeatsink(t, cluster[0].URL(), `
salt: {fold_interval: 50ms}
rules: [{match: "*views", increments: deferred}, {match: "*likes", salt: 3}]`)
	counters := []string{"{t}merged", "{t}views", "{t}likes"}
	var stops []func() int
	for _, key := range counters {
		stops = append(stops, incrementing(t, key, h, h))
	}
	var moved atomic.Bool
	done, conn := make(chan struct{}), h.dial()
	go func() {
		defer close(done)
		for i := 0; !moved.Load() && !t.Failed(); i++ {
			wantReplies(t, conn.Pipeline("SET {t}k "+strconv.Itoa(i), "GET {t}k"), redistest.OK, redistest.BulkInt(i))
		}
	}()
	for from, moves := cluster.Home("t"), 0; moves < 3; from, moves = another(cluster, from), moves+1 {
		h.awaitMore(report.Deferred, 100)
		h.awaitMore(report.Salted, 100)
		cluster.BeginMigration("t", from, another(cluster, from)).Finish()
	}
	moved.Store(true)
	<-done
	for i, key := range counters {
		total := stops[i]()
		conn.Want("GET "+key, redistest.BulkInt(total))
	}
}

func TestADeadShardFailsOnlyItsOwnKeys(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 2)
	h := startHeatsink(t, cluster[0].URL(), "")
	conn := h.dial()
	wantReplies(t, conn.Pipeline("SET a 1", "SET b 2"), redistest.OK, redistest.OK)
	cluster.Home("a").Kill()
	conn.WantError("GET a", "Redis at "+cluster.Home("a").Addr)
	conn.Want("GET b", redistest.BulkInt(2))
}

func TestAFrozenShardKeepsNoClientFromConnecting(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 2)
	h := startHeatsink(t, cluster[0].URL(), "redis: {timeout: 1h}")
	defer cluster.Home("b").Freeze()()
	conn := h.dial()
	wantReplies(t, conn.Pipeline("SELECT 0", "INCR a"), redistest.OK, redistest.Int(1))
}

func TestAScriptThatImitatesARedirectRunsOnce(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 2)
	h, elsewhere := startHeatsink(t, cluster[0].URL(), ""), redistest.Start(t)
	conn, target := h.dial(), fmt.Sprintf("%d %s", slot.Of([]byte("k")), elsewhere.Addr)
	const script = "redis.call('incr', KEYS[1]) return redis.error_reply(ARGV[1])"
	for i, text := range []string{"MOVED " + target, "ASK " + target, "TRYAGAIN Multiple keys request during rehashing of slot"} {
		wantReplies(t, []string{conn.Do("EVAL", script, "1", "k", text), conn.Do("GET", "k")}, "-"+text+"\r\n", redistest.BulkInt(i+1))
	}
	if connections := elsewhere.Info("total_connections_received"); connections != "1" {
		t.Errorf("the address that the script named has had %s connections, want only this test's", connections)
	}

	from := cluster.Home("k")
	migration := cluster.BeginMigration("k", from, another(cluster, from))
	migration.Move("k")
	wantReplies(t, []string{conn.Do("EVAL", script, "1", "k", "ASK "+target)}, "-ASK "+target+"\r\n")
	migration.Finish()
	conn.Want("EVAL return(redis.call('incr',KEYS[1])) 1 k", redistest.Int(5))
}

func TestScanVisitsEveryShardWithOneCursor(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 3)
	sidecars := []*redistest.Conn{startHeatsink(t, cluster[0].URL(), "").dial(), startHeatsink(t, cluster[2].URL(), "").dial()}
	sidecars[0].Want("RANDOMKEY", redistest.Nil)
	sidecars[0].Want("SET only 1", redistest.OK)
	sidecars[0].Want("RANDOMKEY", redistest.Bulk("only"))
	for i := range 500 {
		sidecars[0].Want(fmt.Sprintf("SET k%d 1", i), redistest.OK)
	}
	var keys []string
	for cursor, calls := "0", 0; cursor != "0" || calls == 0; calls++ {
		next, list := resp.Cut(resp.Elements([]byte(sidecars[calls%2].Do("SCAN", cursor, "COUNT", "20"))))
		if cursor = string(resp.Text(next)); calls > 1000 {
			t.Fatal("the scan doesn't end")
		}
		for key := range resp.All(resp.Elements(list)) {
			keys = append(keys, string(resp.Text(key)))
		}
	}
	wantReplies(t, slices.Compact(slices.Sorted(slices.Values(keys))), slices.Sorted(slices.Values(cluster.Keys()))...)
}

func TestWhatCannotBeAtomicOverSlotsGetsCrossSlot(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 3)
	conn := startHeatsink(t, cluster[0].URL(), allHot).dial()
	for _, pipeline := range [][]string{
		{"MSETNX a 1 b 2"}, {"RENAME a b"}, {"BLPOP a b 0"}, {"WATCH a b"}, {"EVAL return(1) 2 a b"}, {"MULTI", "SET a 1", "SET b 2", "EXEC"},
		{"WATCH a", "MULTI", "SET b 2", "EXEC"}, {"WATCH a", "WATCH b", "MULTI", "SET b 2", "EXEC"},
	} {
		conn.Pipeline(pipeline[:len(pipeline)-1]...)
		conn.WantError(pipeline[len(pipeline)-1], "CROSSSLOT")
	}
	for _, command := range []string{"MSET a 1 b 2", "FLUSHALL"} {
		conn.Want("MULTI", redistest.OK)
		conn.WantError(command, "CROSSSLOT")
		conn.WantError("EXEC", "EXECABORT")
	}
	wantReplies(t, cluster.Keys())
	conn.WantError("CLUSTER RESET", "send it to that node")
	conn.Want("SET a 1", redistest.OK)
	conn.Want(fmt.Sprint("CLUSTER COUNTKEYSINSLOT ", slot.Of([]byte("a"))), redistest.Int(1))
}

func TestStateOnASlotThatMovesIsNotLostInSilence(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 2)
	h, from := startHeatsink(t, cluster[0].URL(), ""), cluster.Home("k")
	watcher, subscriber := h.dial(), h.dial()
	watcher.Want("WATCH k", redistest.OK)
	subscriber.Do("SSUBSCRIBE", "k")
	cluster.BeginMigration("k", from, another(cluster, from)).Finish()
	another(cluster, from).Do("SET", "k", "theirs")
	wantReplies(t, watcher.Pipeline("MULTI", "SET k ours", "EXEC", "GET k")[2:], "*-1\r\n", redistest.Bulk("theirs"))

	subscriber.WantClosed()
	subscriber = h.dial()
	subscriber.Do("SSUBSCRIBE", "k")
	watcher.Want("SPUBLISH k hello", redistest.Int(1))
	wantReplies(t, []string{subscriber.Reply()}, bulks("smessage", "k", "hello"))
}

func TestATransactionIsWholeWhileAnotherShardIsFrozen(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 2)
	conn := startHeatsink(t, cluster[0].URL(), "redis: {timeout: 1h}").dial()
	defer cluster[0].Freeze()()
	wantReplies(t, conn.Pipeline("MULTI", "INCR a", "EXEC"), redistest.OK, "+QUEUED\r\n", array(redistest.Int(1)))
}

func TestAnActiveClientKeepsItsTrackingOnIdleShards(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 2, "--timeout", "1")
	conn, idle := startHeatsink(t, cluster[0].URL(), "").dial(), cluster.Home("b")
	conn.Pipeline("HELLO 3", "CLIENT TRACKING ON", "GET b")
	redistest.Eventually(t, "the connection to outlive the timeout", func() bool {
		conn.Want("GET a", "_\r\n")
		return t.Failed() || regexp.MustCompile(`age=3 .* flags=t`).MatchString(idle.Do("CLIENT", "LIST"))
	})
}

func TestARefusedSubscriptionHoldsOnNoShard(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 2)
	h := startHeatsink(t, cluster[0].URL(), "")
	conn := h.dial()
	conn.Pipeline("ACL SETUSER app on >pw +@all resetchannels &__key*", "AUTH app pw")
	conn.WantError("SUBSCRIBE __keyevent@0__:set forbidden", "NOPERM")
	conn.Do("SUBSCRIBE", "__keys")
	wantReplies(t, []string{cluster[1].Do("PUBSUB", "CHANNELS")}, array())
}

func TestASilentShardFailsWithoutTheWholeWaitOnceItIsKnown(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 2)
	conn := startHeatsink(t, cluster[0].URL(), "redis: {timeout: 3s}").dial()
	conn.Want("MSET a 1 b 2", redistest.OK)
	thaw := cluster.Home("a").Freeze()
	conn.WantError("GET a", "redis.timeout")
	for range 20 {
		conn.WantError("GET a", "it has stopped answering")
		conn.Want("GET b", redistest.BulkInt(2))
	}
	thaw()
	redistest.Eventually(t, "the shard to be used again", func() bool { return conn.Do("GET", "a") == redistest.BulkInt(1) })
}

func TestAPipelineOnOneTagKeepsItsOrderWhenAMigrationBegins(t *testing.T) {
	t.Parallel()
	for _, rights := range []string{"+@all", "+@all -multi", "+@all -exec"} {
		cluster := redistest.StartCluster(t, 2)
		conn, from := startHeatsink(t, cluster[0].URL(), allCold).dial(), cluster.Home("t")
		conn.Pipeline("ACL SETUSER app on >pw ~* "+rights, "AUTH app pw", "MSET {t}stays 0 {t}moves 0")
		pipeline := slices.Repeat([]string{"INCR {t}stays", "INCR {t}stays", "INCR {t}moves", "LLEN {t}stays"}, 50)
		check := func(before int) {
			for i, reply := range conn.Pipeline(pipeline...) {
				want := []string{redistest.Int(2*(before+i/4) + 1), redistest.Int(2*(before+i/4) + 2), redistest.Int(before + i/4 + 1), "-WRONGTYPE"}[i%4]
				if !strings.HasPrefix(reply, want) {
					t.Fatalf("with %s, reply %d is %q, want %q", rights, i, reply, want)
				}
			}
		}
		check(0)
		if rights == "+@all" && from.Calls("exec") == 0 {
			t.Error("the pipeline wasn't bundled")
		}
		cluster.BeginMigration("t", from, another(cluster, from)).Move("{t}moves")
		check(50)
	}
}

func TestEVALSHAFindsTheScriptOfAnEVALThatItOvertakes(t *testing.T) {
	t.Parallel()
	conn := startHeatsink(t, redistest.StartCluster(t, 1)[0].URL(), allCold).dial()
	for i := range 20 {
		script := fmt.Sprintf("return(%d)", i)
		// The EVAL waits in its slot for the writes ahead of it, and the EVALSHA has none to wait for.
		replies := conn.Pipeline("COPY {t}a {t}b", "COPY {t}a {t}b", "EVAL "+script+" 1 {t}b", fmt.Sprintf("EVALSHA %x 1 a", sha1.Sum([]byte(script))))
		wantReplies(t, replies[2:], redistest.Int(i), redistest.Int(i))
	}
}
