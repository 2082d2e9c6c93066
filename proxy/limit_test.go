package proxy_test

import (
	"crypto/sha1"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/report"
	"github.com/heatsink/heatsink/internal/test/redistest"
)

func TestALimitHoldsItsTenantAndNobodyElse(t *testing.T) {
	t.Parallel()
	const rate = 200
	server, h := standalone(t, `
cache: {max_age: 1h}
rules: [{match: "t:1:flags", pin: true, reads: cached}, {match: "t:1:*", limit: {rate: 200}}]`)
	conn := h.dial()
	h.repeatUntilKept(conn, "GET t:1:flags")
	began, refused := time.Now(), 0
	for i := range 2000 {
		replies := conn.Pipeline(fmt.Sprint("SET t:1:", i, " v"), fmt.Sprint("HSET t:2:", i, " f v"), "GET t:1:flags")
		if wantReplies(t, replies[1:], redistest.Int(1), redistest.Nil); strings.Contains(replies[0], `rate limit reached: keys that match "t:1:*"`) {
			refused++
		}
	}
	if ran, most := server.Calls("set"), rate*(time.Since(began).Seconds()+0.25); ran+refused != 2000 || ran < rate/10 || float64(ran) > most {
		t.Errorf("%d ran, of %.0f allowed, and %d were refused", ran, most, refused)
	}

	h.reload(server.URL(), `mode: observe`+"\n"+`rules: [{match: "t:1:*", limit: {rate: 1}}]`)
	wantReplies(t, conn.Pipeline("SET t:1:a v", "SET t:1:a v"), redistest.OK, redistest.OK)
}

func TestALimitRefusesAllOfATransactionOrAnMSETOrNone(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 2)
	conn := startHeatsink(t, cluster[0].URL(), `rules: [{match: roomy, limit: {rate: 999}}, {match: "a*", limit: {rate: 1}}, {match: "b*", limit: {rate: 1}}]`).dial()
	for _, commands := range [][]string{{"MSET a1 v a2 v a3 v", "MSET roomy v a4 v a5 v"}, {"MULTI", "SET b{1}1 v", "SET b{1}2 v", "SET b{1}3 v", "EXEC", "MULTI", "SET b{1}4 v", "EXEC"}} {
		if replies := conn.Pipeline(commands...); !strings.Contains(replies[len(replies)-1], "rate limit") {
			t.Errorf("%q", replies)
		}
	}
	wantReplies(t, slices.Sorted(slices.Values(cluster.Keys())), "a1", "a2", "a3", "b{1}1", "b{1}2", "b{1}3")
}

// exhaust reads a key until its limit refuses that.
func exhaust(t *testing.T, conn *redistest.Conn, key string, then ...string) (replies []string) {
	t.Helper()
	replies = conn.Pipeline(append(slices.Repeat([]string{"TTL " + key}, 20), then...)...)
	if !strings.Contains(replies[19], "rate limit") {
		t.Fatalf("got %q", replies[19])
	}
	return replies[20:]
}

func TestAScriptThatALimitRefusedIsStillLoadedWhereItIsNeeded(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 2) // a and b are on different shards
	conn := startHeatsink(t, cluster[0].URL(), "rules: [{match: a, limit: {rate: 2}}]").dial()
	conn.Want("EVAL return(7) 1 b", redistest.Int(7))
	if refused := exhaust(t, conn, "a", "EVAL return(7) 1 a")[0]; !strings.Contains(refused, "rate limit") {
		t.Fatalf("got %q", refused)
	}
	var reply string
	redistest.Eventually(t, "the limit to have room", func() bool {
		reply = conn.Do("EVALSHA", fmt.Sprintf("%x", sha1.Sum([]byte("return(7)"))), "1", "a")
		return !strings.Contains(reply, "rate limit")
	})
	wantReplies(t, []string{reply}, redistest.Int(7))
}

func TestACommandWhosePartsAreAllLimitedCountsAsLimited(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 2)
	h := startHeatsink(t, cluster[0].URL(), "rules: [{match: '[ab]', limit: {rate: 1}}]")
	conn := h.dial()
	exhaust(t, conn, "a", slices.Repeat([]string{"MGET a b"}, 100)...)
	conn.Do("CLIENT", "ID") // counts are added at the end of a batch, which this follows
	if limited := h.count(report.Limited); limited < 100 {
		t.Errorf("%d of 120 were counted as limited", limited)
	}
}
