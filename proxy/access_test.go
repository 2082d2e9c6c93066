package proxy_test

import (
	"strings"
	"testing"

	"github.com/heatsink/heatsink/internal/report"
	"github.com/heatsink/heatsink/internal/test/redistest"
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
	h.repeatUntilKept(insider, "GET k")
	h.repeatUntilKept(insider, "MGET k")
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
	h.repeatUntilKept(conn, "GET k")
	server.Do("ACL", "SETUSER", "app", "resetkeys")
	for _, command := range []string{"GET k", "INCR views"} {
		redistest.Eventually(t, command+" to be refused", func() bool { return strings.HasPrefix(conn.Pipeline(command)[0], "-NOPERM") })
	}
}

// The docs give this ACL as the least that heatsink's own user needs.
const leastACL = "~* +ping +select +cluster|slots +command|info +command|getkeys +client|tracking +pttl +hkeys +config|get +info " +
	"+set +del +wait " +
	"+eval +evalsha +time +get +incrby +exists +pexpire +hgetall +hset +hdel +zadd +zrange +zrem +zscore"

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
	h.repeatUntilKept(conn, "GET k")
	h.repeatUntil(report.Deferred, conn, "INCR views")
	h.repeatUntil(report.Salted, conn, "INCR likes")
	conn.Want("EXPIRE likes 3600", redistest.Int(1))
	redistest.Eventually(t, "the parts to be retired", func() bool { return h.Proxy.Stats().Counters.SaltedKeys == 0 })
	if err := h.stop(); err != nil {
		t.Error(err)
	}
	wantReplies(t, []string{server.Do("ACL", "LOG")}, array())
}

func TestANewPasswordKeepsOutNewClientsOnly(t *testing.T) {
	t.Parallel()
	_, h := standalone(t, allHot)
	old := h.dial()
	h.repeatUntilKept(old, "GET k")
	old.Want("CONFIG SET requirepass s3cret", redistest.OK)
	h.dial().WantError("GET k", "NOAUTH")
	wantReplies(t, old.Pipeline("GET k", "RESET"), redistest.Nil, "+RESET\r\n")
	old.WantError("GET k", "NOAUTH")
}

func TestAStrangerIsAnsweredAsByRedisAndDisturbsNothing(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "--requirepass", "s3cret")
	h := startHeatsink(t, "redis://:s3cret@"+server.Addr, allHot)
	insider := h.dial()
	insider.Want("AUTH s3cret", redistest.OK)
	h.repeatUntilKept(insider, "GET k")
	fetches := h.Proxy.Stats().Cache.Fetches
	for _, input := range []string{
		"FLUSHALL\r\nSET k v\r\nGET\r\nNOSUCH a\r\nMULTI\r\nCLIENT ID\r\nCONFIG NOSUCH\r\nHELLO 3\r\nSELECT 1\r\nRESET\r\n",
		"*11\r\n", "*1\r\n$16385\r\n",
	} {
		wantReplies(t, transcript(t, h.Addr, input), transcript(t, server.Addr, input)...)
	}
	if insider.Want("GET k", redistest.Nil); h.Proxy.Stats().Cache.Fetches != fetches {
		t.Error("the stranger's writes emptied the cache")
	}
}

func TestARevokedMULTILapses(t *testing.T) {
	t.Parallel()
	server, h := standalone(t, "cache: {max_age: 100ms}")
	conn := h.dial()
	wantReplies(t, conn.Pipeline("MULTI", "EXEC"), redistest.OK, array())
	server.Do("ACL", "SETUSER", "default", "-multi")
	redistest.Eventually(t, "MULTI to be refused", func() bool { return strings.HasPrefix(conn.Pipeline("MULTI", "DISCARD")[0], "-NOPERM") })
}
