package proxy_test

import (
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/report"
	"github.com/heatsink/heatsink/internal/test/redistest"
)

func TestAThousandMissesMakeOneFetch(t *testing.T) {
	t.Parallel()
	server, h := standalone(t, "redis: {timeout: 1m}"+allCached)
	first := h.dial()
	h.repeatUntilKept(first, "GET k")
	first.Want("SET k new", redistest.OK)
	redistest.Eventually(t, "the write's invalidation", func() bool { return h.Proxy.Stats().Cache.Invalidations > 0 })

	gets, routed := server.Calls("get"), h.countAll()
	thaw := server.Freeze()
	conns := make([]*redistest.Conn, 1000)
	for i := range conns {
		conns[i] = h.dial()
	}
	for _, conn := range conns {
		conn.Send("GET k")
	}
	redistest.Eventually(t, "every read to be routed", func() bool { return h.countAll() == routed+len(conns) })
	thaw()
	for _, conn := range conns {
		wantReplies(t, []string{conn.Reply()}, redistest.Bulk("new"))
	}
	if fetches := server.Calls("get") - gets; fetches != 1 {
		t.Errorf("Redis ran %d GETs, want 1", fetches)
	}
}

func TestAWriteIsSeenAtOnceByEveryConnection(t *testing.T) {
	t.Parallel()
	// Without tracking, nothing but the proxy's own knowledge of the write can help.
	server := redistest.Start(t, "--user", "default", "on", "nopass", "~*", "+@all", "-client|tracking")
	h := startHeatsink(t, server.URL(), allCached)
	writer, reader, resp3 := h.dial(), h.dial(), h.dial()
	resp3.Do("HELLO", "3")
	for _, write := range [][]string{
		{"SET k 1"}, {"INCR k"}, {"APPEND k 0"}, {"MSET other 0 k 4"}, {"RENAME other k"}, {"MULTI", "SET k 6", "EXEC"},
		{"EVAL return(redis.call('set',KEYS[1],7)) 1 k"}, {"BITOP NOT k k"},
		{"SELECT 1", "SET k 9", "COPY k k DB 0 REPLACE", "SET k 10", "SELECT 0"}, {"SWAPDB 0 1"}, {"FLUSHALL", "SET j 1", "COPY j k"},
	} {
		for _, conn := range []*redistest.Conn{writer, reader, resp3} {
			h.repeatUntilKept(conn, "GET k")
		}
		old := server.Do("GET", "k")
		pipelined := writer.Pipeline(append(write, "GET k")...)[len(write)]
		seen := []string{pipelined, reader.Do("GET", "k"), resp3.Do("GET", "k")}
		current := server.Do("GET", "k")
		if wantReplies(t, seen, current, current, current); current == old || t.Failed() {
			t.Fatalf("after %q, which changed %q to %q", write, old, current)
		}
	}
}

func TestAScriptsUndeclaredWriteIsSeenOnItsOwnConnection(t *testing.T) {
	t.Parallel()
	for name, yaml := range map[string]string{"by default": allHot, "cached": allCached, "under max_stale": "cache: {max_age: 1h}\nrules: [{match: k, pin: true, max_stale: 1h}]"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			_, h := standalone(t, yaml)
			conn := h.dial()
			for i := range 100 {
				h.repeatUntilKept(conn, "GET k")
				script := fmt.Sprintf("EVAL return(redis.call('set','k',%d)) 0", i)
				if i%2 == 0 {
					wantReplies(t, conn.Pipeline(script, "GET k"), redistest.OK, redistest.BulkInt(i))
				} else {
					conn.Want(script, redistest.OK)
					conn.Want("GET k", redistest.BulkInt(i))
				}
			}
		})
	}
}

func TestAWriteMadeDirectlyInvalidates(t *testing.T) {
	eachReadMode(t, func(t *testing.T, yaml string) {
		server, h := standalone(t, yaml)
		conn := h.dial()
		for _, write := range [][]string{{"SET", "k", "1"}, {"INCR", "k"}, {"FLUSHALL"}, {"SET", "k", "3"}, {"DEL", "k"}} {
			h.repeatUntilKept(conn, "GET k")
			server.Do(write...)
			current := server.Do("GET", "k")
			redistest.Eventually(t, fmt.Sprint(write, " to show"), func() bool { return conn.Do("GET", "k") == current })
		}
	})
}

func TestNothingIsServedPastItsExpiry(t *testing.T) {
	eachReadMode(t, func(t *testing.T, yaml string) {
		server, h := standalone(t, yaml)
		server.Do("DEBUG", "SET-ACTIVE-EXPIRE", "0") // so that Redis announces nothing
		conn := h.dial()
		for h.count(report.Cached) == 0 && h.Proxy.Stats().Cache.Checks == 0 {
			server.Do("SET", "k", "v", "PX", "300")
			expired := time.Now().Add(302 * time.Millisecond)
			for time.Now().Before(expired.Add(-100 * time.Millisecond)) {
				conn.Do("GET", "k")
			}
			time.Sleep(time.Until(expired))
			conn.Want("GET k", redistest.Nil)
		}
	})
}

func TestNothingIsServedAfterTheTrackingConnectionIsLost(t *testing.T) {
	eachReadMode(t, func(t *testing.T, yaml string) {
		server, h := standalone(t, yaml)
		conn := h.dial()
		h.repeatUntilKept(conn, "GET k")
		var tracker string
		for line := range strings.Lines(string(resp.Text([]byte(server.Do("CLIENT", "LIST"))))) {
			if strings.Contains(line, " flags=t ") {
				tracker = strings.TrimPrefix(strings.Fields(line)[0], "id=")
			}
		}
		redistest.Dial(t, server.Addr).Pipeline("CLIENT KILL ID "+tracker, "SET k unannounced")
		redistest.Eventually(t, "the loss to be noticed", func() bool { return h.Proxy.Stats().ConnectionFailures > 0 })
		conn.Want("GET k", redistest.Bulk("unannounced"))
		h.repeatUntilKept(conn, "GET k")
	})
}

func TestMaxAgeBoundsAChangeThatRedisNeverAnnounces(t *testing.T) {
	t.Parallel()
	server, h := standalone(t, "cache: {max_age: 200ms}\nrules: [{match: k, pin: true}]")
	conn := h.dial()
	conn.Want("SET k old", redistest.OK)
	h.repeatUntilKept(conn, "GET k")
	server.Do("SWAPDB", "0", "1")
	time.Sleep(200 * time.Millisecond)
	conn.Want("GET k", redistest.Nil)
}

func TestMaxStaleRidesOutOthersWritesButNotItsOwn(t *testing.T) {
	t.Parallel()
	server, h := standalone(t, "cache: {max_age: 1h}\nrules: [{match: k, pin: true, max_stale: 1h}]")
	conn := h.dial()
	conn.Want("SET k 0", redistest.OK)
	h.repeatUntilKept(conn, "GET k")
	before := h.Proxy.Stats().Cache.Invalidations
	server.Do("SET", "k", "1")
	redistest.Eventually(t, "the push", func() bool { return h.Proxy.Stats().Cache.Invalidations > before })
	conn.Want("GET k", redistest.BulkInt(0))
	wantReplies(t, conn.Pipeline("INCR k", "GET k"), redistest.Int(2), redistest.BulkInt(2))
}

func TestSharedReadsAreCoalescedAndNeverStale(t *testing.T) {
	t.Parallel()
	server, h := standalone(t, "rules: [{match: k, pin: true, reads: shared}]")
	direct := make([]*redistest.Conn, 16)
	for i := range direct {
		direct[i] = redistest.Dial(t, server.Addr)
	}
	h.together(len(direct), func(i int, conn *redistest.Conn) {
		for range 200 {
			written := intOf(t, direct[i].Do("INCR", "k"))
			if read := intOf(t, conn.Pipeline("GET k", "GET k")[0]); read < written {
				t.Errorf("read %d after writing %d", read, written)
			}
		}
	})
	if gets := server.Calls("get"); gets > 16*300 || h.count(report.Cached) > 0 {
		t.Errorf("Redis ran %d of %d GETs, and %d were cached", gets, 16*400, h.count(report.Cached))
	}
}

func TestDirectAndObservedKeysAreLeftAloneAndSayWhy(t *testing.T) {
	t.Parallel()
	server, h := standalone(t, `
rules:
  - {match: direct, reads: direct, increments: direct}
  - {match: observed, mode: observe, salt: 2}
  - {match: "*", pin: true}`)
	h.together(4, func(_ int, conn *redistest.Conn) {
		for range 50 {
			conn.Pipeline("GET direct", "GET direct", "INCR direct", "INCR direct", "GET observed", "INCR observed", "XADD log * f v", "EXPIRETIME clock")
		}
	})
	if gets, increments := server.Calls("get"), server.Calls("incr"); gets != 600 || increments != 600 {
		t.Errorf("Redis ran %d GETs and %d INCRs, want 600 of each", gets, increments)
	}
	for _, want := range [][3]string{
		{"direct", "cached", "reads: direct"}, {"direct", "merged", "increments: direct"},
		{"observed", "shared", "observe"}, {"observed", "merged", "observe"}, {"observed", "salted", "observe"},
		{"log", "merged", "no exact way to merge XADD"}, {"clock", "cached", "EXPIRETIME"},
	} {
		if key := h.hotKey(want[0]); !h.withheld(want[0], want[1], want[2]) || len(key.Actions) > 0 {
			t.Errorf("got %+v, want %q withheld", key, want[1:])
		}
	}
}

func TestMGETTakesItsHotKeysFromTheCache(t *testing.T) {
	t.Parallel()
	server, h := standalone(t, allCold+"\ncache: {max_age: 1h}\nrules: [{match: hot*, pin: true, reads: cached}]")
	conn := h.dial()
	conn.Want("MSET hot1 a cold b", redistest.OK)
	h.repeatUntilKept(conn, "MGET hot1 hot2")
	server.Do("CONFIG", "RESETSTAT")
	conn.Want("MGET hot1 cold hot2 hot1", array(redistest.Bulk("a"), redistest.Bulk("b"), redistest.Nil, redistest.Bulk("a")))
	if hits, misses := server.Info("keyspace_hits"), server.Info("keyspace_misses"); hits != "1" || misses != "0" {
		t.Errorf("Redis found %s keys and missed %s, want only the cold one looked up", hits, misses)
	}

	conn.Want("MSET hot1 0 cold 0", redistest.OK)
	h.together(4, func(client int, conn *redistest.Conn) {
		for i := range 1500 {
			if client == 0 {
				conn.Do("MSET", "hot1", strconv.Itoa(i), "cold", strconv.Itoa(i))
				conn.Pipeline("PING", "PING")
				conn.Do("PING")
			} else if hot, cold := resp.Cut(resp.Elements([]byte(conn.Do("MGET", "hot1", "cold")))); string(hot) != string(cold) {
				t.Errorf("MGET showed half of an MSET: %q and %q", hot, cold)
			}
		}
	})
}

func TestTheCacheStaysWithinItsSize(t *testing.T) {
	t.Parallel()
	_, h := standalone(t, "cache: {size: 64kb, max_age: 1h}\nrules: [{match: '*', pin: true}]")
	conn, value := h.dial(), strings.Repeat("v", 4000)
	for i := range 40 {
		conn.Do("SET", strconv.Itoa(i), value)
		h.repeatUntilKept(conn, "GET "+strconv.Itoa(i))
	}
	if stats := h.Proxy.Stats().Cache; stats.Bytes > 64<<10 || stats.Entries < 10 || stats.Evictions == 0 {
		t.Errorf("cache = %+v", stats)
	}
}

func TestAKeyCoolsAndIsForgotten(t *testing.T) {
	t.Parallel()
	_, h := standalone(t, "hotkey: {threshold: 10, cooldown: 1ms}")
	conn := h.dial()
	h.repeatUntilKept(conn, "GET k")
	redistest.Eventually(t, "the key to be forgotten", func() bool { return len(h.Proxy.HotKeys(report.KeyQuery{Limit: 1})) == 0 })
	conn.Want("SET k v", redistest.OK)
	h.repeatUntilKept(conn, "GET k")
	conn.Want("GET k", redistest.Bulk("v"))
}

func TestAReadAfterAPartlyCachedMGETNeverGoesBack(t *testing.T) {
	t.Parallel()
	_, h := standalone(t, "hotkey: {threshold: 1000000000}\ncache: {max_age: 1h}\nrules: [{match: hot, pin: true, reads: cached}]")
	h.dial().Want("SET hot 0", redistest.OK)
	var done atomic.Bool
	h.together(2, func(i int, conn *redistest.Conn) {
		if i == 0 {
			for !done.Load() {
				conn.Pipeline("INCR hot")
				conn.Pipeline("PING")
				conn.Pipeline("PING")
			}
			return
		}
		defer done.Store(true)
		for round := 0; round < 3000 && !t.Failed(); round++ {
			conn.Send("MGET hot cold")
			conn.Send("GET hot")
			first, _ := resp.Cut(resp.Elements([]byte(conn.Reply())))
			if earlier, later := intOf(t, string(first)), intOf(t, conn.Reply()); later < earlier {
				t.Errorf("MGET gave %d, and the GET after it %d", earlier, later)
			}
		}
	})
}
