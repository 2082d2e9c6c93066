package cache

import (
	"math"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/redis/upstream"
	"github.com/heatsink/heatsink/internal/report"
)

const (
	// The store is cut into shards of at least this size, each with its own lock.
	minShardBytes = 16 << 20
	maxShards     = 16
	// entryOverhead is about what an entry and its place in the LRU take.
	entryOverhead = 320
)

// entryID names a command of one identity on one key. Commands whose hashes
// collide merely displace one another.
type entryID struct {
	key     *Key
	pool    *upstream.Pool
	command uint64
}

// store is an LRU bounded by bytes.
type store struct {
	shards     []storeShard
	shardBytes atomic.Int64
}

type storeShard struct {
	mu        sync.Mutex
	lru       *simplelru.LRU[entryID, *entry]
	bytes     int
	evictions uint64
}

func newStore(size int) *store {
	count := min(max(size/minShardBytes, 1), maxShards)
	s := &store{shards: make([]storeShard, count)}
	for i := range s.shards {
		shard := &s.shards[i]
		// The library counts entries, so it gets no limit; and a positive one can't fail.
		shard.lru, _ = simplelru.NewLRU(math.MaxInt, func(_ entryID, e *entry) { shard.bytes -= e.size })
	}
	return s
}

// resize takes effect as replies are stored.
func (s *store) resize(size int) { s.shardBytes.Store(int64(size / len(s.shards))) }

func (s *store) shard(id entryID) *storeShard { return &s.shards[id.command%uint64(len(s.shards))] }

func (s *store) get(id entryID) *entry {
	shard := s.shard(id)
	shard.mu.Lock()
	defer shard.mu.Unlock()
	e, _ := shard.lru.Get(id)
	return e
}

// fits reports whether a reply is small enough to leave room for others.
func (s *store) fits(size int) bool { return size <= int(s.shardBytes.Load())/2 }

// put stores e, or stores it again at a new size, unless a later fetch has its place.
func (s *store) put(e *entry, replySize int) {
	shard := s.shard(e.id)
	shard.mu.Lock()
	defer shard.mu.Unlock()
	if current, ok := shard.lru.Peek(e.id); ok && current.sentAt > e.sentAt {
		return
	}
	shard.lru.Remove(e.id) // a plain replacement wouldn't run the evict hook
	e.size = entryOverhead + len(e.request.Frame) + replySize
	shard.lru.Add(e.id, e)
	for shard.bytes += e.size; shard.bytes > int(s.shardBytes.Load()); shard.evictions++ {
		shard.lru.RemoveOldest()
	}
}

// drop removes e, or an earlier fetch of the same command.
func (s *store) drop(e *entry) {
	shard := s.shard(e.id)
	shard.mu.Lock()
	defer shard.mu.Unlock()
	if current, ok := shard.lru.Peek(e.id); ok && current.sentAt <= e.sentAt {
		shard.lru.Remove(e.id)
	}
}

// sweep frees the least recently used entries that were fetched before cutoff.
func (s *store) sweep(cutoff mono.Time) {
	const most = 4096 // so that reads aren't held up for long
	for i := range s.shards {
		shard := &s.shards[i]
		shard.mu.Lock()
		for range most {
			if _, e, ok := shard.lru.GetOldest(); !ok || e.sentAt >= cutoff {
				break
			}
			shard.lru.RemoveOldest()
		}
		shard.mu.Unlock()
	}
}

func (s *store) stats() (stats report.Cache) {
	for i := range s.shards {
		shard := &s.shards[i]
		shard.mu.Lock()
		stats.Entries += shard.lru.Len()
		stats.Bytes += shard.bytes
		stats.Evictions += shard.evictions
		shard.mu.Unlock()
	}
	return stats
}
