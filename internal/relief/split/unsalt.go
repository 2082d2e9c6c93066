package split

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"
)

// progressEvery is how often a release says how far it has got.
const progressEvery = time.Second

// Releaser makes split keys plain again. Sidecars may be running.
type Releaser struct {
	Keys   *Keys
	DryRun bool
	// Progress is told of a release that takes a while. A member that is written meanwhile is copied again.
	Progress func(key Released, copied uint64)
	// Report is told of each key that had parts, or had left some behind.
	Report func(Released)
}

// Released is what was found of one key.
type Released struct {
	DB                   int
	Key                  string
	Members              int64
	Parts, Lost, Orphans int
}

// Key releases a key in every database.
func (r Releaser) Key(ctx context.Context, name string) error {
	databases, err := r.Keys.redis.Databases(ctx)
	for _, db := range databases {
		err = errors.Join(err, r.release(ctx, keyID{db, name}, nil))
	}
	return err
}

// All releases every key, and leaves no part. It goes on past a key that fails.
func (r Releaser) All(ctx context.Context) error {
	names := r.Keys.redis.Names
	databases, failure := r.Keys.redis.Databases(ctx)
	for _, db := range databases {
		found := map[string][]string{}
		err := r.Keys.redis.Scan(ctx, db, names.Glob("split:*"), func(name string) error {
			if fields := strings.SplitN(strings.TrimPrefix(name, names.Start()), ":", 6); len(fields) == 6 && fields[1] == "split" {
				found[fields[5]] = append(found[fields[5]], name)
			}
			return nil
		})
		if err != nil {
			return errors.Join(failure, fmt.Errorf("scanning for heatsink's keys: %w", err))
		}
		for _, name := range slices.Sorted(maps.Keys(found)) {
			failure = errors.Join(failure, r.release(ctx, keyID{db, name}, slices.Compact(slices.Sorted(slices.Values(found[name])))))
		}
	}
	return failure
}

// release makes one key plain. found has the names of its parts' keys from a scan, and any of those that
// the layout doesn't use are deleted too.
func (r Releaser) release(ctx context.Context, id keyID, found []string) (err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("releasing %s in database %d: %w", r.Keys.rules.Load().ShowKey(id.name), id.db, err)
		}
	}()
	s := r.Keys.store(id)
	seen, err := s.look()
	if err != nil {
		return err
	}
	released := Released{DB: id.db, Key: id.name, Parts: len(seen.Parts.Slots)}
	for _, g := range seen.groups() {
		for _, p := range s.partsOf(g) {
			found = slices.DeleteFunc(found, func(name string) bool { return slices.Contains(p.keys(), name) })
		}
	}
	released.Orphans = len(found)
	if released.Parts+released.Orphans == 0 {
		return nil
	}
	if err := r.survey(s, seen, &released); err != nil {
		return err
	}
	if !r.DryRun {
		if err := r.withProgress(released, func() error { return s.release(ctx, r.Keys.holdFor()) }); err != nil {
			return err
		}
		if err := s.dropOrphans(found); err != nil {
			return err
		}
	}
	r.Report(released)
	return nil
}

// survey counts the members, and gives a part that Redis has lost a new guard, as an empty one.
func (r Releaser) survey(s *store, seen snapshot, released *Released) error {
	var lost []part
	for _, p := range s.partsOf(seen.Parts) {
		guards, err := s.do(p.slot, "EXISTS", p.guard)
		if err != nil {
			return err
		}
		if integer(guards) == 0 {
			lost = append(lost, p)
		}
		for _, data := range []string{p.open, p.recording, p.frozen} {
			size, _ := s.do(p.slot, types[seen.Type].size, data) // only for show
			released.Members += integer(size)
		}
	}
	if again, err := s.look(); err != nil || again.Parts.ID != seen.Parts.ID { // a move has deleted them
		return err
	}
	released.Lost = len(lost)
	if r.DryRun {
		return nil
	}
	for _, p := range lost {
		if _, err := s.do(p.slot, "SET", p.guard, guardText(open, 0), "NX"); err != nil {
			return err
		}
	}
	return nil
}

func (r Releaser) withProgress(released Released, release func() error) error {
	ctx, finished := context.WithCancel(context.Background())
	var reporter sync.WaitGroup
	defer reporter.Wait()
	defer finished()
	copied := &r.Keys.moves.members
	before := copied.Load()
	reporter.Go(func() {
		for {
			if err := (liveEnvironment{}).pause(ctx, progressEvery); err != nil {
				return
			}
			r.Keys.contain(func() { r.Progress(released, copied.Load()-before) })
		}
	})
	return release()
}
