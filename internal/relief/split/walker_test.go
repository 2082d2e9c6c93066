package split

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/slot"
	"github.com/heatsink/heatsink/internal/test/redistest"
)

// actor is the environment of one process. It is given the replies that it has had so far, and
// stops at the first command past those.
type actor struct {
	store   *store
	name    string
	clock   int64 // every claim lasts until 0
	history []string
	ids     int
	looks   int
	memory  string // if set, all that its later steps depend on

	confirming bool // so a look only checks what the actor already has in mind
	replicated bool // see rollback_test.go

	giveUp   func()
	patience int
	released bool
	replies  func() []string
}

type nextCommand struct {
	frames string
	count  int
}

func (a *actor) run(_ int, frames []byte, count int) []byte {
	if len(a.history) == 0 {
		// A mover that is about to look remembers only where it is, and the names that it has made.
		if a.replies() == nil && !a.confirming && (bytes.Contains(frames, []byte(lookLua)) || bytes.Contains(frames, []byte(holdLua))) {
			var stack [8]uintptr
			runtime.Callers(2, stack[:])
			a.memory = fmt.Sprint(a.name, a.ids, a.looks, stack)
		}
		panic(nextCommand{string(frames), count})
	}
	reply := []byte(a.history[0])
	a.history = a.history[1:]
	if bytes.Contains(frames, []byte(lookLua)) {
		if !a.confirming {
			a.looks++
		}
		if a.looks == a.patience && a.giveUp != nil {
			a.giveUp()
		}
		return array(append(elements(reply)[:3], resp.AppendInt(nil, a.clock)))
	}
	return reply
}

func (*actor) each(n int, do func(i int) error) (err error) {
	for i := range n {
		if failure := do(i); err == nil {
			err = failure
		}
	}
	return err
}

// confirmReplicated is a step only where shards may fail over, and there it can fail.
func (a *actor) confirmReplicated(on precondition) (environment, error) {
	if a.replicated {
		a.run(0, resp.Frame("ECHO", takeCustody), 1)
	}
	a.confirming = true
	err := on.check()
	a.confirming = false
	if err != nil {
		return nil, err
	}
	if !a.replicated {
		return a, nil
	}
	return a, errorIn(a.run(0, resp.Frame("ECHO", fmt.Sprint(confirmCustody, on.slots)), 1))
}

func (a *actor) newID() string                            { a.ids++; return fmt.Sprint(a.name, a.ids) }
func (*actor) now() mono.Time                             { return 0 }
func (*actor) pause(context.Context, time.Duration) error { return nil }

// progress is an actor after some replies.
type progress struct {
	name    string
	clock   int64
	role    func(*actor)
	history []string

	next     nextCommand // none if it has finished
	memory   string
	released bool
	replies  []string
	after    map[string]*progress
	from     map[*data]dataAnd[*progress]
}

func (p *progress) replay() *progress {
	a := &actor{name: p.name, clock: p.clock, history: p.history, replies: func() []string { return nil }}
	a.store = &store{environment: a, key: "k", slot: slot.Of([]byte("k")), prefix: "h:", moves: new(moves)}
	func() {
		defer func() {
			if stop := recover(); stop != nil {
				p.next = stop.(nextCommand)
			}
		}()
		p.role(a)
	}()
	p.released, p.replies = a.released, a.replies()
	p.after, p.from = map[string]*progress{}, map[*data]dataAnd[*progress]{}
	if p.memory = a.memory; p.finished() {
		p.memory = fmt.Sprintf("%s %v %q", p.name, p.released, p.replies)
	}
	return p
}

func start(name string, clock int64, role func(*actor)) *progress {
	return (&progress{name: name, clock: clock, role: role}).replay()
}

func (p *progress) finished() bool { return p.next.count == 0 }

// data is all that Redis holds.
type data struct {
	keys    []string
	restore string // commands
}

// walker runs each different step once on a real server, and remembers what it did.
type walker struct {
	conn     *redistest.Conn
	byDigest map[string]*data
	byMemory map[string]*progress
	steps    map[dataAnd[nextCommand]]dataAnd[string]
	visited  map[dataAnd[[3]*progress]]bool
	outcomes map[*data]string

	rescuer, releaser *progress
}

type dataAnd[T comparable] struct {
	*data
	also T
}

func newWalker(t *testing.T) *walker {
	return &walker{
		conn: redistest.Dial(t, redistest.Start(t).Addr), byDigest: map[string]*data{}, byMemory: map[string]*progress{}, outcomes: map[*data]string{},
		steps: map[dataAnd[nextCommand]]dataAnd[string]{}, visited: map[dataAnd[[3]*progress]]bool{},
		rescuer: start("rescuer", 0, write(4, "HINCRBY k c 1")), releaser: start("releaser", 0, releaseWithin(6)),
	}
}

const dumpAll = `local all = {}
for _, key in ipairs(redis.call('KEYS', '*')) do all[#all + 1] = { key, redis.call('DUMP', key) } end
return all`

func (w *walker) run(before *data, c nextCommand) (after *data, reply string) {
	if known, ok := w.steps[dataAnd[nextCommand]{before, c}]; ok {
		return known.data, known.also
	}
	w.conn.SendRaw("FLUSHALL\r\n" + before.restore + c.frames + "DEBUG DIGEST\r\n" + string(resp.Frame("EVAL", dumpAll, "0")))
	for range 1 + len(before.keys) {
		w.conn.Reply()
	}
	for range c.count {
		reply += w.conn.Reply()
	}
	// What nobody reads of a reply would only make more states.
	switch args := resp.Parse([]byte(c.frames)).Args; {
	case strings.Contains(c.frames, lookLua):
		reply = string(array(elements([]byte(reply))[:3]))
	case len(args) > 8 && string(args[1]) == turnLua && string(args[8]) == open, string(args[0]) == "UNLINK":
		reply = ":1\r\n"
	}
	digest, dump := w.conn.Reply(), w.conn.Reply()
	if w.byDigest[digest] == nil {
		d := new(data)
		for _, entry := range elements([]byte(dump)) {
			key, value := string(resp.Text(elements(entry)[0])), string(resp.Text(elements(entry)[1]))
			d.keys, d.restore = append(d.keys, key), d.restore+string(resp.Frame("RESTORE", key, "0", value))
		}
		w.byDigest[digest] = d
	}
	w.steps[dataAnd[nextCommand]{before, c}] = dataAnd[string]{w.byDigest[digest], reply}
	return w.byDigest[digest], reply
}

func (w *walker) step(before *data, p *progress) (*data, *progress) {
	if known, ok := p.from[before]; ok {
		return known.data, known.also
	}
	d, reply := w.run(before, p.next)
	if p.after[reply] == nil {
		next := (&progress{name: p.name, clock: p.clock, role: p.role, history: append(slices.Clip(p.history), reply)}).replay()
		if next.memory != "" {
			next = cmp.Or(w.byMemory[next.memory], next)
			w.byMemory[next.memory] = next
		}
		p.after[reply] = next
	}
	p.from[before] = dataAnd[*progress]{d, p.after[reply]}
	return d, p.after[reply]
}

func (w *walker) alone(d *data, p *progress) *data {
	for !p.finished() {
		d, p = w.step(d, p)
	}
	return d
}

func (w *walker) walk(s scene) (violation string) {
	d, _ := w.run(new(data), nextCommand{"HSET k a 1 b 1 c 1\r\n", 1})
	d = w.alone(d, start("first", 0, s.before))
	return w.visit(d, [3]*progress{start("A", 0, s.movers[0]), start("B", 0, s.movers[1]), start("writer", -1, write(2, "HINCRBY k a 1", "HDEL k b"))})
}

func (w *walker) visit(d *data, actors [3]*progress) (violation string) {
	if w.visited[dataAnd[[3]*progress]{d, actors}] {
		return ""
	}
	w.visited[dataAnd[[3]*progress]{d, actors}] = true
	if violation := w.judge(d, actors); violation != "" {
		return violation
	}
	for i, p := range actors {
		if p.finished() {
			continue
		}
		then := actors
		next, progressed := w.step(d, p)
		then[i] = progressed
		if violation := w.visit(next, then); violation != "" {
			args := resp.Parse([]byte(p.next.frames)).Args
			return fmt.Sprintf("%s: %.24q\n%s", p.name, slices.DeleteFunc(args, func(arg []byte) bool { return bytes.HasPrefix(arg, []byte("h:")) }), violation)
		}
	}
	return ""
}

// afterCrash returns the fields, once every actor has died and another process has written c.
func (w *walker) afterCrash(d *data) string {
	if _, known := w.outcomes[d]; !known {
		written := w.alone(d, w.rescuer)
		plain := w.alone(written, w.releaser)
		_, fields := w.run(plain, nextCommand{"HMGET k a b c\r\n", 1})
		w.outcomes[d] = fields
	}
	return w.outcomes[d]
}

func (w *walker) judge(d *data, actors [3]*progress) (violation string) {
	one, two := redistest.BulkInt(1), redistest.BulkInt(2)
	writer, fields := actors[2], w.afterCrash(d)
	// What each field may be, for each reply to its write.
	a := map[string][]string{":2\r\n": {two}, "": {one, two}}[writer.replies[0]]
	b := map[string][]string{":1\r\n": {redistest.Nil}, "": {one, redistest.Nil}}[writer.replies[1]]
	if writer.finished() { // so what wasn't answered was refused
		a, b = a[:min(len(a), 1)], b[:min(len(b), 1)]
	}
	got := elements([]byte(fields))
	if len(got) != 3 || !slices.Contains(a, string(got[0])) || !slices.Contains(b, string(got[1])) || string(got[2]) != two {
		return fmt.Sprintf("after a crash the fields are %q, and the writer was told %q", fields, writer.replies)
	}
	if !slices.ContainsFunc(actors[:], func(p *progress) bool { return !p.finished() }) {
		plain := w.alone(d, w.releaser)
		if left := slices.DeleteFunc(slices.Clone(plain.keys), func(key string) bool { return !strings.Contains(key, ":split:") }); len(left) > 0 {
			return fmt.Sprintf("with no crash, %q are left", left)
		}
	}
	for _, p := range actors[:2] {
		if !p.released {
			continue
		}
		if _, kind := w.run(d, nextCommand{"TYPE k\r\n", 1}); kind != "+hash\r\n" {
			return "a key that was released, and is held, is a " + kind
		}
	}
	return ""
}
