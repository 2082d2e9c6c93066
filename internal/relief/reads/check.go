package reads

// Redis appends an invalidation to the tracking connection during the write itself. So once
// a command on that connection has been answered, every write that ran before it has been
// pushed, and an entry that is still valid holds the key's value as of that command. This
// is the check. It is the idea of Raft's ReadIndex.
//
//  1. A read is confirmed only by a check that is sent after Find has returned its entry.
//  2. A tracker has one batch of checks in flight, and the next gathers meanwhile.
//  3. The check is a PTTL, not a PING: it has to be refused by a node that has lost the key's
//     slot, or is giving it away. One server needs one for any number of keys. A Cluster's
//     slots move one at a time, and a missing key moves unannounced, so there each key has its own.

import (
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/upstream"
)

// Work is counted in small commands. These are how many bytes of a reply cost Redis as much as one.
const (
	stringBytesPerCommand    = 2048
	aggregateBytesPerCommand = 256
)

// RoundTripWork is about what it costs Redis to be woken for one more round trip.
const RoundTripWork = 16

// Hit is an entry that can answer an exact read once a Check has confirmed it.
type Hit struct {
	// Repeats is how many more reads it answers.
	Repeats int

	entry *entry
	batch *batch
	paid  bool
}

// Find returns the entry for an exact read, if there is a valid one.
func (k *Key) Find(read Read) (hit Hit, ok bool) {
	e, due := k.cached.Find(read.query())
	if e == nil || e.Reply() == nil || e.Meta.tracker.checks.stalled.Load() {
		return Hit{}, false
	}
	if due && e.ClaimRefresh() {
		if read.Alone { // its own fetch costs no more than its check would
			return Hit{}, false
		}
		k.newFetch(read.query(), read.Splits).send(read.Session)
	}
	return Hit{entry: e}, true
}

// Work is about what its reads would cost Redis, in small commands.
func (h Hit) Work() int { return (1 + h.Repeats) * h.entry.Meta.work }

// Size is that of the reply.
func (h Hit) Size() int { return len(h.entry.Reply()) }

// Small reports whether the key's last reply cost Redis no more than a check does.
func (k *Key) Small() bool { return k.work.Load() == 1 }

// Work is about what the key's last reply cost Redis, in small commands.
func (k *Key) Work() int { return max(int(k.work.Load()), 1) }

func workOf(spec *command.Spec, reply []byte) int {
	switch {
	case spec.Is(command.Searches):
		return RoundTripWork
	case !spec.Is(command.CacheableByKey) && len(resp.Elements(reply)) > 0:
		return 1 + len(reply)/aggregateBytesPerCommand
	}
	return 1 + len(reply)/stringBytesPerCommand
}

// Paid reports whether the hit's check is a command that no other read would have needed.
func (h Hit) Paid() bool { return h.paid }

// Reply follows Check. It returns the reply, which mustn't be changed, or nil if the read
// has to be fetched after all.
func (h Hit) Reply() []byte {
	e := h.entry
	if h.batch.failed || !e.ValidAt(h.batch.endedAt.Elapsed()) {
		return nil
	}
	if !h.paid || h.Work() > 1 {
		e.Meta.key.markUsed()
	}
	return e.Reply()
}

// Enrol gives the hits their places in the next checks, and neither sends those nor waits. The client's
// earlier commands to their shards must have been answered.
func Enrol(hits []Hit) {
	for i := range hits {
		if hits[i].batch == nil {
			hits[i].entry.Meta.tracker.join(hits[i:])
		}
	}
}

// Check asks Redis whether the hits still hold, and waits. Those of one shard that are enrolled
// together take effect at one instant.
func Check(hits []Hit) {
	Enrol(hits)
	batches := make([]*batch, 0, 8)
	for i := range hits {
		if !slices.Contains(batches, hits[i].batch) {
			batches = append(batches, hits[i].batch)
		}
	}
	// Let every client that is ready join first. Under load this doubles a batch.
	runtime.Gosched()
	for _, b := range batches {
		b.tracker.sendUnlessBusy(b)
	}
	for _, b := range batches {
		<-b.done
	}
}

// checks is a tracker's batches.
type checks struct {
	// stalled says that the batch in flight is overdue. Until it is answered, reads are fetched.
	stalled atomic.Bool

	mu             sync.Mutex
	open, inFlight *batch // or nil
}

// batch is the checks that travel together.
type batch struct {
	tracker *tracker
	done    chan struct{}

	// Guarded by the lock of the tracker's checks, until done is closed.
	keys       []*Key // one for each command
	wanted     bool   // a client is waiting for it
	sentAt     mono.Time
	endedAt    mono.Time // 0 until then
	unanswered int
	failed     bool
}

// join adds those of hits that are the tracker's to its open batch.
func (t *tracker) join(hits []Hit) {
	eachKey := t.reader.redis.Cluster()
	c := &t.checks
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.open == nil {
		c.open = &batch{tracker: t, done: make(chan struct{})}
	}
	b := c.open
	for i := range hits {
		hit := &hits[i]
		if hit.entry.Meta.tracker != t {
			continue
		}
		key := hit.entry.Meta.key
		hit.batch = b
		hit.paid = len(b.keys) == 0 || eachKey && key.checkedIn.Load() != b
		if hit.paid {
			b.keys = append(b.keys, key)
			key.checkedIn.Store(b)
		}
	}
}

func (t *tracker) sendUnlessBusy(b *batch) { t.send(t.checks.want(b)) }

// want notes that a client is waiting for a batch, and returns that if the caller must send it.
func (c *checks) want(b *batch) (due *batch) {
	c.mu.Lock()
	defer c.mu.Unlock()
	b.wanted = true
	switch {
	case c.open != b: // another of its members has seen to it
	case c.inFlight == nil:
		return c.launch()
	case c.stalled.Load():
		c.failOpen()
	}
	return nil
}

// launch counts the open batch as in flight, and returns it. It needs the lock.
func (c *checks) launch() *batch {
	b := c.open
	c.open = nil
	c.inFlight = b
	b.sentAt = mono.Now()
	b.unanswered = len(b.keys)
	return b
}

// send takes a batch that has been launched, or nil. It may write to the socket, so it runs without the lock.
func (t *tracker) send(b *batch) {
	if b == nil {
		return
	}
	t.reader.checks.Add(uint64(len(b.keys)))
	for _, key := range b.keys {
		key.options.Meter.Check()
		t.conn.Send(&upstream.Request{Frame: key.pttlFrame, To: &check{b, key}})
	}
}

// check is one command of a batch.
type check struct {
	batch *batch
	key   *Key
}

// Receive implements upstream.Receiver.
func (ch *check) Receive(reply upstream.Reply) {
	_, ok := resp.Int(reply.Frame)
	if !ok { // MOVED, ASK, LOADING or the like: the key isn't to be served until it is registered again
		ch.key.invalidate()
	}
	t := ch.batch.tracker
	t.send(t.checks.noteAnswer(ch.batch, ok))
}

// noteAnswer takes the outcome of one of a batch's checks, and returns the next batch if the caller must send it.
func (c *checks) noteAnswer(b *batch, ok bool) (due *batch) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !ok {
		b.fail()
	}
	b.unanswered--
	if b.unanswered > 0 {
		return nil
	}
	b.end()
	c.inFlight = nil
	c.stalled.Store(false)
	if c.open == nil || !c.open.wanted {
		return nil
	}
	return c.launch()
}

// giveUpIfOverdue sends the waiting reads to Redis, whose other connections may be well.
func (c *checks) giveUpIfOverdue(now mono.Time, patience time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.inFlight == nil || now.Sub(c.inFlight.sentAt) < patience {
		return
	}
	c.stalled.Store(true)
	c.inFlight.fail()
	c.failOpen()
}

func (c *checks) failOpen() {
	if c.open != nil {
		c.open.fail()
		c.open = nil
	}
}

func (b *batch) fail() {
	if b.endedAt == 0 {
		b.failed = true
		b.end()
	}
}

func (b *batch) end() {
	if b.endedAt == 0 {
		b.endedAt = mono.Now()
		close(b.done)
	}
}
