package relief

import (
	"errors"

	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/internal/relief/fleet"
	"github.com/heatsink/heatsink/internal/relief/journal"
)

// ErrShuttingDown refuses what comes after StopDeferring.
var ErrShuttingDown = errors.New("heatsink: shutting down")

// Reload puts new settings in force, apart from those that need a restart, which it
// returns. After an error the old ones stay.
func (e *Engine) Reload(settings *config.Config) (ignored []string, err error) {
	e.reloading.Lock()
	defer e.reloading.Unlock()
	settings, ignored, err = e.Settings().Then(settings)
	if err != nil {
		return nil, err
	}
	return ignored, e.apply(settings, e.steered.Load().overrides)
}

// apply needs the lock on reloading.
func (e *Engine) apply(own *config.Config, overrides []fleet.Override) error {
	steered, settings := newSteered(own, overrides)
	disk, err := e.openJournal(settings.Buffer) // which may be slow, so ticks go on
	if err != nil {
		return err
	}
	e.ticking.Lock()
	defer e.ticking.Unlock()
	if e.draining.Err() != nil {
		if disk != nil {
			_ = disk.Close() // nothing was added to it
		}
		return ErrShuttingDown
	}

	e.useJournal(disk, settings)
	e.settings.Store(settings)
	e.steered.Store(steered)
	e.rules.Store(newRules(settings, e.rules.Load()))
	e.splits.Configure(settings)
	e.reader.Resize(settings.Cache.Size)
	// The detector is last because this waits for its lock. So any state that was being made under
	// the old settings is among those that the loop finds.
	e.detector.Configure(settings.Detection())
	for counted := range e.detector.Admitted() {
		e.outdateIfChanged(counted.State(), settings)
	}
	e.renewStates()
	return nil
}

// openJournal returns nil unless settings call for a journal and there is none yet.
func (e *Engine) openJournal(settings config.Buffer) (*journal.Journal, error) {
	dir, wanted := settings.JournalDir()
	if !wanted || e.journal.Load() != nil {
		return nil, nil
	}
	if settings.FsyncAlways {
		return journal.Open(dir, 0, e.log)
	}
	return journal.Open(dir, settings.Interval, e.log)
}

func (e *Engine) useJournal(disk *journal.Journal, settings *config.Config) {
	if disk != nil {
		e.journal.Store(disk)
		e.replay.Start(e.counters, e.deferOptions(settings))
	}
}

// outdateIfChanged has a state wind down, as if its key had cooled, if next calls for another.
func (e *Engine) outdateIfChanged(key *keyState, next *config.Config) {
	was := key.settings
	policy := next.PolicyFor([]byte(key.name))
	sameTiming := was.Cache.MaxAge == next.Cache.MaxAge && was.Hotkey.Cooldown == next.Hotkey.Cooldown
	if policy == key.policy && sameTiming && was.Buffer == next.Buffer && was.Salt == next.Salt {
		return
	}
	if key.counter != nil {
		key.counter.retireUnlessSalted(policy)
		for state := range key.counter.states {
			defer state.Wake() // to find that it is outdated
		}
	}
	key.outdated.Store(true)
	e.renewing = true
}

// renewStates replaces the outdated states that have wound down. Their writes in
// flight are, to the new state, what cold ones are to a key that has just turned hot.
func (e *Engine) renewStates() {
	if !e.renewing {
		return
	}
	e.renewing = false
	for counted := range e.detector.Admitted() {
		old := counted.State()
		if !old.outdated.Load() {
			continue
		}
		closed := false
		if old.priorWritesDone() {
			closed = old.closeHandlers()
		}
		if !closed {
			e.renewing = true
			continue
		}
		old.retired.Store(true)
		old.clocks.Writes.Bump()
		counted.Replace(e.newKeyState(old.db, old.name, counted.Hot, old.clocks.Writes, old.watch))
	}
}
