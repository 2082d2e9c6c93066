package salt

import (
	"math"
	"math/rand/v2"
	"strconv"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/upstream"
	"github.com/heatsink/heatsink/internal/relief/ledger"
)

const (
	// countEvery is how many writes share one addition to a part's count of them.
	countEvery = 32
	allWrites  = math.MaxInt32
)

var replyNotTaken = []byte("$-1\r\n")

// Key sends the batches of one hot counter to its parts.
type Key struct {
	book   *ledger.Book
	layout *layout
	own    *upstream.Pool
	keeper *keeper

	open     atomic.Bool // the keeper allows writes to the parts
	unwanted atomic.Bool // no rule salts the key any more
	turn     atomic.Uint64
	writing  *semaphore.Weighted // one unit for each write to a part that is unanswered
	gaps     gaps
}

// Keep starts following a hot key's layout, and salts the key when its policy
// and its rate call for it.
func Keep(book *ledger.Book, policy config.Policy, hot func() bool) *Key {
	k := &Key{book: book, layout: newLayout(book), own: book.Ledger.Redis.Own(book.DB), writing: semaphore.NewWeighted(allWrites)}
	k.turn.Store(uint64(rand.Uint32())) // so that a fleet doesn't write, or count, in step
	k.keeper = newKeeper(k, policy)
	interval := book.Ledger.Config().Salt.FoldInterval
	book.Keep(k.keeper, interval, min(interval, ratePeriod), hot)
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
	if err := k.book.Problem(); err != nil {
		return err.Error()
	}
	return *k.keeper.because.Load()
}

// Open reports whether Add is likely to succeed.
func (k *Key) Open() bool { return k.open.Load() && k.book.Ready() }

// Reached notes the value that a write to the key itself gave.
func (k *Key) Reached(sum, value int64) {
	if plenty := k.gaps.note(sum, value); plenty {
		k.book.Wake()
	}
}

// Add sends sum to the next part, unless it returns false. The reply is the
// counter's estimated value, a null if the part didn't take the sum, or an error.
func (k *Key) Add(sum int64, to upstream.Receiver) bool {
	// In this order: a write to the key first ends readiness, then waits for writing.
	if !k.writing.TryAcquire(1) {
		return false
	}
	turn := k.turn.Add(1)
	p := k.pick(turn)
	if p == nil || !k.Open() {
		k.writing.Release(1)
		return false
	}
	member, amount := "up", sum
	if sum < 0 {
		member, amount = "down", -sum
	}
	k.addTo(p, member, amount, func(reply upstream.Reply) {
		frame := k.outcome(p, sum, reply)
		k.writing.Release(1)
		to.Receive(reply.With(frame))
	})
	// A command of its own: were the two sent as one, a redirect could repeat the first.
	if turn%countEvery == 0 {
		k.addTo(p, "writes", countEvery, func(upstream.Reply) {})
	}
	return true
}

func (k *Key) pick(turn uint64) *part {
	parts := k.layout.listed()
	for i := range uint64(len(parts)) {
		if p := parts[(turn+i)%uint64(len(parts))]; !p.shut.Load() && k.book.Ledger.Redis.Owner(p.slot).Reachable() {
			return p
		}
	}
	return nil
}

func (k *Key) addTo(p *part, member string, amount int64, to upstream.ReceiverFunc) {
	frame := resp.Frame("ZADD", p.key, "XX", "INCR", strconv.FormatInt(amount, 10), member)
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
		p.shut.Store(true)
		return replyNotTaken
	}
	score, _ := strconv.ParseFloat(string(resp.Text(reply.Frame)), 64) // 0 only makes the estimate poorer
	seen := ledger.Totals{Up: int64(score)}
	if sum < 0 {
		seen = ledger.Totals{Down: int64(score)}
	}
	if seen.Full() {
		p.shut.Store(true)
	}
	return resp.AppendInt(nil, k.book.Saw(p.source, seen))
}
