package proxy_test

import (
	"slices"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/report"
	"github.com/heatsink/heatsink/internal/test/redistest"
)

func TestAShardsErrorsAreItsOwnAndNotItsClients(t *testing.T) {
	t.Parallel()
	server, h := standalone(t, "redis: {timeout: 2s}\n"+allCold)
	conn := h.dial()
	wantErrors := func(want uint64) {
		t.Helper()
		if got := h.Proxy.Stats().Shards[0].Errors; got != want {
			t.Errorf("%d errors, want %d", got, want)
		}
	}
	conn.Pipeline("SET k v", "LPUSH k v", "NONSENSE", "AUTH nobody wrong")
	wantErrors(0)
	server.Do("CONFIG", "SET", "maxmemory", "1")
	conn.Pipeline("SET k v", "SET k v", "GET k")
	wantErrors(2)
	server.Kill()
	conn.Do("GET", "k")
	conn.Do("GET", "k")
	if shard := h.Proxy.Stats().Shards[0]; shard.Errors < 4 || shard.Reachable { // heatsink's own commands may have failed too
		t.Errorf("a dead shard has %d errors, and reachable is %v", shard.Errors, shard.Reachable)
	}
}

func TestLatencyIsOfCommandsThatDontBlock(t *testing.T) {
	t.Parallel()
	_, h := standalone(t, allCold)
	conn := h.dial()
	conn.Pipeline("BLPOP nothing 0.01", "GET k") // the first on a connection is followed by commands of heatsink's own
	before := h.Proxy.Stats().Shards[0].Latency
	conn.Do("BLPOP", "nothing", "0.01")
	conn.Pipeline("DEBUG SLEEP 0.05", "GET k", "GET k")
	window := h.Proxy.Stats().Shards[0].Latency.Since(before)
	if p50, _ := window.Quantile(0.5); window.Count != 3 || p50 < 45*time.Millisecond {
		t.Errorf("%d were timed, with a median of %v", window.Count, p50)
	}
}

func TestFoldsCountAsLoadOnTheirShard(t *testing.T) {
	t.Parallel()
	_, h := standalone(t, "cache: {max_age: 1h}\nrules: [{match: '*', pin: true, increments: deferred}]")
	conn := h.dial()
	h.repeatUntil(report.Deferred, conn, "INCR views")
	before := h.Proxy.Stats()
	redistest.Eventually(t, "three folds to be counted", func() bool {
		conn.Do("INCR", "views")
		now := h.Proxy.Stats()
		passed := now.Commands[report.Passed] - before.Commands[report.Passed]
		return now.Shards[0].Commands-before.Shards[0].Commands >= passed+3
	})
}

func TestAKeyIsHandledOnlyIfMostOfItsTrafficIs(t *testing.T) {
	t.Parallel()
	_, h := standalone(t, allHot)
	conn := h.dial()
	h.repeatUntil(report.Merged, conn, "INCR counted", "INCR counted") // once Redis has said that nobody listens
	for range 20 {
		conn.Pipeline(slices.Repeat([]string{"GET read"}, 8)...)
		conn.Pipeline(slices.Repeat([]string{"INCR counted"}, 8)...)
		conn.Pipeline("GET written", "APPEND written v", "APPEND written v", "INCR lone")
	}
	conn.Do("SET", "read", "v")
	for name, want := range map[string]bool{"read": true, "written": false, "counted": true, "lone": false} {
		if key := h.hotKey(name); key.Handled != want {
			t.Errorf("%+v", key)
		}
	}
}
