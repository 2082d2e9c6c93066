package doctor

import (
	"net"
	"strings"
	"testing"

	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/test/redistest"
)

const fromReplicas = `rules: [{match: "feed:*", read_from: replicas, max_stale: 1s}]`

func TestAShardNeedsAReplicaThatHeatsinkCanCheck(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t, "--repl-diskless-sync-delay", "0")
	url := asHeatsink(redis.Addr)
	examine(t, fromReplicas, url).finds("FAIL credentials: refuses").mend(redis)
	examine(t, fromReplicas, url).finds("FAIL replicas: no replica is connected")

	first := redis.StartReplica()
	redistest.Eventually(t, "the primary to see it online", func() bool { return strings.Contains(redis.Info("slave0"), "state=online") })
	examine(t, fromReplicas, url).finds("FAIL replicas: " + first.Addr + ": it refuses the password").mend(first)
	examine(t, fromReplicas, url).finds().says("1 replica can take reads")
	for _, node := range []*redistest.Server{redis, first} {
		do(t, node, "ACL SETUSER heatsink -info")
		examine(t, fromReplicas+"\npacing: {shard_cpu: off}", url).finds("FAIL replicas: " + node.Addr + ": to measure").mend(node)
	}

	// The test plays a second replica, so that it can announce any address.
	announced := func(addr string) outcome {
		redistest.Eventually(t, "the last one to be gone", func() bool { return redis.Info("connected_slaves") == "1" })
		_, port, _ := net.SplitHostPort(addr)
		link := redistest.Dial(t, redis.Addr)
		link.Want("REPLCONF listening-port "+port, redistest.OK)
		link.Send("PSYNC " + redis.Info("master_replid") + " " + redis.Info("repl_backlog_first_byte_offset"))
		redistest.Eventually(t, "it to be online", func() bool { return strings.Contains(redis.Info("slave1"), port+",state=online") })
		defer link.Close()
		return examine(t, fromReplicas, redis.URL())
	}
	announced(redistest.FreeAddr(t)).finds("warn replicas: can't be reached").says("replica-announce-ip")
	other := redistest.Start(t)
	announced(other.Addr).finds("warn replicas: isn't a replica of the primary")
	_, nobody, _ := net.SplitHostPort(redistest.FreeAddr(t))
	do(t, other, "REPLICAOF 127.0.0.1 "+nobody)
	do(t, other, "CONFIG SET replica-serve-stale-data no")
	announced(other.Addr).finds("warn replicas: its link to its primary is down")
}

func TestAReplicaThatIsStillCopyingIsNotOnline(t *testing.T) {
	t.Parallel()
	const info = "# Replication\r\nslave0:ip=::1,port=1,state=online,offset=7,lag=0\r\nslave1:ip=127.0.0.1,port=2,state=wait_bgsave,offset=0,lag=0\r\n"
	online, syncing := readReplicas(elements(resp.Frame(info))[0])
	if len(online) != 1 || online[0].Addr != "[::1]:1" || len(syncing) != 1 {
		t.Errorf("got %v and %v", online, syncing)
	}
}
