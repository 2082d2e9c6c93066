package split

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/internal/redis/upstream"
)

const (
	// abandonAfter gives the sidecar that deleted a marker time to delete its parts too. While replicas
	// lack the deletion, the pause doubles up to lastAbandon, by when a dead replica is too stale to be
	// promoted. Anything left after that is for unsalt --all.
	abandonAfter = time.Second
	lastAbandon  = 256 * abandonAfter
	// abandonedLife is how long someone has to rescue parts whose marker is gone.
	abandonedLife = 24 * time.Hour
)

// dropDeleted deletes the parts after a client's DEL has removed the marker. A failover could bring the
// marker back, so the parts are first only frozen, which makes every sidecar look at the key again. If the
// replicas are late, deleting the parts is left to abandonSoon.
func (m *mover) dropDeleted() error {
	_ = m.eachPart(m.seen.Parts, func(p part) error { // or else sidecars notice when their grants lapse
		for _, state := range []string{recording, frozen} {
			if _, err := m.step(p.slot, turnLua, p.keys(), state, string(digits(m.seen.Claim))); err != nil {
				return err
			}
		}
		return nil
	})
	err := m.drop(m.seen.Parts)
	if errors.Is(err, upstream.ErrUnreplicated) {
		return nil
	}
	return err
}

// abandonSoon closes the parts of a layout that is gone, if whoever ended it hasn't.
func (ks *Keys) abandonSoon(id keyID, old layout) {
	ks.goroutines.Go(func() {
		ks.contain(func() { ks.abandonWithRetries(id, old) })
	})
}

func (ks *Keys) abandonWithRetries(id keyID, old layout) {
	s := ks.store(id)
	for pause := abandonAfter; pause <= lastAbandon; pause *= 2 {
		stopping := s.pause(ks.ctx, pause) // if the process is stopping, this is the last try
		kept, err := s.abandon(old)
		if kept > 0 {
			ks.about(id).Warn("a split key was deleted or replaced without its rule, or while a replica was late; its parts are kept for a day", "parts", kept, "group", old.Parts.ID)
		}
		if stopping != nil || !errors.Is(err, upstream.ErrUnreplicated) {
			return
		}
	}
}

// abandon returns how many of the parts had members.
func (s *store) abandon(old layout) (kept int64, err error) {
	// Every sidecar gets here after every release, and the parts are nearly always gone already. Check
	// that before waiting for replicas.
	if !s.anyGuard(old) {
		return 0, nil
	}
	confirmed, err := s.afterRuledOut(func(seen snapshot) bool { return seen.ID == old.ID })
	if err != nil {
		return 0, err
	}
	var found atomic.Int64
	for _, g := range old.groups() {
		_ = s.eachPart(g, func(p part) error { // unsalt --all finds any that this misses
			reply, err := confirmed.eval(p.slot, abandonLua, p.keys(), milliseconds(abandonedLife))
			found.Add(integer(reply))
			return err
		})
	}
	return found.Load(), nil
}

func (s *store) anyGuard(l layout) bool {
	var guards atomic.Int64
	for _, g := range l.groups() {
		_ = s.eachPart(g, func(p part) error { // a part that can't be reached can't be closed either
			reply, err := s.do(p.slot, "EXISTS", p.guard)
			guards.Add(integer(reply))
			return err
		})
	}
	return guards.Load() > 0
}
