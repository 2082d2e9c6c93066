package upstream

import (
	"context"
	"log/slog"
	"strings"
	"testing"

	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/slot"
	"github.com/heatsink/heatsink/internal/test/redistest"
)

// openByHand returns a Redis that refreshes only when the test says that its timer has fired.
func openByHand(t *testing.T, url string) *Redis {
	r, err := configure(t.Context(), config.Redis{URLs: []string{url}, Timeout: longEnough}, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	r.ctx, r.cancel = context.WithCancelCause(context.Background())
	r.layout.Store(&layout{unknown: resp.Refusal("starting"), shards: []*Shard{r.shardAt("tcp", r.seeds[0].Addr)}})
	_ = r.refresh()
	t.Cleanup(r.Close)
	return r
}

func sharedPool(t *testing.T, r *Redis, identity Identity) *Pool {
	pool, err := r.join(identity)
	if err != nil {
		t.Fatal(err)
	}
	return pool
}

func asReplica(t *testing.T) []string {
	_, port, _ := strings.Cut(redistest.FreeAddr(t), ":")
	return []string{"REPLICAOF", "127.0.0.1", port}
}

func TestAReaderLeavesADemotedServerEvenIfHeatsinkHasNoPassword(t *testing.T) {
	t.Parallel()
	old, next := redistest.Start(t, "--requirepass", "pw"), redistest.Start(t, "--requirepass", "pw")
	front := old.StartFront(nil)
	r := openByHand(t, front.URL())
	pool := sharedPool(t, r, Identity{Credentials: Credentials{Password: "pw", Given: true}})
	read := func() string { return string(pool.Do(slot.None, "GET", "k").Frame) }
	read()

	front.LeadTo(next)
	redistest.Dial(t, front.Addr).Pipeline("AUTH pw", "SET k new")
	redistest.Dial(t, old.Addr).Pipeline("AUTH pw", strings.Join(asReplica(t), " "))
	if got := read(); got != redistest.Nil {
		t.Fatalf("the old connection gives %q", got)
	}
	_ = r.refresh()
	if got := read(); got != redistest.Bulk("new") {
		t.Errorf("got %q after a refresh", got)
	}
}

func TestATrackingConnectionThatIsLeftBehindIsNoticed(t *testing.T) {
	t.Parallel()
	old, next := redistest.Start(t), redistest.Start(t)
	front := old.StartFront(nil)
	r := openByHand(t, front.URL())
	shard := r.AnyShard()
	pong := NewAwait()
	r.Watch(shard, 0, unwatched{}).Send(&Request{Frame: pingFrame, To: pong})
	<-pong

	front.LeadTo(next)
	old.Do(asReplica(t)...)
	sharedPool(t, r, Identity{}).Do(slot.None, "SET", "k", "1") // which is new, and so meets no error
	_ = r.refresh()
	if !shard.Gone() {
		t.Error("reads are still checked against the replica")
	}
}

func TestAReplicaThatIsMeantIsKept(t *testing.T) {
	t.Parallel()
	primary, replica := redistest.Start(t), redistest.Start(t)
	replica.Do(asReplica(t)...)
	for name, behind := range map[string][]*redistest.Server{"alone": {replica}, "beside its primary": {primary, replica}} {
		front := replica.StartFront(nil)
		r := openByHand(t, front.URL())
		shard := r.AnyShard()
		pool := sharedPool(t, r, Identity{})
		want := redistest.Dial(t, front.Addr).Do("SET", "k", "1")
		pool.Do(slot.None, "PING")
		front.LeadTo(behind...)

		const refreshes = 200
		for range refreshes {
			if got := string(pool.Do(slot.None, "SET", "k", "1").Frame); got != want {
				t.Fatalf("%s: got %q, want %q", name, got, want)
			}
			_ = r.refresh()
		}
		if shard.Gone() || front.Accepted() >= refreshes {
			t.Errorf("%s: left is %v, after %d connections", name, shard.Gone(), front.Accepted())
		}
	}
}

func TestAScriptThatSaysREADONLYOrMOVEDCostsNoConnection(t *testing.T) {
	t.Parallel()
	front := redistest.Start(t).StartFront(nil)
	r := openByHand(t, front.URL())
	shard := r.AnyShard()
	pool := sharedPool(t, r, Identity{})
	pool.Do(slot.None, "PING")
	before := front.Accepted()
	for _, text := range []string{"READONLY You can't write against a read only replica.", "MOVED 1 127.0.0.1:1"} {
		reply := pool.Do(slot.None, "EVAL", "return redis.error_reply(ARGV[1])", "0", text)
		if !resp.HasError(reply.Frame, text) {
			t.Errorf("got %q", reply.Frame)
		}
		_ = r.refresh()
	}
	if shard.Gone() || r.Cluster() || front.Accepted() != before {
		t.Errorf("left is %v, after %d new connections", shard.Gone(), front.Accepted()-before)
	}
}
