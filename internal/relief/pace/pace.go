// Package pace says how long a hot key's commands should wait, so that more of them share a round trip. It only
// tells the time: the waiting is in package relief, and the sharing in packages reads and merge.
//
// An arrival is what one read of a client's socket brought, if that was all on hot keys. Unpaced, it is a round trip.
//
//  1. Round trips leave on a beat, and the gap between beats is 0 while the shard is under pacing.shard_cpu,
//     or is over it for other reasons. See controller.go.
//  2. A key's commands don't wait where that gathers nothing. See gate.go.
package pace

import (
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/upstream"
)

// Pacer watches the shards that have hot keys.
type Pacer struct {
	redis   *upstream.Redis
	phase   time.Duration // of the beat, which mustn't be the whole fleet's
	shards  atomic.Pointer[map[*upstream.Shard]*Shard]
	known   []*upstream.Shard
	reading sync.WaitGroup
}

// Shard is the pacing of one primary.
type Shard struct {
	arrivals atomic.Uint64                // since the last tick
	latest   atomic.Pointer[command.Spec] // of an arrival
	gap      atomic.Int64
	maxWait  atomic.Int64
	waits    recentWaits

	mu         sync.Mutex
	controller controller
	baseline   baseline
	last       *reading        // nil if the shard hasn't been watched since
	hot        map[string]bool // the commands that have been latest, while it has been watched
	asking     bool
}

// New returns a Pacer. The caller must Tick it ten times a second, from one goroutine, and Close it.
func New(redis *upstream.Redis) *Pacer {
	p := &Pacer{redis: redis, phase: rand.N(time.Hour)}
	p.followTopology()
	return p
}

// Close follows the last Tick.
func (p *Pacer) Close() { p.reading.Wait() }

// Owner returns the shard that has a slot, or nil if that has only just joined.
func (p *Pacer) Owner(keySlot int) *Shard { return (*p.shards.Load())[p.redis.Owner(keySlot)] }

// Wait returns the longest gap that any key on a shard has just been held to.
func (p *Pacer) Wait(addr string) time.Duration {
	for shard, s := range *p.shards.Load() {
		if shard.Addr == addr {
			return s.waits.longest(mono.Now())
		}
	}
	return 0
}

// Count notes an arrival, and one of its commands.
func (s *Shard) Count(spec *command.Spec) {
	if s.latest.Load() != spec { // spare the cache line
		s.latest.Store(spec)
	}
	s.arrivals.Add(1)
}

// Tick starts the readings that are due.
func (p *Pacer) Tick(settings config.Pacing) {
	p.followTopology()
	now := mono.Now()
	for shard, s := range *p.shards.Load() {
		due := s.tick(now, shard, settings)
		if due {
			p.reading.Go(func() { s.adjust(p.read(shard), settings) })
		}
	}
}

func (p *Pacer) followTopology() {
	current := p.redis.Shards()
	if slices.Equal(current, p.known) {
		return
	}
	shards := map[*upstream.Shard]*Shard{}
	for _, shard := range current {
		shards[shard] = &Shard{hot: map[string]bool{}}
		if slices.Contains(p.known, shard) {
			shards[shard] = (*p.shards.Load())[shard]
		}
	}
	p.known = current
	p.shards.Store(&shards)
}

func (s *Shard) tick(now mono.Time, shard *upstream.Shard, settings config.Pacing) (due bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.baseline.follow(now, shard)
	watching := s.controller.tick(now, s.arrivals.Swap(0), settings)
	s.maxWait.Store(int64(settings.MaxWait))
	s.gap.Store(int64(s.controller.gap))
	if !watching {
		s.last = nil
		clear(s.hot)
		return false
	}
	name := s.latest.Load().Name
	s.hot[name] = true
	s.hot[name+"_ro"] = true // which is how a script's calls are shared
	if s.asking {
		return false
	}
	s.asking = s.controller.claimReading(now, rand.Float64())
	return s.asking
}

func (p *Pacer) read(shard *upstream.Shard) *reading {
	usage := p.redis.Usage(shard)
	return &reading{at: mono.Now(), sent: shard.Commands(), latency: shard.Latency(), usage: usage}
}

func (s *Shard) adjust(now *reading, settings config.Pacing) {
	s.mu.Lock()
	defer s.mu.Unlock()
	last := s.last
	s.last = now
	s.asking = false

	var l load
	var ok bool
	switch {
	case last == nil:
	case last.usage.CPU > 0 && now.usage.CPU > 0:
		l, ok = loadByCPU(last, now, maps.Keys(s.hot))
	default:
		l, ok = loadByLatency(last, now, s.baseline.usual)
	}
	if ok {
		s.controller.adjust(l, settings)
		s.gap.Store(int64(s.controller.gap))
	}
}
