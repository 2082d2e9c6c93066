package proxy

import (
	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/internal/journal"
)

func (p *Proxy) settings() *config.Config { return p.ledger.Config() }

// Reload puts new settings in force, apart from those that need a restart, which it
// returns. No client is dropped. After an error the old ones stay.
func (p *Proxy) Reload(settings *config.Config) (ignored []string, err error) {
	p.tending.Lock()
	defer p.tending.Unlock()
	if p.draining.Err() != nil {
		return nil, errShuttingDown
	}
	if settings, ignored, err = p.settings().Then(settings); err != nil {
		return nil, err
	}
	if err := p.openJournal(settings.Buffer); err != nil {
		return nil, err
	}
	p.ledger.Configure(settings)
	p.cache.Configure(settings.Cache)
	p.budget.limit.Store(int64(settings.Limits.ClientMemory))
	p.detector.Configure(settings) // last: it waits for any state that is being made
	for key := range p.detector.Admitted() {
		p.outdate(key.State())
	}
	p.renewStates()
	return ignored, nil
}

func (p *Proxy) openJournal(settings config.Buffer) error {
	dir, wanted := settings.JournalDir()
	if !wanted || p.journal.Load() != nil {
		return nil
	}
	syncEvery := settings.Interval
	if settings.FsyncAlways {
		syncEvery = 0
	}
	disk, err := journal.Open(dir, syncEvery, p.log)
	if err != nil {
		return err
	}
	p.journal.Store(disk)
	p.replay.Start(p.ledger, disk)
	return nil
}

// outdate has a state wind down, as if its key had cooled, if the settings now
// call for another.
func (p *Proxy) outdate(s *hotState) {
	was, now := s.settings, p.settings()
	policy := now.PolicyFor([]byte(s.book.Key))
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
			if old.cache != nil {
				old.cache.Close()
			}
			old.book.Clocks.Writes.Bump()
			key.Replace(p.newState(old.book.DB, old.book.Key, key.Hot, old.book.Clocks.Writes))
		}
	}
}
