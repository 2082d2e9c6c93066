package proxy_test

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/heatsink/heatsink/internal/report"
	"github.com/heatsink/heatsink/internal/test/redistest"
)

func awaitBlocked(t *testing.T, server *redistest.Server, n int) {
	t.Helper()
	redistest.Eventually(t, "clients to block or go", func() bool { return server.Info("blocked_clients") == strconv.Itoa(n) })
}

func idOf(t *testing.T, conn *redistest.Conn) string {
	return strconv.Itoa(intOf(t, conn.Do("CLIENT", "ID")))
}

func bulks(texts ...string) string {
	for i, text := range texts {
		texts[i] = redistest.Bulk(text)
	}
	return array(texts...)
}

func TestABlockingCallOutlastsTheTimeouts(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "--timeout", "1")
	h := startHeatsink(t, server.URL(), "redis: {timeout: 1s}")
	wantReplies(t, h.dial().Pipeline("INCR n", "BLPOP queue 3", "INCR n"), redistest.Int(1), "*-1\r\n", redistest.Int(2))
}

func TestABlockedClientThatHasGoneTakesNothing(t *testing.T) {
	eachDeployment(t, func(t *testing.T, h *heatsink, shards redistest.Cluster) {
		gone, conn := h.dial(), h.dial()
		gone.Send("BLPOP queue 0", "SET ran yes")
		awaitBlocked(t, shards.Home("queue"), 1)
		h.repeatUntilKept(conn, "LLEN queue")
		gone.Close()
		awaitBlocked(t, shards.Home("queue"), 0)
		wantReplies(t, conn.Pipeline("RPUSH queue job", "LLEN queue", "GET ran"), redistest.Int(1), redistest.Int(1), redistest.Nil)
	})
}

func TestAStopLosesNoElementThatWasPopped(t *testing.T) {
	t.Parallel()
	server, h := standalone(t, "")
	const jobs, workers = 20_000, 8
	server.Do(append([]string{"RPUSH", "queue"}, slices.Repeat([]string{"job"}, jobs)...)...)
	idle, taken := h.dial(), make([]int, workers)
	idle.Send("BLPOP nothing 0")
	awaitBlocked(t, server, 1)
	h.together(workers+1, func(i int, conn *redistest.Conn) {
		if i == workers {
			h.awaitMore(report.Passed, 200)
			_ = h.stop()
			return
		}
		for conn.Do("BLPOP", "queue", "0") == bulks("queue", "job") {
			taken[i]++
		}
	})
	left := intOf(t, server.Do("LLEN", "queue"))
	for _, n := range taken {
		left += n
	}
	if wantReplies(t, []string{idle.Reply()}, redistest.Closed); left != jobs {
		t.Errorf("%d of %d jobs are accounted for", left, jobs)
	}
}

func TestABlockedClientFollowsItsSlot(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 2)
	h, from := startHeatsink(t, cluster[0].URL(), ""), cluster.Home("queue")
	waiter := h.dial()
	waiter.Send("BLPOP queue 0")
	awaitBlocked(t, from, 1)
	cluster.BeginMigration("queue", from, another(cluster, from)).Finish()
	h.dial().Want("RPUSH queue job", redistest.Int(1))
	wantReplies(t, []string{waiter.Reply()}, bulks("queue", "job"))
}

func TestClientCommandsSpeakOfHeatsinksClients(t *testing.T) {
	eachDeployment(t, func(t *testing.T, h *heatsink, shards redistest.Cluster) {
		admin, worker, subscriber := h.dial(), h.dial(), h.dial()
		workerID, subscriberID := idOf(t, worker), idOf(t, subscriber)
		if hello := worker.Do("HELLO", "3", "SETNAME", "worker"); !strings.Contains(hello, "id\r\n:"+workerID+"\r\n") {
			t.Errorf("HELLO gave %q, want the ID %s", hello, workerID)
		}
		subscriber.Pipeline("SUBSCRIBE news", "PING")
		for how, want := range map[string]string{"TIMEOUT": "_\r\n", "ERROR": "-UNBLOCKED"} {
			worker.Send("BLPOP queue 0")
			awaitBlocked(t, shards.Home("queue"), 1)
			list := admin.Do("CLIENT", "LIST")
			for _, text := range []string{"id=" + workerID + " addr=" + worker.LocalAddr().String(), "name=worker", "flags=b", "flags=P db=0 sub=1", "cmd=client|list"} {
				if !strings.Contains(list, text) || strings.Count(list, "addr=")/2 != 3 {
					t.Errorf("CLIENT LIST lacks %q, or isn't of 3 clients:\n%s", text, list)
				}
			}
			admin.Want("CLIENT UNBLOCK "+workerID+" "+how, redistest.Int(1))
			if got := worker.Reply(); !strings.HasPrefix(got, want) {
				t.Errorf("unblocked by %s with %q", how, got)
			}
		}
		admin.Want("CLIENT UNBLOCK "+workerID, redistest.Int(0))

		admin.Want("ACL SETUSER meek on >pw ~* +@all -client|kill -client|list -client|unblock", redistest.OK)
		worker.Want("AUTH meek pw", redistest.OK)
		for _, command := range []string{"CLIENT KILL ID " + subscriberID, "CLIENT KILL " + subscriber.LocalAddr().String(), "CLIENT LIST", "CLIENT UNBLOCK 1"} {
			worker.WantError(command, "NOPERM")
		}
		wantReplies(t, admin.Pipeline("CLIENT KILL TYPE pubsub", "CLIENT KILL USER meek", "CLIENT KILL TYPE normal", "CLIENT KILL "+admin.LocalAddr().String(), "PING"),
			redistest.Int(1), redistest.Int(1), redistest.Int(0), redistest.OK, redistest.Closed)
		wantReplies(t, []string{worker.Reply(), subscriber.Reply()}, redistest.Closed, redistest.Closed)
		if lost := h.Proxy.Stats().ConnectionFailures; lost > 0 {
			t.Errorf("%d connections were lost", lost)
		}
	})
}

func TestMonitorShowsEveryShard(t *testing.T) {
	eachDeployment(t, func(t *testing.T, h *heatsink, _ redistest.Cluster) {
		monitor, conn := h.dial(), h.dial()
		until := func(text string) {
			for line := ""; !strings.Contains(line, text); {
				if line = monitor.Reply(); line == redistest.Closed {
					t.Fatalf("the monitor never got %s", text)
				}
			}
		}
		monitor.Want("MONITOR", redistest.OK)
		for _, key := range []string{"a", "b", "c"} {
			conn.Want("SET "+key+" 1", redistest.OK)
			until(`"SET" "` + key + `" "1"`)
			monitor.Send("MONITOR", "GET "+key)
			until("can't interact with the keyspace")
		}
		monitor.Send("RESET")
		until("+RESET")
		monitor.Want("MGET a b", bulks("1", "1"))
	})
}

func TestTrackingCanBeRedirectedToASubscriber(t *testing.T) {
	eachDeployment(t, func(t *testing.T, h *heatsink, shards redistest.Cluster) {
		reader, subscriber := h.dial(), h.dial()
		id := idOf(t, subscriber)
		subscriber.Do("SUBSCRIBE", "__redis__:invalidate")
		wantReplies(t, reader.Pipeline("CLIENT TRACKING ON REDIRECT "+id, "CLIENT GETREDIR"), redistest.OK, ":"+id+"\r\n")
		for _, key := range []string{"a", "b", "c"} {
			reader.Want("GET "+key, redistest.Nil)
			shards.Home(key).Do("SET", key, "1")
			wantReplies(t, []string{subscriber.Reply()}, array(redistest.Bulk("message"), redistest.Bulk("__redis__:invalidate"), bulks(key)))
		}
		reader.Pipeline("HELLO 3", "GET a", "CLIENT KILL ID "+id)
		shards.Home("a").Do("DEL", "a")
		wantReplies(t, []string{reader.Reply(), reader.Do("PING")}, ">2\r\n$21\r\ntracking-redir-broken\r\n:"+id+"\r\n", "+PONG\r\n")
	})
}

func TestAClientWhoseStateRedisHasLostIsHungUpOn(t *testing.T) {
	t.Parallel()
	server, h := standalone(t, "")
	stateless := h.dial()
	stateless.Pipeline("WATCH k", "UNWATCH", "SUBSCRIBE c", "UNSUBSCRIBE", "BLPOP k 0.001")
	var stateful []*redistest.Conn
	for _, command := range []string{"WATCH k", "SUBSCRIBE c", "CLIENT TRACKING ON", "CLIENT NO-EVICT ON"} {
		conn := h.dial()
		conn.Pipeline(command)
		stateful = append(stateful, conn)
	}
	server.Restart()
	for _, conn := range stateful {
		if conn.WantClosed(); t.Failed() {
			return
		}
	}
	redistest.Eventually(t, "the other client to carry on", func() bool { return stateless.Do("WATCH", "k") == redistest.OK })
	stateless.Want("SUBSCRIBE c", array(redistest.Bulk("subscribe"), redistest.Bulk("c"), redistest.Int(1)))
}

func TestASlowSubscriberMeetsRedisOwnLimit(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "--client-output-buffer-limit", "pubsub", "1mb", "0", "0")
	h := startHeatsink(t, server.URL(), "limits: {client_memory: 32mb}")
	h.dial().Do("SUBSCRIBE", "news")
	conn, messages := h.dial(), slices.Repeat([]string{"PUBLISH news " + strings.Repeat("x", 4<<10)}, 25)
	redistest.Eventually(t, "Redis to drop the subscriber", func() bool { return conn.Pipeline(messages...)[0] == redistest.Int(0) })
	if dropped := h.Proxy.Stats().Dropped[report.LimitClientMemory]; dropped > 0 {
		t.Error("heatsink took the messages itself, up to its own limit")
	}
}

func TestWatchSeesDeferredIncrements(t *testing.T) {
	t.Parallel()
	_, h := standalone(t, deferred)
	watcher, other := h.dial(), h.dial()
	addPending(h, other)
	wantReplies(t, watcher.Pipeline("WATCH views", "MULTI", "EXEC"), redistest.OK, redistest.OK, array())
	watcher.Want("WATCH views", redistest.OK)
	h.repeatUntil(report.Deferred, other, "INCR views")
	wantReplies(t, watcher.Pipeline("MULTI", "EXEC"), redistest.OK, "*-1\r\n")
}

func TestWhileAScriptLoopsOthersGetBusyAndCanKillIt(t *testing.T) {
	eachDeployment(t, func(t *testing.T, h *heatsink, shards redistest.Cluster) {
		looper, others := h.dial(), []*redistest.Conn{h.dial(), h.dial()}
		looper.Want("CONFIG SET busy-reply-threshold 100", redistest.OK)
		for _, kind := range []string{"SCRIPT", "FUNCTION"} {
			if kind == "SCRIPT" {
				looper.SendRaw("EVAL \"while true do end\" 1 k\r\nINCR after\r\n")
			} else {
				looper.Do("FUNCTION", "LOAD", "#!lua name=lib\nredis.register_function('loop', function() while true do end end)")
				looper.Send("FCALL loop 1 k", "INCR after")
			}
			redistest.Eventually(t, "BUSY", func() bool { return strings.HasPrefix(others[0].Do("TTL", "k"), "-BUSY") })
			for _, conn := range append(others, h.dial()) {
				conn.WantError("SET k 1", "BUSY")
				conn.WantError("INCR k", "BUSY")
			}
			wantReplies(t, others[1].Pipeline("UNWATCH", "MULTI", "DISCARD"), redistest.OK, redistest.OK, redistest.OK)
			others[1].Want(kind+" KILL", redistest.OK)
			if got := looper.Reply(); !strings.Contains(got, "killed by user") {
				t.Errorf("the script's client got %q", got)
			}
			intOf(t, looper.Reply())
			wantReplies(t, []string{others[0].Do("GET", "k"), shards.Home("k").Do("GET", "k")}, redistest.Nil, redistest.Nil)
		}
	})
}

func TestAScriptOutlastsTheTimeoutWhileRedisSaysThatItIsBusy(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "--busy-reply-threshold", "100")
	conn := startHeatsink(t, server.URL(), "redis: {timeout: 1s}").dial()
	const threeSeconds = "local start = redis.call('time')[1] while redis.call('time')[1] - start < 3 do end return 7"
	wantReplies(t, []string{conn.Do("EVAL", threeSeconds, "0")}, redistest.Int(7))
}

func TestWaitCoversTheWritesOfItsClient(t *testing.T) {
	t.Parallel()
	primary := redistest.Start(t, "--repl-diskless-sync-delay", "0")
	replica := primary.StartReplica()
	primary.Do("ACL", "SETUSER", "app", "on", ">pw", "~views", "~k", "+@all")
	primary.Do("ACL", "SETUSER", "nowait", "on", ">pw", "~k", "+@all", "-wait")
	redistest.Dial(t, primary.Addr).Want("ACL SETUSER heatsink on >pw "+leastACL, redistest.OK)
	var h *heatsink
	for i, user := range []string{"default", "app"} {
		h = startHeatsink(t, "redis://heatsink:pw@"+primary.Addr, deferred)
		conn, value := h.dial(), strconv.Itoa(i)
		wantReplies(t, conn.Pipeline("AUTH "+user+" pw", "SET k old", "WAIT 1 0"), redistest.OK, redistest.OK, redistest.Int(1))
		thaw := replica.Freeze()
		wantReplies(t, conn.Pipeline("SET k "+value, "WAIT 1 100", "SET views 0"), redistest.OK, redistest.Int(0), redistest.OK)
		wantReplies(t, conn.Pipeline("MULTI", "WAIT 1 0", "EXEC")[2:], array(redistest.Int(0)))
		views := addPending(h, conn)
		conn.Send("WAIT 1 0")
		awaitBlocked(t, primary, 1)
		thaw()
		wantReplies(t, []string{conn.Reply(), replica.Do("MGET", "k", "views")}, redistest.Int(1), bulks(value, strconv.Itoa(views)))
	}
	wantReplies(t, keysWith("wait", primary.Keys()))
	conn := h.dial()
	conn.Pipeline("AUTH nowait pw", "SET k 1")
	conn.WantError("WAIT 1 0", "NOPERM")
}

func TestWaitAOFCoversThemToo(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "--appendonly", "yes")
	conn := startHeatsink(t, server.URL(), "").dial()
	wantReplies(t, conn.Pipeline("SET k 1", "WAITAOF 1 0 0"), redistest.Dial(t, server.Addr).Pipeline("SET k 1", "WAITAOF 1 0 0")...)
}
