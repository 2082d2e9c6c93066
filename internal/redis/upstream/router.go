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
//  1. A slot's unanswered requests are all on one link, its lane.
//  2. Once one is redirected, or the slot has a new owner, later ones wait in a
//     detour, which starts when the lane has emptied.
//  3. While a slot migrates, one key may bounce and another not. So a request waits
//     for those in the lane that it mustn't overtake; see lane.go.
//  4. If one is overtaken even so, it is failed, not run late.
type router struct {
	pool *Pool

	mu        sync.Mutex
	lanes     map[int]lane // of the slots that have requests unanswered
	mayBundle bool
}

var replyOvertaken = resp.Error("TRYAGAIN heatsink: the slot began to move, and a later command has already run")

func (t *router) send(requests queue) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.sendLocked(requests)
}

// sendLocked hands each shard its share of the requests in one piece.
func (t *router) sendLocked(requests queue) {
	type share struct {
		shard *Shard
		queue
	}
	shares := make([]share, 0, 8)
	for requests.head != nil {
		r := requests.pop()
		shard := t.place(r)
		if shard == nil {
			continue
		}
		i := slices.IndexFunc(shares, func(s share) bool { return s.shard == shard })
		if i < 0 {
			i = len(shares)
			shares = append(shares, share{shard: shard})
		}
		shares[i].push(r)
	}
	for _, s := range shares {
		t.pool.link(s.shard).send(s.queue)
	}
}

// place puts a request in its lane, and returns where to send it, or nil if it has to wait.
func (t *router) place(r *Request) (to *Shard) {
	if r.Slot == slot.None {
		return t.pool.redis.AnyShard()
	}
	l := t.lanes[r.Slot]
	owner := t.pool.redis.Owner(r.Slot)
	if l.inFlight > 0 && l.shard != owner {
		t.divert(&l, r.Slot)
	}
	switch {
	case l.detour != nil:
		l.detour.add(r)
	case l.held != nil || l.inFlight > 0 && l.mix.conflicts(r):
		t.hold(&l, r)
	default:
		t.enter(&l, r)
		to = l.shard
	}
	t.lanes[r.Slot] = l
	return to
}

// divert gives a lane a detour, unless it has one.
func (t *router) divert(l *lane, keySlot int) {
	if l.detour != nil {
		return
	}
	l.detour = newDetour(t, keySlot)
	if l.held != nil {
		l.detour.waiting = l.held.queue
		l.dropHeld()
	}
}

// landed notes that n of a lane's requests are no longer in flight, and stores it.
func (t *router) landed(l lane, keySlot, n int) {
	l.inFlight -= n
	switch {
	case l.inFlight > 0:
	case l.detour != nil:
		t.pool.redis.goroutines.Go(l.detour.run)
	case l.held != nil:
		t.release(&l)
	default:
		delete(t.lanes, keySlot)
		return
	}
	t.lanes[keySlot] = l
}

func (t *router) answered(r *Request, reply Reply) {
	r.router = nil
	redirect, redirected := parseRedirect(reply.Frame, r)
	var overtaken []*Request

	t.mu.Lock()
	keySlot := r.Slot
	l := t.lanes[keySlot]
	switch {
	case redirected:
		t.divert(&l, keySlot)
		l.detour.bounced = append(l.detour.bounced, r)
		if r.couldFeignRedirect() {
			r.doubt = newDoubt(l.shard, reply)
		} else {
			t.pool.redis.learn(redirect, keySlot, l.shard)
			l.detour.count(r, redirect)
		}
	case l.detour != nil:
		l.detour.bounced = slices.DeleteFunc(l.detour.bounced, func(earlier *Request) bool {
			ordered := mayShareClient(earlier, r) && (earlier.Writes || r.Writes)
			if ordered && earlier.doubt != nil {
				earlier.doubt.overtaken = true
				return false
			}
			if ordered {
				overtaken = append(overtaken, earlier)
			}
			return ordered
		})
	}
	t.landed(l, keySlot, 1)
	t.mu.Unlock()

	for _, earlier := range overtaken {
		earlier.To.Receive(reply.With(replyOvertaken))
	}
	if !redirected {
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

// parseRedirect looks at every reply to r, since a transaction is redirected
// command by command.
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
