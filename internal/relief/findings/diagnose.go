package findings

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/internal/base/show"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/report"
)

const (
	// enough is the fewest samples that anything is concluded from.
	enough = 30
	// busy is the least rate, in commands a second, that is worth a finding.
	busy = 50
	// mostOfAKind bounds the findings with one code, and mostBlamed what each blames.
	mostOfAKind = 3
	mostBlamed  = 5
	mostListed  = 10
)

// Scene is what is known besides the commands.
type Scene struct {
	// From and To bound the commands. If From is zero, it is the first sample's time.
	From, To time.Time
	Settings *config.Config
	// Shards has at least one, and ShardOf says which owns a slot.
	Shards  []Shard
	ShardOf func(slot int) int
	// Live is nil for a capture, all of which reached Redis.
	Live func(db int, key string) LiveKey
}

// LiveKey is what a sidecar has measured of a key.
type LiveKey struct {
	// Reaching is the share of its load that gets to its shard, and WouldSave the share that active mode would keep away.
	Reaching, WouldSave float64
	Handled             bool
	// Unmergeable is set if something keeps its writes from merging, however they arrive.
	Unmergeable bool
	// Uncacheable is set if Redis keeps heatsink from watching it.
	Uncacheable bool
	// Failure says so, if most of its commands get errors.
	Failure string
}

// Shard is one primary. Only a live sidecar knows more than its name.
type Shard struct {
	Name string
	// Load is what has reached it, which may be far less than its keys are asked for.
	Load    *report.ShardLoad
	Storage *Storage
}

// Diagnosis is what the samples show. Its figures are estimates, unless every command was kept.
type Diagnosis struct {
	Findings []report.Finding `json:"findings"` // the most severe first
	Keys     []Load           `json:"keys"`     // the busiest few
	Patterns []Load           `json:"patterns"`
	Shards   []Load           `json:"shards"` // all, in order
}

// Load is the commands on a key, a pattern or a shard.
type Load struct {
	Name      string  `json:"name"` // fit to show
	DB        int     `json:"db,omitempty"`
	PerSecond float64 `json:"commands_per_second"`
	Share     float64 `json:"share"`       // of all commands, from 0 to 1
	Writes    float64 `json:"write_share"` // of its own
}

// tally sums up some samples.
type tally struct {
	samples            []*sample // oldest first
	load, reads, bytes float64
	reaching           float64 // the part of load that gets to the shard
}

func (t *tally) add(s *sample) {
	t.samples = append(t.samples, s)
	t.load += s.weight
	t.reaching += s.weight * s.live.Reaching
	t.bytes += s.weight * float64(s.size)
	if !s.spec.Is(command.Writes) {
		t.reads += s.weight
	}
}

// group is the samples that have something in common.
type group[K comparable] struct {
	by K
	tally
}

// groupBy returns the groups, busiest first. It leaves out a sample for which by says no.
func groupBy[K comparable](samples []*sample, by func(*sample) (K, bool)) (groups []*group[K]) {
	index := map[K]*group[K]{}
	for _, s := range samples {
		k, ok := by(s)
		if !ok {
			continue
		}
		if index[k] == nil {
			index[k] = &group[K]{by: k}
			groups = append(groups, index[k])
		}
		index[k].add(s)
	}
	slices.SortStableFunc(groups, func(a, b *group[K]) int { return cmp.Compare(b.load, a.load) })
	return groups
}

// key is the samples of one key.
type key struct {
	keyID
	*tally
}

func keysOf(samples []*sample) []key {
	groups := groupBy(samples, func(s *sample) (keyID, bool) { return s.keyID, true })
	keys := make([]key, len(groups))
	for i, g := range groups {
		keys[i] = key{g.by, &g.tally}
	}
	return keys
}

// shown is the name that the key has everywhere else too. Only one that was too long to keep may be cut differently.
func (d *diagnosis) shown(k key) string {
	if s := k.latest(); s.whole != "" {
		return d.Settings.ShowKey(s.whole)
	}
	return show.Key(k.name, "")
}

func (k key) glob() string { return cmp.Or(k.samples[0].glob, show.Glob(k.name)) }

type evidence = map[string]float64

// view is some samples, all together and by shard.
type view struct {
	all    tally
	shards []tally
}

func (d *diagnosis) viewOf(samples []*sample) view {
	v := view{shards: make([]tally, len(d.Shards))}
	for _, s := range samples {
		v.all.add(s)
		v.shards[d.ShardOf(s.slot)].add(s)
	}
	return v
}

type diagnosis struct {
	Scene
	view // of what the clients send
	// reached has copies of the samples, weighed by what gets to the shards.
	reached  view
	keys     []key
	families []*family
	writes   map[keyID]burstTracker
	// mixing has the connections that were seen to send commands for different keys together.
	mixing map[uint64]bool
	// explained has the keys that a finding about their family, or their size, has covered.
	explained map[keyID]bool
}

// Diagnose looks for every fault. It takes some milliseconds for each thousand samples.
func (s *Sampler) Diagnose(scene Scene) Diagnosis {
	d := s.snapshot(scene)
	if d.Live != nil {
		d.narrowFamilies()
	}
	result := Diagnosis{Findings: append([]report.Finding{}, d.movingHotspots()...), Keys: []Load{}, Patterns: []Load{}}
	if d.Live != nil {
		d.narrowKeys()
	}
	for _, find := range []func() []report.Finding{ // the more particular first
		d.denseCells, d.bigValues, d.hotKeys, d.stampedes, d.hotTags, d.moduloSkews, d.noisyTenants, d.hotShards, d.storageSkews,
	} {
		result.Findings = append(result.Findings, find()...)
	}
	for _, f := range result.Findings {
		for name, x := range f.Evidence {
			if name != "latitude" && name != "longitude" {
				f.Evidence[name] = rounded(x)
			}
		}
	}
	rank := func(f report.Finding) int {
		return slices.Index([]report.Severity{report.Critical, report.Warning, report.Info}, f.Severity)
	}
	slices.SortStableFunc(result.Findings, func(a, b report.Finding) int { return rank(a) - rank(b) })

	for _, k := range d.keys[:min(len(d.keys), mostListed)] {
		result.Keys = append(result.Keys, d.loadOf(d.shown(k), k.db, k.tally))
	}
	for _, f := range d.families[:min(len(d.families), mostListed)] {
		result.Patterns = append(result.Patterns, d.loadOf(f.shown(), 0, f.tally))
	}
	for i := range d.shards {
		result.Shards = append(result.Shards, d.loadOf(d.Shards[i].Name, 0, &d.shards[i]))
	}
	return result
}

// snapshot copies the samples, with their replies' sizes added and their names redacted.
func (s *Sampler) snapshot(scene Scene) *diagnosis {
	d := &diagnosis{Scene: scene, writes: map[keyID]burstTracker{}, mixing: map[uint64]bool{}, explained: map[keyID]bool{}}
	s.mu.Lock()
	samples := slices.Clone(s.samples)
	sizes := maps.Clone(s.sizes)
	writes := map[keyID]burstTracker{}
	for id, w := range s.writes {
		writes[id] = *w
	}
	s.mu.Unlock()

	if d.From.IsZero() && len(samples) > 0 {
		d.From = samples[0].at
	}
	names := newRedactor(scene.Settings)
	all := make([]*sample, len(samples))
	for i := range samples {
		kept := &samples[i]
		w := writes[samples[i].keyID]
		if kept.spec.ReadsWhole() {
			kept.size += sizes[kept.hash]
		}
		names.redact(kept)
		if w.run > 0 || w.bursts > 0 {
			d.writes[kept.keyID] = w
		}
		if kept.mixed {
			d.mixing[kept.client] = true
		}
		kept.since = d.From
		all[i] = kept
	}
	for _, k := range keysOf(all) {
		live := LiveKey{Reaching: 1}
		if d.Live != nil {
			live = d.Live(k.db, k.latest().whole)
		}
		for _, s := range k.samples {
			s.live = live
		}
	}
	d.group(all)
	return d
}

func (d *diagnosis) group(samples []*sample) {
	d.view = d.viewOf(samples)
	d.keys = keysOf(samples)
	d.families = familiesOf(samples)
	d.reached = d.view
	if d.Live == nil {
		return
	}
	var reached []*sample
	for _, s := range samples {
		if s.live.Reaching > 0 {
			lighter := *s
			lighter.weight *= s.live.Reaching
			reached = append(reached, &lighter)
		}
	}
	d.reached = d.viewOf(reached)
}

func (d *diagnosis) rate(load float64) float64 {
	return load / max(d.To.Sub(d.From), 100*time.Millisecond).Seconds()
}

func (d *diagnosis) shardOf(t *tally) *tally { return &d.shards[d.ShardOf(t.samples[0].slot)] }

// shareOfShard is the share that some samples have of what reaches their shard.
func (d *diagnosis) shareOfShard(t *tally) float64 {
	return min(t.reaching/max(d.reached.shards[d.ShardOf(t.samples[0].slot)].load, 1), 1)
}

// matters reports whether there is enough of something to speak of.
func (d *diagnosis) matters(t *tally) bool { return len(t.samples) >= enough && d.rate(t.load) >= busy }

func (d *diagnosis) loadOf(name string, db int, t *tally) Load {
	return Load{name, db, rounded(d.rate(t.load)), rounded(t.load / max(d.all.load, 1)), rounded((t.load - t.reads) / max(t.load, 1))}
}

func (d *diagnosis) blameKeys(t *tally) (blamed []report.Culprit) {
	keys := keysOf(t.samples)
	for _, k := range keys[:min(len(keys), mostBlamed)] {
		if share := k.load / t.load; share >= 0.02 {
			blamed = append(blamed, report.Culprit{Name: d.shown(k), DB: k.db, Share: rounded(share)})
		}
	}
	return blamed
}

func severity(shareOfShard float64) report.Severity {
	if shareOfShard >= 0.5 {
		return report.Critical
	}
	return report.Warning
}

func worst(found []report.Finding, order func(a, b report.Finding) int) []report.Finding {
	slices.SortStableFunc(found, order)
	return first(found)
}

func first(found []report.Finding) []report.Finding { return found[:min(len(found), mostOfAKind)] }

// rounded keeps three figures, or a whole number.
func rounded(x float64) float64 {
	if math.Abs(x) >= 100 || x == 0 {
		return math.Round(x)
	}
	scale := math.Pow(10, 2-math.Floor(math.Log10(math.Abs(x))))
	return math.Round(x*scale) / scale
}

func percent(share float64) string { return fmt.Sprintf("%v%%", rounded(100*share)) }
