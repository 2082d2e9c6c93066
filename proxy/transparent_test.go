package proxy_test

import (
	"strings"
	"testing"

	"github.com/heatsink/heatsink/internal/test/redistest"
)

// transcript returns all that a new connection gets for input.
func transcript(t *testing.T, addr, input string) (replies []string) {
	conn := redistest.Dial(t, addr)
	conn.SendRaw(input + "QUIT\r\n")
	for reply := conn.Reply(); reply != redistest.Closed; reply = conn.Reply() {
		replies = append(replies, reply)
	}
	return replies
}

func TestRawInputIsAnsweredAsRedisAnswersIt(t *testing.T) {
	t.Parallel()
	server, h := standalone(t, "")
	bystander := h.dial()
	bystander.Want("SET k v", redistest.OK)
	for _, input := range []string{
		"PING\r\n", "ping\n", "\r\n\r\nECHO  \"a\\x41\\n b\"  \r\n", "ECHO 'it\\'s'\r\n", "*0\r\n*-1\r\nPING\r\n",
		"*2\r\n$4\r\nECHO\r\n$3\r\n\x00\r\n\r\n", "QUIT\r\nPING\r\n",
		"PING\r\n*x\r\n", "*1\r\n+PING\r\n", "*1\r\n$-1\r\n", "*1\r\n$536870913\r\n", "*1\r\n$01\r\n", "ECHO \"open\r\n",
		"*3000000000\r\n", "POST / HTTP/1.1\r\n", "Host: example\r\n",
	} {
		t.Logf("%q", input)
		wantReplies(t, transcript(t, h.Addr, input), transcript(t, server.Addr, input)...)
	}
	// Valkey differs from Redis on these two.
	wantReplies(t, transcript(t, h.Addr, "*1\r\n$4\r\nPINGxx"), "+PONG\r\n", redistest.OK)
	wantReplies(t, transcript(t, h.Addr, "ECHO \"a\"b\r\n"), "-ERR Protocol error: unbalanced quotes in request\r\n")
	bystander.Want("GET k", redistest.Bulk("v"))
	if failures := h.Proxy.Stats().ConnectionFailures; failures > 0 {
		t.Errorf("the shared connection was lost %d times", failures)
	}
}

func TestDatabaseAndProtocolBelongToEachClient(t *testing.T) {
	t.Parallel()
	_, h := standalone(t, allHot)
	plain, other := h.dial(), h.dial()
	wantReplies(t, other.Pipeline("SET k zero", "SELECT 3", "SET k three"), redistest.OK, redistest.OK, redistest.OK)
	other.Do("HELLO", "3", "SETNAME", "worker")
	other.WantError("SELECT 99", "DB index is out of range")
	other.WantError("HELLO 4", "NOPROTO")
	for range 20 {
		wantReplies(t, plain.Pipeline("GET k", "GET none", "CLIENT GETNAME"), redistest.Bulk("zero"), redistest.Nil, redistest.Nil)
		wantReplies(t, other.Pipeline("GET k", "GET none", "CLIENT GETNAME"), redistest.Bulk("three"), "_\r\n", redistest.Bulk("worker"))
	}
	wantReplies(t, other.Pipeline("RESET", "GET k", "GET none"), "+RESET\r\n", redistest.Bulk("zero"), redistest.Nil)
}

func TestATransactionIsWholeOrAbsent(t *testing.T) {
	t.Parallel()
	server, h := standalone(t, allHot)
	conn, other := h.dial(), h.dial()
	conn.Pipeline("MULTI", "SET k 1", "BLPOP none 0")
	other.Want("GET k", redistest.Nil)
	conn.Want("EXEC", array(redistest.OK, "*-1\r\n"))
	other.Want("GET k", redistest.BulkInt(1))

	conn.Pipeline("MULTI", "SET k 2", "NOSUCHCOMMAND")
	conn.WantError("EXEC", "EXECABORT")
	conn.Pipeline("MULTI", "SET k 3")
	conn.WantError("SUBSCRIBE c", "can't be used inside MULTI")
	conn.WantError("EXEC", "EXECABORT")
	wantReplies(t, conn.Pipeline("MULTI", "SET k 4", "DISCARD", "GET k"), redistest.OK, "+QUEUED\r\n", redistest.OK, redistest.BulkInt(1))

	server.Do("ACL", "SETUSER", "nomulti", "on", ">pw", "~*", "+@all", "-multi")
	conn.Want("AUTH nomulti pw", redistest.OK)
	conn.WantError("MULTI", "NOPERM")
	conn.Want("GET k", redistest.BulkInt(1))
}

func TestAClientMayWriteAWholePipelineBeforeItReads(t *testing.T) {
	t.Parallel()
	_, h := standalone(t, allCold)
	conn := h.dial()
	const n = 100_000
	value := strings.Repeat("v", 200)
	conn.SendRaw(strings.Repeat("INCR n\r\nECHO "+value+"\r\n", n))
	for i := 1; i <= n && !t.Failed(); i++ {
		wantReplies(t, []string{conn.Reply(), conn.Reply()}, redistest.Int(i), redistest.Bulk(value))
	}
}

func TestACommandTooLargeForRedisCostsOthersNothing(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "--proto-max-bulk-len", "2mb")
	h := startHeatsink(t, server.URL(), allCold)
	conn, fits := h.dial(), strings.Repeat("x", 3<<19)
	if got := conn.Do("SET", "k", fits); got != redistest.OK || conn.Do("GET", "k") != redistest.Bulk(fits) {
		t.Errorf("a large value didn't come back: SET gave %q", got)
	}
	if got := conn.Do("SET", "k", fits+fits); got[0] != '-' {
		t.Errorf("SET of 3 MB = %q, want an error", got)
	}
	conn.Want("STRLEN k", redistest.Int(len(fits)))
	if pings := server.Calls("ping"); pings != 2 { // the other is for the client's admission
		t.Errorf("the shared connection was opened %d times, want once", pings-1)
	}
}

func TestWithoutARuleNothingIsStored(t *testing.T) {
	t.Parallel()
	server, h := standalone(t, allHot)
	h.together(8, func(_ int, conn *redistest.Conn) {
		for range 200 {
			conn.Pipeline("INCR k", "INCR k", "GET k")
		}
	})
	wantReplies(t, server.Keys(), "k")
	if n := server.Calls("eval") + server.Calls("evalsha"); n > 0 {
		t.Errorf("%d scripts ran", n)
	}
}
