package proxy_test

import (
	"fmt"
	"slices"
	"strings"

	"github.com/heatsink/heatsink/internal/test/redistest"
)

// episodes are what the differential test strings together. Each leaves its
// clients ready for any other.
var episodes = slices.Concat(
	slices.Repeat([]func(*differential){(*differential).pipeline}, 12),
	slices.Repeat([]func(*differential){(*differential).transaction}, 4),
	[]func(*differential){(*differential).wakeUp, (*differential).pubSub, (*differential).tracking, (*differential).silence, (*differential).housekeeping},
)

func (d *differential) pipeline() {
	c, _ := d.pair()
	d.step(c, d.commands(d.templates, differentialKeys)...)
}

func (d *differential) transaction() {
	c, other := d.pair()
	keys := differentialKeys
	if d.cluster {
		keys = keys[:3]
	}
	if d.random.IntN(2) == 0 {
		d.step(c, append([]string{d.fill("WATCH K K", keys)}, d.commands([]string{"GET K", "GET K", "INCR K", "WATCH K", "UNWATCH", "BLPOP K 0.001", "SELECT 0"}, keys)...)...)
		d.step(other, d.commands(d.templates, differentialKeys)...)
	}
	commands := slices.Concat([]string{"MULTI"}, d.commands(slices.Concat(d.queueable, []string{"MULTI", "WATCH K", "DISCARD x"}), keys),
		[]string{d.pick("EXEC", "EXEC", "EXEC", "EXEC", "EXEC", "DISCARD", "EXEC x", "RESET")})
	for len(commands) > 0 {
		n := len(commands)
		if d.random.IntN(2) == 0 {
			n = 1 + d.random.IntN(n)
		}
		d.counted(c, commands[:n]...)
		commands = commands[n:]
	}
	d.step(c, "HELLO "+d.protocol, d.pick("EXEC", "DISCARD", "PING", "PING"))
}

func (d *differential) wakeUp() {
	waiter, other := d.pair()
	for _, c := range []twin{waiter, other} {
		d.step(c, "AUTH default any", "SELECT 0", "DEL {t}a {t}b", "LLEN {t}b", "LLEN {t}b", "LLEN {t}b")
	}
	wait, wake, _ := strings.Cut(d.pick("BLPOP {t}a 0|RPUSH {t}a 1 2", "BLMOVE {t}a {t}b LEFT LEFT 0|RPUSH {t}a 1",
		"BZPOPMAX {t}a 0|ZADD {t}a 1 m", "XREAD BLOCK 0 STREAMS {t}a $|XADD {t}a 1-1 f v"), "|")
	d.send(waiter, "PING", wait, "LLEN {t}b", "EXISTS {t}a")
	for _, server := range []*redistest.Server{d.reference, d.shards.Home("t")} {
		redistest.Eventually(d.t, "the client to block", func() bool { return server.Info("blocked_clients") == "1" })
	}
	d.step(other, wake)
	d.step(waiter)
	d.step(other, "LLEN {t}b")
}

func (d *differential) pubSub() {
	subscriber, other := d.pair()
	d.step(other, "AUTH default any", "SELECT 0")
	for range 1 + d.random.IntN(4) {
		d.step(subscriber, d.pick("SUBSCRIBE news weather news", "PSUBSCRIBE n*", "SSUBSCRIBE a b c", "SUBSCRIBE __keyspace@0__:a __keyspace@0__:b",
			"PSUBSCRIBE __keyspace@0__:[ac]", "UNSUBSCRIBE weather", "SUNSUBSCRIBE b nosuch", "SUBSCRIBE"))
		d.step(other, "PUBLISH news hello", "SPUBLISH "+d.pick("a", "b", "c")+" hello", "PUBSUB NUMSUB news", "PUBSUB SHARDNUMSUB a b")
		d.step(subscriber)
		d.step(other, d.fill("SET K N", differentialKeys))
		d.step(subscriber, d.pick("GET a", "PING", "NOSUCHCOMMAND", "GET", "CLIENT GETNAME", "AUTH default any"))
	}
	if d.random.IntN(4) == 0 {
		d.step(subscriber, "RESET", "HELLO "+d.protocol)
		for _, server := range d.shards { // RESET closes connections, which takes Redis a moment to see
			redistest.Eventually(d.t, "the subscriber to go", func() bool { return server.Do("CLIENT", "LIST", "TYPE", "pubsub") == redistest.Bulk("") })
		}
		return
	}
	// Without names, each has at most one to end, since Redis's order is random.
	d.step(subscriber, "UNSUBSCRIBE weather __keyspace@0__:a __keyspace@0__:b", "UNSUBSCRIBE", "PUNSUBSCRIBE n*", "PUNSUBSCRIBE", "SUNSUBSCRIBE a b", "SUNSUBSCRIBE", "GET a")
}

func (d *differential) tracking() {
	c, other := d.pair()
	d.step(other, "AUTH default any", "SELECT 0")
	// Redis remembers who has read a key even after tracking is off, so these are new.
	keys := []string{fmt.Sprint("x", d.round), fmt.Sprint("y", d.round)}
	options := d.pick("", "NOLOOP", "BCAST PREFIX x", "OPTIN", "OPTIN OPTOUT", "PREFIX x", "REDIRECT 99999999")
	d.step(c, "AUTH default any", "SELECT 0", "CLIENT TRACKING ON "+options, "CLIENT GETREDIR")
	d.step(c, "CLIENT CACHING yes", "MGET "+keys[0]+" "+keys[1])
	for _, key := range keys {
		d.step(other, "SET "+key+" 1")
		d.step(c)
		d.step(c, "CLIENT CACHING yes", "MULTI", "GET "+key, "EXEC")
	}
	d.step(c, "CLIENT TRACKING OFF")
	d.step(other, "DEL "+keys[0]+" "+keys[1])
}

func (d *differential) silence() {
	c, _ := d.pair()
	commands := d.commands(d.templates, differentialKeys)
	if d.random.IntN(2) == 0 {
		d.step(c, slices.Concat([]string{"CLIENT REPLY OFF"}, commands, []string{"CLIENT REPLY SKIP", "PING", "CLIENT REPLY ON"})...)
	} else {
		d.step(c, slices.Concat([]string{"CLIENT REPLY maybe", "CLIENT REPLY SKIP"}, commands)...)
	}
}

func (d *differential) housekeeping() {
	c, _ := d.pair()
	d.counted(c, d.pick("AUTH limited wrong", "AUTH nosuch", "HELLO 3 AUTH limited wrong")) // alone, or Redis 8.8 doesn't answer
	d.step(c, d.pick("FLUSHALL", "FLUSHDB", "SCRIPT FLUSH", "FLUSHALL NOW", "CLIENT NOSUCH", "CLIENT NO-EVICT on", "CLIENT MAINT_NOTIFICATIONS on"), "DBSIZE")
}
