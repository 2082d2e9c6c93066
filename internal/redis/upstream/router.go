package upstream

import (
	"bytes"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/slot"
)

// router keeps a pool's requests for each slot of a Cluster in order, redirects
// included.
//
//  1. A slot's unanswered requests are all on one connection. Its slotQueue counts them.
//  2. Once one is redirected or stranded, or the slot has a new owner, later ones wait in a
//     redirectQueue, which starts when those in flight have been answered.
//  3. While a slot migrates, one key may be redirected and another not. So a request waits
//     for those in flight that it mustn't overtake; see slotqueue.go.
//  4. If one is overtaken even so, it is failed, not run late.
//
// A ManySlots request is outside all this, and its client keeps the order.
type router struct {
	pool *Pool

	mu         sync.Mutex
	slotQueues map[int]*slotQueue // of the slots that have requests unanswered
	retired    []*slotQueue       // to use again; with those in use, at most one for each slot
	mayBundle  bool
}

var replyOvertaken = resp.Error("TRYAGAIN heatsink: the slot began to move, and a later command has already run")

// send hands each shard its share of the requests in one piece. That may wake a thread or write to a socket, so it
// comes after the lock. But a request that has to wait could then be let go ahead of the shares, so that keeps the lock.
func (t *router) send(requests queue) {
	t.mu.Lock()
	shares, someWait := t.divide(make([]share, 0, 8), requests)
	if someWait {
		defer t.mu.Unlock()
	} else {
		t.mu.Unlock()
	}
	t.handOut(shares)
}

// share is the requests that go to one shard together.
type share struct {
	shard *Shard
	queue
}

// divide places requests, and appends each shard's share. It needs the lock.
func (t *router) divide(shares []share, requests queue) (_ []share, someWait bool) {
	for requests.head != nil {
		r := requests.pop()
		shard := t.place(r)
		if shard == nil {
			someWait = true
			continue
		}
		i := slices.IndexFunc(shares, func(s share) bool { return s.shard == shard })
		if i < 0 {
			i = len(shares)
			shares = append(shares, share{shard: shard})
		}
		shares[i].push(r)
	}
	return shares, someWait
}

func (t *router) handOut(shares []share) {
	for _, s := range shares {
		t.pool.connTo(s.shard).send(s.queue)
	}
}

// place puts a request in its slotQueue, and returns where to send it, or nil if it has to wait.
func (t *router) place(r *Request) (to *Shard) {
	if r.Slot == slot.None {
		return t.pool.redis.AnyShard()
	}
	if r.ManySlots {
		r.To = &manySlots{pool: t.pool, reads: r.Frame, origin: r.Origin, to: r.To}
		return t.pool.redis.Owner(r.Slot)
	}
	sq := t.queueFor(r.Slot)
	owner := t.pool.redis.Owner(r.Slot)
	if sq.inFlight > 0 && sq.shard != owner {
		t.ensureRedirectQueue(sq)
	}
	switch {
	case sq.redirectQueue != nil:
		sq.redirectQueue.add(r)
	case sq.held != nil || sq.inFlight > 0 && sq.sent.conflicts(r):
		t.hold(sq, r)
	default:
		t.enter(sq, r)
		to = sq.shard
	}
	return to
}

// queueFor returns a slot's slotQueue, which is empty if the slot had none.
func (t *router) queueFor(keySlot int) *slotQueue {
	sq := t.slotQueues[keySlot]
	if sq != nil {
		return sq
	}
	if last := len(t.retired) - 1; last >= 0 {
		sq = t.retired[last]
		t.retired = t.retired[:last]
	} else {
		sq = new(slotQueue)
	}
	*sq = slotQueue{router: t, slot: keySlot}
	t.slotQueues[keySlot] = sq
	return sq
}

func (t *router) retire(sq *slotQueue) {
	delete(t.slotQueues, sq.slot)
	t.retired = append(t.retired, sq)
}

// ensureRedirectQueue gives a slotQueue a redirectQueue, unless it has one.
func (t *router) ensureRedirectQueue(sq *slotQueue) {
	if sq.redirectQueue != nil {
		return
	}
	sq.redirectQueue = newRedirectQueue(t, sq.slot)
	if sq.held != nil {
		sq.redirectQueue.waiting = sq.held.queue
		sq.dropHeld()
	}
}

// endInFlight notes that n of a slot's requests have been answered. After the last of them,
// it starts whatever was waiting.
func (t *router) endInFlight(sq *slotQueue, n int) {
	sq.inFlight -= n
	switch {
	case sq.inFlight > 0:
	case sq.redirectQueue != nil:
		t.pool.redis.goroutines.Go(sq.redirectQueue.run)
	case sq.held != nil:
		t.release(sq)
	default:
		t.retire(sq)
	}
}

func (t *router) answered(r *Request, reply Reply) {
	sq := r.slotQueue
	r.slotQueue = nil
	redirect, redirected := parseRedirect(reply.Frame, r)
	var overtaken []*Request

	t.mu.Lock()
	switch {
	case redirected:
		t.ensureRedirectQueue(sq)
		sq.redirectQueue.bounced = append(sq.redirectQueue.bounced, r)
		if r.couldFakeRedirect() {
			r.unverified = newUnverifiedRedirect(sq.shard, reply)
		} else {
			t.pool.redis.learn(redirect, sq.slot, sq.shard)
			sq.redirectQueue.count(r, redirect)
		}
	case reply.stranded:
		t.ensureRedirectQueue(sq)
		sq.redirectQueue.bounced = append(sq.redirectQueue.bounced, r)
	case sq.redirectQueue != nil:
		sq.redirectQueue.bounced = slices.DeleteFunc(sq.redirectQueue.bounced, func(earlier *Request) bool {
			ordered := mayShareClient(earlier, r) && (earlier.Writes || r.Writes)
			if ordered && earlier.unverified != nil {
				earlier.unverified.overtaken = true
				return false
			}
			if ordered {
				overtaken = append(overtaken, earlier)
			}
			return ordered
		})
	}
	t.endInFlight(sq, 1)
	t.mu.Unlock()

	for _, earlier := range overtaken {
		earlier.To.Receive(reply.With(replyOvertaken))
	}
	if !redirected && !reply.stranded {
		r.To.Receive(reply)
	}
}

func mayShareClient(a, b *Request) bool {
	return a.Origin == b.Origin || a.Origin == 0 || b.Origin == 0
}

type redirectKind uint8

const (
	moved redirectKind = iota
	ask
	tryAgain
)

type redirect struct {
	kind       redirectKind
	host, port string
}

// parseRedirect finds a MOVED, ASK or TRYAGAIN among the replies to r. It looks at all of them, since each
// command of a transaction can be redirected.
func parseRedirect(replies []byte, r *Request) (redirect, bool) {
	if r.Extra == 0 && !resp.IsError(replies) {
		return redirect{}, false
	}
	for reply := range resp.All(replies) {
		if resp.HasError(reply, "TRYAGAIN Multiple keys request during rehashing") {
			return redirect{kind: tryAgain}, true
		}
		for kind, word := range []string{moved: "MOVED", ask: "ASK"} {
			if !resp.HasError(reply, word) {
				continue
			}
			addr, ok := bytes.CutPrefix(resp.Text(reply), fmt.Appendf(nil, "%s %d ", word, r.Slot))
			if colon := bytes.LastIndexByte(addr, ':'); ok && colon >= 0 {
				host := strings.Trim(string(addr[:colon]), "[]")
				port := string(addr[colon+1:])
				_, err := strconv.ParseUint(port, 10, 16)
				return redirect{kind: redirectKind(kind), host: host, port: port}, err == nil
			}
		}
	}
	return redirect{}, false
}

// target returns the address that a redirect names. With no host, it means that
// of the shard that sent it.
func (r redirect) target(from *Shard) string {
	host := r.host
	if host == "" {
		host, _, _ = net.SplitHostPort(from.Addr)
	}
	return net.JoinHostPort(host, r.port)
}
