package split

import (
	"bytes"
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

// The key is a hash of a=1, b=1 and c=1. A writer adds to a, and removes b.
type scene struct {
	before func(*actor)
	movers [2]func(*actor)
}

var shortScene = scene{adopt, [2]func(*actor){moveTo(1), moveTo(1)}}

// The longer walks are part of the long fault suite.
func TestNoInterleavingOfTwoMoversAWriterAndACrashLosesAWrite(t *testing.T) {
	t.Parallel()
	scenes := map[string]scene{"two moves": shortScene}
	if os.Getenv("HEATSINK_TEST_FAULTS") != "" {
		scenes["a widening and a narrowing"] = scene{splitInto(2), [2]func(*actor){moveTo(3), moveTo(1)}}
		scenes["an adoption and a release"] = scene{func(*actor) {}, [2]func(*actor){splitInto(2), releaseWithin(5)}}
		scenes["two releases"] = scene{splitInto(2), [2]func(*actor){releaseWithin(2), releaseWithin(3)}}
	}
	for name, scene := range scenes {
		t.Run(name, func(t *testing.T) {
			w := newWalker(t)
			if violation := w.walk(scene); violation != "" {
				t.Error(violation)
			}
			t.Logf("%d states, with a crash in each; Redis ran %d different steps", len(w.visited), len(w.steps))
		})
	}
}

func TestTheWalkCatchesAWrongScript(t *testing.T) {
	for name, mutant := range map[string]struct {
		script       *string
		right, wrong string
	}{
		"a guard that takes an old claim": {&turnLua, "tonumber(claim) >= tonumber(ARGV[2])", "false"},
		"a blind swap":                    {&swapLua, "~= ARGV[1]", "== false"},
	} {
		t.Run(name, func(t *testing.T) {
			original := *mutant.script
			defer func() { *mutant.script = original }()
			*mutant.script = strings.Replace(original, mutant.right, mutant.wrong, 1)
			if violation := newWalker(t).walk(shortScene); violation == "" {
				t.Error("it found nothing")
			}
		})
	}
}

func splitInto(width int) func(*actor) {
	return func(a *actor) {
		seen, _ := a.store.look()
		if seen, err := a.store.adopt(seen); err == nil {
			_ = a.store.move(context.Background(), seen, make([]int, width))
		}
	}
}

// moveTo finds any other claim lapsed.
func moveTo(width int) func(*actor) {
	return func(a *actor) {
		seen, _ := a.store.look()
		if !seen.settled() {
			_ = a.store.withdraw(seen)
			seen, _ = a.store.look()
		}
		if seen.settled() {
			_ = a.store.move(context.Background(), seen, make([]int, width))
		}
	}
}

func adopt(a *actor) {
	seen, _ := a.store.look()
	_, _ = a.store.adopt(seen)
}

// releaseWithin gives up after some looks, or two could undo each other's moves for ever.
func releaseWithin(looks int) func(*actor) {
	return func(a *actor) {
		ctx, cancel := context.WithCancel(context.Background())
		a.giveUp, a.patience = cancel, looks
		a.released = a.store.release(ctx, time.Hour) == nil
	}
}

// write is serve.go's part, with a bound on its tries.
func write(tries int, commands ...string) func(*actor) {
	return func(a *actor) {
		var pending []*memberCommand
		for _, text := range commands {
			args := bytes.Fields([]byte(text))
			pending = append(pending, newMemberCommand(command.Lookup(args), args))
		}
		all := slices.Clone(pending)
		a.replies = func() (replies []string) {
			for _, s := range all {
				if replies = append(replies, ""); s.done() {
					replies[len(replies)-1] = string(s.reply(false))
				}
			}
			return replies
		}
		seen, _ := a.store.look()
		var v *view
		for range tries {
			if v == nil || v.marker != seen.marker {
				v = a.store.view(seen)
			}
			if v == nil {
				for _, s := range pending {
					reply := a.run(0, s.query(s.pending).appendTo(nil, "k"), 1)
					if resp.IsError(reply) {
						return
					}
					s.absorb(s.pending, reply)
					s.pending = nil
				}
				return
			}
			found, refused := errors.AsType[wrongState](v.apply(pending))
			if pending = slices.DeleteFunc(pending, (*memberCommand).done); !refused {
				return
			}
			seen, _ = v.after(context.Background(), found)
		}
	}
}
