package upstream

import (
	"errors"
	"log/slog"
	"testing"
	"time"

	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/slot"
	"github.com/heatsink/heatsink/internal/test/redistest"
)

const (
	longEnough = 10 * time.Second
	// firstKey is on the first of two shards.
	firstKey = "b"
)

func custodyOn(t *testing.T, server *redistest.Server) *Custody {
	r, err := Open(config.Redis{URLs: []string{server.URL()}, Timeout: 2 * longEnough}, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(r.Close)
	return r.Custody(slot.Of([]byte(firstKey)))
}

func TestAShardWithNoReplicaIsNotWaitedFor(t *testing.T) {
	t.Parallel()
	server := redistest.StartCluster(t, 1)[0]
	if err := custodyOn(t, server).Confirm(longEnough); err != nil {
		t.Error(err)
	}
	if calls := server.Calls("wait") + server.Calls("eval"); calls > 0 {
		t.Errorf("%d commands were sent to wait", calls)
	}
}

func TestCustodyFollowsAMigrationAndEndsAtAFailover(t *testing.T) {
	t.Parallel()
	primaries, pairs := redistest.StartPairs(t, 2)
	from, to := pairs[0], pairs[1]
	custody := custodyOn(t, from.Primary)

	from.Primary.Do("CONFIG", "SET", "maxmemory", "1")
	if err := custody.Confirm(longEnough); err != nil {
		t.Errorf("on a full shard: %v", err)
	}
	from.Primary.Do("CONFIG", "SET", "maxmemory", "0")

	primaries.BeginMigration(firstKey, from.Primary, to.Primary)
	if err := custody.Confirm(longEnough); err != nil {
		t.Errorf("while the slot migrates: %v", err)
	}
	mend := to.DropLink()
	if err := custody.Confirm(50 * time.Millisecond); !errors.Is(err, ErrUnreplicated) {
		t.Errorf("while the slot migrates to a shard whose replica is cut off: %v", err)
	}
	mend()

	from.DropLink()
	outcome := custody.Confirming(longEnough)
	redistest.Eventually(t, "the wait to begin", func() bool { return from.Primary.Info("blocked_clients") == "1" })
	from.FailOver()
	if err := <-outcome; err == nil {
		t.Error("a wait that a failover cut short succeeded")
	}
	if err := custody.Confirm(longEnough); err == nil {
		t.Error("a new primary vouched for the old one")
	}
}

func TestOutsideAClusterAStepRunsOnlyOnThePrimaryThatItReliesOn(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	custody := custodyOn(t, server)
	own, step := custody.redis.AdminPool(0), &Request{Frame: resp.Frame("SET", firstKey, "1"), Slot: slot.None}
	if reply := custody.Run(own, step); resp.IsError(reply.Frame) {
		t.Fatalf("%s", reply.Frame)
	}
	server.Kill()
	redistest.Eventually(t, "the outage to be noticed", func() bool {
		own.Do(slot.None, "PING")
		return !custody.redis.AnyShard().Reachable()
	})
	server.Restart()
	redistest.Eventually(t, "the server to be back", func() bool { return !own.Do(slot.None, "PING").Failed })
	if reply := custody.Run(own, step); !reply.Failed || len(server.Keys()) > 0 {
		t.Errorf("the step gave %q on a server that has lost what it relies on", reply.Frame)
	}
}
