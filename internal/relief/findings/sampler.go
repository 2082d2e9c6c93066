// Package findings says why a shard is hot, and what to do about it.
//
// A Sampler keeps a fixed number of commands, picked at random from live traffic or a capture,
// and never a value. Diagnose then looks in them for each fault. A finding needs enough
// samples that chance can't explain it, so even traffic raises none.
package findings

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/internal/base/keyhash"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/slot"
	"github.com/heatsink/heatsink/internal/relief/forecast"
)

const (
	// Large is the least size of a value that NoteSize keeps.
	Large = 8 << 10
	// maxName is how much of a key is kept. A hash stands for the rest.
	maxName = 160
	// maxNoted bounds the keys whose size is kept, and those whose writes are followed.
	maxNoted = 4096
)

// Command is one key of one command. Nothing in it is kept past the call that takes it.
type Command struct {
	At   time.Time
	DB   int
	Key  []byte
	Spec *command.Spec
	Args [][]byte
	Size int // of the request, shared among its keys
	// User is an ACL user, and Host where the client runs. Either may be unknown.
	User, Host string
	// Client tells connections apart. Mixed is set if this one sent the command together with one for another key.
	Client        uint64
	Mixed         bool
	InTransaction bool
	// Pipelined is set if its client sent it without waiting for an earlier reply.
	Pipelined bool
	// Name is Key, if the caller holds that as a string anyway. It lets a long one be kept whole.
	Name string
	// Script is the row of the script that ran the command, or nil. Only a capture shows such commands.
	Script *command.Spec
	// Settings lets a key that is too long to keep be matched, while it is whole, with the rules that redact.
	Settings *config.Config
}

type keyID struct {
	db   int
	name string
}

func idOf(db int, key []byte) keyID {
	if len(key) > maxName {
		return keyID{db, fmt.Sprintf("%s#%016x", key[:maxName], xxhash.Sum64(key))}
	}
	return keyID{db, string(key)}
}

// Hash is the same for commands that have the same name and arguments.
func (c *Command) Hash() uint64 {
	hash := xxhash.Sum64String(c.Spec.Name)
	for _, arg := range c.Args[1:] {
		hash = 31*hash + xxhash.Sum64(arg)
	}
	return hash
}

type sample struct {
	keyID
	hash uint64
	// For a key that is cut short, Add keeps enough of its beginning to mask, and what the rules say of all of it.
	beginning string
	redaction config.Redaction
	// A diagnosis replaces name with one that is fit to show, and fills these.
	real  string // the name as it was
	glob  string // for a rule, if name is cut or redacted whole
	live  LiveKey
	since time.Time // from when its weight counts

	whole            string // the key, unless it is too long to keep
	at               time.Time
	spec             *command.Spec
	script           *command.Spec
	relief           command.Relief
	merging          command.Merging
	variant          uint64 // the same for commands that can go as one
	member           uint64 // a hash of the first that it names, or 0
	client           uint64
	mixed, pipelined bool
	together         bool // it is a script's, or names other keys too
	user, host       string
	weight           float64 // the commands that it stands for
	size, slot       int
}

// Sampler takes fixed memory, and is safe for concurrent use.
type Sampler struct {
	capacity int
	skipMask atomic.Uint32 // one command in skipMask+1 is sampled

	mu      sync.Mutex
	samples []sample       // oldest first
	sizes   map[uint64]int // by the key's hash, so that noting one allocates nothing
	sizedAt time.Time      // since when sizes have been kept
	writes  map[keyID]*burstTracker
}

// NewSampler returns a Sampler that keeps up to capacity commands, at about 400 bytes each.
func NewSampler(capacity int) *Sampler {
	return &Sampler{capacity: capacity, samples: make([]sample, 0, capacity), sizes: map[uint64]int{}, writes: map[keyID]*burstTracker{}}
}

// Wants decides whether to Add the next command. It takes no lock.
func (s *Sampler) Wants() bool { return rand.Uint32()&s.skipMask.Load() == 0 }

// Add keeps a command that Wants has picked.
func (s *Sampler) Add(c *Command) {
	// A sample is large enough to double the stack of a client's goroutine, so it is never copied there.
	draft := drafts.Get().(*[1]sample)
	defer drafts.Put(draft)
	clear(draft[:])
	kept := &draft[0]
	kept.weight = float64(s.skipMask.Load() + 1)
	kept.describe(c)

	s.mu.Lock()
	defer s.mu.Unlock()
	s.samples = append(s.samples, draft[:]...)
	if len(s.samples) >= s.capacity {
		s.thin()
	}
}

var drafts = sync.Pool{New: func() any { return new([1]sample) }}

// thin drops half of the samples, and takes half as many from now on. It needs the lock.
func (s *Sampler) thin() {
	s.skipMask.Store(2*s.skipMask.Load() + 1)
	s.samples = slices.DeleteFunc(s.samples, func(sample) bool { return rand.N(2) == 0 })
	for i := range s.samples {
		s.samples[i].weight *= 2
	}
}

// describe fills in a sample that has only its weight.
func (s *sample) describe(c *Command) {
	s.keyID = idOf(c.DB, c.Key)
	s.hash = keyhash.Of(c.DB, c.Key)
	s.slot = slot.Of(c.Key)
	s.at, s.size = c.At, c.Size
	s.spec, s.script = c.Spec, c.Script
	s.user, s.host, s.client = c.User, c.Host, c.Client
	s.mixed, s.pipelined = c.Mixed, c.Pipelined

	keys := len(c.Spec.Keys(nil, c.Args))
	// Nothing in a transaction is cached, salted or split, and a command with a cold key too has to reach Redis.
	if !c.InTransaction && keys == 1 {
		s.relief = c.Spec.Relief(keys)
	}
	s.together = keys > 1 || c.Script != nil || c.InTransaction
	s.merging = c.Spec.Merging(c.Args)
	s.variant = forecast.Variant(c.Spec, c.Args)
	s.noteLongKey(c.Key, c.Settings)
	s.whole = c.Name
	if !s.isCut() {
		s.whole = s.name
	}
	if member := c.Spec.FirstMember(c.Args); member != nil {
		s.member = xxhash.Sum64(member)
	}
}

// Forget drops the commands from before a moment, and samples more thickly if few are left.
func (s *Sampler) Forget(before time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.sizedAt.Before(before) { // a value that is still large is soon noted again
		clear(s.sizes)
		s.sizedAt = time.Now()
	}
	old, _ := slices.BinarySearchFunc(s.samples, before, func(kept sample, t time.Time) int { return kept.at.Compare(t) })
	s.samples = slices.Delete(s.samples, 0, old)
	if len(s.samples) < s.capacity/4 {
		s.skipMask.Store(s.skipMask.Load() / 2)
	}
}

// NoteSize is told of a key's value, as written or as read, if that is Large.
func (s *Sampler) NoteSize(db int, key []byte, size int) {
	locked := s.mu.TryLock()
	if !locked {
		return
	}
	defer s.mu.Unlock()
	hash := keyhash.Of(db, key)
	if _, known := s.sizes[hash]; !known && len(s.sizes) >= maxNoted {
		evictOne(s.sizes)
	}
	s.sizes[hash] = size
}

func evictOne[K comparable, V any](m map[K]V) {
	for id := range m {
		delete(m, id)
		return
	}
}
