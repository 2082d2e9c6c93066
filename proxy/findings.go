package proxy

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/heatsink/heatsink/internal/relief/findings"
	"github.com/heatsink/heatsink/internal/report"
)

const (
	// Findings are about the last findingsWindow, of which up to findingsSamples commands are kept.
	findingsWindow  = 30 * time.Second
	findingsSamples = 4096
	// A diagnosis is made only when asked for, and then stands for findingsLife.
	findingsLife = 2 * time.Second
)

// diagnoser finds what is wrong with the traffic.
type diagnoser struct {
	*findings.Sampler
	survey findings.Survey

	mu     sync.Mutex
	at     time.Time
	latest []report.Finding
}

// offer shows one key of a command to the diagnoser.
func (c *client) offer(r *request, name []byte, key *hotKey) {
	d, rewrites := &c.proxy.diagnoser, r.spec.Value(r.Args) != nil
	if rewrites && len(r.Frame) >= findings.Large {
		d.NoteSize(c.session.DB(), name, len(r.Frame))
	}
	wanted, followed := d.Wants(), rewrites && key != nil
	if !wanted && !followed {
		return
	}
	seen := findings.Command{
		At: time.Now(), DB: c.session.DB(), Key: name, Spec: r.spec, Args: r.Args, Settings: c.proxy.settings(),
		Size: len(r.Frame) / len(r.names), User: cmp.Or(c.session.Identity().Username, "default"),
	}
	if wanted {
		d.Add(seen)
	}
	if followed {
		d.NoteWrite(seen)
	}
}

// Findings says why a shard is hot, and what to do. loads is what has lately reached each.
func (p *Proxy) Findings(loads []report.ShardLoad) []report.Finding {
	d := &p.diagnoser
	d.mu.Lock()
	defer d.mu.Unlock()
	if time.Since(d.at) < findingsLife {
		return d.latest
	}
	d.at = time.Now()
	shards, stored := p.redis.Shards(), d.survey.Storage(p.draining, p.redis)
	scene := findings.Scene{
		To: d.at, Settings: p.settings(), Handled: p.handles,
		ShardOf: func(keySlot int) int { return max(slices.Index(shards, p.redis.Owner(keySlot)), 0) },
	}
	for _, shard := range shards {
		known := findings.Shard{Name: shard.Addr, Load: &report.ShardLoad{}, Storage: stored[shard.Addr]}
		if i := slices.IndexFunc(loads, func(l report.ShardLoad) bool { return l.Shard == shard.Addr }); i >= 0 {
			known.Load = &loads[i]
		}
		scene.Shards = append(scene.Shards, known)
	}
	d.latest = d.Diagnose(scene).Findings
	return d.latest
}

// handles reports whether a key is being relieved in a way that works for one sidecar among
// many. Merging doesn't, and exact reads do only where they keep a large reply off the network.
func (p *Proxy) handles(db int, name string, writes bool) bool {
	state := stateOf(p.detector.Find(db, []byte(name)))
	if state == nil {
		return false
	}
	var key report.HotKey
	state.describe(&key, p.splits.Status(db, name), p.ticks.Load())
	relief := []string{splitAction, report.Cached.String()}
	if writes {
		relief = []string{splitAction, report.Deferred.String(), report.Salted.String()}
	} else if state.cache != nil && state.cache.Withheld() == "" && !state.cache.Small() {
		relief = append(relief, report.Shared.String())
	}
	return slices.ContainsFunc(key.Actions, func(action string) bool { return slices.Contains(relief, action) })
}
