package split

import (
	"context"
	"crypto/rand"
	_ "embed" // for the scripts
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/heatsink/heatsink/internal/base/guard"
	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/redis/keyname"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/upstream"
	"github.com/heatsink/heatsink/internal/relief/meter"
)

var (
	//go:embed look.lua
	lookLua string
	//go:embed swap.lua
	swapLua string
	//go:embed hold.lua
	holdLua string
	//go:embed adopt.lua
	adoptLua string
	//go:embed restore.lua
	restoreLua string
	//go:embed turn.lua
	turnLua string
	//go:embed take.lua
	takeLua string
	//go:embed put.lua
	putLua string
	//go:embed size.lua
	sizeLua string
	//go:embed sweep.lua
	sweepLua string
	//go:embed abandon.lua
	abandonLua string
	//go:embed meter.lua
	meterLua string
	//go:embed rank.lua
	rankLua string
)

var (
	errOverruled = errors.New("another sidecar has changed the key's layout")
	errPartGone  = errors.New("Redis has lost a part of this split key; DEL it, or keep the rest with heatsink unsalt") //nolint:staticcheck // a name
)

// environment is all that the protocol asks of anything outside it, so that a test can put
// its steps in every order.
type environment interface {
	// run sends commands once, with heatsink's own credentials, and returns their replies.
	run(keySlot int, frames []byte, commands int) []byte
	// each calls do for every i below n, side by side. A panic in do counts as its error.
	each(n int, do func(i int) error) error
	// confirmReplicated checks a precondition, waits until no failover can undo it, and returns the
	// environment in which to take the steps that rely on it.
	confirmReplicated(on precondition) (environment, error)
	newID() string
	now() mono.Time
	pause(ctx context.Context, d time.Duration) error
}

// liveEnvironment is the real environment.
type liveEnvironment struct {
	redis   *upstream.Redis
	own     *upstream.Pool
	log     *slog.Logger
	meters  meter.Finder
	id      keyID
	custody *upstream.Custody // nil unless confirmReplicated returned this environment
}

func (w liveEnvironment) run(keySlot int, frames []byte, commands int) []byte {
	// Give every request the same fingerprint, so that the router holds none back behind another. That is
	// safe because a step is sent only after those that it depends on have been answered.
	request := &upstream.Request{Frame: frames, Extra: commands - 1, Slot: keySlot, Keys: 1}
	w.meters.Of(w.id.db, w.id.name).Send(commands)
	if w.custody != nil {
		return w.custody.Run(w.own, request).Frame
	}
	return w.own.Run(request).Frame
}

func (w liveEnvironment) each(n int, do func(i int) error) error {
	failures := make([]error, n)
	run := func(i int) {
		failures[i] = guard.Run(w.log, func() error { return do(i) })
	}
	var running sync.WaitGroup
	for i := 1; i < n; i++ {
		running.Go(func() { run(i) })
	}
	if n > 0 {
		run(0)
	}
	running.Wait()
	if i := slices.IndexFunc(failures, func(err error) bool { return err != nil }); i >= 0 {
		return failures[i]
	}
	return nil
}

func (liveEnvironment) newID() string  { return rand.Text()[:12] }
func (liveEnvironment) now() mono.Time { return mono.Now() }

func (liveEnvironment) pause(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// store is one key's side of Redis.
type store struct {
	environment
	key    string
	slot   int
	prefix keyname.Prefix
	// lease is how long a move may go without a sign of life, and so the longest that a
	// dead mover holds up writers.
	lease time.Duration
	moves *moves
}

func (s *store) name(keySlot int, kind string) string {
	return s.prefix.In(keySlot, kind+":"+s.key)
}

// redisError is an error reply that a client may be given as it is.
type redisError []byte

func (e redisError) Error() string { return string(resp.Text(e)) }

// errorIn returns the error that a reply is, if it is one.
func errorIn(reply []byte) error {
	switch {
	case !resp.IsError(reply):
		return nil
	case resp.HasError(reply, "NOPERM", "NOAUTH", "WRONGPASS"): // reworded, or the client would think that its own rights were at fault
		return fmt.Errorf("heatsink's own user can't work on the key's parts: %s", resp.Text(reply))
	}
	return redisError(reply)
}

func replyFor(err error) []byte {
	if reply, ok := err.(redisError); ok { //nolint:errorlint // a wrapped one has more to say
		return reply
	}
	return resp.Refusal(err.Error())
}

func (s *store) do(keySlot int, args ...string) ([]byte, error) {
	reply := s.run(keySlot, resp.Frame(args...), 1)
	return reply, errorIn(reply)
}

// eval sends the script itself. That costs little beside a batch, and can't meet NOSCRIPT.
func (s *store) eval(keySlot int, script string, keys []string, args ...string) ([]byte, error) {
	return s.do(keySlot, slices.Concat([]string{"EVAL", script, strconv.Itoa(len(keys))}, keys, args)...)
}

// step runs a script that changes a layout or a part. Such a script returns 0 if another sidecar has
// changed the layout first, and -1 if the part's guard is missing.
func (s *store) step(keySlot int, script string, keys []string, args ...string) ([]byte, error) {
	reply, err := s.eval(keySlot, script, keys, args...)
	switch string(reply) {
	case ":0\r\n":
		return nil, errOverruled
	case ":-1\r\n":
		return nil, errPartGone
	}
	return reply, err
}

// snapshot is a key at one moment.
type snapshot struct {
	kind    string // as TYPE says; for a split key, the collection's
	expires bool
	marker  string // empty unless it is split
	layout
	clock int64 // Redis's, in ms
	at    mono.Time
}

func (s snapshot) split() bool { return s.marker != "" }

// moverAlive reports whether a mover is at work, and hasn't gone silent.
func (s snapshot) moverAlive() bool { return !s.settled() && s.clock < s.Until }

func (s *store) look() (snapshot, error) {
	at := s.now()
	reply, err := s.eval(s.slot, lookLua, []string{s.key}, markerText)
	if err != nil {
		return snapshot{}, err
	}
	fields := elements(reply)
	seen := snapshot{
		kind: string(resp.Text(fields[0])), marker: string(resp.Text(fields[1])),
		expires: integer(fields[2]) >= 0, clock: integer(fields[3]), at: at,
	}
	if seen.split() {
		seen.layout, err = parseMarker(seen.marker)
		seen.kind = seen.Type
	}
	return seen, err
}

// swap makes next the layout, unless that has changed since seen.
func (s *store) swap(seen snapshot, next layout) (snapshot, error) {
	next.Until = 0
	if next.Next != nil || next.Parts.ID != seen.Parts.ID { // a move goes on, or is switching
		next.Until = seen.clock + (s.now().Sub(seen.at) + s.lease).Milliseconds()
	}
	_, err := s.step(s.slot, swapLua, []string{s.key}, seen.marker, next.marker())
	seen.layout = next
	seen.marker = next.marker()
	return seen, err
}

func (s *store) hold(d time.Duration) error {
	_, err := s.eval(s.slot, holdLua, []string{s.name(s.slot, "hold")}, milliseconds(d))
	return err
}

func (s *store) held() (bool, error) {
	reply, err := s.do(s.slot, "EXISTS", s.name(s.slot, "hold"))
	return integer(reply) == 1, err
}

func (s *store) eachPart(g group, do func(part) error) error {
	parts := s.partsOf(g)
	return s.each(len(parts), func(i int) error { return do(parts[i]) })
}

// unlink deletes parts without waiting for replicas, unlike drop.
func (s *store) unlink(g group) error {
	return s.eachPart(g, func(p part) error {
		_, err := s.do(p.slot, append([]string{"UNLINK"}, p.keys()...)...)
		return err
	})
}

func elements(reply []byte) [][]byte { return slices.Collect(resp.All(resp.Elements(reply))) }

func integer(reply []byte) int64 {
	n, _ := resp.Int(reply)
	return n
}

func digits(n int64) []byte { return strconv.AppendInt(nil, n, 10) }

func milliseconds(d time.Duration) string { return string(digits(max(d.Milliseconds(), 1))) }
