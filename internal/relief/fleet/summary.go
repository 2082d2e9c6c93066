package fleet

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/internal/base/keyhash"
	"github.com/heatsink/heatsink/internal/base/show"
)

const (
	summaryLife = 15 * time.Second
	maxListed   = 48
	maxReported = 24
	// weight is a new report's share in the moving average.
	weight = 0.25
	// maxSampled is about how many commands are sampled between two reads of the summary.
	maxSampled = 2048
	maxName    = 4096
)

// hotKeySummary is the fleet's shared list of its busiest keys. It is stored under the name "bulletin".
type hotKeySummary struct {
	versioned
	// Sidecars is how many there were at CountedAt, in ms by Redis's clock.
	Sidecars  int            `json:"sidecars"`
	CountedAt int64          `json:"counted_at"`
	Keys      []summaryEntry `json:"keys"`
}

type summaryEntry struct {
	Hash uint64  `json:"hash,string"`
	DB   int     `json:"db"`
	Name string  `json:"name"` // as shown, and so redacted
	Mean float64 `json:"mean"` // commands a second, in one sidecar
	// By is the last sidecar to report the key. Confirmed is set once a second one has; until then the key
	// may be busy in that sidecar alone.
	By        string `json:"by"`
	Confirmed bool   `json:"confirmed"`
}

// redact shows each name as settings would. Whoever wrote it may have other rules, or be
// of a version that masks nothing.
func (b *hotKeySummary) redact(settings *config.Config) {
	for i, l := range b.Keys {
		if key := show.Unescape(l.Name); keyhash.Of(l.DB, []byte(key)) == l.Hash { // it is the whole name
			b.Keys[i].Name = settings.ShowKey(key)
		} else {
			b.Keys[i].Name = show.Again(l.Name)
		}
	}
}

// merge takes in a sidecar's report.
func (b *hotKeySummary) merge(report []summaryEntry) {
	for i := range b.Keys {
		b.Keys[i].Mean *= 1 - weight
	}
	for _, seen := range report {
		i := slices.IndexFunc(b.Keys, func(l summaryEntry) bool { return l.Hash == seen.Hash })
		if i < 0 {
			seen.Mean *= weight
			b.Keys = append(b.Keys, seen)
			continue
		}
		l := &b.Keys[i]
		l.Mean += weight * seen.Mean
		l.Confirmed = l.Confirmed || l.By != seen.By
		l.By = seen.By
		l.Name = seen.Name // which a rule may have begun to redact
	}
	for i := range b.Keys {
		b.Keys[i].Mean = math.Round(100*b.Keys[i].Mean) / 100
	}
	const faded = 0.05
	b.Keys = busiest(slices.DeleteFunc(b.Keys, func(l summaryEntry) bool { return l.Mean < faded }), maxListed)
}

func busiest(keys []summaryEntry, n int) []summaryEntry {
	slices.SortFunc(keys, func(a, b summaryEntry) int { return cmp.Compare(b.Mean, a.Mean) })
	return keys[:min(n, len(keys))]
}

// HotKey is a key that is hot in sum.
type HotKey struct {
	Hash      uint64
	DB        int
	Name      string // fit to show
	PerSecond float64
}

func (b *hotKeySummary) hot(threshold int) (keys []HotKey) {
	for _, l := range b.Keys[:min(len(b.Keys), maxListed)] {
		if total := math.Round(l.Mean * float64(b.Sidecars)); l.Confirmed && total >= float64(threshold) {
			keys = append(keys, HotKey{l.Hash, l.DB, printable(l.Name), total})
		}
	}
	return keys
}

// sampler samples one sidecar's keys, down to rates that its detector ignores.
type sampler struct {
	skipMask atomic.Uint32 // one command in skipMask+1 is sampled

	mu      sync.Mutex
	counts  map[uint64]sampleCount
	samples int
}

type sampleCount struct {
	count, db int
	name      string // from the second sample on
}

func (t *sampler) observe(db int, name []byte) {
	if rand.Uint32()&t.skipMask.Load() != 0 || len(name) > maxName {
		return
	}
	locked := t.mu.TryLock()
	if !locked { // a command never waits for a sample
		return
	}
	defer t.mu.Unlock()
	t.samples++
	if t.samples > 2*maxSampled {
		return
	}
	hash := keyhash.Of(db, name)
	entry := t.counts[hash]
	entry.count++
	if entry.count == 2 {
		entry.db = db
		entry.name = string(name)
	}
	t.counts[hash] = entry
}

// take returns the busiest keys since it was last called, by their real names.
func (t *sampler) take(elapsed time.Duration) (keys []summaryEntry) {
	t.mu.Lock()
	defer t.mu.Unlock()
	commands := float64(t.samples) * float64(t.skipMask.Load()+1)
	each := commands / float64(min(max(t.samples, 1), 2*maxSampled)) / elapsed.Seconds()
	for hash, entry := range t.counts {
		if entry.count > 1 {
			keys = append(keys, summaryEntry{Hash: hash, DB: entry.db, Name: entry.name, Mean: float64(entry.count) * each})
		}
	}
	every := uint32(1)
	for commands/float64(every) > maxSampled {
		every *= 2
	}
	t.skipMask.Store(every - 1)
	t.samples = 0
	clear(t.counts)
	return busiest(keys, maxReported)
}
