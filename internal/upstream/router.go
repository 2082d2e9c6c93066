package upstream

import (
	"bytes"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/heatsink/heatsink/internal/resp"
)

// router keeps a pool's requests for each slot of a Cluster in order, redirects
// included.
//
//  1. A slot's unanswered requests are all on one link, its lane.
//  2. Once one is redirected, or the slot has a new owner, later ones wait in a
//     detour, which starts when the lane has emptied.
//  3. A redirected request that a later one overtook is failed, not run late,
//     if the order of the two could matter.
type router struct {
	pool *Pool

	mu    sync.Mutex
	lanes map[int]lane // of the slots that have requests unanswered
}

type lane struct {
	shard    *Shard
	inFlight int
	detour   *detour
}

var replyOvertaken = resp.Error("TRYAGAIN heatsink: the slot began to move, and a later command has already run")

func (t *router) send(r *Request) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.sendLocked(r)
}

func (t *router) sendLocked(r *Request) {
	l, owner := t.lanes[r.Slot], t.pool.redis.Owner(r.Slot)
	if l.detour == nil && l.inFlight > 0 && l.shard != owner {
		l.detour = newDetour(t, r.Slot)
	}
	if l.detour != nil {
		t.lanes[r.Slot] = l
		l.detour.add(r)
		return
	}
	l.shard = owner
	l.inFlight++
	t.lanes[r.Slot] = l
	r.router = t
	t.pool.link(owner).send(queueOf(r))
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
		if l.detour == nil {
			l.detour = newDetour(t, keySlot)
		}
		if l.detour.bounced = append(l.detour.bounced, r); r.couldFeignRedirect() {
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
	l.inFlight--
	t.lanes[keySlot] = l
	switch {
	case l.inFlight > 0:
	case l.detour != nil:
		t.pool.redis.goroutines.Go(l.detour.run)
	default:
		delete(t.lanes, keySlot)
	}
	t.mu.Unlock()

	for _, earlier := range overtaken {
		earlier.To.Receive(reply.With(replyOvertaken))
	}
	if !redirected {
		r.To.Receive(reply)
	}
}

func mayShareClient(a, b *Request) bool {
	return a.origin == b.origin || a.origin == 0 || b.origin == 0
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
				host, port := strings.Trim(string(addr[:colon]), "[]"), string(addr[colon+1:])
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
