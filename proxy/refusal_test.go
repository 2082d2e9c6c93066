package proxy_test

import (
	"testing"

	"github.com/heatsink/heatsink/internal/report"
	"github.com/heatsink/heatsink/internal/test/redistest"
)

// powerless signs in as a user that may only PING and PUBLISH.
func (h *heatsink) powerless(server *redistest.Server) *redistest.Conn {
	h.t.Helper()
	server.Do("ACL", "SETUSER", "pinger", "on", ">pw", "&*", "+ping", "+publish")
	conn := h.dial()
	conn.Want("AUTH pinger pw", redistest.OK)
	return conn
}

var refusedWrites = []string{"SET k v", "FLUSHALL", "SPOP k", "INCR k", "SWAPDB 0 1", "ACL SETUSER x", "EVAL return(1) 1 k", "MSET k v j v"}

func TestARefusedCommandLeavesTheCacheAsItWas(t *testing.T) {
	eachReadMode(t, func(t *testing.T, yaml string) {
		server, h := standalone(t, yaml)
		reader, pinger := h.dial(), h.powerless(server)
		direct := redistest.Dial(t, server.Addr)
		direct.Want("AUTH pinger pw", redistest.OK)
		h.repeatUntilKept(reader, "GET k")
		gets := server.Calls("get")
		for range 3 {
			for _, command := range refusedWrites {
				wantReplies(t, pinger.Pipeline(command), direct.Pipeline(command)...)
				wantReplies(t, reader.Pipeline("GET k", "GET k"), redistest.Nil, redistest.Nil)
				if fetched := server.Calls("get") - gets; fetched != 0 {
					t.Fatalf("after a refused %s, Redis got %d GETs", command, fetched)
				}
			}
		}
	})
}

func TestRepeatingARefusedCommandForcesNoFold(t *testing.T) {
	t.Parallel()
	server, h := standalone(t, slowFolds)
	writer, pinger := h.dial(), h.powerless(server)
	commands := []string{"FLUSHALL", "SET n:views 0", "TTL n:views", "EVAL return(1) 0", "INCR n:views"}
	for _, command := range commands {
		pinger.WantError(command, "NOPERM")
	}
	total := h.repeatUntil(report.Deferred, writer, "INCR n:views")

	folds, deferred := h.Proxy.Stats().Counters.Folds, h.count(report.Deferred)
	for _, command := range commands {
		pinger.WantError(command, "NOPERM")
		total++
		intOf(t, writer.Do("INCR", "n:views")) // an estimate
	}
	writer.Do("CLIENT", "ID") // counts are added at the end of a batch, which this follows
	if extra := h.Proxy.Stats().Counters.Folds - folds; extra != 0 {
		t.Errorf("they forced %d folds", extra)
	}
	if got := h.count(report.Deferred) - deferred; got != len(commands) {
		t.Errorf("only %d of the %d increments between them were deferred", got, len(commands))
	}
	writer.Want("GET n:views", redistest.BulkInt(total))
}

func TestARightThatIsGrantedAfterARefusalWorksAtOnce(t *testing.T) {
	t.Parallel()
	server, h := standalone(t, allCached)
	reader, pinger := h.dial(), h.powerless(server)
	h.repeatUntilKept(reader, "GET k")
	pinger.WantError("SET k v", "NOPERM")
	pinger.WantError("SET k v", "NOPERM")
	server.Do("ACL", "SETUSER", "pinger", "~*", "+set")
	pinger.Want("SET k v", redistest.OK)
	reader.Want("GET k", redistest.Bulk("v"))
}

func TestAScriptThatWritesAndThenClaimsARefusalCountsAsAWrite(t *testing.T) {
	t.Parallel()
	for _, claim := range []string{"NOPERM", "NOAUTH", "EXECABORT", "WRONGPASS"} {
		_, h := standalone(t, "buffer: {interval: 1h}\nrules: [{match: n, pin: true, increments: deferred}]")
		conn := h.dial()
		h.repeatUntil(report.Deferred, conn, "INCR n")
		h.dial().Do("EVAL", "redis.call('del', KEYS[1]) return redis.error_reply('"+claim+" x')", "1", "n")
		wantReplies(t, conn.Pipeline("INCR n", "GET n"), redistest.Int(1), redistest.BulkInt(1))
	}
}
