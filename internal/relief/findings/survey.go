package findings

import (
	"context"
	"math"
	"math/rand/v2"
	"strconv"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/heatsink/heatsink/internal/redis/upstream"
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
// shard that didn't answer, or doesn't let heatsink's user run INFO.
func (s *Survey) Storage(ctx context.Context, cluster *upstream.Redis) map[string]*Storage {
	if time.Now().Before(s.due) || len(cluster.Shards()) == 1 {
		return s.latest
	}
	previous := s.latest
	s.due = time.Now().Add(surveyEvery*3/4 + rand.N(surveyEvery/2))
	s.latest = map[string]*Storage{}
	ctx, cancel := context.WithTimeout(ctx, surveyLimit)
	defer cancel()

	var mu sync.Mutex
	var shards []surveyed
	var bytes []float64
	_ = cluster.EachShard(ctx, 0, func(ctx context.Context, client *redis.Client) error {
		shard, err := surveyShard(ctx, client)
		if err != nil {
			return err
		}
		mu.Lock()
		defer mu.Unlock()
		shards = append(shards, shard)
		bytes = append(bytes, shard.storage.Bytes)
		s.latest[shard.addr] = shard.storage
		return nil
	})
	for i, shard := range shards {
		if !lopsidedAt(bytes, i) {
			continue
		}
		storage := shard.storage
		storage.lopsided = true
		storage.Picked = shard.pick(ctx, cluster)
		earlier := previous[shard.addr]
		// For a moment, Redis counts a client's newly grown buffer as data.
		if !storage.explained() && (earlier == nil || !earlier.lopsided) {
			storage.doubted = true
			s.due = time.Now().Add(recheckAfter)
		}
	}
	return s.latest
}

// surveyed is a shard that has answered.
type surveyed struct {
	addr    string
	storage *Storage
	keys    map[int]int64 // by database
}

func surveyShard(ctx context.Context, client *redis.Client) (surveyed, error) {
	used, err := datasetBytes(client.InfoMap(ctx, "memory").Item("Memory", "used_memory_dataset"))
	if err != nil {
		return surveyed{}, err
	}
	keys, err := upstream.Keyspace(ctx, client)
	if err != nil {
		return surveyed{}, err
	}
	storage := &Storage{Bytes: used}
	for _, count := range keys {
		storage.Keys += float64(count)
	}
	return surveyed{addr: client.Options().Addr, storage: storage, keys: keys}, nil
}

// pick sizes about keysPicked random keys. Each database gives its share, so that every
// key picked stands for as many as any other.
func (s surveyed) pick(ctx context.Context, cluster *upstream.Redis) (picked []Stored) {
	for db, count := range s.keys {
		share := int(math.Round(keysPicked * float64(count) / s.storage.Keys))
		_ = cluster.EachShard(ctx, db, func(ctx context.Context, client *redis.Client) error {
			if client.Options().Addr == s.addr {
				picked = append(picked, pickKeys(ctx, client, share)...)
			}
			return nil
		})
	}
	return picked
}

// datasetBytes reads used_memory_dataset. Redis subtracts an estimate of its overhead, unsigned,
// so on a shard that holds little the figure can wrap below zero.
func datasetBytes(figure string) (float64, error) {
	used, err := strconv.ParseUint(figure, 10, 64)
	return float64(max(int64(used), 0)), err
}

// pickKeys leaves out any that it fails to size.
func pickKeys(ctx context.Context, shard *redis.Client, n int) (picked []Stored) {
	pipe := shard.Pipeline()
	names := make([]*redis.StringCmd, n)
	sizes := make([]*redis.IntCmd, n)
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
