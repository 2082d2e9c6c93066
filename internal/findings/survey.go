package findings

import (
	"context"
	"math/rand/v2"
	"strconv"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/heatsink/heatsink/internal/upstream"
)

const (
	// surveyEvery is long, since every sidecar asks every shard.
	surveyEvery = 10 * time.Minute
	surveyLimit = time.Second
	keysPicked  = 200
	// recheckAfter is long enough for Redis to have counted every client's buffers again.
	recheckAfter = 2 * time.Second
)

// Survey finds what each shard of a Cluster holds. It isn't safe for concurrent use.
type Survey struct {
	due    time.Time
	latest map[string]*Storage
}

// Storage returns the last survey by shard, after making another if that is due. It lacks a
// shard that didn't answer, or doesn't let heatsink's user run INFO and DBSIZE.
func (s *Survey) Storage(ctx context.Context, cluster *upstream.Redis) map[string]*Storage {
	if time.Now().Before(s.due) || len(cluster.Shards()) == 1 {
		return s.latest
	}
	previous := s.latest
	s.due, s.latest = time.Now().Add(surveyEvery*3/4+rand.N(surveyEvery/2)), map[string]*Storage{}
	ctx, cancel := context.WithTimeout(ctx, surveyLimit)
	defer cancel()

	var mu sync.Mutex
	var shards []*redis.Client
	var bytes []float64
	_ = cluster.EachShard(ctx, 0, func(ctx context.Context, shard *redis.Client) error {
		memory, keys := shard.InfoMap(ctx, "memory"), shard.DBSize(ctx)
		used, err := datasetBytes(memory.Item("Memory", "used_memory_dataset"))
		if mu.Lock(); err == nil && keys.Err() == nil {
			shards, bytes = append(shards, shard), append(bytes, used)
			s.latest[shard.Options().Addr] = &Storage{Bytes: used, Keys: float64(keys.Val())}
		}
		mu.Unlock()
		return nil
	})
	for i, shard := range shards {
		if !lopsidedAt(bytes, i) {
			continue
		}
		storage, earlier := s.latest[shard.Options().Addr], previous[shard.Options().Addr]
		storage.lopsided, storage.Picked = true, pickKeys(ctx, shard)
		// For a moment, Redis counts a client's newly grown buffer as data.
		if !storage.explained() && (earlier == nil || !earlier.lopsided) {
			storage.doubted, s.due = true, time.Now().Add(recheckAfter)
		}
	}
	return s.latest
}

// datasetBytes reads used_memory_dataset. Redis subtracts an estimate of its overhead, unsigned,
// so on a shard that holds little the figure can wrap below zero.
func datasetBytes(figure string) (float64, error) {
	used, err := strconv.ParseUint(figure, 10, 64)
	return float64(max(int64(used), 0)), err
}

// pickKeys leaves out any that it fails to size.
func pickKeys(ctx context.Context, shard *redis.Client) (picked []Stored) {
	pipe := shard.Pipeline()
	names, sizes := make([]*redis.StringCmd, keysPicked), make([]*redis.IntCmd, keysPicked)
	for i := range names {
		names[i] = pipe.RandomKey(ctx)
	}
	if _, err := pipe.Exec(ctx); err != nil {
		return nil
	}
	for i, name := range names {
		sizes[i] = pipe.MemoryUsage(ctx, name.Val())
	}
	_, _ = pipe.Exec(ctx)
	for i, size := range sizes {
		if size.Err() == nil {
			picked = append(picked, Stored{names[i].Val(), int(size.Val())})
		}
	}
	return picked
}
