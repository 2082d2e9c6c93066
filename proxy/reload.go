package proxy

import (
	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/internal/relief/fleet"
	"github.com/heatsink/heatsink/internal/relief/journal"
)

func (p *Proxy) settings() *config.Config { return p.config.Load() }

// Reload puts new settings in force, apart from those that need a restart, which it
// returns. No client is dropped. After an error the old ones stay.
func (p *Proxy) Reload(settings *config.Config) (ignored []string, err error) {
	p.reloading.Lock()
	defer p.reloading.Unlock()
	if settings, ignored, err = p.settings().Then(settings); err != nil {
		return nil, err
	}
	return ignored, p.apply(settings, p.steered.Load().overrides)
}

// apply needs the lock on reloading.
func (p *Proxy) apply(own *config.Config, overrides []fleet.Override) error {
	steered, settings := newSteered(own, overrides)
	disk, err := p.openJournal(settings.Buffer) // which may be slow, so ticks go on
	if err != nil {
		return err
	}
	p.tending.Lock()
	defer p.tending.Unlock()
	if p.draining.Err() != nil {
		if disk != nil {
			_ = disk.Close() // nothing was added to it
		}
		return errShuttingDown
	}
	p.useJournal(disk)
	p.config.Store(settings)
	p.ledger.Configure(settings)
	p.steered.Store(steered)
	p.rules.Store(p.rules.Load().then(settings))
	p.splits.Configure(settings)
	p.cache.Configure(settings.Cache)
	p.budget.limit.Store(int64(settings.Limits.ClientMemory))
	p.detector.Configure(settings) // last: it waits for any state that is being made
	for key := range p.detector.Admitted() {
		p.outdate(key.State())
	}
	p.renewStates()
	return nil
}

// openJournal returns nil unless settings call for a journal and there is none yet.
func (p *Proxy) openJournal(settings config.Buffer) (*journal.Journal, error) {
	dir, wanted := settings.JournalDir()
	if !wanted || p.journal.Load() != nil {
		return nil, nil
	}
	if settings.FsyncAlways {
		return journal.Open(dir, 0, p.log)
	}
	return journal.Open(dir, settings.Interval, p.log)
}

func (p *Proxy) useJournal(disk *journal.Journal) {
	if disk != nil {
		p.journal.Store(disk)
		p.replay.Start(p.ledger, disk)
	}
}

// outdate has a state wind down, as if its key had cooled, if the settings now
// call for another.
func (p *Proxy) outdate(s *hotState) {
	was, now := s.settings, p.settings()
	name := []byte(s.book.Key)
	policy := now.PolicyFor(name)
	if policy == s.policy && was.Cache.MaxAge == now.Cache.MaxAge && was.Buffer == now.Buffer && was.Salt == now.Salt {
		return
	}
	if s.salt != nil && (policy.Observe || policy.Salt != s.policy.Salt) {
		s.salt.Retire()
	}
	s.outdated.Store(true)
	s.book.Wake()
	p.renewing = true
}

// renewStates replaces the outdated states that have wound down. Their writes in
// flight are, to the new state, what cold ones are to a key that has just turned hot.
func (p *Proxy) renewStates() {
	if !p.renewing {
		return
	}
	p.renewing = false
	for key := range p.detector.Admitted() {
		switch old := key.State(); {
		case !old.outdated.Load():
		case !old.ripe() || old.kept && !old.book.Release():
			p.renewing = true
		default:
			old.retired.Store(true)
			p.forget(old)
			old.book.Clocks.Writes.Bump()
			key.Replace(p.newState(old.book.DB, old.book.Key, key.Hot, old.book.Clocks.Writes))
		}
	}
}
