package pipeline

import (
	"cmp"
	"iter"
	"slices"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/internal/base/mono"
)

// slack is what a holding may change by before the budget hears of it, so that
// ordinary traffic never touches a counter that all clients share.
const slack = 16 << 10

// Budget bounds the memory that clients hold together: commands that are still
// arriving, and replies that they haven't read.
type Budget struct {
	Limit atomic.Int64
	// Exceeded says that Shed is due.
	Exceeded chan struct{}

	used atomic.Int64
}

// NewBudget returns a Budget of which nothing is used.
func NewBudget(limit int) *Budget {
	b := &Budget{Exceeded: make(chan struct{}, 1)}
	b.Limit.Store(int64(limit))
	return b
}

// Used returns the bytes that clients hold.
func (b *Budget) Used() int { return int(b.used.Load()) }

// Holds returns the client's part of those. Any goroutine may ask.
func (c *Conn) Holds() int64 { return c.share.used.Load() }

// share is one client's part of the budget.
type share struct {
	budget  *Budget
	used    atomic.Int64
	movedAt atomic.Int64 // when the client last sent or read part of it, as a mono.Time
}

func (s *share) moved() { s.movedAt.Store(int64(mono.Now())) }

// blame weighs what a client holds, so that several which have stopped reading or
// sending go before one that is busy with a large value. It spares those that hold
// little, and never one that holds most of the budget.
func (s *share) blame(now mono.Time) int64 {
	const stuckAfter, little, weight = 250 * time.Millisecond, 1 << 20, 100
	used := s.used.Load()
	stuck := now.Sub(mono.Time(s.movedAt.Load())) >= stuckAfter
	if stuck && used > little || 3*used > 2*s.budget.Limit.Load() {
		return used * weight
	}
	return used
}

// holding is one buffer's part of a share. Its owner guards it.
type holding struct {
	share           *share
	bytes, reported int
}

func (h *holding) add(bytes int) { h.set(h.bytes + bytes) }

func (h *holding) set(bytes int) {
	h.bytes = bytes
	change := int64(bytes - h.reported)
	if change == 0 || bytes > 0 && -slack < change && change < slack {
		return
	}
	h.reported = bytes
	h.share.used.Add(change)
	b := h.share.budget
	used := b.used.Add(change)
	if used > b.Limit.Load() && change > 0 {
		select {
		case b.Exceeded <- struct{}{}:
		default:
		}
	}
}

// Shed drops the clients that are most to blame, until the rest are within the budget. It tells
// dropping of each first, with what that one holds and what they all do.
func (b *Budget) Shed(conns iter.Seq[*Conn], dropping func(c *Conn, held, total int64)) {
	type holder struct {
		conn        *Conn
		held, blame int64
	}
	var holders []holder
	var total int64
	now := mono.Now()
	for c := range conns {
		held := c.Holds()
		if held > 0 && !c.Queue.dropped() {
			holders = append(holders, holder{c, held, c.share.blame(now)})
			total += held
		}
	}
	slices.SortFunc(holders, func(a, b holder) int { return cmp.Compare(b.blame, a.blame) })
	for _, h := range holders {
		if total <= b.Limit.Load() {
			return
		}
		dropping(h.conn, h.held, total)
		h.conn.Drop()
		total -= h.held
	}
}
