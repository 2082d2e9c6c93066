package cache

import (
	"math"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

const (
	// The store is cut into shards of at least this size, each with its own lock.
	minShardBytes = 16 << 20
	maxShards     = 16
	// placeSize is about what an entry's place in the LRU takes.
	placeSize = 128
	// touchEvery is how far out of date a busy entry's place in the LRU may be.
	touchEvery = 100 * time.Millisecond
)

// entryID names a command of one identity on one key. Commands whose hashes
// collide merely displace one another.
type entryID[C comparable, M any] struct {
	key     *Key[C, M]
	client  C
	command uint64
}

// store is an LRU bounded by bytes.
type store[C comparable, M any] struct {
	shards     []storeShard[C, M]
	shardBytes atomic.Int64
}

type storeShard[C comparable, M any] struct {
	mu        sync.Mutex
	lru       *simplelru.LRU[entryID[C, M], *Entry[C, M]]
	bytes     int
	evictions uint64
}

func newStore[C comparable, M any](size int) *store[C, M] {
	count := min(max(size/minShardBytes, 1), maxShards)
	s := &store[C, M]{shards: make([]storeShard[C, M], count)}
	for i := range s.shards {
		shard := &s.shards[i]
		// The library bounds the number of entries, but we bound their bytes, so its limit is out of
		// reach. It fails only for a limit below 1.
		shard.lru, _ = simplelru.NewLRU(math.MaxInt, func(id entryID[C, M], e *Entry[C, M]) {
			shard.bytes -= e.size
			id.key.recent.CompareAndSwap(e, nil)
		})
	}
	return s
}

// resize takes effect as replies are stored.
func (s *store[C, M]) resize(size int) { s.shardBytes.Store(int64(size / len(s.shards))) }

func (s *store[C, M]) shard(id entryID[C, M]) *storeShard[C, M] {
	return &s.shards[id.command%uint64(len(s.shards))]
}

// touch returns an entry or nil, and makes it the most recently used, both here and of its key.
func (s *store[C, M]) touch(id entryID[C, M], now time.Duration) *Entry[C, M] {
	shard := s.shard(id)
	shard.mu.Lock()
	defer shard.mu.Unlock()
	e, found := shard.lru.Get(id)
	if found {
		e.touchedAt.Store(int64(now))
		id.key.recent.Store(e)
	}
	return e
}

// fits reports whether a reply is small enough to leave room for others.
func (s *store[C, M]) fits(size int) bool { return size <= int(s.shardBytes.Load())/2 }

// put stores e, or stores it again at a new size, unless a later fetch has its place.
func (s *store[C, M]) put(e *Entry[C, M], replySize int) {
	shard := s.shard(e.id)
	shard.mu.Lock()
	defer shard.mu.Unlock()
	if current, ok := shard.lru.Peek(e.id); ok && current.sentAt > e.sentAt {
		return
	}
	shard.lru.Remove(e.id) // a plain replacement wouldn't run the evict hook
	e.size = int(unsafe.Sizeof(*e)) + placeSize + len(e.command) + replySize
	shard.lru.Add(e.id, e)
	e.id.key.recent.Store(nil) // it is no longer the most recent of its key
	shard.bytes += e.size
	for shard.bytes > int(s.shardBytes.Load()) {
		shard.lru.RemoveOldest()
		shard.evictions++
	}
}

// drop removes e, or an earlier fetch of the same command.
func (s *store[C, M]) drop(e *Entry[C, M]) {
	shard := s.shard(e.id)
	shard.mu.Lock()
	defer shard.mu.Unlock()
	if current, ok := shard.lru.Peek(e.id); ok && current.sentAt <= e.sentAt {
		shard.lru.Remove(e.id)
	}
}

// sweep frees the least recently used entries that were fetched before cutoff.
func (s *store[C, M]) sweep(cutoff time.Duration) {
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

func (s *store[C, M]) stats() (stats Stats) {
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
