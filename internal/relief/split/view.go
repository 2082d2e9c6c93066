package split

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/internal/redis/resp"
)

// The pause before looking at a frozen part again doubles between these bounds.
const (
	minPause = 500 * time.Microsecond
	maxPause = 8 * time.Millisecond
)

var multiFrame, execFrame = resp.Frame("MULTI"), resp.Frame("EXEC")

// view is a split key as last seen. It is never wrong to use an old one, since the parts
// refuse what no longer holds.
type view struct {
	*store
	snapshot
	parts     []part
	recording []atomic.Bool // what each part's guard is expected to say
	backoff   time.Duration
}

// view returns nil if the key isn't split.
func (s *store) view(seen snapshot) *view {
	if !seen.split() {
		return nil
	}
	v := &view{store: s, snapshot: seen, parts: s.partsOf(seen.Parts), recording: make([]atomic.Bool, len(seen.Parts.Slots))}
	for i := range v.recording {
		v.recording[i].Store(seen.Next != nil)
	}
	return v
}

// wrongState is the error for a part that wasn't in the state expected, so that nothing was done to it.
// Its value is the state found, or empty if the guard is missing.
type wrongState string

func (r wrongState) Error() string { return "a part is " + string(r) }

// query is a command for a part. Its nil argument stands for the part's key.
type query [][]byte

func ask(name string, args ...[]byte) query { return append(query{[]byte(name), nil}, args...) }

// forParts returns a client's command as a query.
func forParts(args [][]byte) query { return append(query{args[0], nil}, args[2:]...) }

func (q query) appendTo(frames []byte, key string) []byte {
	frames = resp.AppendArray(frames, len(q))
	for _, arg := range q {
		if arg == nil {
			frames = resp.AppendBulk(frames, key)
		} else {
			frames = resp.AppendBulk(frames, arg)
		}
	}
	return frames
}

// transact runs queries on one part, all or none. written has the members that they may change.
func (v *view) transact(i int, queries []query, written [][]byte) (replies [][]byte, err error) {
	p := v.parts[i]
	expected := open
	data := v.parts[i].open
	if v.recording[i].Load() {
		expected = recording
		data = p.recording
	}
	readGuard := resp.Frame("GET", p.guard)
	frames := slices.Concat(multiFrame, readGuard)
	count := 1 + len(queries)
	for _, q := range queries {
		frames = q.appendTo(frames, data)
	}
	if len(written) > 0 && expected == recording {
		frames = ask("SADD", written...).appendTo(frames, p.written)
		count++
	}
	replies, err = outcome(v.run(p.slot, append(frames, execFrame...), count+2))
	if failure, _ := errors.AsType[redisError](err); failure != nil && resp.HasError(failure, "OOM") && len(written) == 0 {
		replies, err = v.readWithoutTransaction(p, append(frames[len(multiFrame):], readGuard...), count+1)
	}
	if err != nil {
		return nil, err
	}
	state, _, _ := bytes.Cut(resp.Text(replies[0]), []byte(" "))
	if string(state) == expected {
		return replies[1:][:len(queries)], nil
	}
	v.recording[i].Store(string(state) == recording)
	if len(written) > 0 {
		_, _ = v.eval(p.slot, sweepLua, p.keys()) // deletes what was written under the wrong name; on failure, that goes when the part does
	}
	return nil, wrongState(state)
}

// outcome returns what EXEC did, or why it did nothing.
func outcome(frames []byte) (replies [][]byte, err error) {
	var reply []byte
	for reply = range resp.All(frames) {
		if err := errorIn(reply); err != nil {
			return nil, err
		}
	}
	replies = elements(reply)
	return replies, errorIn(replies[0])
}

// readWithoutTransaction is for a Redis that is out of memory, and so refuses to queue even reads. The
// commands begin and end by reading the guard. A guard never returns to an earlier text, so if the two
// agree, the part didn't change between them.
func (v *view) readWithoutTransaction(p part, frames []byte, count int) (replies [][]byte, err error) {
	replies = slices.Collect(resp.All(v.run(p.slot, frames, count)))
	if !bytes.Equal(replies[0], replies[len(replies)-1]) {
		return nil, wrongState(open)
	}
	return replies, errorIn(replies[0])
}

// read runs one query that changes nothing.
func (v *view) read(i int, q query) ([]byte, error) {
	replies, err := v.transact(i, []query{q}, nil)
	if err != nil {
		return nil, err
	}
	return replies[0], errorIn(replies[0])
}

// readEach runs a query on each part for which there is one.
func (v *view) readEach(queryFor func(i int) query) (replies [][]byte, err error) {
	replies = make([][]byte, len(v.parts))
	return replies, v.each(len(v.parts), func(i int) (err error) {
		if q := queryFor(i); q != nil {
			replies[i], err = v.read(i, q)
		}
		return err
	})
}

func (v *view) readAll(q query) ([][]byte, error) { return v.readEach(func(int) query { return q }) }

// count asks every part for a number.
func (v *view) count(q query) (each []int64, total int64, err error) {
	replies, err := v.readAll(q)
	if err != nil {
		return nil, 0, err
	}
	for _, reply := range replies {
		each = append(each, integer(reply))
		total += integer(reply)
	}
	return each, total, nil
}

func (v *view) sizes() (each []int64, total int64, err error) {
	return v.count(ask(types[v.Type].size))
}

// after reacts to a part that was in the wrong state: it waits for the mover, or repairs the part if the
// mover has gone. It returns a fresh snapshot.
func (v *view) after(ctx context.Context, found wrongState) (snapshot, error) {
	seen, err := v.look()
	switch {
	case err != nil || seen.marker != v.marker || found == open:
	case found == "":
		err = errPartGone
	case seen.settled() && found == frozen: // a failover has undone the claim that froze it, or its opening
		err = unlessOverruled(v.reclaim(seen))
	case !seen.moverAlive(): // deleting what is stale may wait for replicas, so a keeper does that
		_, err = v.reopen(seen)
		err = unlessOverruled(err)
	case found == frozen:
		v.backoff = min(max(2*v.backoff, minPause), maxPause)
		err = v.pause(ctx, v.backoff)
	}
	return seen, err
}
