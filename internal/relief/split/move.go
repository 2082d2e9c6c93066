package split

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/upstream"
)

const (
	// About minBatch members leave a part at once, which takes its shard under a millisecond.
	// A batch grows only to keep up with writers, who may have far more of a busy shard's time.
	minBatch = 256
	maxBatch = 8192
	// Large members make it smaller. The first batch, of firstBatch, shows how large they are.
	batchBytes = 512 << 10
	firstBatch = 8
	// maxCatchUp bounds the batches of written members, beyond a few for each of the scan's.
	maxCatchUp = 256
	// maxBulkWaits bounds the waits for replicas to take in the bulk of a copy.
	maxBulkWaits = 8
)

var errOutrun = errors.New("members are written faster than they can be copied")

// moves counts what a process's moves have done.
type moves struct{ done, withdrawn, members atomic.Uint64 }

// adopt splits a plain key into one part, in its own slot, so nothing is copied.
func (s *store) adopt(seen snapshot) (snapshot, error) {
	seen.layout = layout{Format: format, ID: s.newID(), Type: seen.kind, Parts: group{s.newID(), []int{s.slot}}}
	seen.marker = seen.layout.marker()
	first := s.partsOf(seen.Parts)[0]
	_, err := s.step(s.slot, adoptLua, []string{s.key, s.name(s.slot, "hold"), first.guard, first.open}, seen.kind, seen.marker, guardText(open, 0))
	return seen, err
}

// move takes a settled key's members to new parts in the given slots.
//
//  1. Claim the move in the layout, and make the new parts' guards.
//  2. Have the old parts record which members are written.
//  3. Copy every member, and then those that were written, until few remain and the replicas
//     have the bulk.
//  4. Freeze the old parts, so that writers wait, and copy the rest.
//  5. Once the replicas have all of that, switch the layout.
//  6. Once they have the switch, open the new parts and delete the old.
//
// Nobody uses the new parts before the switch, and only this mover can make it. So to
// undo a move at any point, it is enough to withdraw its claim.
func (s *store) move(ctx context.Context, seen snapshot, slots []int) error {
	to := group{s.newID(), slots}
	// If a replica is missing, find that out before anything is copied.
	if err := s.awaitReplicas(seen.Parts, to); err != nil {
		return err
	}
	m := mover{store: s, from: s.partsOf(seen.Parts), to: s.partsOf(to), puts: make([]int, len(slots)), batch: minBatch, fits: firstBatch}
	if err := m.claim(seen, to); err != nil {
		return cmp.Or(s.giveUp(to), err)
	}
	confirmed, err := m.prepare(ctx)
	if err != nil {
		return cmp.Or(s.giveUp(to), err)
	}
	next := m.seen.layout
	next.Claim++
	next.Parts = to
	next.Next = nil
	next.Stale = &seen.Parts
	switched, err := confirmed.swap(m.seen, next)
	if err != nil {
		return cmp.Or(s.giveUpSwitch(to), err)
	}
	s.moves.done.Add(1)
	return s.finish(switched)
}

// giveUp undoes a move that failed before its switch was sent. No layout has ever used the new parts, so
// no failover can need them, and they are deleted without waiting for replicas. That matters because the
// replicas may be what failed.
func (s *store) giveUp(mine group) error {
	seen, err := s.look()
	if err != nil {
		return err
	}
	if seen.Next != nil && seen.Next.ID == mine.ID {
		seen, err = s.reopen(seen)
		if err != nil {
			return err
		}
		return s.clearStale(seen)
	}
	// Another sidecar has withdrawn the move. It may have deleted the new parts before this mover created
	// their guards, so delete them again.
	return s.unlink(mine)
}

// giveUpSwitch handles an error from the switch. The switch may have happened with only its reply lost, so
// it looks at the layout to find out.
func (s *store) giveUpSwitch(mine group) error {
	seen, err := s.look()
	switch {
	case err != nil:
		return err
	case seen.Next != nil && seen.Next.ID == mine.ID, seen.Parts.ID == mine.ID && seen.Stale != nil:
		return s.withdraw(seen)
	case seen.Parts.ID == mine.ID:
		return nil
	}
	return s.drop(mine)
}

// finish opens the new parts after the switch, and deletes the old. It first waits for the replicas to
// have the switch, since a failover that undid it would lose what had been written to the new parts. If
// they are late, the parts open anyway, with the same risk as any write to a plain key, and the old parts
// are kept.
func (s *store) finish(switched snapshot) error {
	confirmed, unconfirmed := s.afterUnused(*switched.Stale)
	_, err := s.reopen(switched)
	if err != nil || unconfirmed != nil {
		return cmp.Or(err, unconfirmed)
	}
	return confirmed.clearStale(switched)
}

// withdraw undoes the move that seen shows, if it shows one, and deletes what that or the
// last move left. Anyone may do it, any number of times.
func (s *store) withdraw(seen snapshot) error {
	seen, err := s.reopen(seen)
	if err != nil || seen.Stale == nil {
		return err
	}
	confirmed, err := s.afterUnused(*seen.Stale)
	if err != nil {
		return err
	}
	return confirmed.clearStale(seen)
}

// reopen is the part of withdraw that unblocks writers. It opens the parts under the latest claim, which
// ends all earlier claims.
func (s *store) reopen(seen snapshot) (_ snapshot, err error) {
	if seen.Next != nil {
		next := seen.layout
		next.Claim++
		next.Stale = next.Next
		next.Next = nil
		seen, err = s.swap(seen, next)
		if err != nil {
			return seen, err
		}
		s.moves.withdrawn.Add(1)
	}
	return seen, s.eachPart(seen.Parts, func(p part) error {
		_, err := s.eval(p.slot, turnLua, p.keys(), open, string(digits(seen.Claim)))
		return err
	})
}

// reclaim opens the parts of a settled layout under a new claim, since their guards may be ahead of it.
func (s *store) reclaim(seen snapshot) error {
	next := seen.layout
	next.Claim++
	seen, err := s.swap(seen, next)
	if err == nil {
		_, err = s.reopen(seen)
	}
	return err
}

// clearStale deletes what the last move left, at once.
func (s *store) clearStale(seen snapshot) error {
	if err := s.unlink(*seen.Stale); err != nil {
		return err
	}
	next := seen.layout
	next.Stale = nil
	_, err := s.swap(seen, next)
	return unlessOverruled(err)
}

func unlessOverruled(err error) error {
	if errors.Is(err, errOverruled) {
		return nil
	}
	return err
}

// release makes a key plain, and keeps it so for hold. It waits for a move that is itself a release or has
// already switched, and withdraws any other.
func (s *store) release(ctx context.Context, hold time.Duration) error {
	home := []int{s.slot}
	for ctx.Err() == nil {
		if err := s.hold(hold); err != nil {
			return err
		}
		seen, err := s.look()
		switch {
		case err != nil || !seen.split():
			return err
		case seen.moverAlive() && (seen.Next == nil || len(seen.Next.Slots) <= 1):
			err = s.pause(ctx, maxPause)
		case !seen.settled():
			err = s.withdraw(seen)
		case !slices.Equal(seen.Parts.Slots, home):
			err = s.move(ctx, seen, home)
		default:
			_, err = s.step(s.slot, restoreLua, append(s.partsOf(seen.Parts)[0].keys(), s.key), seen.marker)
		}
		if unlessOverruled(err) != nil {
			return err
		}
	}
	return ctx.Err()
}

// mover is one move.
type mover struct {
	*store
	from, to  []part
	puts      []int    // how many batches each of to has taken
	seen      snapshot // as this mover last left the layout
	renewedAt mono.Time
	batch     int
	fits      int // how many members fit in batchBytes
}

func (m *mover) claim(seen snapshot, to group) (err error) {
	next := seen.layout
	next.Claim++
	next.Next = &to
	m.renewedAt = m.now()
	m.seen, err = m.swap(seen, next)
	return err
}

// prepare does all that comes before the switch, and returns the store that may make it.
func (m *mover) prepare(ctx context.Context) (confirmed *store, err error) {
	if err := m.copyBulk(ctx); err != nil {
		return nil, err
	}
	if err := m.turn(frozen); err != nil {
		return nil, err
	}
	if err := m.catchUp(ctx, frozen, maxCatchUp); err != nil {
		return nil, err
	}
	if err := m.seal(); err != nil {
		return nil, err
	}
	if err := m.renew(); err != nil {
		return nil, err
	}
	// Wait for the old parts' replicas too. If a failover undid the freeze, an old part would take writes
	// that nobody reads.
	return m.afterReplicated(m.verify, m.seen.groups()...)
}

// copyBulk does all that can be done while writers go on.
func (m *mover) copyBulk(ctx context.Context) error {
	err := m.each(len(m.to), func(i int) error {
		_, err := m.do(m.to[i].slot, "SET", m.to[i].guard, m.filling(i))
		return err
	})
	if err != nil {
		return err
	}
	if err := m.turn(recording); err != nil {
		return err
	}
	batches, err := m.backfill(ctx)
	if err != nil {
		return err
	}
	var unconfirmed error
	for range maxBulkWaits {
		if err := m.renew(); err != nil {
			return err
		}
		unconfirmed = m.awaitReplicas(m.seen.groups()...)
		if err := m.catchUp(ctx, recording, maxCatchUp+4*batches); err != nil {
			return err
		}
		if !errors.Is(unconfirmed, upstream.ErrUnreplicated) {
			break
		}
	}
	return unconfirmed
}

func (m *mover) turn(state string) error {
	return m.each(len(m.from), func(i int) error {
		_, err := m.step(m.from[i].slot, turnLua, m.from[i].keys(), state, string(digits(m.seen.Claim)))
		return err
	})
}

func (m *mover) backfill(ctx context.Context) (batches int, err error) {
	parts := m.from
	cursors := slices.Repeat([]string{"0"}, len(m.from))
	for ; len(parts) > 0; batches++ {
		next, err := m.copyBatch(ctx, recording, parts, cursors)
		if err != nil {
			return 0, err
		}
		var unfinished []part
		cursors = cursors[:0]
		for i, cursor := range next {
			if cursor != "0" {
				unfinished = append(unfinished, parts[i])
				cursors = append(cursors, cursor)
			}
		}
		parts = unfinished
	}
	return batches, nil
}

// catchUp copies written members until one batch from each part has taken them all.
func (m *mover) catchUp(ctx context.Context, state string, batches int) error {
	before := math.MaxInt
	for range batches {
		counts, err := m.copyBatch(ctx, state, m.from, make([]string, len(m.from)))
		remaining := 0
		for _, count := range counts {
			n, _ := strconv.Atoi(count) // the script wrote it
			remaining = max(remaining, n)
		}
		if remaining == 0 {
			return err
		}
		if before-remaining < m.batch/2 {
			m.batch = min(2*m.batch, maxBatch)
		}
		before = remaining
	}
	return errOutrun
}

// copyBatch copies a batch from each of parts, and returns what take.lua says comes next.
func (m *mover) copyBatch(ctx context.Context, state string, parts []part, cursors []string) (next []string, err error) {
	if err := cmp.Or(ctx.Err(), m.renew()); err != nil {
		return nil, err
	}
	taken := make([][][]byte, len(parts))
	err = m.each(len(parts), func(i int) error {
		p := parts[i]
		data := map[string]string{recording: p.recording, frozen: p.frozen}[state]
		reply, err := m.step(p.slot, takeLua, []string{p.guard, data, p.written}, guardText(state, m.seen.Claim), m.seen.Type, strconv.Itoa(min(m.batch, m.fits)), cursors[i])
		taken[i] = elements(reply)
		return err
	})
	if err != nil {
		return nil, err
	}
	added := make([][]string, len(m.to))
	removed := make([][]string, len(m.to))
	members := 0
	bytes := 0
	for _, batch := range taken {
		next = append(next, string(resp.Text(batch[0])))
		for pair := range slices.Chunk(batch[1:], 2) {
			member := string(resp.Text(pair[0]))
			value := string(resp.Text(pair[1]))
			members++
			bytes = bytes + len(pair[0]) + len(pair[1])
			switch i := partOf([]byte(member), len(m.to)); {
			case resp.IsNull(pair[1]):
				removed[i] = append(removed[i], member)
			case m.seen.Type == command.Set:
				added[i] = append(added[i], member)
			case m.seen.Type == command.Hash:
				added[i] = append(added[i], member, value)
			default:
				added[i] = append(added[i], value, member)
			}
		}
	}
	m.moves.members.Add(uint64(members))
	if members > 0 {
		m.fits = max(batchBytes*members/bytes, 1)
	}
	verbs := types[m.seen.Type]
	return next, m.each(len(m.to), func(i int) error {
		return cmp.Or(m.put(i, verbs.add, added[i]), m.put(i, verbs.remove, removed[i]))
	})
}

// filling returns the guard of a new part that is still taking batches.
func (m *mover) filling(i int) string {
	return guardText(frozen, m.seen.Claim) + " " + strconv.Itoa(m.puts[i])
}

func (m *mover) put(i int, verb string, args []string) error {
	if len(args) == 0 {
		return nil
	}
	p := m.to[i]
	before := m.filling(i)
	m.puts[i]++
	_, err := m.step(p.slot, putLua, []string{p.guard, p.frozen}, append([]string{before, m.filling(i), verb}, args...)...)
	return err
}

// seal gives each new part an ordinary guard, which it can have only if it has every batch.
func (m *mover) seal() error {
	return m.each(len(m.to), func(i int) error {
		p := m.to[i]
		_, err := m.step(p.slot, putLua, []string{p.guard, p.frozen}, m.filling(i), guardText(frozen, m.seen.Claim))
		return err
	})
}

func (m *mover) renew() (err error) {
	if now := m.now(); now.Sub(m.renewedAt) > m.lease/4 {
		m.renewedAt = now
		m.seen, err = m.swap(m.seen, m.seen.layout)
	}
	return err
}

// verify checks that every part is frozen under this claim, which a failover may have undone.
// It compares sizes to catch a scan that missed members, as one does if its key changes servers.
func (m *mover) verify() error {
	parts := slices.Concat(m.from, m.to)
	var difference atomic.Int64
	err := m.each(len(parts), func(i int) error {
		p := parts[i]
		reply, err := m.step(p.slot, sizeLua, []string{p.guard, p.frozen}, guardText(frozen, m.seen.Claim), types[m.seen.Type].size)
		if err != nil {
			return err
		}
		size := integer(elements(reply)[0])
		if i >= len(m.from) {
			size = -size
		}
		difference.Add(size)
		return nil
	})
	if err != nil || difference.Load() == 0 {
		return err
	}
	return fmt.Errorf("the copy differs from the original by %d members", difference.Load())
}
