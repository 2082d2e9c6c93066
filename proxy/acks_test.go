package proxy_test

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/redis/slot"
	"github.com/heatsink/heatsink/internal/test/redistest"
)

const unconfirmed = "the write happened, but isn't confirmed"

func TestOnlyUnderAcksDoesEveryAcknowledgedWriteOutliveItsPrimary(t *testing.T) {
	t.Parallel()
	primaries, pairs := redistest.StartPairs(t, 1)
	pair := pairs[0]
	h := startHeatsink(t, primaries[0].URL(), "redis: {timeout: 2s}\nrules: [{match: 'order:*', acks: 1}]")
	pair.Lag(200 * time.Millisecond)

	acknowledged := map[string]*[]string{"order:": {}, "plain:": {}}
	var clients sync.WaitGroup
	for prefix, keys := range acknowledged {
		conn := h.dial()
		clients.Go(func() {
			for i := 0; conn.Do("SET", fmt.Sprint(prefix, i), "v") == redistest.OK; i++ {
				*keys = append(*keys, fmt.Sprint(prefix, i))
				time.Sleep(5 * time.Millisecond)
			}
		})
	}
	redistest.Eventually(t, "some orders", func() bool { return pair.Primary.Do("EXISTS", "order:5") == redistest.Int(1) })
	pair.DropLink() // so that the replica falls behind for good
	written := pair.Primary.Calls("set")
	redistest.Eventually(t, "more writes", func() bool { return pair.Primary.Calls("set") > written+20 })
	pair.Primary.Kill()
	clients.Wait()
	pair.Replica.Do("CLUSTER", "FAILOVER", "TAKEOVER")
	redistest.Cluster{pair.Replica}.AwaitAgreement()

	missing := map[string]int{}
	for prefix, keys := range acknowledged {
		for _, key := range *keys {
			if pair.Replica.Do("EXISTS", key) != redistest.Int(1) {
				missing[prefix]++
			}
		}
	}
	t.Logf("of %d orders and %d plain writes, these are missing: %v", len(*acknowledged["order:"]), len(*acknowledged["plain:"]), missing)
	if len(*acknowledged["order:"]) == 0 || missing["order:"] > 0 || missing["plain:"] == 0 {
		t.Fail()
	}
}

func TestManyWritesShareOneWait(t *testing.T) {
	t.Parallel()
	primaries, _ := redistest.StartPairs(t, 1)
	h := startHeatsink(t, primaries[0].URL(), "rules: [{match: '*', acks: all}]")
	const clients, each = 50, 40
	var writing sync.WaitGroup
	for i := range clients {
		conn := h.dial()
		writing.Go(func() {
			for j := range each {
				conn.Want(fmt.Sprintf("SET k%d:%d v", i, j), redistest.OK)
			}
		})
	}
	writing.Wait()
	waits := primaries[0].Calls("wait")
	if t.Logf("%d WAITs for %d writes", waits, clients*each); waits < each || waits > clients*each/5 {
		t.Fail()
	}
}

func TestEveryKindOfWriteThatFallsShortSaysThatItHappened(t *testing.T) {
	t.Parallel()
	for name, hot := range map[string]string{"cold": "false", "hot": "true"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, h := standalone(t, "redis: {timeout: 300ms}\nrules: [{match: 'order:*', acks: 1, pin: "+hot+"}]")
			server.Do("RPUSH", "order:list", "a")
			conn := h.dial()
			for _, commands := range [][]string{
				{"INCR order:n", "INCR order:n"},
				{"MSET plain v order:1 v"},
				{"MULTI", "SET plain v", "INCR order:n", "EXEC"},
				{"WATCH order:n", "MULTI", "INCR order:n", "EXEC"},
				{"EVAL return(redis.call('INCR',KEYS[1])) 1 order:n"},
				{"BLPOP order:list 1"},
			} {
				replies := conn.Pipeline(commands...)
				if last := replies[len(replies)-1]; !strings.Contains(last, unconfirmed+": 0 of 1 replicas") {
					t.Errorf("%q = %q", commands, replies)
				}
			}
			conn.Want("GET order:n", redistest.BulkInt(5))
			conn.WantError("LPUSH order:n v", "WRONGTYPE")
			conn.Want("BLPOP order:list 0.01", "*-1\r\n")
			conn.Want("SET plain v", redistest.OK)
		})
	}
}

func TestAWriteThatWaitsHoldsUpNobodyElse(t *testing.T) {
	t.Parallel()
	primaries, pairs := redistest.StartPairs(t, 1)
	h := startHeatsink(t, primaries[0].URL(), "redis: {timeout: 1m}\nrules: [{match: strict, acks: 1}]")
	mend := pairs[0].DropLink()
	waiting := h.dial()
	waiting.Send("SET strict v", "PING")
	other := h.dial()
	redistest.Eventually(t, "the write to show", func() bool { return other.Do("GET", "strict") == redistest.Bulk("v") })
	other.Want("SET plain v", redistest.OK)
	mend()
	if first, second := waiting.Reply(), waiting.Reply(); first != redistest.OK || second != "+PONG\r\n" {
		t.Errorf("got %q and %q", first, second)
	}
}

func TestAReplicaThatLagsByMostOfTheTimeoutConfirms(t *testing.T) {
	t.Parallel()
	primaries, pairs := redistest.StartPairs(t, 1)
	h := startHeatsink(t, primaries[0].URL(), "redis: {timeout: 3s}\nrules: [{match: k, acks: 1}]")
	pairs[0].Lag(1600 * time.Millisecond)
	h.dial().Want("SET k v", redistest.OK)
}

func TestAWriteIsConfirmedWhileItsShardsOnlySlotMoves(t *testing.T) {
	t.Parallel()
	primaries, _ := redistest.StartPairs(t, 1)
	from := primaries[0]
	to := primaries.AddNode()
	both := redistest.Cluster{from, to}
	both.AwaitAgreement()
	own := slot.Of([]byte("b"))
	others := fmt.Sprintf("0 %d %d %d", own-1, own+1, slot.Count-1)
	redistest.Dial(t, from.Addr).Want("CLUSTER DELSLOTSRANGE "+others, redistest.OK)
	redistest.Dial(t, to.Addr).Pipeline("CLUSTER DELSLOTSRANGE "+others, "CLUSTER ADDSLOTSRANGE "+others, "CLUSTER BUMPEPOCH")
	both.AwaitAgreement()
	redistest.Eventually(t, "the shard to serve", func() bool { return from.Do("SET", "b", "1") == redistest.OK })
	h := startHeatsink(t, from.URL(), "rules: [{match: b, acks: 1}]")
	primaries.BeginMigration("b", from, to)
	h.dial().Want("INCR b", redistest.Int(2))
}

func TestAPrimaryThatFreezesDuringAWaitHoldsNoWriteForEver(t *testing.T) {
	t.Parallel()
	server, h := standalone(t, "redis: {timeout: 1s}\nrules: [{match: k, acks: 1}]")
	conn := h.dial()
	conn.Send("SET k v")
	redistest.Eventually(t, "the WAIT", func() bool { return server.Info("blocked_clients") == "1" })
	defer server.Freeze()()
	if reply := conn.Reply(); !strings.Contains(reply, unconfirmed) {
		t.Errorf("got %q", reply)
	}
}
