package proxy_test

import (
	"math"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/report"
	"github.com/heatsink/heatsink/internal/test/redistest"
)

func TestMergedIncrementsHandOutEveryNumberOnce(t *testing.T) {
	t.Parallel()
	for command, step := range map[string]int{"INCR k": 1, "DECRBY k 3": -3, "HINCRBY k field 2": 2} {
		t.Run(command, func(t *testing.T) {
			t.Parallel()
			clients, depth, rounds := 50, 16, 20
			if step == 1 {
				rounds = 500
			}
			server, h := standalone(t, "")
			got := make([][]int, clients)
			h.together(clients, func(i int, conn *redistest.Conn) {
				for range rounds {
					for _, reply := range conn.Pipeline(slices.Repeat([]string{command}, depth)...) {
						got[i] = append(got[i], intOf(t, reply)/step)
					}
				}
				if !slices.IsSorted(got[i]) {
					t.Errorf("client %d got its numbers out of order", i)
				}
			})
			all := slices.Sorted(slices.Values(slices.Concat(got...)))
			for i, n := range all {
				if n != i+1 {
					t.Fatalf("number %d of %d is %d", i+1, len(all), n)
				}
			}
			if ran := server.Commands(); ran > len(all)/3 {
				t.Errorf("Redis ran %d commands for %d increments", ran, len(all))
			}
		})
	}
}

func TestIncrementsNearTheLimitGetTheirOwnAnswers(t *testing.T) {
	t.Parallel()
	_, h := standalone(t, allHot)
	conn := h.dial()
	h.repeatUntil(report.Merged, conn, "INCR k", "INCR k")
	overflow := "-ERR increment or decrement would overflow\r\n"
	wantReplies(t, conn.Pipeline("SET k 9223372036854775804", "INCR k"), redistest.OK, ":9223372036854775805\r\n")
	wantReplies(t, conn.Pipeline("INCR k", "INCR k", "INCR k"), ":9223372036854775806\r\n", ":9223372036854775807\r\n", overflow)
}

func TestAMergedBatchThatWouldOverflowIsAnsweredAsByRedis(t *testing.T) {
	t.Parallel()
	for _, test := range []struct{ increment, nearLimit string }{
		{"INCR k", "SET k 9223372036854775805"},
		{"DECR k", "SET k -9223372036854775806"},
		{"DECRBY k 2", "SET k -9223372036854775803"},
		{"HINCRBY k f 3", "HSET k f 9223372036854775800"},
	} {
		t.Run(test.increment, func(t *testing.T) {
			t.Parallel()
			server, h := standalone(t, allHot)
			conn, direct := h.dial(), redistest.Dial(t, server.Addr)
			h.repeatUntil(report.Merged, conn, test.increment, test.increment)
			batch := slices.Repeat([]string{test.increment}, 5)
			direct.Pipeline(test.nearLimit)
			want := direct.Pipeline(batch...)
			direct.Pipeline(test.nearLimit)
			wantReplies(t, conn.Pipeline(batch...), want...)
		})
	}
}

func TestManyClientsTakeACounterRightUpToItsLimit(t *testing.T) {
	t.Parallel()
	const room = 25
	server, h := standalone(t, allHot)
	h.repeatUntil(report.Merged, h.dial(), "INCR k", "INCR k")
	server.Do("SET", "k", strconv.Itoa(math.MaxInt64-room))
	got := make([][]int, 10)
	h.together(len(got), func(i int, conn *redistest.Conn) {
		replies := conn.Pipeline(slices.Repeat([]string{"INCR k"}, 30)...)
		for n, reply := range replies {
			if reply[0] == ':' {
				got[i] = append(got[i], intOf(t, reply))
			}
			if reply[0] == ':' && len(got[i]) != n+1 || !slices.IsSorted(got[i]) {
				t.Errorf("client %d got %q", i, replies)
			}
		}
	})
	all := slices.Sorted(slices.Values(slices.Concat(got...)))
	if len(all) != room || len(slices.Compact(all)) != room {
		t.Errorf("the last %d numbers came as %d", room, all)
	}
}

func TestAnIncrementIsNeverSentAgainBehindALaterCommand(t *testing.T) {
	t.Parallel()
	server, h := standalone(t, allHot)
	conn := h.dial()
	h.repeatUntil(report.Merged, conn, "INCR k", "INCR k")
	server.Do("SET", "k", "9223372036854775805")
	conn.Pipeline("INCR k", "INCR k", "INCR k", "SET k 0")
	conn.Want("GET k", redistest.BulkInt(0))
}

func TestAMergedBatchOutlivesTheRightToINCRBY(t *testing.T) {
	t.Parallel()
	server, h := standalone(t, allHot)
	conn := h.dial()
	n := 2 * h.repeatUntil(report.Merged, conn, "INCR k", "INCR k")
	server.Do("ACL", "SETUSER", "default", "-incrby")
	wantReplies(t, conn.Pipeline("INCR k", "INCR k"), redistest.Int(n+1), redistest.Int(n+2))
}

// The interval is too long to pass, so only a command or a stop can cause a fold.
const deferred = `
cache: {max_age: 1h}
hotkey: {cooldown: 1h}
buffer: {interval: 1h}
rules: [{match: "views*", pin: true, increments: deferred}]`

// addPending leaves 5 increments pending on views, and returns its true value.
func addPending(h *heatsink, conn *redistest.Conn) int {
	h.t.Helper()
	sent := h.repeatUntil(report.Deferred, conn, "INCR views")
	return sent + len(conn.Pipeline(slices.Repeat([]string{"INCR views"}, 4)...))
}

func TestAnyOtherCommandSeesDeferredIncrements(t *testing.T) {
	t.Parallel()
	for _, commands := range [][]string{
		{"GET views"}, {"MGET other views"}, {"GETDEL views"}, {"GETSET views 0"}, {"RENAME views moved", "GET moved"},
		{"MULTI", "GET views", "EXEC"}, {"EVAL return(redis.call('get',KEYS[1])) 1 views"}, {"SWAPDB 0 1", "SELECT 1", "GET views"},
		{"INCRBYFLOAT views 0"},
	} {
		t.Run(commands[0], func(t *testing.T) {
			t.Parallel()
			server, h := standalone(t, deferred)
			value := addPending(h, h.dial())
			if stored, pending := server.Do("GET", "views"), h.Proxy.Stats().Counters.Pending; stored != redistest.BulkInt(value-5) || pending != 5 {
				t.Fatalf("Redis holds %q of %d, with %d pending", stored, value, pending)
			}
			if got := h.dial().Pipeline(commands...); !strings.Contains(got[len(got)-1], redistest.BulkInt(value)) {
				t.Errorf("got %q, want %d in it", got, value)
			}
		})
	}
}

func TestDeferredAndSaltedIncrementsKeepTheirPlaceInAPipeline(t *testing.T) {
	t.Parallel()
	for rule, route := range map[string]report.Route{
		"increments: deferred": report.Deferred, "salt: 3": report.Salted,
		"increments: deferred, max_stale: 1s": report.Deferred, "salt: 3, max_stale: 1s": report.Salted,
	} {
		t.Run(rule, func(t *testing.T) {
			t.Parallel()
			_, h := standalone(t, "buffer: {interval: 50ms}\nsalt: {fold_interval: 2ms}\nrules: [{match: k, pin: true, "+rule+"}]")
			conn := h.dial()
			for range 6 {
				conn.Want("SET k 0", redistest.OK)
				n := h.repeatUntil(route, conn, "INCR k")
				got := conn.Pipeline("INCR k", "DECRBY k 5", "GET k", "INCR k", "GET k", "INCR k", "GETSET k 100", "INCR k", "GET k")
				wantReplies(t, []string{got[2], got[4], got[6], got[8]},
					redistest.BulkInt(n-4), redistest.BulkInt(n-3), redistest.BulkInt(n-2), redistest.BulkInt(101))
			}
		})
	}
}

func TestDrainingACounterUnderLoadLosesNothing(t *testing.T) {
	t.Parallel()
	for rule, route := range map[string]report.Route{"increments: deferred": report.Deferred, "salt: 3": report.Salted} {
		t.Run(rule, func(t *testing.T) {
			t.Parallel()
			server, h := standalone(t, "buffer: {interval: 2ms}\nsalt: {fold_interval: 2ms}\nrules: [{match: k, pin: true, "+rule+"}]")
			drainer, drained, added := h.dial(), 0, make([]int, 8)
			done := make(chan struct{})
			h.together(len(added)+1, func(i int, conn *redistest.Conn) {
				if i == len(added) {
					defer close(done)
					for range 25 {
						before := h.count(route)
						for tries := 0; h.count(route) < before+20 && tries < 10_000; tries++ {
							time.Sleep(time.Millisecond)
						}
						drained += intOf(t, drainer.Do("GETDEL", "k"))
					}
					return
				}
				for ; ; added[i]++ {
					select {
					case <-done:
						return
					default:
						intOf(t, conn.Do("INCR", "k"))
					}
				}
			})
			total := 0
			for _, n := range added {
				total += n
			}
			if err := h.stop(); err != nil || h.count(route) < 500 {
				t.Fatalf("stopped with %v after %d %s increments", err, h.count(route), route)
			}
			if left := intOf(t, server.Do("INCRBY", "k", "0")); drained+left != total {
				t.Errorf("drained %d and left %d, of %d", drained, left, total)
			}
		})
	}
}

func TestAStopFoldsAndLeavesOnlyTheKey(t *testing.T) {
	t.Parallel()
	server, h := standalone(t, deferred)
	conn := h.dial()
	value := addPending(h, conn)
	if all := server.Keys(); len(all) != 2 {
		t.Errorf("Redis holds %q, want the key and a record", all)
	}
	conn.Want("KEYS *", array(redistest.Bulk("views")))
	conn.Want("SCAN 0 COUNT 100", array(redistest.Bulk("0"), array(redistest.Bulk("views"))))

	if err := h.stop(); err != nil {
		t.Fatal(err)
	}
	wantReplies(t, append(server.Keys(), server.Do("GET", "views")), "views", redistest.BulkInt(value))
}

func TestACooledKeyIsFoldedAndItsRecordDeleted(t *testing.T) {
	t.Parallel()
	server, h := standalone(t, "hotkey: {threshold: 10, cooldown: 500ms}\nrules: [{match: views, increments: deferred}]")
	sent := h.repeatUntil(report.Deferred, h.dial(), "INCR views")
	redistest.Eventually(t, "the key to be forgotten", func() bool { return len(h.Proxy.HotKeys(report.KeyQuery{Limit: 1})) == 0 })
	wantReplies(t, append(server.Keys(), server.Do("GET", "views")), "views", redistest.BulkInt(sent))
}

func TestASumThatCannotBeFoldedIsReported(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		damage func(*redistest.Server)
		exists int
	}{
		"the key is deleted":         {func(s *redistest.Server) { s.Do("DEL", "views") }, 0},
		"the key becomes text":       {func(s *redistest.Server) { s.Do("SET", "views", "secret") }, 1},
		"the key becomes a list":     {func(s *redistest.Server) { s.Do("DEL", "views"); s.Do("LPUSH", "views", "x") }, 1},
		"the key would overflow":     {func(s *redistest.Server) { s.Do("SET", "views", "9223372036854775806") }, 1},
		"the key is flushed and set": {func(s *redistest.Server) { s.Do("FLUSHALL"); s.Do("SET", "views", "1000000") }, 1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, h := standalone(t, deferred)
			conn := h.dial()
			addPending(h, conn)
			test.damage(server)
			before := server.Do("DUMP", "views")
			conn.Want("EXISTS views other", redistest.Int(test.exists))
			if lost, log := h.Proxy.Stats().Counters.Lost, h.log(); lost != 5 || !strings.Contains(log, "amount=5") || strings.Contains(log, "secret") {
				t.Errorf("counted %d as lost, and logged %q", lost, log)
			}
			wantReplies(t, []string{server.Do("DUMP", "views")}, before)
		})
	}
}

func TestACommandFailsRatherThanMissPendingIncrements(t *testing.T) {
	t.Parallel()
	server, h := standalone(t, "redis: {timeout: 1s}"+deferred)
	conn := h.dial()
	value := addPending(h, conn)
	server.Do("ACL", "SETUSER", "default", "-incrby")
	conn.WantError("GET views", "pending increments couldn't be added")
	server.Do("ACL", "SETUSER", "default", "+incrby")
	conn.Want("GET views", redistest.BulkInt(value))
}

func TestAStopThatCannotFoldSaysWhatWasLost(t *testing.T) {
	t.Parallel()
	server, h := standalone(t, "redis: {timeout: 1s}"+deferred)
	addPending(h, h.dial())
	server.Kill()
	if err := h.stop(); err == nil || !strings.Contains(h.log(), "amount=5") {
		t.Errorf("stopped with %v, having logged %q", err, h.log())
	}
}

func TestAKeyThatIsAboutToExpireIsNotDeferred(t *testing.T) {
	t.Parallel()
	server, h := standalone(t, deferred)
	server.Do("SET", "views", "0", "EX", "3600") // within two intervals
	conn := h.dial()
	redistest.Eventually(t, "the key to be read", func() bool { conn.Do("INCR", "views"); return h.Proxy.Stats().Counters.Folds > 0 })
	for range 100 {
		conn.Do("INCR", "views")
	}
	if n := h.count(report.Deferred); n > 0 || !h.withheld("views", "deferred", "expire") {
		t.Errorf("%d were deferred: %+v", n, h.hotKey("views"))
	}
}

func TestUnderMaxStaleAGetNeedsNoFold(t *testing.T) {
	t.Parallel()
	_, h := standalone(t, strings.Replace(deferred, "pin: true", "pin: true, max_stale: 1h", 1))
	conn := h.dial()
	value := addPending(h, conn)
	h.repeatUntilKept(conn, "GET views")
	folds := h.Proxy.Stats().Counters.Folds
	for i := 1; i <= 100 && !t.Failed(); i++ {
		wantReplies(t, conn.Pipeline("INCR views", "GET views"), redistest.Int(value+i), redistest.BulkInt(value+i))
	}
	if more := h.Proxy.Stats().Counters.Folds - folds; more > 0 {
		t.Errorf("%d folds ran", more)
	}
}

func TestAPipelineWaitsForAFailingFoldOnce(t *testing.T) {
	t.Parallel()
	server, h := standalone(t, "redis: {timeout: 1s}"+deferred)
	conn := h.dial()
	addPending(h, conn)
	server.Do("ACL", "SETUSER", "default", "-incrby")
	conn.Pipeline(slices.Repeat([]string{"GET views"}, 10)...)
	if failures := h.Proxy.Stats().Counters.FoldFailures; failures == 0 || failures > 21 {
		t.Errorf("%d folds failed; one wait has room for 21", failures)
	}
}

func TestAFullRedisCanStillBeReadAndEmptied(t *testing.T) {
	t.Parallel()
	server, h := standalone(t, deferred)
	conn := h.dial()
	value := addPending(h, conn)
	server.Do("CONFIG", "SET", "maxmemory", "1")
	wantReplies(t, conn.Pipeline("GET views", "FLUSHALL"), redistest.BulkInt(value), redistest.OK)
}

func TestIncrementsKeepTheirPlaceAroundAScriptThatDoesNotDeclareTheKey(t *testing.T) {
	t.Parallel()
	for rule, route := range map[string]report.Route{"increments: deferred": report.Deferred, "salt: 3": report.Salted} {
		t.Run(rule, func(t *testing.T) {
			t.Parallel()
			_, h := standalone(t, "buffer: {interval: 50ms}\nsalt: {fold_interval: 50ms}\nrules: [{match: k, pin: true, "+rule+"}]")
			conn := h.dial()
			for range 5 {
				h.repeatUntil(route, conn, "INCR k")
				conn.Want("EVAL return(redis.call('set','k',100)) 0", redistest.OK)
				conn.Want("GET k", redistest.BulkInt(100))
				h.repeatUntil(route, conn, "INCR k")
				conn.Want("EVAL return(redis.call('del','k')) 0", redistest.Int(1))
				conn.Pipeline("INCR k", "INCR k")
				conn.Want("GET k", redistest.BulkInt(2))
			}
		})
	}
}
