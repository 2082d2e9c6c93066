package proxy_test

import (
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/test/redistest"
)

const (
	null = "$-1\r\n"
	// longLease outlasts a connection's patience, so a read that wrongly waits for it fails.
	longLease = "rules: [{match: 'page*', lease: 1m}]"
)

func leaseKeys(server *redistest.Server) []string {
	return slices.DeleteFunc(server.Keys(), func(key string) bool { return !strings.Contains(key, ":lease:") })
}

// awaitPolls returns once a sidecar is waiting for another reader's lease, which shows as a stream of PTTLs.
func awaitPolls(t *testing.T, servers ...*redistest.Server) {
	t.Helper()
	polls := func() (n int) {
		for _, server := range servers {
			n += server.Calls("pttl")
		}
		return n
	}
	before := polls()
	redistest.Eventually(t, "a reader to wait", func() bool { return polls() >= before+12 })
}

func TestOneReaderRefillsAKeyWhileTheRestWait(t *testing.T) {
	t.Parallel()
	for mode, rule := range map[string]string{
		"cold": "threshold: 1000000000", "exact": "pin: true", "cached": "pin: true, reads: cached",
		"stale": "pin: true, max_stale: 1h", "direct": "pin: true, reads: direct", "paced": "pin: true, pace: 2ms",
	} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			yaml := "cache: {max_age: 1h}\nrules: [{match: 'page*', lease: 1m, " + rule + "}]"
			server, first := standalone(t, yaml)
			second := startHeatsink(t, server.URL(), yaml)
			holder, waiters := first.dial(), []*redistest.Conn{first.dial(), second.dial(), second.dial()}
			text := redistest.Bulk("text")
			server.Do("SET", "other", "text")
			for _, c := range []struct{ read, miss, fill, hit string }{
				{"GET page1", null, "SET page1 text", text},
				{"MGET other page2 page3", array(text, null, null), "MSET page2 text page3 text", array(text, text, text)},
				{"HGET page4 f", null, "HSET page4 f text", text},
				{"HMGET page5 f g", array(null, null), "EVAL redis.call('hset',KEYS[1],'f','text') 1 page5", array(text, null)},
				{"HGETALL page6", array(), "HSET page6 text text", array(text, text)},
			} {
				holder.Want(c.read, c.miss)
				for _, waiter := range waiters {
					waiter.Send(c.read)
				}
				awaitPolls(t, server)
				holder.Pipeline(c.fill)
				for _, waiter := range waiters {
					wantReplies(t, []string{waiter.Reply()}, c.hit)
				}
				redistest.Eventually(t, "the leases to be given up", func() bool { return len(leaseKeys(server)) == 0 })
			}
		})
	}
}

func TestAnMGETOverSeveralShardsWaitsAsAWhole(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 2)
	h := startHeatsink(t, cluster[0].URL(), longLease)
	holder, waiter := h.dial(), h.dial()
	holder.Want("MGET page1 page2 page3", array(null, null, null))
	waiter.Send("MGET page3 page2 page1")
	awaitPolls(t, cluster...)
	holder.Want("MSET page1 1 page2 2 page3 3", redistest.OK)
	wantReplies(t, []string{waiter.Reply()}, array(redistest.Bulk("3"), redistest.Bulk("2"), redistest.Bulk("1")))
}

func TestCallersThatShareAConnectionWaitForTheWriteBehindThem(t *testing.T) {
	t.Parallel()
	server, h := standalone(t, longLease)
	conn := h.dial()
	conn.Do("HELLO", "3")
	for _, fill := range []struct{ commands, replies []string }{
		{[]string{"SET page text"}, []string{redistest.OK}},
		{[]string{"GET page", "SET page text", "DEL page"}, []string{redistest.Bulk("text"), redistest.OK, redistest.Int(1)}},
		{[]string{"MULTI", "SET page text", "EXPIRE page 9", "EXEC"}, []string{redistest.OK, "+QUEUED\r\n", "+QUEUED\r\n", array(redistest.OK, redistest.Int(1))}},
	} {
		server.Do("DEL", "page")
		conn.Send("GET page", "GET page", "GET page")
		wantReplies(t, []string{conn.Reply()}, "_\r\n")
		awaitPolls(t, server)
		conn.Send(fill.commands...)
		for _, want := range append([]string{redistest.Bulk("text"), redistest.Bulk("text")}, fill.replies...) {
			wantReplies(t, []string{conn.Reply()}, want)
		}
	}
}

func TestAWaitingReadHoldsUpNoOtherCommand(t *testing.T) {
	t.Parallel()
	server, h := standalone(t, longLease)
	h.dial().Want("GET page", null)
	for _, other := range []string{"PING", "GET other", "INCR n", "DEL page", "SELECT 0", "MULTI", "BLPOP list 0.01", "SUBSCRIBE news"} {
		conn := h.dial()
		conn.Send("GET page")
		awaitPolls(t, server)
		conn.Send(other)
		if missed, reply := conn.Reply(), conn.Reply(); missed != null || reply == redistest.Closed || reply[0] == '-' {
			t.Errorf("%s: %q, %q", other, missed, reply)
		}
	}

	conn := h.dial()
	wantReplies(t, conn.Pipeline("MULTI", "GET page", "EXEC"), redistest.OK, "+QUEUED\r\n", array(null))
	wantReplies(t, conn.Pipeline("WATCH page"), redistest.OK)
	conn.Want("GET page", null)
	// One caller's own pipeline must see the key as it was.
	wantReplies(t, h.dial().Pipeline("GET page", "SET page mine"), null, redistest.OK)
}

func TestAHoldersOwnPipelineDoesNotWaitForIt(t *testing.T) {
	t.Parallel()
	_, h := standalone(t, longLease)
	wantReplies(t, h.dial().Pipeline("HGET page title", "HGET page body"), null, null)
}

func TestAFieldThatAHashLacksIsNotWaitedFor(t *testing.T) {
	t.Parallel()
	server, h := standalone(t, allCold+"\n"+longLease)
	server.Do("HSET", "page", "f", "1")
	h.together(4, func(_ int, conn *redistest.Conn) {
		for range 50 {
			conn.Want("HGET page g", null)
			conn.Want("MGET page", array(null))
		}
	})
	if looks := server.Calls("set") + server.Calls("pttl"); looks > 200 {
		t.Errorf("%d questions about the lease for 400 reads", looks)
	}

	// That doesn't keep the hash's other readers from their lease.
	conn := h.dial()
	conn.Want("HGET page g", null)
	server.Do("DEL", "page")
	conn.Want("HGET page f", null)
	if granted := h.Proxy.Stats().Leases.Granted; granted != 1 {
		t.Errorf("%d leases", granted)
	}
}

func TestTheNextReaderTakesOverFromAHolderThatDies(t *testing.T) {
	t.Parallel()
	const yaml = "rules: [{match: page, lease: 3s}]"
	server, first := standalone(t, yaml)
	second := startHeatsink(t, server.URL(), yaml)
	first.dial().Want("GET page", null)
	if err := first.stop(); err != nil {
		t.Fatal(err)
	}
	var refills atomic.Int64
	second.together(8, func(_ int, conn *redistest.Conn) {
		if reply := conn.Do("GET", "page"); reply == null {
			refills.Add(1)
			conn.Want("SET page text", redistest.OK)
		} else {
			wantReplies(t, []string{reply}, redistest.Bulk("text"))
		}
	})
	if refills.Load() != 1 {
		t.Errorf("%d readers went to the origin", refills.Load())
	}
}

func TestAKeyThatIsNeverFilledIsWaitedForOnceUntilItIs(t *testing.T) {
	t.Parallel()
	server, brief := standalone(t, "rules: [{match: page, lease: 600ms}]")
	conn := brief.dial()
	conn.Want("GET page", null)
	conn.Want("GET page", null)
	redistest.Eventually(t, "the key to count as never filled", func() bool { return intOf(t, server.Do("TTL", slices.Min(leaseKeys(server)))) > 120 })
	if granted := brief.Proxy.Stats().Leases.Granted; granted > 2 {
		t.Errorf("%d leases", granted)
	}

	// This one would wait for longer than the test does.
	h := startHeatsink(t, server.URL(), longLease)
	reader := h.dial()
	for range 20 {
		reader.Want("GET page", null)
		reader.Want("DEL page", redistest.Int(0))
	}
	server.Do("SET", "page", "text")
	reader.Want("GET page", redistest.Bulk("text"))
	redistest.Eventually(t, "the mark to be taken off", func() bool {
		return !slices.ContainsFunc(leaseKeys(server), func(key string) bool { return !strings.HasSuffix(key, ":heir") })
	})
	server.Do("DEL", "page")
	redistest.Eventually(t, "it to be leased again", func() bool {
		reader.Want("GET page", null)
		return h.Proxy.Stats().Leases.Granted == 1
	})
}

func TestALeaseIsStoredInFormatOneAndExpires(t *testing.T) {
	t.Parallel()
	server, h := standalone(t, longLease)
	h.dial().Want("GET page", null)
	const name = "heatsink:{29888}:lease:1:505f41b02e981ce7"
	wantReplies(t, leaseKeys(server), name)
	if ttl := intOf(t, server.Do("TTL", name)); ttl <= 30 || ttl > 62 || server.Do("GET", name) != redistest.Bulk("1") {
		t.Errorf("its TTL is %d", ttl)
	}
	h.dial().Want("KEYS *", array())
}

// Leases are deleted at random, while one writer counts upwards and deletes the key.
func TestALostLeaseNeitherLosesNorInventsAValue(t *testing.T) {
	t.Parallel()
	const yaml = "rules: [{match: page, lease: 30ms}]"
	server, first := standalone(t, yaml)
	second := startHeatsink(t, server.URL(), yaml)
	var begun, stored atomic.Int64
	var done atomic.Bool
	var readers sync.WaitGroup
	for _, conn := range append(first.dialMany(3), second.dialMany(3)...) {
		readers.Go(func() {
			for !done.Load() {
				least := stored.Load()
				reply := conn.Do("GET", "page")
				if reply != null && (int64(intOf(t, reply)) < least || int64(intOf(t, reply)) > begun.Load()) {
					t.Errorf("read %q between writes %d and %d", reply, least, begun.Load())
				}
			}
		})
	}
	writer, saboteur := first.dial(), redistest.Dial(t, server.Addr)
	for i := range 150 {
		writer.Pipeline("DEL page")
		time.Sleep(time.Duration(i%4) * time.Millisecond)
		if i%2 == 0 {
			saboteur.Do("FLUSHALL")
		}
		writer.Do("SET", "page", strings.Trim(redistest.Int(int(begun.Add(1))), ":\r\n"))
		stored.Add(1)
		writer.Want("GET page", redistest.BulkInt(i+1))
	}
	done.Store(true)
	readers.Wait()
	if second.Proxy.Stats().Leases.Refilled == 0 {
		t.Error("nobody waited")
	}
}

func TestMissesAreAnsweredAtOnceWhereALeaseIsNotInForce(t *testing.T) {
	t.Parallel()
	server, observing := standalone(t, "mode: observe\n"+longLease)
	full := startHeatsink(t, redistest.Start(t, "--maxmemory", "1").URL(), longLease)
	for range 3 {
		observing.dial().Want("GET page", null)
		full.dial().Want("GET page", null)
	}
	if len(server.Keys()) > 0 || full.Proxy.Stats().Leases.Failures == 0 {
		t.Errorf("stored %q, and counted %+v", server.Keys(), full.Proxy.Stats().Leases)
	}
}

func TestAWaitingReadIsAnsweredWhenTheSidecarStops(t *testing.T) {
	t.Parallel()
	server, h := standalone(t, longLease)
	h.dial().Want("GET page", null)
	waiter := h.dial()
	waiter.Send("GET page")
	awaitPolls(t, server)
	if err := h.stop(); err != nil {
		t.Error(err)
	}
	wantReplies(t, []string{waiter.Reply()}, null)
}

func TestALeaseEndsWhoeverFillsItsKey(t *testing.T) {
	t.Parallel()
	server, first := standalone(t, longLease)
	reader, worker := first.dial(), startHeatsink(t, server.URL(), longLease).dial()
	for _, fill := range []func(){
		func() { worker.Pipeline("SET page text", "DEL page") },
		func() { server.Do("SET", "page", "text") },
	} {
		reader.Want("GET page", null)
		fill()
		redistest.Eventually(t, "the lease to end", func() bool { return len(leaseKeys(server)) == 0 })
	}
}

func TestASidecarWithALongerRuleRespectsAShorterLease(t *testing.T) {
	t.Parallel()
	server, shorter := standalone(t, "rules: [{match: page, lease: 29s}]")
	holder, waiter := shorter.dial(), startHeatsink(t, server.URL(), longLease).dial()
	holder.Want("GET page", null)
	waiter.Send("GET page")
	awaitPolls(t, server)
	holder.Want("SET page text", redistest.OK)
	wantReplies(t, []string{waiter.Reply()}, redistest.Bulk("text"))
}

func TestAWaitingReadsCommandCountsAsItsClientsMemory(t *testing.T) {
	t.Parallel()
	server, h := standalone(t, longLease)
	h.dial().Want("HGET page f", null)
	waiter := h.dial()
	waiter.Send("HGET page " + strings.Repeat("f", 60<<10))
	awaitPolls(t, server)
	if held := h.Proxy.Stats().ClientMemory; held < 60<<10 {
		t.Errorf("%d bytes are counted", held)
	}
	// A larger one isn't kept at all.
	h.dial().Want("HGET page "+strings.Repeat("f", 70<<10), null)
}
