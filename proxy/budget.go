package proxy

import (
	"cmp"
	"maps"
	"slices"
	"sync/atomic"
)

// trifle is what a holding may change by before the budget hears of it, so that
// ordinary traffic never touches a counter that all clients share.
const trifle = 16 << 10

// budget bounds the memory that clients hold together: commands that are still
// arriving, and replies that they haven't read. A client can't be made to wait for
// room, because some drivers write a whole pipeline before they read.
type budget struct {
	limit    int64
	used     atomic.Int64
	exceeded chan struct{}
}

// share is one client's part of the budget.
type share struct {
	budget *budget
	used   atomic.Int64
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
	if b := h.share.budget; b.used.Add(change) > b.limit && change > 0 {
		select {
		case b.exceeded <- struct{}{}:
		default:
		}
	}
}

// shed drops the clients that hold most, until the rest are within the budget.
func (p *Proxy) shed() {
	held, total := map[*client]int64{}, int64(0)
	for _, c := range p.allClients() {
		if used := c.share.used.Load(); used > 0 && !c.outbox.dropped() {
			held[c] = used
			total += used
		}
	}
	for _, c := range slices.SortedFunc(maps.Keys(held), func(a, b *client) int { return cmp.Compare(held[b], held[a]) }) {
		if total <= p.budget.limit {
			return
		}
		p.dropped.Add(1)
		p.log.Warn("dropped the client that held most, in unread replies or an unfinished command", "client", c.socket.RemoteAddr().String(),
			"bytes", held[c], "all_clients", total, "limits.client_memory", p.budget.limit)
		c.drop()
		total -= held[c]
	}
}
