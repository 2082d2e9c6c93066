package upstream

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// errSeveralSeeds refuses servers that have nothing to do with one another. Sidecars would each keep to the first that answered.
var errSeveralSeeds = errors.New("redis.url lists several servers")

// seedPatience bounds how long a seed that is away holds up the start.
const seedPatience = 500 * time.Millisecond

func notInCluster(server *Shard) error {
	return fmt.Errorf("%w, but %s isn't in a Cluster: list only the primary, or set redis.sentinel", errSeveralSeeds, server.Addr)
}

// checkSeeds is for the start, once a seed has described a Cluster. It passes over those that don't answer, or know of no slots.
func (r *Redis) checkSeeds() error {
	ctx, cancel := context.WithTimeout(r.ctx, seedPatience)
	defer cancel()
	nodes := make([][]string, len(r.seeds))
	failures := make([]error, len(r.seeds))
	var asking sync.WaitGroup
	for i, seed := range r.seeds {
		asking.Go(func() { nodes[i], failures[i] = r.nodesKnownTo(ctx, seed) })
	}
	asking.Wait()

	first := slices.IndexFunc(nodes, func(ids []string) bool { return ids != nil })
	for i, seed := range r.seeds {
		switch {
		case failures[i] != nil && meaningOf(failures[i]) == notCluster:
			return notInCluster(seed)
		case nodes[i] != nil && !slices.ContainsFunc(nodes[i], func(id string) bool { return slices.Contains(nodes[first], id) }):
			return fmt.Errorf("%w, but %s and %s are in different Clusters", errSeveralSeeds, r.seeds[first].Addr, seed.Addr)
		}
	}
	return nil
}

func (r *Redis) nodesKnownTo(ctx context.Context, seed *Shard) (ids []string, err error) {
	client := redis.NewClient(r.clientOptions(seed, 0))
	defer client.Close()
	stop := context.AfterFunc(ctx, func() { client.Close() })
	defer stop()
	ranges, err := client.ClusterSlots(ctx).Result() //nolint:staticcheck // CLUSTER SHARDS needs Redis 7
	for _, owned := range ranges {
		for _, node := range owned.Nodes {
			ids = append(ids, node.ID)
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids), err
}
