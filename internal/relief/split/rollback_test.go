package split

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/slot"
	"github.com/heatsink/heatsink/internal/test/redistest"
)

// What an actor's confirmReplicated sends, before its check and after it.
const takeCustody, confirmCustody = "take custody", "confirm custody of "

var homeSlot = slot.Of([]byte("k"))

// rollbacks walks a mover beside a writer. Each slot is a shard, and at any step one of them
// may fail over to any state that it has had since its replicas last confirmed.
type rollbacks struct {
	*walker
	trusting bool // replicas confirm what they don't have
	tried    int
}

// moment is a point in that walk.
type moment struct {
	data     *data
	mover    *progress
	replicas map[int][]*data // what each slot may fall back to; nil after the failover
	deposed  []int           // the slots that have failed over since custody was taken
}

func TestNoFailoverInAMoveLosesAnOldMember(t *testing.T) {
	t.Parallel()
	for name, role := range map[string]func(*actor){"a move": moveOnto(3, 4), "a release": releaseWithin(12)} {
		t.Run(name, func(t *testing.T) {
			r := &rollbacks{walker: newWalker(t)}
			if violation := r.explore(role); violation != "" {
				t.Error(violation)
			}
			t.Logf("%d failovers", r.tried)
		})
	}
}

func TestTheWalkCatchesAMoveThatDoesNotWaitForReplicas(t *testing.T) {
	t.Parallel()
	r := &rollbacks{walker: newWalker(t), trusting: true}
	if r.explore(moveOnto(3, 4)) == "" {
		t.Error("it found nothing")
	}
}

func moveOnto(slots ...int) func(*actor) {
	return func(a *actor) {
		seen, _ := a.store.look()
		_ = a.store.move(context.Background(), seen, slots)
	}
}

// explore has a written on an old part just before the freeze, so that the new part takes it
// in a batch of its own, whose loss no count of members would show.
func (r *rollbacks) explore(role func(*actor)) (violation string) {
	d, _ := r.run(new(data), nextCommand{"HSET k a 1 b 1 c 1\r\n", 1})
	d = r.alone(r.alone(d, start("adopter", 0, adopt)), start("first", 0, moveOnto(1, 2)))
	now := moment{data: d, replicas: map[int][]*data{}}
	for _, keySlot := range []int{homeSlot, 1, 2, 3, 4} {
		now.replicas[keySlot] = []*data{d}
	}
	now.mover = start("mover", 0, func(a *actor) {
		a.replicated = true
		role(a)
	})
	written := false
	for {
		for keySlot, states := range now.replicas {
			// As on a plain key, a shard may lose a write that it took itself.
			mustKeep := written && keySlot != 1+partOf([]byte("a"), 2)
			for _, state := range states {
				if violation := r.failOver(now, keySlot, state, mustKeep); violation != "" {
					return fmt.Sprintf("slot %d fails over after step %d: %s", keySlot, len(now.mover.history), violation)
				}
			}
		}
		if now.mover.finished() {
			return ""
		}
		if !written && strings.Contains(now.mover.next.frames, "\r\nfrozen\r\n") {
			now.data = r.alone(now.data, start("writer", -1, write(2, "HINCRBY k a 1")))
			written = true
		}
		r.advance(&now)
	}
}

func (r *rollbacks) advance(m *moment) {
	text := string(resp.Parse([]byte(m.mover.next.frames)).Args[1])
	list, confirms := strings.CutPrefix(text, confirmCustody)
	names := func(keySlot int) bool {
		return confirms && slices.Contains(strings.Fields(strings.Trim(list, "[]")), fmt.Sprint(keySlot))
	}
	if text == takeCustody {
		m.deposed = nil
	}
	if slices.ContainsFunc(m.deposed, names) {
		p := m.mover
		m.mover = (&progress{name: p.name, role: p.role, history: append(slices.Clip(p.history), "-ERR a new primary\r\n")}).replay()
		return
	}
	before := m.data
	m.data, m.mover = r.stepAlone(before, m.mover)
	for keySlot, states := range m.replicas {
		if names(keySlot) && !r.trusting {
			states = nil
		}
		if len(states) == 0 || !maps.Equal(states[len(states)-1].in(keySlot), m.data.in(keySlot)) {
			m.replicas[keySlot] = append(states, m.data)
		}
	}
}

// stepAlone is step without its merging of equal actors, which takes no account of confirmReplicated.
func (r *rollbacks) stepAlone(before *data, p *progress) (*data, *progress) {
	after, reply := r.run(before, p.next)
	if p.after[reply] == nil {
		p.after[reply] = (&progress{name: p.name, role: p.role, history: append(slices.Clip(p.history), reply)}).replay()
	}
	return after, p.after[reply]
}

// failOver judges the key both if the mover dies with the primary, and if it goes on.
func (r *rollbacks) failOver(before moment, keySlot int, state *data, mustKeepWrite bool) (violation string) {
	r.tried++
	commands := slices.Collect(maps.Values(state.in(keySlot)))
	for key := range before.data.in(keySlot) {
		commands = append(commands, string(resp.Frame("DEL", key)))
	}
	slices.Sort(commands) // the shorter DELs come first
	rolledBack, _ := r.run(before.data, nextCommand{"PING\r\n" + strings.Join(commands, ""), 1 + len(commands)})
	after := moment{data: rolledBack, mover: before.mover, deposed: []int{keySlot}}
	for !after.mover.finished() {
		r.advance(&after)
	}
	one, two := redistest.BulkInt(1), redistest.BulkInt(2)
	for _, d := range []*data{rolledBack, after.data} {
		fields := r.afterCrash(d)
		if fields != "*3\r\n"+two+one+two && (mustKeepWrite || fields != "*3\r\n"+one+one+two) {
			return fmt.Sprintf("the fields are %q", fields)
		}
	}
	return ""
}

// in returns the keys of a slot, each with the command that restores it.
func (d *data) in(keySlot int) map[string]string {
	keys := map[string]string{}
	for command := range resp.All([]byte(d.restore)) {
		if key := resp.Parse(command).Args[1]; slot.Of(key) == keySlot {
			keys[string(key)] = string(command)
		}
	}
	return keys
}
