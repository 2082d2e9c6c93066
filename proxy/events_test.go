package proxy_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/heatsink/heatsink/internal/report"
	"github.com/heatsink/heatsink/internal/test/redistest"
)

// briefAnswers has heatsink ask Redis again soon.
const briefAnswers = `
cache: {max_age: 200ms}
rules: [{match: "*", pin: true}]`

// wantAnEventForEach sends a command from many clients, and counts what a subscriber hears.
func (h *heatsink) wantAnEventForEach(server *redistest.Server, subscriber *redistest.Conn, channel, command string) {
	h.t.Helper()
	const clients, depth, rounds = 10, 8, 5
	h.together(clients, func(_ int, conn *redistest.Conn) {
		for range rounds {
			conn.Pipeline(slices.Repeat([]string{command}, depth)...)
		}
	})
	server.Do("PUBLISH", channel, "the-end")
	heard := 0
	for message := subscriber.Reply(); !strings.Contains(message, "the-end") && message != redistest.Closed; message = subscriber.Reply() {
		heard++
	}
	if heard != clients*depth*rounds {
		h.t.Errorf("%d events for %d of %s", heard, clients*depth*rounds, command)
	}
}

func (h *heatsink) awaitWithheldMerging(conn *redistest.Conn, because string) {
	h.t.Helper()
	redistest.Eventually(h.t, "merging to be withheld for "+because, func() bool {
		conn.Pipeline("INCR n", "INCR n")
		return h.withheld("n", "merged", because)
	})
}

func TestEachIncrementThatMayBeHeardHasItsOwnEvent(t *testing.T) {
	t.Parallel()
	for _, test := range []struct{ flags, channel, heard, unheard string }{
		{"KA", "__keyspace@0__:n", "INCR n", ""},
		{"K$", "__keyspace@0__:n", "DECRBY n 2", "HINCRBY h f 1"},
		{"Eh", "__keyevent@0__:hincrby", "HINCRBY h f 1", "INCR n"},
		{"A", "", "", "INCR n"},
		{"KEgxm", "", "", "INCR n"},
	} {
		t.Run(test.flags, func(t *testing.T) {
			t.Parallel()
			server := redistest.Start(t, "--notify-keyspace-events", test.flags)
			before := server.Calls("config|get") // Valkey runs it as it starts
			h := startHeatsink(t, server.URL(), allHot)
			if test.unheard != "" {
				h.repeatUntil(report.Merged, h.dial(), test.unheard, test.unheard)
			}
			if test.heard == "" {
				return
			}
			subscriber := redistest.Dial(t, server.Addr)
			subscriber.Do("SUBSCRIBE", test.channel)
			h.wantAnEventForEach(server, subscriber, test.channel, test.heard)
			if key := strings.Fields(test.heard)[1]; !h.withheld(key, "merged", "notify-keyspace-events") {
				t.Errorf("%+v", h.hotKey(key))
			}
			if asked := server.Calls("config|get") - before; asked != 1 {
				t.Errorf("Redis was asked %d times within cache.max_age", asked)
			}
		})
	}
}

func TestARuleMergesIncrementsWhoeverListens(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "--notify-keyspace-events", "KA")
	h := startHeatsink(t, server.URL(), allHot)
	conn := h.dial()
	h.awaitWithheldMerging(conn, "notify-keyspace-events")
	h.reload(server.URL(), strings.Replace(allHot, "pin:", "increments: merged, pin:", 1))
	h.repeatUntil(report.Merged, conn, "INCR n", "INCR n")
	h.reload(server.URL(), allHot)
	h.awaitWithheldMerging(conn, "notify-keyspace-events")
}

func TestTurningEventsOnThroughTheSidecarStopsMergingAtOnce(t *testing.T) {
	t.Parallel()
	for _, commands := range [][]string{{"CONFIG SET notify-keyspace-events KA"}, {"MULTI", "CONFIG SET notify-keyspace-events KA", "EXEC"}} {
		server, h := standalone(t, allHot)
		conn, subscriber := h.dial(), redistest.Dial(t, server.Addr)
		subscriber.Do("SUBSCRIBE", "__keyspace@0__:n")
		h.repeatUntil(report.Merged, conn, "INCR n", "INCR n")
		conn.Pipeline(commands...)
		h.wantAnEventForEach(server, subscriber, "__keyspace@0__:n", "INCR n")
		conn.Do("CONFIG", "SET", "notify-keyspace-events", "")
		h.repeatUntil(report.Merged, conn, "INCR n", "INCR n")
	}
}

func TestWithoutCONFIGASubscriptionThroughTheSidecarStopsMergingAtOnce(t *testing.T) {
	t.Parallel()
	for _, subscribe := range []string{"SUBSCRIBE news __keyspace@0__:n", "PSUBSCRIBE news *:n"} {
		server := redistest.Start(t, "--notify-keyspace-events", "KEA", "--rename-command", "CONFIG", "")
		redistest.Dial(t, server.Addr).Pipeline("SUBSCRIBE news", "SUBSCRIBE __keyevent@0__:expired") // which hear no increment
		h := startHeatsink(t, server.URL(), allHot)
		h.repeatUntil(report.Merged, h.dial(), "INCR n", "INCR n")
		subscriber := h.dial()
		subscriber.Pipeline(subscribe)
		subscriber.Reply()
		h.wantAnEventForEach(server, subscriber, "__keyspace@0__:n", "INCR n")
	}
}

func TestListenersThatComeAndGoAroundTheSidecarAreNoticed(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "--notify-keyspace-events", "KA")
	redistest.Dial(t, server.Addr).Want("ACL SETUSER heatsink on >pw "+leastACL+" -config|get +pubsub|channels +pubsub|numpat", redistest.OK)
	h := startHeatsink(t, "redis://heatsink:pw@"+server.Addr, briefAnswers)
	conn, subscriber := h.dial(), redistest.Dial(t, server.Addr)
	h.repeatUntil(report.Merged, conn, "INCR n", "INCR n")
	subscriber.Do("SUBSCRIBE", "__keyspace@0__:n")
	h.awaitWithheldMerging(conn, "subscribed")
	subscriber.Close()
	h.repeatUntil(report.Merged, conn, "INCR n", "INCR n")
	if refusals := server.Info("errorstat_NOPERM"); refusals != "count=1" {
		t.Errorf("refusals: %s, want one of CONFIG GET", refusals)
	}
}

func TestNothingIsMergedIfRedisWontSayWhoListens(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "--notify-keyspace-events", "KA")
	redistest.Dial(t, server.Addr).Want("ACL SETUSER heatsink on >pw "+leastACL+" -config|get", redistest.OK)
	h := startHeatsink(t, "redis://heatsink:pw@"+server.Addr, briefAnswers)
	conn, subscriber := h.dial(), redistest.Dial(t, server.Addr)
	h.awaitWithheldMerging(conn, "+config|get")
	subscriber.Do("SUBSCRIBE", "__keyspace@0__:n")
	h.wantAnEventForEach(server, subscriber, "__keyspace@0__:n", "INCR n")
	if refusals := server.Info("errorstat_NOPERM"); refusals != "count=2" {
		t.Errorf("refusals: %s, want one of CONFIG GET and one of PUBSUB", refusals)
	}
	subscriber.Close()
	conn.Want("ACL SETUSER heatsink +pubsub", redistest.OK)
	h.repeatUntil(report.Merged, conn, "INCR n", "INCR n")
}

func TestOnlyTheShardOfAHotCounterIsAskedWhoListens(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 2)
	loud, quiet := cluster.Home("a"), cluster.Home("b")
	loud.Do("CONFIG", "SET", "notify-keyspace-events", "KA")
	loud.Do("CONFIG", "RESETSTAT")
	quiet.Do("CONFIG", "RESETSTAT")
	h := startHeatsink(t, cluster[0].URL(), allHot)
	conn := h.dial()
	conn.Pipeline("SET a 1", "TTL a")
	h.repeatUntil(report.Merged, conn, "INCR b", "INCR b")
	if onLoud, onQuiet := loud.Calls("config|get"), quiet.Calls("config|get"); onLoud != 0 || onQuiet != 1 {
		t.Errorf("the shards were asked %d and %d times", onLoud, onQuiet)
	}
	subscriber := h.dial()
	subscriber.Do("SUBSCRIBE", "__keyspace@0__:a")
	h.wantAnEventForEach(loud, subscriber, "__keyspace@0__:a", "INCR a")
}

func TestEachReadOfAMissingKeyHasItsOwnEvent(t *testing.T) {
	t.Parallel()
	const channel = "__keyevent@0__:keymiss"
	server := redistest.Start(t, "--notify-keyspace-events", "Em")
	h := startHeatsink(t, server.URL(), allHot)
	subscriber := redistest.Dial(t, server.Addr)
	subscriber.Do("SUBSCRIBE", channel)
	h.wantAnEventForEach(server, subscriber, channel, "GET nothing")
	if !h.withheld("nothing", "shared", "notify-keyspace-events") {
		t.Errorf("%+v", h.hotKey("nothing"))
	}
}

func TestAListenerOnAReplicaHearsEachIncrement(t *testing.T) {
	t.Parallel()
	const channel = "__keyspace@0__:n"
	server := redistest.Start(t, "--repl-diskless-sync-delay", "0")
	replica := server.StartReplica()
	redistest.Eventually(t, "the primary to list it", func() bool { return strings.Contains(server.Info("slave0"), "state=online") })
	replica.Do("CONFIG", "SET", "notify-keyspace-events", "KA")
	subscriber := redistest.Dial(t, replica.Addr)
	subscriber.Do("SUBSCRIBE", channel)
	startHeatsink(t, server.URL(), allHot).wantAnEventForEach(server, subscriber, channel, "INCR n")
}
