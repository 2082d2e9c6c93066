package proxy

import (
	"cmp"
	"slices"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/report"
)

// trifle is what a holding may change by before the budget hears of it, so that
// ordinary traffic never touches a counter that all clients share.
const trifle = 16 << 10

// budget bounds the memory that clients hold together: commands that are still
// arriving, and replies that they haven't read.
type budget struct {
	limit, used atomic.Int64
	exceeded    chan struct{}
}

// share is one client's part of the budget.
type share struct {
	budget  *budget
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
	if stuck := now.Sub(mono.Time(s.movedAt.Load())) >= stuckAfter; stuck && used > little || 3*used > 2*s.budget.limit.Load() {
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
	if change == 0 || bytes > 0 && -trifle < change && change < trifle {
		return
	}
	h.reported = bytes
	h.share.used.Add(change)
	if b := h.share.budget; b.used.Add(change) > b.limit.Load() && change > 0 {
		select {
		case b.exceeded <- struct{}{}:
		default:
		}
	}
}

// argumentOverhead is about what it takes to keep track of one argument.
const argumentOverhead = 64

// sizeOf returns the memory that the client's unparsed bytes stand for.
func (c *client) sizeOf(unparsed int) int {
	if unparsed == 0 {
		return 0
	}
	return unparsed + c.parser.Arguments()*argumentOverhead
}

// checkSize tells the client why, if its unfinished command is too large even alone.
func (c *client) checkSize(unparsed int) error {
	size, limit := int64(c.sizeOf(unparsed)), c.proxy.budget.limit.Load()
	if size <= limit {
		return nil
	}
	c.proxy.dropped[report.LimitClientMemory].Add(1)
	c.proxy.warnings.memory.warn(c.proxy.log, "dropped a client whose command was too large",
		"client", c.socket.RemoteAddr().String(), "bytes", size, "limits.client_memory", limit)
	return resp.ProtocolError("the command is larger than heatsink's limits.client_memory")
}

// shed drops the clients that are most to blame, until the rest are within the budget.
func (p *Proxy) shed() {
	type holder struct {
		*client
		held, blame int64
	}
	var holders []holder
	total, limit, now := int64(0), p.budget.limit.Load(), mono.Now()
	for _, c := range p.allClients() {
		if used := c.share.used.Load(); used > 0 && !c.outbox.dropped() {
			holders, total = append(holders, holder{c, used, c.share.blame(now)}), total+used
		}
	}
	slices.SortFunc(holders, func(a, b holder) int { return cmp.Compare(b.blame, a.blame) })
	for _, h := range holders {
		if total <= limit {
			return
		}
		p.warnings.memory.warn(p.log, "dropped a client for its unread replies or its unfinished command", "client", h.socket.RemoteAddr().String(),
			"bytes", h.held, "all_clients", total, "limits.client_memory", limit)
		p.dropped[report.LimitClientMemory].Add(1)
		h.drop()
		total -= h.held
	}
}
