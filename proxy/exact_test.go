package proxy_test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/report"
	"github.com/heatsink/heatsink/internal/test/redistest"
)

func TestNoUpdateUnderALockIsLost(t *testing.T) {
	t.Parallel()
	const lock = "SET lock held NX"
	// At this size a read in a pipeline is worth a check of its own.
	large := strings.Repeat("0", 40<<10)
	for _, way := range []struct {
		name, padding string
		pipelined     bool
	}{{"one by one", "", false}, {"in one pipeline", "", true}, {"a large value in one pipeline", large, true}} {
		t.Run(way.name, func(t *testing.T) {
			t.Parallel()
			server := redistest.Start(t)
			server.Do("SET", "value", way.padding+"0")
			url := server.StartTrackingRelay(0).URL()
			updates := fromEnvironment(t, "HEATSINK_TEST_ROUNDS", 600)
			var begun, checks atomic.Int64
			var sidecars sync.WaitGroup
			for range 2 {
				h := startHeatsink(t, url, "")
				sidecars.Go(func() {
					h.together(2, func(_ int, conn *redistest.Conn) {
						for begun.Add(1) <= int64(updates) {
							var replies []string
							for len(replies) == 0 || replies[0] == redistest.Nil {
								conn.Pipeline("GET value", "GET value") // as other readers do, which keeps it in the cache
								if way.pipelined {
									replies = conn.Pipeline(lock, "GET value")
								} else {
									replies = []string{conn.Pipeline(lock)[0], conn.Do("GET", "value")}
								}
							}
							value, _ := strconv.Atoi(strings.Fields(replies[1])[1])
							conn.Do("SET", "value", way.padding+strconv.Itoa(value+1))
							conn.Do("DEL", "lock")
						}
					})
					checks.Add(int64(h.Proxy.Stats().Cache.Checks))
				})
			}
			sidecars.Wait()
			t.Logf("%d updates, %d checks", updates, checks.Load())
			if got := server.Do("GET", "value"); got != redistest.Bulk(way.padding+strconv.Itoa(updates)) || checks.Load() == 0 {
				t.Errorf("after %d updates and %d checks, the value ends in %q", updates, checks.Load(), got[max(len(got)-10, 0):])
			}
		})
	}
}

func TestAPipelineOfReadsCostsOneCheck(t *testing.T) {
	t.Parallel()
	server, h := standalone(t, allHot)
	conn := h.dial()
	var reads, want []string
	for i := range 20 {
		conn.Want(fmt.Sprint("SET k", i, " ", i), redistest.OK)
		reads = append(reads, fmt.Sprint("GET k", i), fmt.Sprint("MGET k0 k", i))
		want = append(want, redistest.BulkInt(i), array(redistest.BulkInt(0), redistest.BulkInt(i)))
	}
	for _, read := range reads {
		h.repeatUntilKept(conn, read)
	}
	server.Do("CONFIG", "RESETSTAT")
	shared := h.count(report.Shared)
	wantReplies(t, conn.Pipeline(reads...), want...)
	conn.Do("CLIENT", "ID")
	if checks, fetches := server.Calls("pttl"), server.Calls("get")+server.Calls("mget"); checks != 1 || fetches != 0 {
		t.Errorf("Redis ran %d checks and %d reads", checks, fetches)
	}
	if saved := h.count(report.Shared) - shared; saved != len(reads)-1 {
		t.Errorf("%d of %d reads count as saved, though one paid for the check", saved, len(reads))
	}
}

func TestAmongOtherCommandsOnlyALargeReadWaitsForACheck(t *testing.T) {
	t.Parallel()
	server, h := standalone(t, allCold+"\ncache: {max_age: 1h}\nrules: [{match: hot*, pin: true}]")
	conn, large := h.dial(), strings.Repeat("v", 100<<10)
	conn.Do("MSET", "hot:small", "v", "hot:large", large, "cold", "c")
	for _, c := range []struct {
		read, reply  string
		checks, gets int
	}{{"GET hot:small", redistest.Bulk("v"), 0, 1}, {"GET hot:large", redistest.Bulk(large), 1, 0}} {
		h.repeatUntilKept(conn, c.read)
		server.Do("CONFIG", "RESETSTAT")
		wantReplies(t, conn.Pipeline("SET a 1", c.read, "SET b 1"), redistest.OK, c.reply, redistest.OK)
		if checks, gets := server.Calls("pttl"), server.Calls("get"); checks != c.checks || gets != c.gets {
			t.Errorf("%s: Redis ran %d checks and %d GETs", c.read, checks, gets)
		}
	}

	// It comes after the commands before it, and before those after it.
	script := "EVAL return(redis.call('append','hot:large','!')) 0"
	replies := conn.Pipeline("GET hot:large", script, "GET hot:large")
	wantReplies(t, []string{replies[0][len(large):], replies[2][len(large):]}, redistest.Bulk(large)[len(large):], redistest.Bulk(large + "!")[len(large):])

	h.repeatUntilKept(conn, "MGET hot:large cold")
	server.Do("CONFIG", "RESETSTAT")
	conn.Want("MGET hot:large cold", array(redistest.Bulk(large+"!"), redistest.Bulk("c")))
	if sent, _ := strconv.Atoi(server.Info("total_net_output_bytes")); sent > len(large)/2 {
		t.Errorf("Redis sent %d bytes", sent)
	}
}

func TestALargePartlyHotMGETIsNeverStaleOrTorn(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	relay := server.StartTrackingRelay(time.Millisecond)
	h := startHeatsink(t, relay.URL(), allCold+"\ncache: {max_age: 1h}\nrules: [{match: hot, pin: true}]")
	conn, direct, padding := h.dial(), redistest.Dial(t, server.Addr), strings.Repeat("v", 40<<10)
	for i := range 20 {
		value := strconv.Itoa(i)
		direct.Do("MSET", "hot", padding+value, "cold", value)
		if conn.Do("MGET", "hot", "cold") != array(redistest.Bulk(padding+value), redistest.Bulk(value)) {
			t.Fatalf("round %d gave other values", i)
		}
		h.repeatUntilKept(conn, "MGET hot cold")
	}
}

func TestOnAClusterOnlyTheSameShardsCommandsKeepAReadFromItsCheck(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 2)
	h := startHeatsink(t, cluster[0].URL(), allCold+"\ncache: {max_age: 1h}\nrules: [{match: a, pin: true}]")
	conn := h.dial()
	conn.Want("MSET a 1 b 2", redistest.OK) // on different shards
	h.repeatUntilKept(conn, "MGET a")
	cluster.Home("a").Do("CONFIG", "RESETSTAT")
	both := array(redistest.BulkInt(1), redistest.BulkInt(2))
	wantReplies(t, conn.Pipeline("SET b 2", "MGET a b", "MGET a b", "SET b 2"), redistest.OK, both, both, redistest.OK)
	if checks, fetches := cluster.Home("a").Calls("pttl"), cluster.Home("a").Calls("mget"); checks != 1 || fetches != 0 {
		t.Errorf("the hot key's shard ran %d checks and %d reads", checks, fetches)
	}
}

func TestAMissingKeyThatAppearsOnItsSlotsNextOwnerIsSeen(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 2)
	from := cluster.Home("t")
	to := another(cluster, from)
	h := startHeatsink(t, cluster[0].URL(), allHot)
	conn := h.dial()
	conn.Want("SET {t}stays 1", redistest.OK)
	h.repeatUntilKept(conn, "GET {t}stays")
	h.repeatUntilKept(conn, "GET {t}new")
	cluster.BeginMigration("t", from, to)
	redistest.Dial(t, to.Addr).Pipeline("ASKING", "SET {t}new 2")
	wantReplies(t, conn.Pipeline("GET {t}stays", "GET {t}new"), redistest.BulkInt(1), redistest.BulkInt(2))
}

func TestReadsGoToRedisWhileTheTrackingConnectionIsSilent(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	relay := server.StartTrackingRelay(0)
	h := startHeatsink(t, relay.URL(), allHot)
	conn := h.dial()
	h.repeatUntilKept(conn, "GET k")
	resume := relay.Pause()
	defer resume()
	checks := h.Proxy.Stats().Cache.Checks
	for i := range 10 {
		server.Do("SET", "k", strconv.Itoa(i))
		conn.Want("GET k", redistest.BulkInt(i))
	}
	if stats := h.Proxy.Stats(); stats.Cache.Checks != checks+1 || stats.ConnectionFailures > 0 {
		t.Errorf("%d reads waited for a check, and %d connections timed out", stats.Cache.Checks-checks, stats.ConnectionFailures)
	}
	resume()
	h.repeatUntilKept(conn, "GET k")
}

func TestWithoutTrackingReadsAreStillExactAndSayWhyNothingIsKept(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "--user", "default", "on", "nopass", "~*", "+@all", "-client|tracking")
	h := startHeatsink(t, server.URL(), allHot)
	conn, direct := h.dial(), redistest.Dial(t, server.Addr)
	h.repeatUntil(report.Shared, conn, "GET k", "GET k")
	direct.Do("CONFIG", "RESETSTAT")
	for i := range 200 {
		direct.Do("SET", "k", strconv.Itoa(i))
		wantReplies(t, conn.Pipeline("GET k", "GET k", "GET k"), slices.Repeat([]string{redistest.BulkInt(i)}, 3)...)
	}
	if gets, pttls := server.Calls("get"), server.Calls("pttl"); gets != 200 || pttls > 20 || !h.withheld("k", "cached", "CLIENT TRACKING") {
		t.Errorf("Redis ran %d GETs and %d PTTLs for %+v", gets, pttls, h.hotKey("k"))
	}
}

func TestALimitChargesOnlyTheExactReadsThatAreFetched(t *testing.T) {
	t.Parallel()
	server, h := standalone(t, allHot)
	conn := h.dial()
	h.repeatUntilKept(conn, "GET k")
	h.reload(server.URL(), "cache: {max_age: 1h}\nrules: [{match: k, pin: true, limit: {rate: 20}}]")
	redistest.Eventually(t, "a hundred reads to pass a limit of twenty", func() bool {
		return !slices.ContainsFunc(conn.Pipeline(slices.Repeat([]string{"GET k"}, 100)...), func(reply string) bool { return reply != redistest.Nil })
	})
	redistest.Eventually(t, "a fetch to be refused", func() bool {
		server.Do("SET", "k", "v")
		return strings.Contains(conn.Do("GET", "k"), "rate limit")
	})
}
