package split

import (
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/heatsink/heatsink/internal/base/guard"
	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/redis/acl"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/upstream"
)

// describe runs TYPE, EXISTS or TTL. The marker gives the right reply except in two cases: TYPE says
// "string", and an empty collection should look like a missing key. It is safe to look at the layout
// before running the command, because a key is only ever split while it has members.
func (k *key) describe(_ *view, ops []*op, answers *upstream.Answers) (again []*op, err error) {
	o := ops[0]
	s := k.keys.store(k.keyID)
	seen, err := s.look()
	if err != nil {
		return ops, err
	}
	reply := o.pool.Run(o.request)
	if upstream.IsRefusal(reply.Frame) {
		k.keys.noteRefusal(k.keyID)
	}
	if resp.IsError(reply.Frame) {
		o.answer(reply)
		return nil, nil
	}
	v := k.updateView(s, seen)                // only now, since it may start a keeper
	if string(reply.Frame) == "+string\r\n" { // a real one, or a marker
		v, seen, err = k.refresh()
		if err != nil {
			return ops, err
		}
		reply.Frame = []byte("+" + seen.kind + "\r\n")
	}
	if v != nil {
		_, size, err := v.sizes()
		if err != nil {
			return ops, k.recoverFrom(v, err)
		}
		if size == 0 {
			reply.Frame = []byte(o.spec.Collection.Missing)
		}
	}
	o.give(answers, reply.Frame)
	return nil, nil
}

// delete runs the client's own DEL on the marker, so that Redis checks its rights, and then deletes the
// parts. It first sets a hold and claims the layout, so that no other sidecar creates parts meanwhile.
func (k *key) delete(_ *view, ops []*op, answers *upstream.Answers) (again []*op, err error) {
	o := ops[0]
	s := k.keys.store(k.keyID)
	if failure := k.keys.Vet(o.pool, s.slot, Command{resp.Parse(o.request.Frame), o.spec}); failure != nil {
		o.give(answers, failure)
		return nil, nil
	}
	if err := s.hold(k.keys.redis.Timeout()); err != nil {
		return ops, err
	}
	v, seen, err := k.refresh()
	if err != nil {
		return ops, err
	}
	if v == nil {
		o.answer(o.pool.Run(o.request))
		return nil, nil
	}
	if !seen.settled() {
		return ops, unlessOverruled(s.withdraw(seen))
	}
	_, size, err := v.sizes()
	empty := err == nil && size == 0 // a part that can't be read mustn't keep the rest
	m := mover{store: s}
	if err := m.claim(seen, group{ID: s.newID()}); err != nil {
		return ops, unlessOverruled(err)
	}
	reply := o.pool.Run(o.request)
	if resp.IsError(reply.Frame) {
		_ = s.withdraw(m.seen) // on failure, the claim expires by itself
		o.answer(reply)
		return nil, nil
	}
	if err := m.dropDeleted(); err != nil {
		return ops, fmt.Errorf("the key is deleted, but not all of its parts: %w", err)
	}
	k.updateView(s, snapshot{at: s.now()})
	if empty {
		reply.Frame = resp.AppendInt(nil, 0)
	}
	o.give(answers, reply.Frame)
	return nil, nil
}

// hold is this process's memory of having told the fleet to keep a key plain.
type hold struct {
	// until is fixed when the hold is set. The hold in Redis was sized for the cache.max_age of
	// that moment, so a reload that raises the setting mustn't lengthen this.
	until mono.Time
	// set shows whether there has been a flush since, which would have deleted the hold in Redis.
	set acl.Grant
}

// Held reports whether a key is sure to stay plain for long enough to send a command.
func (ks *Keys) Held(db int, name string) bool {
	now := ks.redis.NewGrant()
	held, ok := ks.holds.Get(keyID{db, name})
	return ok && now.At() < held.until && held.set.SameRights(now)
}

// MakePlain releases a key if it is split, and has it Held. It is only for a command that
// has passed Vet. If it fails it returns the reply to give instead.
func (ks *Keys) MakePlain(db int, name string) (failure []byte) {
	if ks.Held(db, name) {
		return nil
	}
	id := keyID{db, name}
	set := ks.redis.NewGrant()
	if err := ks.release(id); err != nil {
		return replyFor(err)
	}
	ks.holds.Add(id, hold{until: set.At().Add(ks.rules.Load().Cache.MaxAge), set: set})
	return nil
}

// holdFor is how long a hold lasts in Redis. It must cover the time for which MakePlain remembers the
// hold, plus the time that a command may take to reach Redis.
func (ks *Keys) holdFor() time.Duration {
	settings := ks.rules.Load()
	return max(settings.Salt.Cooldown, settings.Cache.MaxAge+ks.redis.Timeout())
}

// release makes a key plain. It returns after redis.timeout at most, while the release goes on in the
// background.
func (ks *Keys) release(id keyID) error {
	done := make(chan error, 1)
	ks.goroutines.Go(func() {
		_, err, _ := ks.releases.Do(strconv.Itoa(id.db)+":"+id.name, func() (any, error) {
			// Inside Do, which would otherwise raise the panic again in every caller that waits.
			return nil, guard.Run(ks.log, func() error { return ks.store(id).release(ks.ctx, ks.holdFor()) })
		})
		done <- err
	})
	select {
	case err := <-done:
		if err != nil {
			return fmt.Errorf("this command needs the split key in one piece, and releasing it failed: %w", err)
		}
		return nil
	case <-time.After(ks.redis.Timeout()):
		return errors.New("this command needs the split key in one piece, and it is still being released; try again")
	}
}
