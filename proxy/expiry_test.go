package proxy_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/test/redistest"
)

var readRules = map[string]string{
	"exact": allHot, "cached": allCached,
	"max_stale": "cache: {max_age: 1h}\nrules: [{match: '*', pin: true, max_stale: 1h}]",
}

// startWithFieldExpiry skips the test on a server that has none.
func startWithFieldExpiry(t *testing.T) *redistest.Server {
	server := redistest.Start(t)
	if strings.Contains(server.Do("HPTTL", "h", "FIELDS", "1", "f"), "unknown command") {
		t.Skip("this server's hash fields can't expire")
	}
	server.Do("DEBUG", "SET-ACTIVE-EXPIRE", "0") // so that Redis announces nothing
	return server
}

const shortLife = 300 * time.Millisecond

// outlive keeps a read cached for part of a life that has just begun, and returns after its end.
// It reports whether the read was answered from memory meanwhile, which a slow machine may prevent.
func (h *heatsink) outlive(conn *redistest.Conn, read string) (kept bool) {
	end := time.Now().Add(shortLife + 10*time.Millisecond)
	for range 20 {
		fetches := h.Proxy.Stats().Cache.Fetches
		conn.Pipeline(read, read)
		kept = h.Proxy.Stats().Cache.Fetches == fetches && time.Until(end) > shortLife/2
		time.Sleep(time.Millisecond)
	}
	time.Sleep(time.Until(end))
	return kept
}

func TestNoReadShowsAFieldPastItsExpiry(t *testing.T) {
	t.Parallel()
	for name, yaml := range readRules {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := startWithFieldExpiry(t)
			h := startHeatsink(t, server.URL(), yaml)
			reads := []string{"HGET %s f", "HMGET %s stays f", "HEXISTS %s f", "HSTRLEN %s f", "HGETALL %s", "HKEYS %s", "HVALS %s"}
			for i, format := range reads {
				key := fmt.Sprint("h", i)
				read := fmt.Sprintf(format, key)
				conn, direct := h.dial(), redistest.Dial(t, server.Addr)
				// The expiry is set once the reply is cached, by someone else or through heatsink.
				writer := []*redistest.Conn{direct, conn}[i%2]
				redistest.Eventually(t, read+" to be kept while the field lives", func() bool {
					conn.Do("HSET", key, "stays", "s", "f", "v")
					h.repeatUntilKept(conn, read)
					writer.Want(fmt.Sprint("HPEXPIRE ", key, " ", shortLife.Milliseconds(), " FIELDS 1 f"), array(redistest.Int(1)))
					kept := h.outlive(conn, read)
					got := conn.Pipeline(read)
					wantReplies(t, got, direct.Pipeline(read)...)
					return kept
				})
			}
		})
	}
}

func TestAnExpiryThatSomeoneElseSetsIsKeptUnderMaxStale(t *testing.T) {
	t.Parallel()
	server, h := standalone(t, readRules["max_stale"])
	server.Do("DEBUG", "SET-ACTIVE-EXPIRE", "0")
	conn := h.dial()
	conn.Want("SET k v", redistest.OK)
	h.repeatUntilKept(conn, "GET k")
	server.Do("PEXPIRE", "k", fmt.Sprint(shortLife.Milliseconds()))
	h.outlive(conn, "GET k")
	conn.Want("GET k", redistest.Nil)
}

func TestUnderMaxStaleABusyKeysWritesCauseFewQuestions(t *testing.T) {
	t.Parallel()
	server, h := standalone(t, readRules["max_stale"])
	h.repeatUntilKept(h.dial(), "GET k")
	direct := redistest.Dial(t, server.Addr)
	direct.Do("CONFIG", "RESETSTAT")
	for range 100 {
		direct.Do("INCR", "k")
		time.Sleep(time.Millisecond)
	}
	if asked := server.Calls("pttl"); asked == 0 || asked > 10 {
		t.Errorf("100 writes caused %d PTTLs", asked)
	}
}

func TestWithNoRightToHPTTLAHashsRepliesAreNotKept(t *testing.T) {
	t.Parallel()
	server := startWithFieldExpiry(t)
	server.Do("ACL", "SETUSER", "default", "-hpttl")
	h := startHeatsink(t, server.URL(), allCached)
	conn := h.dial()
	conn.Pipeline("HSET h f v", fmt.Sprint("HPEXPIRE h ", shortLife.Milliseconds(), " FIELDS 1 f"))
	h.outlive(conn, "HGET h f")
	conn.Want("HGET h f", redistest.Nil)
	if !h.withheld("h", "cached", "HPTTL") {
		t.Errorf("got %+v", h.hotKey("h"))
	}
}

func TestAHashsRepliesAreKeptOnAnyServer(t *testing.T) {
	eachReadMode(t, func(t *testing.T, yaml string) {
		_, h := standalone(t, yaml)
		conn := h.dial()
		conn.Want("HSET h a 1 b 2", redistest.Int(2))
		for _, read := range []string{"HGET h a", "HGET h b", "HGETALL h", "HGET h missing", "HVALS missing"} {
			h.repeatUntilKept(conn, read)
		}
	})
}
