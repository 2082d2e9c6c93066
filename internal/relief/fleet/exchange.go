package fleet

import (
	"cmp"
	"context"
	"crypto/rand"
	_ "embed" // for the script
	"fmt"
	"log/slog"
	random "math/rand/v2"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/base/release"
	"github.com/heatsink/heatsink/internal/relief/limit"
	"github.com/heatsink/heatsink/internal/report"
)

// These bound the whole fleet's load on Redis. In a fleet large enough to reach one, each sidecar acts
// less often.
const (
	pollEvery     = time.Second
	pollsPerShard = 240
	// A fifth of the sidecars report each second, within these.
	minReports, maxReports = 2, 20
	heartbeatEvery         = 30 * time.Second
	heartbeatsPerSecond    = 20
)

var (
	//go:embed attend.lua
	attendLua    string
	attendScript = redis.NewScript(attendLua)
)

// Member is what a sidecar says of itself.
type Member struct {
	versioned
	ID      string `json:"id"`
	Host    string `json:"host"`
	Version string `json:"version"`
	Rules   string `json:"rules"` // a hash, without overrides
	// Refused has each override that it can't honour, with the reason.
	Refused []string `json:"refused,omitempty"`
}

// Options tie an Exchange to its sidecar.
type Options struct {
	Log      *slog.Logger
	Settings func() *config.Config
	// Hot is given the keys that are hot in sum, whenever those may have changed.
	Hot func([]HotKey)
	// Steer puts overrides in force, the first ahead of the rest, in place of any earlier ones.
	Steer func([]Override)
	// Describe returns a hash of the sidecar's own rules, and what Member.Refused should say.
	Describe func() (rules string, refused []string)
	// Caps returns the limits that are per fleet.
	Caps func() []*limit.Cap
}

// Exchange is one sidecar's part in its fleet.
type Exchange struct {
	Board
	Options
	sampler        sampler
	id             string
	latest         atomic.Pointer[report.Fleet]
	overrideUpdate chan overrideUpdate

	// The rest belongs to the goroutine that polls.
	summary     hotKeySummary
	heardAt     mono.Time
	place       int // picks the copy to read
	readFailed  bool
	memberEntry string // its entry in the members
	heartbeatAt mono.Time
	overrides   []Override
	lastText    string
	shares      map[*limit.Cap]*share
	failures    uint64
	mustReport  bool
}

// NewExchange returns one that does nothing until it is Run.
func NewExchange(board Board, options Options) *Exchange {
	e := &Exchange{Board: board, Options: options, id: rand.Text()[:8], place: random.N(1 << 20), overrideUpdate: make(chan overrideUpdate, 1)}
	e.sampler.counts = map[uint64]sampleCount{}
	e.latest.Store(&report.Fleet{Name: board.name, HotKeys: []report.FleetKey{}})
	return e
}

// Observe is shown every key of every command.
func (e *Exchange) Observe(db int, name []byte) { e.sampler.observe(db, name) }

// Stats returns the state as of the last poll.
func (e *Exchange) Stats() report.Fleet { return *e.latest.Load() }

func (e *Exchange) sidecars() int { return max(e.summary.Sidecars, 1) }

// Run returns when ctx ends, having left the fleet.
func (e *Exchange) Run(ctx context.Context) {
	var applier sync.WaitGroup
	defer applier.Wait()
	applier.Go(func() { e.applyOverrides(ctx) })
	defer e.leave()
	// Poll at once, so that a new sidecar gets the overrides. The first wait is random, so that sidecars
	// that started together don't stay in step.
	last := mono.Now().Add(-pollEvery)
	wait := random.N(pollEvery)
	var failure error
	for {
		now := mono.Now()
		err := e.poll(ctx, max(now.Sub(last), pollEvery/10))
		last = now
		if ctx.Err() != nil {
			return
		}
		e.publish(err, failure)
		failure = err
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait - mono.Now().Sub(now)):
		}
		wait = e.period()*9/10 + random.N(e.period()/5)
	}
}

func (e *Exchange) period() time.Duration {
	return max(pollEvery, time.Duration(e.sidecars())*time.Second/time.Duration(pollsPerShard*min(len(e.redis.Shards()), maxCopies)))
}

func (e *Exchange) publish(err, previous error) {
	if mono.Now().Sub(e.heardAt) > summaryLife {
		e.summary.Keys = nil
	}
	hot := e.summary.hot(e.Settings().Hotkey.Threshold)
	stats := report.Fleet{Name: e.name, Sidecars: e.sidecars(), HotKeys: []report.FleetKey{}}
	for _, key := range hot {
		stats.HotKeys = append(stats.HotKeys, report.FleetKey{Hash: key.Hash, Key: key.Name, DB: key.DB, PerSecond: key.PerSecond})
	}
	if err != nil {
		e.failures++
		stats.Problem = err.Error()
		if previous == nil {
			e.Log.Warn("can't exchange with the fleet; this sidecar carries on alone", "fleet", e.name, "error", err)
		}
	}
	stats.Failures = e.failures
	e.latest.Store(&stats)
	e.Hot(hot)
}

func (e *Exchange) poll(ctx context.Context, elapsed time.Duration) error {
	seen := e.sampler.take(elapsed)
	step := func(do func(context.Context) error) error {
		ctx, cancel := context.WithTimeout(ctx, pollEvery/2) // so that a dead shard can't hold up the next copy's turn
		defer cancel()
		return do(ctx)
	}
	err := step(e.read)
	if err != nil {
		e.place = random.N(1 << 20)
		e.readFailed = true
		err = cmp.Or(step(e.read), err)
	}
	err = cmp.Or(err, step(e.heartbeat), step(func(ctx context.Context) error { return e.shareOut(ctx, elapsed) }))
	reports := min(max(float64(e.sidecars())/5, minReports), maxReports)
	news := len(seen)+len(e.summary.Keys) > 0 || mono.Now().Sub(e.heardAt) > e.period()
	if !e.readFailed && (e.mustReport || news && random.Float64() < reports*elapsed.Seconds()/float64(e.sidecars())) {
		err = cmp.Or(err, step(func(ctx context.Context) error { return e.report(ctx, seen) }))
	}
	e.readFailed = false
	return err
}

// read takes in one copy of the summary and the overrides. After a failure any copy will do, for its overrides.
func (e *Exchange) read(ctx context.Context) error {
	copyNumber := e.place % copiesFor(e.sidecars())
	if e.readFailed {
		copyNumber = e.place % maxCopies
	}
	texts, err := e.client().MGet(ctx, e.key(copyNumber, "bulletin"), e.key(copyNumber, "overrides")).Result()
	if err != nil {
		return fmt.Errorf("reading the bulletin: %w", err)
	}
	if text, _ := texts[1].(string); text != e.lastText {
		if err := e.takeOverrides(ctx, copyNumber, text); err != nil {
			return err
		}
	}
	text, ok := texts[0].(string)
	if !ok {
		return nil
	}
	found, err := decode[hotKeySummary](text)
	if err != nil {
		return err
	}
	found.redact(e.Settings())
	if found.CountedAt < e.summary.CountedAt {
		found.Sidecars = e.summary.Sidecars
		found.CountedAt = e.summary.CountedAt
	}
	e.summary = found
	e.heardAt = mono.Now()
	return nil
}

// heartbeat keeps the sidecar among the members, and counts them.
func (e *Exchange) heartbeat(ctx context.Context) error {
	self := Member{versioned: versioned{format}, ID: e.id, Version: release.Version()}
	self.Host, _ = os.Hostname() // only for show
	self.Rules, self.Refused = e.Describe()
	entry := encode(self)
	replaced := e.memberEntry
	if entry == replaced {
		replaced = ""
		if mono.Now() < e.heartbeatAt {
			return nil
		}
	}
	period := max(heartbeatEvery, time.Duration(e.sidecars())*time.Second/heartbeatsPerSecond)
	counted, err := attendScript.Run(ctx, e.client(), []string{e.key(maxCopies-1, "members")}, entry, replaced, (2 * period).Milliseconds()).Int64Slice()
	if err != nil {
		return fmt.Errorf("joining the fleet: %w", err)
	}
	e.memberEntry = entry
	e.heartbeatAt = mono.Now().Add(period*3/4 + random.N(period/2))
	count := int(counted[0])
	e.mustReport = 20*max(count-e.sidecars(), e.sidecars()-count) >= e.sidecars()
	e.summary.Sidecars = count
	e.summary.CountedAt = counted[1]
	return nil
}

func (e *Exchange) report(ctx context.Context, seen []summaryEntry) error {
	for i := range seen {
		seen[i].Name = e.Settings().ShowKey(seen[i].Name)
		seen[i].By = e.id
	}
	e.summary.Format = format
	e.mustReport = false
	e.summary.merge(seen)
	pipe := e.client().Pipeline()
	text := encode(e.summary)
	for i := range copiesFor(e.sidecars()) {
		pipe.Set(ctx, e.key(i, "bulletin"), text, summaryLife)
	}
	if _, err := pipe.Exec(ctx); err != nil {
		return fmt.Errorf("writing the bulletin: %w", err)
	}
	return nil
}

func (e *Exchange) leave() {
	ctx, cancel := context.WithTimeout(context.Background(), pollEvery/4)
	defer cancel()
	e.client().ZRem(ctx, e.key(maxCopies-1, "members"), e.memberEntry) // on failure, the entry expires by itself
}
