package merge

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/internal/base/epoch"
	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/slot"
	"github.com/heatsink/heatsink/internal/redis/upstream"
	"github.com/heatsink/heatsink/internal/relief/meter"
)

// Merging holds a command back for a moment, and keeps its client off the spare lanes. So where crowded
// batches save next to nothing, a key's commands go the ordinary way for a while.
const (
	crowd       = 8   // the operations of a batch that is worth judging by
	trialLength = 256 // commands in such batches, of which a sixteenth must be saved
	asideLength = 8 * trialLength
)

// Options are a Key's.
type Options struct {
	// MaxAge is how long Redis's acceptance of a command counts as a grant.
	MaxAge time.Duration
	// Replaces must count each write that can take a number anywhere: any but an increment or a change of expiry.
	Replaces *epoch.Clock
	// IncrementsChosen and WritesChosen have those merge even while someone may be listening for their keyspace events.
	IncrementsChosen, WritesChosen bool
	// Reached, if set, is told of each INCRBY or the like that Redis has run, and the value that it gave.
	Reached func(sum, value int64)
	Meter   *meter.Key
}

// Key is what merging knows of one hot key.
type Key struct {
	merger      *Merger
	options     Options
	name        string
	slot        int
	fingerprint uint64
	lacksPing   atomic.Bool  // some user of it may not run PING
	aside       atomic.Int64 // how many more commands are to go the ordinary way

	mu sync.Mutex
	evidence
	sharing
	offered, saved int // in this trial
	unpaid         bool
	// When a write last came, could join a batch, and saved Redis a command.
	askedAt, joinedAt, savedAt mono.Time
	vacantAt                   mono.Time // when one last went alone, in case a client was blocked on the key
	// The events that last kept commands from being merged, and when.
	heard     upstream.Events
	heardAt   mono.Time
	heardRule string // the field of a rule that would merge them even so
}

// NewKey starts merging a key's commands.
func (m *Merger) NewKey(name string, options Options) *Key {
	return &Key{
		merger: m, options: options, name: name,
		slot: slot.Of([]byte(name)), fingerprint: upstream.Fingerprint(0, []byte(name)),
	}
}

// Worthwhile reports whether a command on the key should be submitted. It must be asked once for each.
func (k *Key) Worthwhile() bool { return k.aside.Load() <= 0 || k.aside.Add(-1) < 0 }

// noteRun takes what a run of a batch stands for, and what it sends. telling is set if that shows what merging can do.
func (k *Key) noteRun(r *run, telling bool, now mono.Time) {
	saved := r.offered() - r.cost()
	k.mu.Lock()
	defer k.mu.Unlock()
	if saved > 0 && !r.how.Reads() {
		k.savedAt = now
	}
	if telling {
		k.noteTrial(r.offered(), saved)
	}
}

// noteTrial needs the lock.
func (k *Key) noteTrial(offered, saved int) {
	k.offered += offered
	k.saved += saved
	if k.offered < trialLength {
		return
	}
	k.unpaid = k.saved < k.offered/16
	if k.unpaid {
		k.aside.Store(asideLength)
	}
	k.offered = 0
	k.saved = 0
}

// unheard reports whether merging a command with another costs nobody a keyspace event that they want.
func (k *Key) unheard(c *Command, now mono.Time) bool {
	chosen, rule := k.options.WritesChosen, "writes"
	if c.How.Increments() {
		chosen, rule = k.options.IncrementsChosen, "increments"
	}
	events := recipes[c.How].events
	switch {
	case c.How.Reads():
		return !k.merger.redis.EmitsKeyMisses(k.slot, k.options.MaxAge)
	case chosen || k.merger.redis.Unheard(k.slot, events, now, k.options.MaxAge):
		return true
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.heard = events
	k.heardAt = now
	k.heardRule = rule
	return false
}

func (k *Key) reached(sum int64, reply []byte) {
	if value, ok := resp.Int(reply); ok && k.options.Reached != nil {
		k.options.Reached(sum, value)
	}
}

// Saving reports whether merging has saved Redis a write within the last period.
func (k *Key) Saving(period time.Duration) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.savedAt != 0 && mono.Now().Sub(k.savedAt) < period
}

// Withheld says why the latest writes weren't merged, or is empty if nothing stood in the way.
func (k *Key) Withheld() string {
	k.mu.Lock()
	defer k.mu.Unlock()
	maxAge := k.options.MaxAge
	switch {
	case k.isHeard():
		return k.merger.redis.WhyHeard(k.slot, k.heard) + "; a rule with " + k.heardRule + ": merged would merge them even so"
	case k.vacantAt > k.joinedAt:
		return "a blocked client may be waiting for each write: there are blocking calls on it, or Redis hasn't just shown that it isn't empty"
	case k.unpaid:
		return "its writes are too unlike for merging to save anything, so they are passed on"
	case k.askedAt.Sub(k.joinedAt) >= maxAge:
		return "Redis hasn't lately accepted an increment, or other writes to the key, such as SET, keep coming between them"
	case k.savedAt != 0 && k.askedAt.Sub(k.savedAt) < maxAge:
		return ""
	}
	for id, r := range k.rights {
		if r.denied != nil {
			return "the client's user may not run " + id.spec.Title()
		}
	}
	return ""
}

// isHeard reports whether a listener has lately kept its writes from merging. The caller holds k.mu.
func (k *Key) isHeard() bool {
	return k.heardAt > k.savedAt && k.askedAt.Sub(k.heardAt) < k.options.MaxAge
}

// Barred reports whether its writes would be passed on however many met: someone is listening for them, or a right is missing.
func (k *Key) Barred() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, r := range k.rights {
		if r.denied != nil {
			return true
		}
	}
	return k.isHeard() || k.vacantAt > k.joinedAt
}
