package proxy_test

import (
	"strings"
	"testing"

	"github.com/heatsink/heatsink/internal/redistest"
	"github.com/heatsink/heatsink/internal/report"
)

func TestAClientGetsOnlyWhatItsOwnUserMay(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "--requirepass", "s3cret")
	redistest.Dial(t, server.Addr).Pipeline("AUTH s3cret",
		"ACL SETUSER outsider on >pw ~other +@all", "ACL SETUSER incr on >pw ~* +incr", "ACL SETUSER incrby on >pw ~* +incrby")
	h := startHeatsink(t, "redis://:s3cret@"+server.Addr, strings.Replace(deferred, "}]", "}, {match: '*', pin: true}]", 1))
	as := func(credentials string) *redistest.Conn {
		conn := h.dial()
		conn.Want("AUTH "+credentials, redistest.OK)
		return conn
	}
	insider := as("s3cret")
	h.repeatUntil(report.Cached, insider, "GET k")
	h.repeatUntil(report.Cached, insider, "MGET k")
	total := h.repeatUntil(report.Deferred, insider, "INCR views")

	anonymous, outsider, incr, incrby := h.dial(), as("outsider pw"), as("incr pw"), as("incrby pw")
	anonymous.WantError("AUTH wrong", "WRONGPASS")
	total += h.repeatUntil(report.Deferred, incrby, "INCRBY views 1")
	for range 20 {
		for _, command := range []string{"GET k", "MGET k", "INCR views"} {
			anonymous.WantError(command, "NOAUTH")
			outsider.WantError(command, "NOPERM")
		}
		incrby.WantError("INCR views", "NOPERM")
		incr.WantError("INCRBY views 1", "NOPERM")
		for _, reply := range incr.Pipeline("INCR views", "INCR views") {
			intOf(t, reply)
			total++
		}
	}
	insider.Want("GET views", redistest.BulkInt(total))
	if strings.Contains(h.log(), "s3cret") {
		t.Errorf("the password is in the log: %s", h.log())
	}
}

func TestARevokedRightLapses(t *testing.T) {
	t.Parallel()
	server, h := standalone(t, "cache: {max_age: 200ms}\nrules: [{match: '*', pin: true, increments: deferred}]")
	server.Do("ACL", "SETUSER", "app", "on", ">pw", "~*", "+@all")
	conn := h.dial()
	conn.Want("AUTH app pw", redistest.OK)
	h.repeatUntil(report.Deferred, conn, "INCR views")
	h.repeatUntil(report.Cached, conn, "GET k")
	server.Do("ACL", "SETUSER", "app", "resetkeys")
	for _, command := range []string{"GET k", "INCR views"} {
		redistest.Eventually(t, command+" to be refused", func() bool { return strings.HasPrefix(conn.Pipeline(command)[0], "-NOPERM") })
	}
}

// The docs give this ACL as the least that heatsink's own user needs.
const leastACL = "~* +ping +select +cluster|slots +command|info +client|tracking +pttl " +
	"+eval +evalsha +time +get +incrby +exists +del +pexpire +hgetall +hset +hdel +zadd +zrange +zrem +zscore"

func TestHeatsinkNeedsNoMoreThanTheDocumentedRights(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	redistest.Dial(t, server.Addr).Want("ACL SETUSER heatsink on >pw "+leastACL, redistest.OK)
	h := startHeatsink(t, "redis://heatsink:pw@"+server.Addr, `
salt: {fold_interval: 20ms}
rules: [{match: "*", pin: true}, {match: views, increments: deferred}, {match: likes, salt: 2}]`)
	conn := h.dial()
	conn.Want("SELECT 1", redistest.OK)
	conn.WantError("NOSUCHCOMMAND", "unknown command")
	h.repeatUntil(report.Cached, conn, "GET k")
	h.repeatUntil(report.Deferred, conn, "INCR views")
	h.repeatUntil(report.Salted, conn, "INCR likes")
	conn.Want("EXPIRE likes 3600", redistest.Int(1))
	redistest.Eventually(t, "the parts to be retired", func() bool { return h.Proxy.Stats().Counters.SaltedKeys == 0 })
	if err := h.stop(); err != nil {
		t.Error(err)
	}
	wantReplies(t, []string{server.Do("ACL", "LOG")}, array())
}
