package relief

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/hotkey"
	"github.com/heatsink/heatsink/internal/redis/upstream"
	"github.com/heatsink/heatsink/internal/relief/counter"
	"github.com/heatsink/heatsink/internal/relief/findings"
	"github.com/heatsink/heatsink/internal/relief/fleet"
	"github.com/heatsink/heatsink/internal/relief/incident"
	"github.com/heatsink/heatsink/internal/relief/journal"
	"github.com/heatsink/heatsink/internal/relief/lease"
	"github.com/heatsink/heatsink/internal/relief/merge"
	"github.com/heatsink/heatsink/internal/relief/meter"
	"github.com/heatsink/heatsink/internal/relief/pace"
	"github.com/heatsink/heatsink/internal/relief/reads"
	"github.com/heatsink/heatsink/internal/relief/split"
	"github.com/heatsink/heatsink/internal/report"
)

// TickInterval is how often Tick expects to be called.
const TickInterval = hotkey.TickInterval

// Engine holds the mechanisms, and the states of the hot keys.
type Engine struct {
	log   *slog.Logger
	redis *upstream.Redis

	settings *atomic.Pointer[config.Config] // with the fleet's overrides
	rules    atomic.Pointer[rules]
	steered  atomic.Pointer[steered]

	detector  *hotkey.Detector[keyState]
	reader    *reads.Reader
	merger    *merge.Merger
	pacer     *pace.Pacer
	leases    *lease.Leases
	counters  *counter.Store
	splits    *split.Keys
	journal   atomic.Pointer[journal.Journal]
	replay    counter.Replay
	exchange  *fleet.Exchange // nil without a fleet
	diagnoser diagnoser
	incidents *incident.History

	savings    meter.Totals
	roundTrips roundTrips

	coldWrites   coldWrites
	buffered     bufferedCounters
	replicaReads replicaReads
	refusals     *refusals
	ticks        atomic.Int64

	draining          context.Context
	drain             context.CancelFunc
	exchanging        sync.WaitGroup
	closeCountersOnce func() error

	reloading sync.Mutex
	ticking   sync.Mutex // keeps a tick and a reload apart
	renewing  bool       // some hot key's state is outdated
}

// New starts the mechanisms. settings holds those to begin with, and the Engine keeps it up to
// date. The caller must call StopDeferring and then Close.
func New(redis *upstream.Redis, settings *atomic.Pointer[config.Config], log *slog.Logger) (*Engine, error) {
	e := &Engine{log: log, redis: redis, settings: settings, refusals: newRefusals()}
	initial := settings.Load()
	disk, err := e.openJournal(initial.Buffer)
	if err != nil {
		return nil, err
	}

	e.draining, e.drain = context.WithCancel(context.Background())
	e.closeCountersOnce = sync.OnceValue(e.closeCounters)
	e.rules.Store(newRules(initial, nil))
	e.steered.Store(&steered{own: initial, shown: []report.Override{}})
	e.diagnoser.Sampler = findings.NewSampler(findingsSamples)
	e.detector = hotkey.New(hotkey.Options[keyState]{Settings: initial.Detection(), Admit: e.firstKeyState, Release: (*keyState).retire})
	e.reader = reads.New(redis, initial.Cache.Size, log)
	e.merger = merge.New(redis)
	e.pacer = pace.New(redis)
	e.leases = lease.New(redis, log, e.meterOf)
	e.counters = counter.NewStore(counter.Options{Redis: redis, Log: log, ShowKey: e.showKey})
	e.splits = split.New(redis, initial, log, e.isHot)
	e.splits.Meters = e.meterOf
	e.incidents = incident.New(log, e.showKey)
	e.useJournal(disk, initial)
	if initial.Fleet != "" {
		e.joinFleet(initial)
	}
	return e, nil
}

// Settings returns those in force.
func (e *Engine) Settings() *config.Config { return e.settings.Load() }

func (e *Engine) showKey(name string) string { return e.Settings().ShowKey(name) }

func (e *Engine) isHot(db int, name []byte) bool {
	counted := e.detector.Find(db, name)
	return counted != nil && counted.Hot()
}

// Tick does all that is on a timer, apart from folds and splits, which have goroutines of their own.
func (e *Engine) Tick() {
	e.ticking.Lock()
	defer e.ticking.Unlock()
	settings := e.Settings()
	ticks := e.ticks.Add(1)
	if ticks%int64(time.Second/TickInterval) == 0 {
		e.diagnoser.Forget(time.Now().Add(-findingsWindow))
		e.reviewKeys()
	}
	e.detector.Tick()
	e.reader.Tick(settings.Cache.MaxAge)
	e.merger.Tick()
	if e.draining.Err() == nil { // Close waits for its readings
		e.pacer.Tick(settings.Pacing)
	}
	e.replay.Tick()
	if !settings.Observing() {
		e.redis.PrimeAudiences(settings.Cache.MaxAge)
	}
	if e.draining.Err() == nil { // a renewed counter would have no flusher
		e.renewStates()
	}
}

// StopDeferring adds every deferred and salted increment to its key, and unlocks the journal. It also
// ends reloads and the exchange with the fleet. Commands are still served, and later increments go straight
// to their keys. An error means that some increments didn't reach their key. Further calls only repeat it.
func (e *Engine) StopDeferring() error {
	e.ticking.Lock()
	e.drain() // or else a reload could open the journal again
	e.ticking.Unlock()
	return e.closeCountersOnce()
}

func (e *Engine) closeCounters() error {
	err := e.counters.Close()
	if disk := e.journal.Load(); disk != nil {
		failure := disk.Close()
		if failure != nil && err != nil { // otherwise it has nothing to keep
			err = errors.Join(err, fmt.Errorf("closing the journal: %w", failure))
		}
	}
	return err
}

// Close follows StopDeferring and the last command.
func (e *Engine) Close() {
	e.exchanging.Wait()
	e.splits.Close()
	e.pacer.Close()
	e.leases.Close()
}
