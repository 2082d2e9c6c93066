package analyze

import (
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/hotkey"
	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/operator/capture"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/relief/findings"
)

const (
	// A silence takes at most maxTicks, and after longestWait every key has cooled.
	maxTicks    = 16
	longestWait = time.Minute
	// A client's commands that are closer than pipelineGap can't have had a round trip between them.
	pipelineGap = 20 * time.Microsecond
	// maxReplies bounds the cached replies of all keys, and maxOpen the transactions followed.
	maxReplies = 1 << 17
	maxOpen    = 1 << 14
)

// Absorbed is what one sidecar could keep from Redis. Shares are of all key uses.
type Absorbed struct {
	// Reads would find their reply in the cache. Exact ones are saved only as far as they meet.
	Reads     int     `json:"reads"`
	ReadShare float64 `json:"read_share"`
	// Increments are those of hot keys. How many are saved depends on whether they are merged or deferred.
	Increments     int     `json:"increments"`
	IncrementShare float64 `json:"increment_share"`
	// Others are the rest that could merge: other writes, TTL and EXISTS, reads in a transaction, and what
	// a counting script runs.
	Others     int     `json:"others"`
	OtherShare float64 `json:"other_share"`
}

func (a *Absorbed) add(more Absorbed) {
	a.Increments += more.Increments
	a.Others += more.Others
}

// transaction is a client's, from its WATCH or MULTI. It merges whole or not at all.
type transaction struct {
	begun, spoilt bool
	merging       Absorbed
}

// replies has when each different read of a hot key last reached Redis.
type replies struct {
	timing
	fetched  map[uint64]mono.Time
	repeated uint64 // a hash of the latest write that merges only with identical ones
}

// sidecar is the real detector on a simulated clock, with a model of the cache.
type sidecar struct {
	detector      *hotkey.Detector[replies]
	maxAge        time.Duration
	now, nextTick mono.Time
	cached        int
	open          map[uint64]transaction // by a hash of the client
	client        uint64                 // of the current command
	callMerges    bool                   // the latest command that wasn't in a script merges
	pipelined     bool                   // the current command came together with the same client's last
	lastAt        mono.Time
	saved         Absorbed
	timed         Saved
}

func newSidecar(settings *config.Config) *sidecar {
	s := &sidecar{maxAge: settings.Cache.MaxAge, now: mono.Now(), open: map[uint64]transaction{}}
	s.nextTick = s.now.Add(hotkey.TickInterval)
	s.detector = hotkey.New(hotkey.Options[replies]{
		Settings: settings.Detection(), Now: func() time.Duration { return s.now.Elapsed() },
		Admit:   func(_ int, name string, _ func() bool) *replies { return &replies{timing: newTiming(settings, name)} },
		Release: func(r *replies) bool { s.void(r); return true },
	})
	return s
}

func (s *sidecar) wait(d time.Duration) {
	d = min(d, longestWait)
	until := s.now.Add(d)
	for s.nextTick <= until {
		s.now = s.nextTick
		s.detector.Tick()
		s.nextTick = s.now.Add(max(hotkey.TickInterval, d/maxTicks))
	}
	s.now = until
	s.nextTick = min(s.nextTick, until.Add(hotkey.TickInterval))
}

// begin is told of each command before its keys.
func (s *sidecar) begin(c *capture.Command, spec *command.Spec, keys int) {
	if spec.Is(command.WritesAll) {
		s.voidAll()
	}
	if c.InScript {
		return
	}
	s.callMerges = false
	client := xxhash.Sum64(c.Client)
	s.pipelined = client == s.client && s.now.Sub(s.lastAt) < pipelineGap
	s.client = client
	s.lastAt = s.now
	if len(s.open) >= maxOpen {
		clear(s.open) // most are clients that left without an EXEC
	}
	t := s.open[s.client]
	switch {
	case spec.Control == command.Multi:
		t.begun = true
		s.open[s.client] = t
	case spec.Control == command.Exec && !t.spoilt:
		s.saved.add(t.merging)
		delete(s.open, s.client)
	case spec.Control == command.Exec, spec.Control == command.Discard, spec.Control == command.Reset, spec.Control == command.Unwatch && !t.begun:
		delete(s.open, s.client)
	case spec.Control == command.Watch, t.begun && (keys != 1 || spec.Is(command.Lua)):
		t.spoilt = true
		s.open[s.client] = t
	}
}

// use takes the ith of a command's keys, and reports whether the detector is counting it.
func (s *sidecar) use(c *findings.Command, i, keys int) (counted bool) {
	writes := c.Spec.Is(command.Writes)
	var key *hotkey.Key[replies]
	if c.Script != nil { // which a sidecar never sees, though it hears of the writes
		key = s.detector.Find(c.DB, c.Key)
	} else {
		key = s.detector.Observe(c.DB, c.Key, writes, c.Size)
	}
	var hot *replies
	if key != nil && key.State() != nil {
		if writes {
			s.void(key.State())
		}
		if key.Hot() {
			hot = key.State()
		}
	}

	t := s.open[s.client]
	if hot != nil && c.Script == nil && !t.spoilt && foreseeable(c.Spec, i, keys) {
		s.foresee(hot.timing, c)
	}
	switch {
	case c.Script != nil:
		if s.callMerges {
			s.saved.Others++
		}
	case t.begun:
		merging := hot.merging(c)
		t.merging.add(merging)
		t.spoilt = t.spoilt || merging == Absorbed{}
		s.open[s.client] = t
	case hot == nil:
	case c.Spec.Is(command.CacheableByKey) || c.Spec.IsGet():
		s.read(hot, 0)
	case c.Spec.Relief(keys).Has(command.ByCache):
		s.read(hot, c.Hash())
	case i == 0 && (keys == 1 || c.Spec.Is(command.Lua)):
		merging := hot.merging(c)
		s.saved.add(merging)
		s.callMerges = merging != Absorbed{}
	}
	return key != nil
}

// merging counts a command if it could merge. r is nil for a key that isn't hot.
func (r *replies) merging(c *findings.Command) Absorbed {
	how := c.Spec.Merging(c.Args).How
	switch {
	case r == nil, how == command.NoMerge:
		return Absorbed{}
	case how.Increments():
		return Absorbed{Increments: 1}
	case how == command.Repeat:
		previous := r.repeated
		r.repeated = c.Hash()
		if r.repeated != previous {
			return Absorbed{}
		}
	}
	return Absorbed{Others: 1}
}

func (s *sidecar) read(r *replies, variant uint64) {
	at, known := r.fetched[variant]
	if known && s.now.Sub(at) < s.maxAge {
		s.saved.Reads++
		return
	}
	if !known {
		if s.cached >= maxReplies {
			s.voidAll()
		}
		s.cached++
	}
	if r.fetched == nil {
		r.fetched = map[uint64]mono.Time{}
	}
	r.fetched[variant] = s.now
}

func (s *sidecar) void(r *replies) {
	s.cached -= len(r.fetched)
	// A small map is worth reusing. A large one would keep its memory.
	const small = 8
	if len(r.fetched) > small {
		r.fetched = nil
	}
	clear(r.fetched)
}

func (s *sidecar) voidAll() {
	for key := range s.detector.Admitted() {
		s.void(key.State())
	}
}

func (s *sidecar) absorbed(keyUses int) Absorbed {
	a := s.saved
	all := float64(max(keyUses, 1))
	a.ReadShare = float64(a.Reads) / all
	a.IncrementShare = float64(a.Increments) / all
	a.OtherShare = float64(a.Others) / all
	return a
}
