package upstream

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/auth"
	"github.com/redis/go-redis/v9/maintnotifications"
)

// control holds the go-redis clients: at most one for each database.
type control struct {
	mu      sync.Mutex
	clients map[controlKey]redis.UniversalClient
}

type controlKey struct {
	server *Shard // nil for a Cluster
	db     int
}

// Control returns a go-redis client with heatsink's own credentials. It resends
// after a lost reply, so it must carry only reads and idempotent writes.
func (r *Redis) Control(db int) redis.UniversalClient {
	l := r.layout.Load()
	key := controlKey{db: db}
	if !l.cluster {
		key.server = l.shards[0]
	}
	r.control.mu.Lock()
	defer r.control.mu.Unlock()
	if client := r.control.clients[key]; client != nil {
		return client
	}
	if l.cluster {
		r.control.clients[key] = r.newClusterClient(db)
	} else {
		r.control.clients[key] = r.newClient(l.shards[0], db)
	}
	return r.control.clients[key]
}

// Node returns a go-redis client for one node of a Cluster, with heatsink's own credentials. It never sends a command
// twice, and waits for as long as its context allows. The caller must close it.
func (r *Redis) Node(addr string) *redis.Client {
	options := r.clientOptions(&Shard{network: "tcp", Addr: addr}, 0)
	options.MaxRetries = -1
	options.ReadTimeout = -1
	return redis.NewClient(options)
}

// OwnCredentials are for a command such as MIGRATE, by which one node signs in to another.
func (r *Redis) OwnCredentials() Credentials { return r.own.credentials() }

// newClient returns a client whose connections last, and so must sign in again.
func (r *Redis) newClient(server *Shard, db int) *redis.Client {
	options := r.clientOptions(server, db)
	if r.own.rotates() {
		options.StreamingCredentialsProvider = r.own
	}
	return r.counted(redis.NewClient(options))
}

// Subscribe implements auth.StreamingCredentialsProvider. go-redis calls it for each new connection,
// which it signs in again between two commands. It closes one whose AUTH is refused, which is
// why a password is tried elsewhere first.
func (u *ownUser) Subscribe(connection auth.CredentialsListener) (auth.Credentials, auth.UnsubscribeFunc, error) {
	stop := u.follow(func(settled Credentials) {
		connection.OnNext(auth.NewBasicCredentials(settled.Username, settled.Password))
	})
	unsubscribe := func() error {
		stop()
		return nil
	}
	own := u.credentials()
	return auth.NewBasicCredentials(own.Username, own.Password), unsubscribe, nil
}

func (r *Redis) clientOptions(server *Shard, db int) *redis.Options {
	return &redis.Options{
		Network: server.network, Addr: server.Addr, DB: db, Protocol: 2, Dialer: r.dial,
		CredentialsProviderContext: func(context.Context) (username, password string, err error) {
			own := r.own.credentials()
			return own.Username, own.Password, nil
		},
		DialTimeout: r.timeout, ReadTimeout: r.timeout, ContextTimeoutEnabled: true,
		MaxRetries: 1, DialerRetries: 1, DisableIdentity: true,
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
	}
}

// newClusterClient has each node's client select db, since go-redis's options for a
// Cluster have no database. Valkey's Cluster can have several.
func (r *Redis) newClusterClient(db int) *redis.ClusterClient {
	return redis.NewClusterClient(&redis.ClusterOptions{
		// It routes by our layout, and asks for it again when it finds it wrong.
		ClusterSlots: func(context.Context) ([]redis.ClusterSlot, error) {
			r.refreshSoon()
			return r.layout.Load().ranges(), nil
		},
		NewClient: func(node *redis.Options) *redis.Client {
			// go-redis drops a loopback host from Addr.
			server := &Shard{network: "tcp", Addr: cmp.Or(node.NodeAddress, node.Addr)}
			return r.newClient(server, db)
		},
		ContextTimeoutEnabled: true, DisableRoutingPolicies: true,
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
	})
}

// layoutChanged closes the clients that Control would no longer return.
func (c *control) layoutChanged(next *layout) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for key, client := range c.clients {
		cluster, forCluster := client.(*redis.ClusterClient)
		switch {
		case forCluster && next.cluster:
			cluster.ReloadState(context.Background()) // doesn't wait
		case forCluster || next.cluster || key.server.Gone():
			_ = client.Close() // a fold that this cuts short is repeated
			delete(c.clients, key)
		}
	}
}

func (c *control) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, client := range c.clients {
		_ = client.Close() // nothing is left to do about a failure
	}
}

// EachShard calls visit for every primary, side by side.
func (r *Redis) EachShard(ctx context.Context, db int, visit func(context.Context, *redis.Client) error) error {
	switch client := r.Control(db).(type) {
	case *redis.ClusterClient:
		return client.ForEachMaster(ctx, visit)
	case *redis.Client:
		return visit(ctx, client)
	default:
		panic("upstream: unknown kind of client")
	}
}

// Databases returns the numbers of the databases that hold keys on any shard, in order.
// If some shards don't answer, it returns those of the rest with the error.
func (r *Redis) Databases(ctx context.Context) ([]int, error) {
	var mu sync.Mutex
	all := map[int]int64{}
	err := r.EachShard(ctx, 0, func(ctx context.Context, shard *redis.Client) error {
		keys, err := Keyspace(ctx, shard)
		mu.Lock()
		defer mu.Unlock()
		maps.Copy(all, keys)
		return err
	})
	return slices.Sorted(maps.Keys(all)), err
}

// Keyspace returns the number of keys in each database of a shard that holds any.
func Keyspace(ctx context.Context, shard *redis.Client) (map[int]int64, error) {
	info, err := shard.Info(ctx, "keyspace").Result()
	if err != nil {
		return nil, fmt.Errorf("listing databases with INFO: %w", err)
	}
	keys := map[int]int64{}
	for line := range strings.Lines(info) {
		var db int
		var count int64
		if _, err := fmt.Sscanf(line, "db%d:keys=%d", &db, &count); err == nil {
			keys[db] = count
		}
	}
	return keys, nil
}

// Scan calls visit, one call at a time, with each key that matches pattern on
// any shard. A key may come more than once.
func (r *Redis) Scan(ctx context.Context, db int, pattern string, visit func(key string) error) error {
	const batch = 1000
	var one sync.Mutex
	return r.EachShard(ctx, db, func(ctx context.Context, shard *redis.Client) error {
		one.Lock()
		defer one.Unlock()
		keys := shard.Scan(ctx, 0, pattern, batch).Iterator()
		for key := range keys.Vals(ctx) {
			if err := visit(key); err != nil {
				return err
			}
		}
		return keys.Err()
	})
}
