package proxy_test

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/report"
	"github.com/heatsink/heatsink/internal/test/redistest"
)

// stream sends an operation each 2 ms, in turn on each connection and without waiting for its replies, until stop.
// That returns the last reply of each operation.
func stream(conns []*redistest.Conn, operation ...string) (sent *atomic.Int64, stop func() []string) {
	sent = new(atomic.Int64)
	var done atomic.Bool
	var sending sync.WaitGroup
	sending.Go(func() {
		for !done.Load() {
			conns[int(sent.Load())%len(conns)].Send(operation...)
			sent.Add(1)
			time.Sleep(2 * time.Millisecond)
		}
	})
	return sent, sync.OnceValue(func() (replies []string) {
		done.Store(true)
		sending.Wait()
		replies = make([]string, sent.Load())
		for i := range replies {
			for range operation {
				replies[i] = conns[i%len(conns)].Reply()
			}
		}
		return replies
	})
}

func (h *heatsink) dialMany(n int) (conns []*redistest.Conn) {
	for range n {
		conns = append(conns, h.dial())
	}
	return conns
}

// costsLittle waits for a stretch of a stream in which Redis runs at most so many commands for each operation.
func costsLittle(t *testing.T, server *redistest.Server, sent *atomic.Int64, most float64) {
	t.Helper()
	redistest.Eventually(t, "operations to share their round trips", func() bool {
		const stretch = 100
		ran, from := server.Commands(), sent.Load()
		redistest.Eventually(t, "the stream", func() bool { return sent.Load() >= from+stretch })
		return float64(server.Commands()-ran) <= most*stretch
	})
}

func TestPacedCommandsShareARoundTripAndGetExactReplies(t *testing.T) {
	t.Parallel()
	counts := redistest.Int
	same := func(reply string) func(int) string { return func(int) string { return reply } }
	for name, c := range map[string]struct {
		operation []string
		commands  float64 // that it costs directly
		reply     func(nth int) string
	}{
		"GET":           {[]string{"GET page"}, 1, same(redistest.Bulk("text"))},
		"two keys":      {[]string{"GET page", "GET stock"}, 2, same(redistest.Bulk("0"))},
		"INCR":          {[]string{"INCR n"}, 1, counts},
		"EXPIRE, INCR":  {[]string{"EXPIRE n 1000", "INCR n"}, 2, counts},
		"SET, GET":      {[]string{"SET page new", "GET page"}, 2, same(redistest.Bulk("new"))},
		"LPUSH":         {[]string{"LPUSH list x"}, 1, counts},
		"a transaction": {[]string{"MULTI", "INCR n", "EXPIRE n 1000", "EXEC"}, 4, func(nth int) string { return array(counts(nth), counts(1)) }},
		"a shared call": {[]string{"EVAL return(redis.call('get',KEYS[1])) 1 stock"}, 2, same(redistest.Bulk("0"))},
	} {
		for _, connections := range []int{1, 30} {
			t.Run(fmt.Sprint(name, " on ", connections), func(t *testing.T) {
				t.Parallel()
				server, h := standalone(t, "rules: [{match: '*', pin: true, pace: 40ms, scripts: shared}]")
				server.Do("MSET", "page", "text", "stock", "0")
				sent, stop := stream(h.dialMany(connections), c.operation...)
				defer stop()
				costsLittle(t, server, sent, 0.3*c.commands)
				got := stop()
				var want []string
				for i := range got {
					want = append(want, c.reply(i+1))
				}
				if connections > 1 {
					slices.Sort(got)
					slices.Sort(want)
				}
				wantReplies(t, got, want...)
			})
		}
	}
}

// With a beat of a second, these would take minutes if they waited for it, and Eventually would give up.
func TestNothingElseWaitsForTheBeat(t *testing.T) {
	t.Parallel()
	server, h := standalone(t, `
hotkey: {threshold: 1000000000}
rules: [{match: "hot:now*", pace: off}, {match: "hot:now:kept", reads: cached}, {match: "hot:*", pin: true, pace: 1s, scripts: shared}]`)
	server.Do("MSET", "hot:page", "1", "hot:now:kept", "1", "cold", "2")
	conn := h.dial()
	for _, paced := range []string{"GET hot:page", "INCR hot:n", "EVAL return(1) 1 hot:page"} {
		for _, other := range []string{"GET cold", "SET cold 2", "INCR hot:now", "GET hot:now:kept", "PING", "CLIENT ID"} {
			rounds := 0
			redistest.Eventually(t, other+" to go with "+paced, func() bool {
				conn.Pipeline(other, paced)
				conn.Send(paced)
				time.Sleep(time.Millisecond) // so that it is a batch of its own
				conn.Send(other)
				if replies := conn.Reply() + conn.Reply(); strings.Contains(replies, "-") {
					t.Fatalf("%s, %s: %q", paced, other, replies)
				}
				rounds++
				return rounds == 70
			})
		}
	}
	redistest.Eventually(t, "the key to show its pace", func() bool {
		conn.Send("GET hot:page")
		time.Sleep(time.Millisecond)
		return h.hotKey("hot:page").PacingSeconds == 1
	})
}

func TestAPacedCommandIsAnsweredWhenItsClientLeavesOrTheSidecarStops(t *testing.T) {
	t.Parallel()
	server, h := standalone(t, "cache: {max_age: 1h}\nrules: [{match: '*', pin: true, pace: 1s}]")
	leaving, staying := h.dial(), h.dial()
	leaving.Pipeline("INCR n", "PING")
	leaving.Send("INCR n")
	leaving.Close()
	redistest.Eventually(t, "the increment", func() bool { return server.Do("GET", "n") == redistest.Bulk("2") })

	staying.Pipeline("PING", "INCR m") // which passes no gate
	staying.Send("INCR m")
	redistest.Eventually(t, "it to wait, or to have left on the beat", func() bool {
		return h.hotKey("m").PacingSeconds > 0 || server.Do("GET", "m") == redistest.Bulk("2")
	})
	if err := h.stop(); err != nil {
		t.Error(err)
	}
	wantReplies(t, []string{staying.Reply(), server.Do("GET", "m")}, redistest.Int(2), redistest.Bulk("2"))
}

func TestAShardOverItsTargetIsPacedUntilItIsUnderIt(t *testing.T) {
	t.Parallel()
	server, h := standalone(t, "pacing: {shard_cpu: 0.01%}")
	sent, stop := stream(h.dialMany(20), "INCR n")
	defer stop()
	costsLittle(t, server, sent, 0.3)
	redistest.Eventually(t, "the wait to be shown", func() bool {
		key := h.hotKey("n")
		return key.PacingSeconds == 0.02 && slices.Contains(key.Actions, report.Paced) && h.Proxy.Stats().Shards[0].Pacing == 20*time.Millisecond
	})

	h.reload(server.URL(), "pacing: {shard_cpu: 90%}")
	redistest.Eventually(t, "the wait to end", func() bool { return h.hotKey("n").PacingSeconds == 0 && h.Proxy.Stats().Shards[0].Pacing == 0 })
}

func TestAShardThatIsBusyForOtherReasonsIsNotPaced(t *testing.T) {
	t.Parallel()
	server, h := standalone(t, "pacing: {shard_cpu: 1%}")
	var done atomic.Bool
	var busy sync.WaitGroup
	defer busy.Wait()
	defer done.Store(true)
	other := redistest.Dial(t, server.Addr)
	busy.Go(func() {
		for !done.Load() {
			other.Do("EVAL", "for i = 1, 2e5 do end", "0")
		}
	})
	_, stop := stream(h.dialMany(20), "GET page")
	defer stop()
	redistest.Eventually(t, "the shard to have been read several times", func() bool {
		if wait := h.Proxy.Stats().Shards[0].Pacing; wait > 0 {
			t.Fatalf("paced by %v", wait)
		}
		return len(h.Proxy.HotKeys(report.KeyQuery{Limit: 1})) > 0 && h.Proxy.Stats().Commands[report.Passed]+h.Proxy.Stats().Commands[report.Shared] > 700
	})
}

func TestWhereINFOIsRefusedAShardIsPacedByItsLatency(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "--rename-command", "INFO", "HIDDEN")
	h := startHeatsink(t, server.URL(), "")
	sent, stop := stream(h.dialMany(20), "INCR n")
	defer stop()
	redistest.Eventually(t, "its usual latency to be known", func() bool { return sent.Load() > 600 })
	other := redistest.Dial(t, server.Addr)
	redistest.Eventually(t, "pacing", func() bool {
		other.Pipeline(slices.Repeat([]string{"DEBUG SLEEP 0.05"}, 4)...)
		return h.Proxy.Stats().Shards[0].Pacing > 0
	})
}

func TestHistoriesAreLinearizableWhilePaced(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	server.Do("DEBUG", "SET-ACTIVE-EXPIRE", "0") // so that Redis announces no expiry
	h := newHistory(t, server.StartTrackingRelay(2*time.Millisecond).URL(), server.Addr, "cache: {max_age: 1h}\nrules: [{match: '*', pin: true, pace: 3ms}]")
	h.run(func() {
		redistest.Eventually(t, "pacing", func() bool { return h.sidecars[0].Proxy.Stats().Shards[0].Pacing > 0 })
		h.awaitHits(historyLength(t) / 2)
	})
	h.wantLinearizable()
}
