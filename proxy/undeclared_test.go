package proxy_test

import (
	"strings"
	"testing"

	"github.com/heatsink/heatsink/internal/report"
	"github.com/heatsink/heatsink/internal/test/redistest"
)

const slowFolds = `
buffer: {interval: 1h}
salt: {fold_interval: 1h}
cache: {max_age: 1h}
rules: [{match: "*", pin: true}, {match: "n:views", increments: deferred}, {match: "n:likes", salt: 2}]`

func TestACommandThatReadsKeysItDoesNotNameSeesEveryIncrement(t *testing.T) {
	t.Parallel()
	for name, route := range map[string]report.Route{"views": report.Deferred, "likes": report.Salted} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			_, h := standalone(t, slowFolds)
			other := h.dial()
			other.Do("RPUSH", "names", name)
			other.Do("FUNCTION", "LOAD", "#!lua name=lib\n"+
				"redis.register_function{function_name='peek', flags={'no-writes'}, callback=function() return redis.call('get','n:"+name+"') end}")
			script, total := "return(redis.call('get','n:"+name+"')) 0", 0
			for _, read := range [][]string{
				{"EVAL_RO " + script}, {"EVAL " + script}, {"FCALL_RO peek 0"},
				{"SORT names BY nosort GET n:*"}, {"SORT_RO names ALPHA GET n:*"}, {"MULTI", "EVAL_RO " + script, "EXEC"},
			} {
				for _, ownIncrements := range []bool{true, false} {
					writer, reader := h.dial(), other
					if ownIncrements {
						reader = writer
					}
					total += h.repeatUntil(route, writer, "INCR n:"+name)
					if got := reader.Pipeline(read...)[len(read)-1]; !strings.HasSuffix(got, redistest.BulkInt(total)) {
						t.Errorf("%s = %q, want %d", read, got, total)
					}
				}
			}
		})
	}
}

func TestAScriptDoesNotSeeTheIncrementsPipelinedBehindIt(t *testing.T) {
	t.Parallel()
	_, h := standalone(t, slowFolds)
	conn := h.dial()
	total := h.repeatUntil(report.Deferred, conn, "INCR n:views")
	for range 50 {
		replies := conn.Pipeline("INCR n:views", "EVAL_RO return(redis.call('get','n:views')) 0", "INCR n:views", "GET n:views")
		wantReplies(t, []string{replies[1], replies[3]}, redistest.BulkInt(total+1), redistest.BulkInt(total+2))
		total += 2
	}
}

func TestScriptsThatAreTrustedCauseNoFoldOfOthersCounters(t *testing.T) {
	t.Parallel()
	_, h := standalone(t, "scripts: {declared_keys_only: true}"+slowFolds)
	total := h.repeatUntil(report.Deferred, h.dial(), "INCR n:views")
	other := h.dial()
	other.Want("EVAL return(1) 0", redistest.Int(1))
	if h.Proxy.Stats().Counters.Pending == 0 {
		t.Error("the script waited for a fold")
	}
	other.Want("EVAL_RO return(redis.call('get',KEYS[1])) 1 n:views", redistest.BulkInt(total))
}

func TestKeysOfSeveralSlotsAreRefusedWithoutAskingRedis(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 1) // one shard has both slots
	conn, direct := startHeatsink(t, cluster[0].URL(), allHot).dial(), redistest.Dial(t, cluster[0].Addr)
	sessions := [][]string{
		{"RENAME a b"}, {"SUNION a b"}, {"MSETNX a 1 b 2"}, {"EVAL return(1) 2 a b"}, {"SORT a STORE b"}, {"BLPOP a b 1"}, {"WATCH a b"},
		{"XREAD STREAMS a b 0 0"}, {"MULTI", "SET a 1", "MGET a b", "EXEC"}, {"RENAME a b c"}, {"SUNION {a}1 {a}2"},
	}
	var got []string
	for _, commands := range sessions {
		got = append(got, conn.Pipeline(commands...)...)
	}
	if refused := cluster[0].Info("errorstat_CROSSSLOT"); refused != "" {
		t.Errorf("it was left to Redis: %s", refused)
	}
	var want []string
	for _, commands := range sessions {
		want = append(want, direct.Pipeline(commands...)...)
	}
	wantReplies(t, got, want...)
}
