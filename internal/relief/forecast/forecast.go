// Package forecast says what active mode would send for a hot key's commands, while they are really sent one by one.
// It serves observe mode, and the replay of a capture.
//
// Each mechanism is reduced to its timing: a batch gathers while the one before it is in flight, a cached reply lasts
// until it is due or the key is written, and deferred increments cost a fold for each interval. It knows nothing of
// writes that come by another way, of rights, or of who listens for keyspace events.
package forecast

import (
	"sync"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/relief/counter"
)

const (
	// gathering is about how long a batch stays open with none ahead of it: while its client's pipeline is routed, and
	// the other clients that are ready get their turn.
	gathering = 30 * time.Microsecond
	// maxKinds bounds the batches that are followed for a key, and maxReplies its cached replies.
	maxKinds, maxReplies = 8, 256
	// settled is how long a key must go unwritten for its different reads to share a check.
	settled = 100 * time.Millisecond
)

// Command is one of a client's, on the key.
type Command struct {
	Spec    *command.Spec
	Args    [][]byte
	Merging command.Merging
	Client  uint64
	// Overlaps is set if the client sent it without waiting for an earlier reply.
	Overlaps      bool
	InTransaction bool
	// Shares is set for a call of a script that may share a reply, and has lately written nothing.
	Shares bool
}

// Key is the forecast for one key. It is safe for concurrent use.
type Key struct {
	settings *config.Config
	policy   config.Policy

	mu        sync.Mutex
	batches   [maxKinds]batch
	fetched   map[uint64]mono.Time // when each different read last reached Redis
	writtenAt mono.Time
	deferral  deferral
}

// New returns the forecast for a key under a policy, as if that were active.
func New(settings *config.Config, policy config.Policy) *Key {
	return &Key{settings: settings, policy: policy}
}

// Cost returns how many commands Redis would run because of one, given how long it takes to answer.
func (k *Key) Cost(c *Command, now mono.Time, roundTrip time.Duration) int {
	k.mu.Lock()
	defer k.mu.Unlock()
	upkeep := 0
	if k.policy.Increments == config.IncrementsDeferred {
		var deferred bool
		upkeep, deferred = k.deferral.take(c, now, k.settings.Buffer.Interval)
		if deferred {
			return upkeep
		}
	}
	if c.Spec.Is(command.Writes) && !k.keepsCache(c) {
		k.writtenAt = now
	}
	kind, merges := k.kindOf(c, now)
	switch {
	case k.cached(c, now):
		return upkeep
	case !merges:
		return upkeep + c.Spec.Cost()
	}
	members := k.join(kind, c, now, roundTrip)
	if members <= c.Spec.MergedCommands() { // until then, merging them would cost more
		return upkeep + c.Spec.Cost()
	}
	return upkeep
}

// keepsCache reports whether a write only slides an expiry, under a rule whose replies outlast that.
func (k *Key) keepsCache(c *Command) bool {
	return k.policy.MaxStale > 0 && c.Merging.Prolongs(k.settings.Cache.MaxAge)
}

// cached reports whether a read would be answered from memory with no check. If not, it is taken to be fetched.
func (k *Key) cached(c *Command, now mono.Time) bool {
	if k.policy.Reads != config.ReadsCached || c.InTransaction || !isCacheable(c.Spec) {
		return false
	}
	read := Variant(c.Spec, c.Args)
	at := k.fetched[read]
	if at > k.writtenAt && now.Sub(at) < k.settings.Cache.MaxAge*4/5 { // which is when it is fetched again
		return true
	}
	if k.fetched == nil || len(k.fetched) >= maxReplies {
		k.fetched = map[uint64]mono.Time{}
	}
	k.fetched[read] = now
	return false
}

func isCacheable(spec *command.Spec) bool { return spec.Is(command.Cacheable | command.CacheableByKey) }

// kindOf returns what commands must have in common to go as one, and whether the policy lets this one.
func (k *Key) kindOf(c *Command, now mono.Time) (kind uint64, merges bool) {
	const check = 0
	switch {
	case c.Shares:
		merges = true
	case !isCacheable(c.Spec):
		merges = Merges(&k.policy, c.Merging.How)
	case k.policy.Reads == config.ReadsDirect:
	case k.policy.Reads == config.ReadsShared && !c.InTransaction && now.Sub(k.writtenAt) > settled:
		return check, true
	default:
		merges = true
	}
	return Variant(c.Spec, c.Args), merges
}

// Merges reports whether a policy lets commands of a kind merge.
func Merges(policy *config.Policy, how command.Merge) bool {
	switch {
	case how == command.NoMerge, how == command.Counting && policy.Scripts == config.ScriptsDirect:
		return false
	case how.Increments():
		return policy.Increments != config.IncrementsDirect
	case how.Reads():
		return policy.Reads != config.ReadsDirect && !policy.FromReplicas
	}
	return !policy.WritesDirect
}

// Variant is the same for the commands on a key that can go as one.
func Variant(spec *command.Spec, args [][]byte) uint64 {
	hash := xxhash.Sum64String(spec.Name)
	for _, arg := range spec.Distinguishing(args) {
		hash = 31*hash + xxhash.Sum64(arg)
	}
	return hash
}

// batch is the latest of one kind.
type batch struct {
	kind                 uint64
	leavesAt, answeredAt mono.Time
	members              int
	clients              uint64 // a bit for each, by its ID modulo 64
}

// join adds a command to the batch that is gathering, or to a new one, and returns how many that then has.
func (k *Key) join(kind uint64, c *Command, now mono.Time, roundTrip time.Duration) (members int) {
	b := k.batchOf(kind)
	client := uint64(1) << (c.Client % 64)
	// A client that has waited for its reply can't be in the same batch twice, whatever the timing suggests.
	waited := b.clients&client != 0 && !c.Overlaps
	if waited {
		b.answeredAt = now
	}
	if waited || now >= b.leavesAt {
		leavesAt := max(now.Add(gathering), b.answeredAt)
		if gap := k.policy.Pace; gap > 0 {
			leavesAt = leavesAt.Add(gap - leavesAt.Elapsed()%gap)
		}
		*b = batch{kind: kind, leavesAt: leavesAt, answeredAt: leavesAt.Add(roundTrip)}
	}
	b.members++
	b.clients |= client
	return b.members
}

// batchOf gives a new kind the place of the one that has been idle longest.
func (k *Key) batchOf(kind uint64) *batch {
	oldest := &k.batches[0]
	for i := range k.batches {
		b := &k.batches[i]
		if b.kind == kind {
			return b
		}
		if b.leavesAt < oldest.leavesAt {
			oldest = b
		}
	}
	*oldest = batch{kind: kind}
	return oldest
}

// deferral follows a deferred key by intervals. Like the real one, it steps aside where folds would cost more than it saves.
type deferral struct {
	endsAt         mono.Time
	offered, folds int // in this interval
	counters       map[uint64]bool
	open, dirty    bool
}

// take returns the folds that a command would cause, and whether it would be answered here.
func (d *deferral) take(c *Command, now mono.Time, interval time.Duration) (upkeep int, deferred bool) {
	if now >= d.endsAt {
		d.review(now, interval)
	}
	how := c.Merging.How
	switch {
	case how.Increments():
		d.offered += c.Spec.Cost()
		d.dirty = true
		upkeep = d.count(Variant(c.Spec, c.Args))
		deferred = true
	case how.AboutExpiry():
		d.offered++
		deferred = len(d.counters) > 0 || d.dirty
	case d.dirty: // it must see the increments
		d.dirty = false
		upkeep = counter.FoldCost
	}
	d.folds += upkeep
	if !d.open {
		return 0, false
	}
	return upkeep, deferred
}

// count returns the cost of a counter's fold, for its first increment in an interval.
func (d *deferral) count(id uint64) (upkeep int) {
	if d.counters[id] {
		return 0
	}
	if len(d.counters) < counter.MaxFields {
		d.counters[id] = true
	}
	return counter.FoldCost
}

func (d *deferral) review(now mono.Time, interval time.Duration) {
	pays := d.offered >= 2*d.folds || d.open && d.offered > d.folds
	d.open = pays && d.folds > 0 && now.Sub(d.endsAt) < interval
	d.endsAt = now.Add(interval)
	d.offered = 0
	d.folds = 0
	d.counters = map[uint64]bool{}
}
