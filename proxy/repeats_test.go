package proxy_test

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/report"
	"github.com/heatsink/heatsink/internal/test/redistest"
)

func repeated(command string, times int) []string { return slices.Repeat([]string{command}, times) }

func TestRunsOfOneCommandGetRedissRepliesAndAreEachCounted(t *testing.T) {
	common := []string{"INCR n", "DECRBY n 7", "INCRBY n 2147483648", "GET n", "HINCRBY h f -3", "HGETALL h", "GET v", "GET missing"}
	rare := []string{"SET n 5", "SET n text", "SET n 9223372036854775790", "DEL n h", "APPEND v !", "HGET v f", "PING"}
	eachReadMode(t, func(t *testing.T, yaml string) {
		_, h := standalone(t, yaml)
		conn, direct := h.dial(), redistest.Dial(t, redistest.Start(t).Addr)
		random := rand.New(rand.NewPCG(1, 2))
		sent := 0
		for range 300 {
			var pipeline []string
			for range 1 + random.IntN(3) {
				if random.IntN(6) == 0 {
					pipeline = append(pipeline, rare[random.IntN(len(rare))])
				}
				pipeline = append(pipeline, repeated(common[random.IntN(len(common))], 1+random.IntN(1<<random.IntN(9)))...)
			}
			wantReplies(t, conn.Pipeline(pipeline...), direct.Pipeline(pipeline...)...)
			sent += len(pipeline)
		}
		redistest.Eventually(t, "each command to be counted once", func() bool { return h.countAll() == sent })
		if passed := h.count(report.Passed); passed > sent*3/4 { // or the test has shown little; about a third are
			t.Errorf("%d of %d commands were passed on", passed, sent)
		}
	})
}

func TestRepeatsOfAStaleReadAllGetTheNewValue(t *testing.T) {
	t.Parallel()
	for name, value := range map[string]string{"small": "new", "large": strings.Repeat("v", 300<<10)} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := redistest.Start(t)
			h := startHeatsink(t, server.StartTrackingRelay(50*time.Millisecond).URL(), allHot)
			conn := h.dial()
			conn.Want("SET k old", redistest.OK)
			h.repeatUntilKept(conn, "GET k")
			server.Do("SET", "k", value) // of which the sidecar hears only with its next check
			wantReplies(t, conn.Pipeline(repeated("GET k", 20)...), repeated(redistest.Bulk(value), 20)...)
		})
	}
}

func TestALongRunWhoseSumIsRefusedIsAnsweredAsByRedis(t *testing.T) {
	t.Parallel()
	for _, length := range []int{64, 66, 128, 300} {
		for _, change := range []string{"SET n 9223372036854775800", "ACL SETUSER default -incrby"} {
			server, h := standalone(t, allHot)
			conn, direct := h.dial(), redistest.Dial(t, server.Addr)
			h.repeatUntil(report.Merged, conn, "INCR n", "INCR n")
			direct.Pipeline("SET n 0", change)
			want := direct.Pipeline(repeated("INCR n", length)...)
			direct.Pipeline("SET n 0", change)
			wantReplies(t, conn.Pipeline(repeated("INCR n", length)...), want...)
		}
	}
}

func TestReplySkipSilencesOnlyTheFirstOfARun(t *testing.T) {
	eachReadMode(t, func(t *testing.T, yaml string) {
		_, h := standalone(t, yaml)
		conn := h.dial()
		n := 2 * h.repeatUntil(report.Merged, conn, "INCR n", "INCR n")
		h.repeatUntilKept(conn, "GET missing")
		conn.Send("CLIENT REPLY SKIP", "INCR n", "INCR n", "INCR n", "CLIENT REPLY SKIP", "GET missing", "GET missing", "PING")
		got := []string{conn.Reply(), conn.Reply(), conn.Reply(), conn.Reply()}
		wantReplies(t, got, redistest.Int(n+2), redistest.Int(n+3), redistest.Nil, "+PONG\r\n")
	})
}

func TestACommandThatOnlyBeginsLikeARepeatIsItself(t *testing.T) {
	t.Parallel()
	_, h := standalone(t, allHot)
	conn := h.dial()
	n := 2 * h.repeatUntil(report.Merged, conn, "INCR n", "INCR n")
	frame := string(resp.Frame("INCR", "n"))
	conn.SendRaw(frame + frame + strings.TrimSuffix(frame, "n\r\n"))
	wantReplies(t, []string{conn.Reply(), conn.Reply()}, redistest.Int(n+1), redistest.Int(n+2))
	conn.SendRaw("m\r\nINCR n\r\n" + frame + "INCR n\r\n")
	got := []string{conn.Reply(), conn.Reply(), conn.Reply(), conn.Reply()}
	wantReplies(t, got, redistest.Int(1), redistest.Int(n+3), redistest.Int(n+4), redistest.Int(n+5))
}

func TestRepeatsWeighAsMuchAsCommandsThatComeApart(t *testing.T) {
	eachReadMode(t, func(t *testing.T, yaml string) {
		for _, name := range []string{"GET ", "INCR "} {
			_, h := standalone(t, yaml)
			conn := h.dial()
			pipeline := slices.Concat(repeated(name+"a", 30), slices.Repeat([]string{name + "b", name + "c"}, 30))
			for range 200 {
				conn.Pipeline(pipeline...)
			}
			keys := map[string]report.HotKey{}
			for _, key := range h.Proxy.HotKeys(report.KeyQuery{Limit: 3}) { // at one moment, since rates fade
				keys[key.Key] = key.HotKey
			}
			inRuns, apart := keys["a"], keys["b"]
			for what, ratio := range map[string]float64{
				"requests": inRuns.PerSecond() / apart.PerSecond(),
				"bytes":    inRuns.BytesPerSecond / apart.BytesPerSecond,
				"savings":  inRuns.SavedPerSecond / apart.SavedPerSecond,
			} {
				if !(ratio > 0.5 && ratio < 2) {
					t.Errorf("%sin runs has %.2f times the %s", name, ratio, what)
				}
			}
		}
	})
}
