package salt

import (
	"math"
	"math/rand/v2"
	"strconv"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/heatsink/heatsink/buffer"
	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/upstream"
	"github.com/heatsink/heatsink/internal/relief/counter"
)

const (
	// countEvery is how many writes share one addition to a part's count of them.
	countEvery = 32
	allWrites  = math.MaxInt32
)

var replyNotTaken = []byte("$-1\r\n")

// Key sends the batches of one hot counter to its parts.
type Key struct {
	state   *counter.State
	layout  *layout
	own     *upstream.Pool
	flusher *flusher

	open     atomic.Bool // the flusher allows writes to the parts
	unwanted atomic.Bool // no rule salts the key any more
	turn     atomic.Uint64
	writing  *semaphore.Weighted // one unit for each write to a part that is unanswered
	gaps     gapEstimator
}

// Start starts following a hot key's layout, and salts the key when its rate calls for it.
// width is the rule's, or config.SaltAuto.
func Start(state *counter.State, settings config.Salt, width int, hot func() bool) *Key {
	k := newKey(state, settings, width)
	state.Start(k.flusher, min(settings.FoldInterval, ratePeriod), hot)
	return k
}

func newKey(state *counter.State, settings config.Salt, width int) *Key {
	k := &Key{state: state, layout: newLayout(state), own: state.Redis.AdminPool(state.DB), writing: semaphore.NewWeighted(allWrites)}
	k.turn.Store(uint64(rand.Uint32())) // so that a fleet doesn't write, or count, in step
	k.flusher = newFlusher(k, settings, width)
	return k
}

// Retire has the key's parts removed as soon as it stops being hot, however busy they are.
func (k *Key) Retire() { k.unwanted.Store(true) }

// Width returns the number of parts, or 0 if the key isn't salted.
func (k *Key) Width() int { return len(k.layout.listed()) }

// Withheld says why the key isn't salted, if it isn't.
func (k *Key) Withheld() string {
	if k.Open() {
		return ""
	}
	if err := k.state.Problem(); err != nil {
		return err.Error()
	}
	return *k.flusher.because.Load()
}

// Open reports whether Add is likely to succeed.
func (k *Key) Open() bool { return k.open.Load() && k.state.Ready() }

// Reached notes the value that a write to the key itself gave.
func (k *Key) Reached(sum, value int64) {
	wake := k.gaps.note(sum, value)
	if wake {
		k.state.Wake()
	}
}

// Add sends sum to the next part, unless it returns false. The reply is the
// counter's estimated value, a null if the part didn't take the sum, or an error.
func (k *Key) Add(sum int64, to upstream.Receiver) bool {
	// Acquire writing before checking Open. An overwrite such as SET does the reverse: it makes Open
	// false, and then waits for writing. So either this sees the overwrite, or the overwrite waits for
	// this.
	acquired := k.writing.TryAcquire(1)
	if !acquired {
		return false
	}
	turn := k.turn.Add(1)
	p := k.pick(turn)
	if p == nil || !k.Open() {
		k.writing.Release(1)
		return false
	}
	member := "up"
	amount := sum
	if sum < 0 {
		member = "down"
		amount = -sum
	}
	k.addTo(p, member, amount, func(reply upstream.Reply) {
		frame := k.outcome(p, sum, reply)
		k.writing.Release(1)
		to.Receive(reply.With(frame))
	})
	// Count the writes in a separate request. If both commands shared one, a redirect of the second would
	// repeat the first.
	if turn%countEvery == 0 {
		k.addTo(p, "writes", countEvery, func(upstream.Reply) {})
	}
	return true
}

func (k *Key) pick(turn uint64) *part {
	parts := k.layout.listed()
	for i := range uint64(len(parts)) {
		if p := parts[(turn+i)%uint64(len(parts))]; !p.unwritable.Load() && k.state.Redis.Owner(p.slot).Reachable() {
			return p
		}
	}
	return nil
}

func (k *Key) addTo(p *part, member string, amount int64, to upstream.ReceiverFunc) {
	frame := resp.Frame("ZADD", p.key, "XX", "INCR", strconv.FormatInt(amount, 10), member)
	k.state.Meter.Send(1)
	k.own.Send(&upstream.Request{Frame: frame, Slot: p.slot, Keys: upstream.Fingerprint(0, []byte(p.key)), To: to})
}

// outcome turns a part's reply into Add's.
func (k *Key) outcome(p *part, sum int64, reply upstream.Reply) []byte {
	switch {
	case reply.Unknown:
		return reply.Frame
	case resp.IsError(reply.Frame):
		return replyNotTaken
	case resp.IsNull(reply.Frame):
		p.unwritable.Store(true)
		return replyNotTaken
	}
	score, _ := strconv.ParseFloat(string(resp.Text(reply.Frame)), 64) // 0 only makes the estimate poorer
	seen := buffer.Totals{Up: int64(score)}
	if sum < 0 {
		seen = buffer.Totals{Down: int64(score)}
	}
	if seen.Full() {
		p.unwritable.Store(true)
	}
	return resp.AppendInt(nil, k.state.Observe(p.source, seen))
}
