package relief

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/pipeline"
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

// sample shows one key of a command to the diagnoser. otherKey is set if the command before began with another.
func (c *Conn) sample(op *pipeline.Op, name []byte, counted *countedKey, otherKey bool) {
	d := &c.engine.diagnoser
	rewrites := op.Spec.Value(op.Args) != nil
	if rewrites && len(op.Frame) >= findings.Large {
		d.NoteSize(c.Session.DB(), name, len(op.Frame))
	}
	wanted := d.Wants()
	followed := rewrites && counted != nil
	if !wanted && !followed {
		return
	}
	seen := sampled.Get().(*findings.Command)
	defer sampled.Put(seen)
	c.describe(seen, op, name)
	if wanted {
		seen.Client = c.ID()
		seen.InTransaction = op.InMulti
		seen.Pipelined = !c.Queue.Empty()
		seen.Mixed = otherKey && (op.InMulti || seen.Pipelined)
		if key := stateOf(counted); key != nil {
			seen.Name = key.name
		}
		d.Add(seen)
	}
	if followed {
		d.NoteWrite(seen)
	}
}

// sampled keeps a command off the stack of the client's goroutine, which it could double.
var sampled = sync.Pool{New: func() any { return new(findings.Command) }}

func (c *Conn) describe(seen *findings.Command, op *pipeline.Op, name []byte) {
	*seen = findings.Command{}
	seen.At = time.Now()
	seen.DB = c.Session.DB()
	seen.Key = name
	seen.Spec = op.Spec
	seen.Args = op.Args
	seen.Size = len(op.Frame) / len(op.Keys)
	seen.User = cmp.Or(c.Session.Identity().Username, "default")
	seen.Settings = c.engine.Settings()
}

// Findings says why a shard is hot, and what to do. loads is what has lately reached each.
func (e *Engine) Findings(loads []report.ShardLoad) []report.Finding {
	d := &e.diagnoser
	d.mu.Lock()
	defer d.mu.Unlock()
	if time.Since(d.at) < findingsLife {
		return d.latest
	}
	d.at = time.Now()
	shards := e.redis.Shards()
	stored := d.survey.Storage(e.draining, e.redis)
	scene := findings.Scene{
		To: d.at, Settings: e.Settings(), Live: e.liveKey,
		ShardOf: func(keySlot int) int { return max(slices.Index(shards, e.redis.Owner(keySlot)), 0) },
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

func (e *Engine) liveKey(db int, name string) findings.LiveKey {
	key := stateOf(e.detector.Find(db, []byte(name)))
	if key == nil {
		return findings.LiveKey{Reaching: 1}
	}
	o := e.outcomeOf(key, mono.Now())
	return findings.LiveKey{
		Reaching: o.reaching, WouldSave: o.WouldSave, Handled: o.handled(), Failure: o.failure, Uncacheable: key.uncacheable(),
		Unmergeable: key.merge != nil && key.merge.Barred(),
	}
}
