package proxy_test

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/test/redistest"
)

// wideMGET stores the keys of an MGET over many slots, and returns it with its reply. It has a key
// that is missing, one that is named twice, and two that share a slot.
func wideMGET(conn *redistest.Conn) (command, reply string) {
	names := []string{"{pair}a"}
	for i := range 40 {
		names = append(names, "k"+strconv.Itoa(i))
	}
	names = append(names, "k3", "{pair}b")
	for _, name := range names {
		conn.Want("SET "+name+" of:"+name, redistest.OK)
	}
	values := []string{redistest.Nil}
	for _, name := range names {
		values = append(values, redistest.Bulk("of:"+name))
	}
	return "MGET missing " + strings.Join(names, " "), array(values...)
}

func otherThan(cluster redistest.Cluster, server *redistest.Server) *redistest.Server {
	if cluster[0] == server {
		return cluster[1]
	}
	return cluster[0]
}

func TestAWideMGETFollowsItsSlots(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 3)
	h := startHeatsink(t, cluster[0].URL(), allCold)
	conn := h.dial()
	mget, want := wideMGET(conn)
	before := h.countAll()
	conn.Want(mget, want)
	redistest.Eventually(t, "it to count as one command", func() bool { return h.countAll() == before+1 })

	from := cluster.Home("k7")
	migration := cluster.BeginMigration("k7", from, otherThan(cluster, from))
	migration.Move("k7")
	conn.Want(mget, want) // by ASK
	migration.Finish()
	conn.Want(mget, want) // by MOVED

	// Half of a slot has moved, so its part is told to try again. What the client sends meanwhile must wait.
	from = cluster.Home("{pair}a")
	migration = cluster.BeginMigration("{pair}a", from, otherThan(cluster, from))
	migration.Move("{pair}a")
	conn.Send(mget)
	redistest.Eventually(t, "a TRYAGAIN", func() bool { return strings.Contains(from.Do("INFO", "errorstats"), "TRYAGAIN") })
	conn.Send("SET {pair}b later")
	time.Sleep(50 * time.Millisecond) // in which it would run
	migration.Finish()
	wantReplies(t, []string{conn.Reply(), conn.Reply()}, want, redistest.OK)
}

func TestAWideMGETGetsOneShardsError(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 3)
	for _, server := range cluster {
		server.Do("ACL", "SETUSER", "app", "on", ">secret", "+@all", "~k*", "~missing")
	}
	h := startHeatsink(t, cluster[0].URL(), allCold+"\nredis: {timeout: 1s}")
	conn := h.dial()
	mget, _ := wideMGET(conn)
	app := h.dial()
	app.Want("AUTH app secret", redistest.OK)
	app.WantError(mget, "NOPERM")

	cluster[1].Kill()
	conn.WantError(mget, resp.Refused)
	conn.Want("PING", "+PONG\r\n")
}

func TestAWideMGETStillMeetsTheRulesAndTheDetector(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 3)
	h := startHeatsink(t, cluster[0].URL(), "hotkey: {threshold: 1000, bandwidth: 1mb}\nrules: [{match: capped, limit: {rate: 1}}]")
	conn := h.dial()
	mget, _ := wideMGET(conn)
	redistest.Eventually(t, "the limit to apply", func() bool {
		return resp.IsError([]byte(conn.Pipeline(mget + " capped")[0]))
	})

	conn.Do("SET", "large", strings.Repeat("v", 500<<10))
	for sent := 0; !h.hotKey("large").Hot; sent++ {
		if sent == 200 {
			t.Fatal("a large value hasn't turned hot by its bandwidth")
		}
		conn.Pipeline(mget + " large")
	}
	fetched := cluster.Home("large").Calls("pttl")
	redistest.Eventually(t, "the hot key's part to be checked", func() bool {
		conn.Pipeline(mget + " large")
		return cluster.Home("large").Calls("pttl") > fetched
	})
}
