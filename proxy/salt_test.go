package proxy_test

import (
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/heatsink/heatsink/internal/report"
	"github.com/heatsink/heatsink/internal/test/redistest"
)

// incrementing keeps a client of each sidecar at work until stop, which returns
// how many increments were acknowledged.
func incrementing(t *testing.T, key string, sidecars ...*heatsink) (stop func() int) {
	var clients sync.WaitGroup
	var stopped atomic.Bool
	var total atomic.Int64
	for _, h := range sidecars {
		conn := h.dial()
		clients.Go(func() {
			for !stopped.Load() && !t.Failed() {
				intOf(t, conn.Do("INCR", key))
				total.Add(1)
			}
		})
	}
	stop = func() int {
		stopped.Store(true)
		clients.Wait()
		return int(total.Load())
	}
	t.Cleanup(func() { stop() })
	return stop
}

func (h *heatsink) awaitMore(route report.Route, n int) {
	h.t.Helper()
	target := h.count(route) + n
	redistest.Eventually(h.t, "more commands to be "+route.String(), func() bool { return h.count(route) >= target })
}

func keysWith(text string, keys []string) []string {
	return slices.DeleteFunc(keys, func(key string) bool { return !strings.Contains(key, text) })
}

const saltQuickly = `
salt: {rate_per_part: 10, fold_interval: 50ms, cooldown: 200ms}
rules: [{match: "likes*", pin: true, salt: auto}]`

func TestPartsLandOnEveryShardWhateverTheKeyLooksLike(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 3)
	h := startHeatsink(t, cluster[0].URL(), strings.Replace(saltQuickly, "200ms", "1h", 1))
	for _, key := range []string{"likes:{7}", "likes:{}x}", "likes:}:\x00\xff{"} {
		stop := incrementing(t, key, h)
		for _, shard := range cluster {
			redistest.Eventually(t, "a part on each shard", func() bool { return len(keysWith(key, keysWith(":part:", shard.Keys()))) == 1 })
		}
		h.awaitMore(report.Salted, 100)
		total := stop()
		wantReplies(t, []string{h.dial().Do("GET", key), cluster.Home(key).Do("GET", key)}, redistest.BulkInt(total), redistest.BulkInt(total))
	}
}

func TestSidecarsShareOneLayoutAndRetireItWhenTheRateFalls(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 3)
	// Writes are counted 32 at a time, so on a slow machine a shorter cooldown would pass under load.
	settings := strings.Replace(saltQuickly, "200ms", "2s", 1)
	a, b := startHeatsink(t, cluster[0].URL(), settings), startHeatsink(t, cluster[1].URL(), settings)
	total := 0
	for range 2 {
		stop := incrementing(t, "likes", a, b)
		a.awaitMore(report.Salted, 300)
		b.awaitMore(report.Salted, 300)
		redistest.Eventually(t, "one part for each shard", func() bool { return len(keysWith(":part:", cluster.Keys())) == 3 })
		total += stop()
		a.dial().Want("GET likes", redistest.BulkInt(total))
		b.dial().Want("GET likes", redistest.BulkInt(total))
		redistest.Eventually(t, "only the key to be left", func() bool { return slices.Equal(cluster.Keys(), []string{"likes"}) })
		wantReplies(t, []string{cluster.Home("likes").Do("GET", "likes")}, redistest.BulkInt(total))
	}
	if lost := a.Proxy.Stats().Counters.Lost + b.Proxy.Stats().Counters.Lost; lost > 0 {
		t.Errorf("%d were reported lost", lost)
	}
}

func TestASidecarsFirstReadOfAPinnedKeyHasWhatOthersSalted(t *testing.T) {
	t.Parallel()
	yaml := "salt: {fold_interval: 1h}\nrules: [{match: likes, pin: true, salt: 4}]"
	server, writer := standalone(t, yaml)
	stop := incrementing(t, "likes", writer)
	writer.awaitMore(report.Salted, 50)
	total := stop()
	startHeatsink(t, server.URL(), yaml).dial().Want("GET likes", redistest.BulkInt(total))
}

func TestAnExpiryRetiresThePartsUnderLoad(t *testing.T) {
	t.Parallel()
	yaml := "salt: {fold_interval: 20ms, cooldown: 20ms}\nrules: [{match: likes, pin: true, salt: 4}]"
	server, a := standalone(t, yaml)
	b := startHeatsink(t, server.URL(), yaml)
	stop := incrementing(t, "likes", a, a, b, b)
	for range 5 {
		server.Do("PERSIST", "likes")
		a.awaitMore(report.Salted, 50)
		b.awaitMore(report.Salted, 50)
		server.Do("EXPIRE", "likes", "3600")
		redistest.Eventually(t, "the parts to go", func() bool {
			return len(server.Keys()) == 1 && a.withheld("likes", "salted", "expiry") && b.withheld("likes", "salted", "expiry")
		})
	}
	total := stop()
	wantReplies(t, []string{server.Do("GET", "likes")}, redistest.BulkInt(total))
}

func TestTheLastSidecarToCoolRetiresTheParts(t *testing.T) {
	t.Parallel()
	server, h := standalone(t, "hotkey: {threshold: 10, cooldown: 1ms}\nsalt: {fold_interval: 50ms, cooldown: 1h}\nrules: [{match: likes, salt: 2}]")
	sent := h.repeatUntil(report.Salted, h.dial(), "INCR likes")
	redistest.Eventually(t, "the key to be forgotten", func() bool { return len(h.Proxy.HotKeys(report.KeyQuery{Limit: 1})) == 0 })
	wantReplies(t, append(keysWith(":part:", server.Keys()), server.Do("GET", "likes")), redistest.BulkInt(sent))
	if hold := keysWith(":layout:", server.Keys()); len(hold) != 1 || intOf(t, server.Do("TTL", hold[0])) < 1 {
		t.Errorf("got %q, want one hold that expires", hold)
	}
}

func TestAutoDoesNotSaltWhereNothingWouldBeGained(t *testing.T) {
	t.Parallel()
	server, h := standalone(t, saltQuickly)
	stop := incrementing(t, "likes", h)
	redistest.Eventually(t, "the reason", func() bool { return h.withheld("likes", "salted", "only one shard") })
	stop()
	wantReplies(t, server.Keys(), "likes")
}

func TestCountingGoesOnWhenRedisLosesAPartOrTheLayout(t *testing.T) {
	t.Parallel()
	for _, victim := range []string{":part:", ":layout:"} {
		t.Run(victim, func(t *testing.T) {
			t.Parallel()
			server, h := standalone(t, "salt: {fold_interval: 20ms, cooldown: 500ms}\nrules: [{match: likes, pin: true, salt: 2}]")
			conn := h.dial()
			sent := h.repeatUntil(report.Salted, conn, "INCR likes")
			conn.Want("GET likes", redistest.BulkInt(sent))
			parts := keysWith(":part:", server.Keys())
			server.Do("DEL", keysWith(victim, server.Keys())[0])
			redistest.Eventually(t, "the old parts to go", func() bool { return server.Do("EXISTS", parts[0], parts[1]) == redistest.Int(0) })
			sent += h.repeatUntil(report.Salted, conn, "INCR likes")
			conn.Want("GET likes", redistest.BulkInt(sent))
		})
	}
}

// These keys are format 1, written out. Every later version must open them.
func TestStoredPartsAreFoldedByWhoeverFindsThem(t *testing.T) {
	t.Parallel()
	server, h := standalone(t, "rules: [{match: likes, pin: true, salt: auto}]")
	redistest.Dial(t, server.Addr).Pipeline("SET likes 100",
		"ZADD heatsink:{1}:part:AAAA:likes 30 up 4 down 32 writes", "ZADD heatsink:{2}:part:BBBB:likes 7 final-up 0 final-down 0 writes")
	server.Do("HSET", "heatsink:{49035}:layout:likes", "format", "1", "folded_at", "0", "source:1:AAAA", "10 1 0", "source:2:BBBB", "0 0 0")
	conn := h.dial()
	redistest.Eventually(t, "the parts to be folded", func() bool { return conn.Do("GET", "likes") == redistest.BulkInt(100+20-3+7) })
	redistest.Eventually(t, "the retirement that was begun to be finished", func() bool { return len(keysWith(":part:", server.Keys())) == 0 })
	conn.Want("GET likes", redistest.BulkInt(124))
}

func TestALayoutOfAnUnknownFormatIsLeftAlone(t *testing.T) {
	t.Parallel()
	server, h := standalone(t, "rules: [{match: likes, pin: true, salt: 2}]")
	const layout = "heatsink:{49035}:layout:likes"
	server.Do("HSET", layout, "format", "2")
	stop := incrementing(t, "likes", h)
	redistest.Eventually(t, "the reason", func() bool { return h.withheld("likes", "salted", "format") })
	total := stop()
	wantReplies(t, []string{server.Do("GET", "likes"), server.Do("HLEN", layout), strconv.Itoa(len(server.Keys()))}, redistest.BulkInt(total), redistest.Int(1), "2")
}
