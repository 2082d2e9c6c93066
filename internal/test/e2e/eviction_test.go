package e2e

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/test/redistest"
)

// deferredViews is a sidecar that defers the key views, and folds it only for a command or a stop.
type deferredViews struct {
	t       *testing.T
	redis   *redistest.Server
	relay   *redistest.Relay
	args    []string
	sidecar *server
	conn    *redistest.Conn
	acked   int
}

// ownRights are what heatsink's user may do. It needs no INFO to defer, and can tell more with it.
var ownRights = map[string]string{"with INFO": "+@all", "without INFO": "+@all -info"}

func startDeferring(t *testing.T, rights string, redisOptions ...string) *deferredViews {
	const settings = `
cache: {max_age: 1h}
buffer: {interval: 1h}
hotkey: {cooldown: 1h}
rules: [{match: views, pin: true, increments: deferred, reads: direct}]`
	v := &deferredViews{t: t, redis: redistest.Start(t, redisOptions...), acked: 1000}
	v.do("ACL SETUSER heatsink on >pw ~* " + rights)
	v.do("SET views 1000")
	v.relay = v.redis.StartRelay()
	v.args = []string{"--redis", strings.Replace(v.relay.URL(), "//", "//heatsink:pw@", 1), "--config", writeFile(t, settings)}
	v.args = append(v.args, "--journal", t.TempDir())
	v.start()
	v.acked += v.sidecar.sendUntil("deferred", v.conn, "INCR views")
	v.wantAll()
	return v
}

func (v *deferredViews) start() {
	v.sidecar = serveWith(v.t, program, v.args...)
	v.conn = redistest.Dial(v.t, v.sidecar.addr)
}

// do goes to Redis directly.
func (v *deferredViews) do(command string) string { return v.redis.Do(strings.Fields(command)...) }

// addSeven leaves that many more increments pending.
func (v *deferredViews) addSeven() {
	v.t.Helper()
	const n = 7
	before := v.sidecar.metric("pending_increments")
	v.acked += len(v.conn.Pipeline(slices.Repeat([]string{"INCR views"}, n)...))
	if pending := v.sidecar.metric("pending_increments") - before; pending != n {
		v.t.Fatalf("%d of %d increments were deferred", pending, n)
	}
}

func (v *deferredViews) records() []string {
	return slices.DeleteFunc(v.redis.Keys(), func(key string) bool { return !strings.Contains(key, ":record:") })
}

// dropRecord does what an allkeys policy may.
func (v *deferredViews) dropRecord() {
	v.t.Helper()
	records := v.records()
	if len(records) != 1 {
		v.t.Fatalf("the records are %q", records)
	}
	v.redis.Do("DEL", records[0])
}

// evictVolatile has Redis evict every key that has an expiry.
func (v *deferredViews) evictVolatile() {
	v.do("SET bait v EX 3600")
	v.do("CONFIG SET maxmemory 1")
	redistest.Eventually(v.t, "the eviction", func() bool { return strings.Contains(v.redis.Info("db0"), "expires=0") })
	v.do("CONFIG SET maxmemory 0")
}

// want reads the key through the sidecar, waiting out errors.
func (v *deferredViews) want(reply string, lost int) {
	v.t.Helper()
	var got string
	redistest.Eventually(v.t, "a read of the key", func() bool {
		got = v.conn.Do("GET", "views")
		return !resp.IsError([]byte(got))
	})
	if counted := v.sidecar.metric("lost_increments_total"); got != reply || counted != lost {
		v.t.Errorf("the key is %q with %d counted as lost, want %q with %d", got, counted, reply, lost)
	}
}

func (v *deferredViews) wantAll() {
	v.t.Helper()
	v.want(redistest.BulkInt(v.acked), 0)
}

func TestHeavyEvictionLosesNoDeferredIncrement(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t, "--maxmemory", "4mb", "--maxmemory-policy", "volatile-lru")
	settings := writeFile(t, "buffer: {interval: 20ms}\nrules: [{match: views, pin: true, increments: deferred}]")
	sidecar := serve(t, redis.URL(), "--config", settings, "--journal", t.TempDir())
	conn, filler := redistest.Dial(t, sidecar.addr), redistest.Dial(t, redis.Addr)
	acked := 0
	for round := 0; round < 60 || sidecar.metric(`commands_total{route="deferred"}`) < 1000; round++ {
		for _, reply := range conn.Pipeline(slices.Repeat([]string{"INCR views"}, 20)...) {
			if reply[0] == ':' {
				acked++
			}
		}
		var fill []string
		for i := range 20 {
			key := fmt.Sprint("filler:", round, ":", i)
			fill = append(fill, "SET "+key+" v EX 3600", "SETRANGE "+key+" 100000 v")
		}
		filler.Pipeline(fill...)
	}
	sidecar.stop()
	filler.Want("GET views", redistest.BulkInt(acked))
	if evicted, _ := strconv.Atoi(redis.Info("evicted_keys")); evicted < 500 {
		t.Errorf("Redis evicted only %d keys", evicted)
	}
}

func TestAVolatilePolicyLosesNothingWhileTheSidecarIsDown(t *testing.T) {
	t.Parallel()
	for name, rights := range ownRights {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			v := startDeferring(t, rights, "--maxmemory-policy", "volatile-lru")
			v.addSeven()
			v.sidecar.kill()
			v.evictVolatile()
			v.start()
			v.wantAll()
			v.sidecar.stop()
			if left := v.records(); len(left) > 0 {
				t.Errorf("the replay left %q", left)
			}
		})
	}
}

func TestTheRecordOfASidecarThatNeverReturnsExpires(t *testing.T) {
	t.Parallel()
	v := startDeferring(t, "+@all", "--maxmemory-policy", "noeviction")
	v.sidecar.kill()
	wantNothingLeftForGood(t, redistest.Dial(t, v.redis.Addr))

	v = startDeferring(t, "+@all", "--maxmemory-policy", "volatile-lru")
	v.addSeven()
	v.sidecar.kill()
	if _, stderr, status := heatsink(t, "unsalt", "--all", "--redis", v.redis.URL()); status != 0 {
		t.Fatalf("unsalt exited with %d: %s", status, stderr)
	}
	wantNothingLeftForGood(t, redistest.Dial(t, v.redis.Addr))
	v.start() // it is back after all
	v.wantAll()
}

func TestIncrementsOutliveTheirRecord(t *testing.T) {
	t.Parallel()
	for name, lose := range map[string]func(*deferredViews){
		"it is evicted": (*deferredViews).dropRecord,
		"the policy turns volatile": func(v *deferredViews) {
			v.do("CONFIG SET maxmemory-policy volatile-lru")
			v.evictVolatile()
		},
		"Redis is too full for another": func(v *deferredViews) {
			v.dropRecord()
			v.do("CONFIG SET maxmemory 1")
		},
		"the scripts are gone too": func(v *deferredViews) {
			v.dropRecord()
			v.do("SCRIPT FLUSH")
		},
		"Redis has refused some folds": func(v *deferredViews) {
			v.do("REPLICAOF 127.0.0.1 " + v.redis.Port())
			redistest.Dial(v.t, v.sidecar.addr).Send("GET views")
			redistest.Eventually(v.t, "a refusal", func() bool { return v.sidecar.metric("fold_failures_total") > 0 })
			redistest.Dial(v.t, v.redis.Addr).Pipeline("REPLICAOF NO ONE", "DEL "+v.records()[0])
		},
		"no other can be made for a while": func(v *deferredViews) {
			v.dropRecord()
			v.do("ACL SETUSER heatsink -hset")
			redistest.Dial(v.t, v.sidecar.addr).Send("GET views")
			redistest.Eventually(v.t, "a refusal", func() bool { return strings.Contains(v.do("ACL LOG"), "hset") })
			v.do("ACL SETUSER heatsink +hset")
		},
		"INFO is refused": func(v *deferredViews) {
			v.dropRecord()
			v.do("ACL SETUSER heatsink -info")
		},
		"the key has been decremented": func(v *deferredViews) {
			v.dropRecord()
			v.do("DECRBY views 500")
			v.acked -= 500
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			v := startDeferring(t, "+@all")
			v.addSeven()
			lose(v)
			v.wantAll()

			v.do("CONFIG SET maxmemory 0")
			v.acked += v.sidecar.sendUntil("deferred", v.conn, "INCR views")
			v.sidecar.kill()
			v.start()
			v.wantAll()
			v.sidecar.stop()
			if left := v.records(); len(left) > 0 {
				t.Errorf("a clean stop left %q", left)
			}
		})
	}
}

// awaitCommand returns once MONITOR has shown a command that has all of texts in it.
func awaitCommand(t *testing.T, monitor *redistest.Conn, texts ...string) {
	t.Helper()
	for {
		line := monitor.Reply()
		if line == redistest.Closed {
			t.Fatalf("Redis never ran %q", texts)
		}
		if !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(line, text) }) {
			return
		}
	}
}

// watchSlowly returns a MONITOR, and delays Redis's replies so that a test can act before the sidecar hears them.
func (v *deferredViews) watchSlowly() *redistest.Conn {
	v.relay.Poison("downstream", "latency", `"latency": 100`)
	monitor := redistest.Dial(v.t, v.redis.Addr)
	monitor.Do("MONITOR")
	return monitor
}

func TestIncrementsOutliveEachNewRecordThatIsEvictedAtOnce(t *testing.T) {
	t.Parallel()
	v := startDeferring(t, "+@all")
	v.addSeven()
	v.dropRecord()
	monitor := v.watchSlowly()
	v.conn.Send("GET views")
	for range 2 {
		awaitCommand(t, monitor, `lua] "HSET"`, `"format"`)
		for _, record := range v.records() {
			v.redis.Do("DEL", record)
		}
	}
	v.relay.Heal()
	if got := v.conn.Reply(); !resp.IsError([]byte(got)) && got != redistest.BulkInt(v.acked) {
		t.Errorf("the read that waited got %q, want %d", got, v.acked)
	}
	v.wantAll()
}

func TestACrashInAMoveCountsNothingTwice(t *testing.T) {
	t.Parallel()
	for name, step := range map[string]struct {
		command string
		moved   bool // so the journal must have the increments under their new source
	}{
		"after the new record is made": {`"format"`, false},
		"after its fold":               {`lua] "INCRBY"`, true},
		"after it is deleted":          {`"del"`, true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			v := startDeferring(t, "+@all")
			v.addSeven()
			v.dropRecord()
			monitor := v.watchSlowly()
			v.conn.Send("GET views")
			awaitCommand(t, monitor, step.command)
			v.sidecar.kill()
			v.relay.Heal()
			v.start()
			if !step.moved && v.conn.Do("GET", "views") == redistest.BulkInt(v.acked-7) {
				v.want(redistest.BulkInt(v.acked-7), 7) // a replay can't know that they were never sent
			} else {
				v.wantAll()
			}
			v.sidecar.stop()
			if left := v.records(); len(left) > 0 {
				t.Errorf("the replay left %q", left)
			}
		})
	}
}

func TestAFoldWhoseReplyWasLostIsNotMoved(t *testing.T) {
	t.Parallel()
	v := startDeferring(t, "+@all")
	v.addSeven()
	monitor := v.watchSlowly()
	v.relay.Poison("downstream", "timeout", `"timeout": 0`)
	reader := redistest.Dial(t, v.sidecar.addr)
	reader.Send("GET views")
	awaitCommand(t, monitor, `lua] "INCRBY"`)
	v.dropRecord()
	v.acked += len(v.conn.Pipeline("INCR views", "INCR views")) // these are in no fold yet
	v.relay.Heal()                                              // which ends the connection
	reader.Reply()
	v.want(redistest.BulkInt(v.acked), 7)
}

func TestIncrementsDoNotOutliveAFlush(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		rights   string
		commands []string
	}{
		"the key stays away":            {"+@all", []string{"FLUSHALL"}},
		"the key is made again":         {"+@all", []string{"FLUSHALL", "SET views 5000"}},
		"its database alone is flushed": {"+@all", []string{"FLUSHDB", "SET views 5000"}},
		"its database is swapped":       {"+@all", []string{"COPY views views DB 1", "SWAPDB 0 1"}},
		"only the key's value shows it": {"+@all -info", []string{"FLUSHALL", "INCR views"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			v := startDeferring(t, test.rights)
			v.addSeven()
			for _, command := range test.commands {
				v.do(command)
			}
			v.want(v.do("GET views"), 7)
		})
	}
}
