package split

import (
	"errors"
	"slices"
	"time"

	"github.com/heatsink/heatsink/internal/redis/slot"
	"github.com/heatsink/heatsink/internal/redis/upstream"
)

// maxCustodies bounds how often a check starts again because a primary has changed.
const maxCustodies = 3

// precondition is what a step needs other shards to keep, whichever of their replicas is promoted.
type precondition struct {
	slots    []int
	check    func() error // reads it, and fails if it isn't so
	patience time.Duration
}

func (w liveEnvironment) confirmReplicated(on precondition) (confirmed environment, err error) {
	for range maxCustodies {
		w.custody = w.redis.Custody(on.slots...)
		if err := on.check(); err != nil {
			return nil, err
		}
		err = w.custody.Confirm(on.patience)
		if !errors.Is(err, upstream.ErrNewPrimary) {
			break
		}
	}
	return w, err
}

// afterReplicated runs check, and waits until the replicas of the key's slot and of groups have what it
// read. It returns the store for the steps that rely on that. It waits for half a lease at most, so that a
// mover can wait twice before a writer that it has blocked times out.
func (s *store) afterReplicated(check func() error, groups ...group) (*store, error) {
	slots := []int{s.slot}
	for _, g := range groups {
		slots = append(slots, g.Slots...)
	}
	slices.Sort(slots)
	var err error
	confirmed := *s
	confirmed.environment, err = s.confirmReplicated(precondition{slices.Compact(slots), check, s.lease / 2})
	return &confirmed, err
}

// awaitReplicas returns once those of the key's own slot, and of groups, have caught up.
func (s *store) awaitReplicas(groups ...group) error {
	_, err := s.afterReplicated(func() error { return nil }, groups...)
	return err
}

// afterRuledOut returns a store for deleting something, once the key has no layout that
// needs it and no failover can bring one back.
func (s *store) afterRuledOut(needs func(snapshot) bool) (*store, error) {
	return s.afterReplicated(func() error {
		seen, err := s.look()
		if err == nil && needs(seen) {
			return errOverruled
		}
		return err
	})
}

// afterUnused returns a store that may delete g.
func (s *store) afterUnused(g group) (*store, error) {
	return s.afterRuledOut(func(seen snapshot) bool { return seen.Parts.ID == g.ID || seen.Next != nil && seen.Next.ID == g.ID })
}

// drop deletes parts that the layout has given up.
func (s *store) drop(g group) error {
	confirmed, err := s.afterUnused(g)
	if err != nil {
		return err
	}
	return confirmed.unlink(g)
}

// dropOrphans deletes the keys of parts that were left behind, once the key is plain for good.
func (s *store) dropOrphans(names []string) error {
	if len(names) == 0 {
		return nil
	}
	confirmed, err := s.afterRuledOut(snapshot.split)
	if err != nil {
		return err
	}
	for _, name := range names {
		if _, err := confirmed.do(slot.Of([]byte(name)), "UNLINK", name); err != nil {
			return err
		}
	}
	return nil
}
