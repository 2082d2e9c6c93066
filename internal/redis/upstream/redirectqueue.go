package upstream

import (
	"slices"
	"sync"
	"time"

	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

const (
	// migrationQuiet is how long after its last ASK or TRYAGAIN a slot is still
	// taken to be migrating.
	migrationQuiet = time.Second
	// maxRound bounds the requests that a redirectQueue runs side by side.
	maxRound = 128
	// promptRedirects is how many redirects are followed without a pause.
	promptRedirects = 2
	maxRetryPause   = 50 * time.Millisecond
)

var askingFrame = resp.Frame("ASKING")

// redirectQueue carries a slot's requests while it is unclear which shard has their keys. If the slot has
// simply moved, they all go to the new owner at once. If it is migrating, any request may be redirected,
// so each client has only one in flight.
type redirectQueue struct {
	router *router
	slot   int
	added  chan struct{}

	// Guarded by the router's lock.
	bounced        []*Request // redirected; these are older than any in waiting
	waiting        queue
	migratingUntil mono.Time
}

func newRedirectQueue(t *router, keySlot int) *redirectQueue {
	return &redirectQueue{router: t, slot: keySlot, added: make(chan struct{}, 1)}
}

func (rq *redirectQueue) add(r *Request) {
	if rq.waiting.full() {
		r.refuse(replyQueueFull)
		return
	}
	rq.waiting.push(r)
	select {
	case rq.added <- struct{}{}:
	default:
	}
}

func (rq *redirectQueue) count(r *Request, to redirect) {
	r.redirects++
	// Shards that pass a request back and forth are as unsettled as a migration.
	if to.kind != moved || r.redirects > promptRedirects {
		rq.migratingUntil = mono.Now().Add(migrationQuiet)
	}
}

func (rq *redirectQueue) run() {
	for {
		round, over := rq.nextRound()
		if over {
			return
		}
		if len(round) == 0 {
			select {
			case <-rq.added:
			case <-rq.router.pool.redis.ctx.Done():
			case <-time.After(migrationQuiet):
			}
		}
		var running sync.WaitGroup
		for _, r := range round {
			running.Go(func() { r.To.Receive(rq.follow(r)) })
		}
		running.Wait()
	}
}

// nextRound takes the oldest requests that may run in any order, or ends the
// redirectQueue if the slot has settled.
func (rq *redirectQueue) nextRound() (round []*Request, over bool) {
	t := rq.router
	t.mu.Lock()
	defer t.mu.Unlock()
	anyUnverified := slices.ContainsFunc(rq.bounced, func(r *Request) bool { return r.unverified != nil })
	if !anyUnverified && (mono.Now() >= rq.migratingUntil || t.pool.redis.ctx.Err() != nil) {
		t.retire(t.slotQueues[rq.slot])
		for rq.oldest() != nil {
			// Renew the deadline. An overdue request ends its connection, and the time spent here isn't
			// the new owner's fault.
			r := rq.take()
			r.setDeadline(mono.Now().Add(t.pool.redis.timeout))
			shares, _ := t.divide(nil, queueOf(r))
			t.handOut(shares)
		}
		return nil, true
	}
	for r := rq.oldest(); r != nil && len(round) < maxRound; r = rq.oldest() {
		if slices.ContainsFunc(round, func(earlier *Request) bool { return mayShareClient(earlier, r) }) {
			break
		}
		round = append(round, rq.take())
	}
	return round, false
}

func (rq *redirectQueue) oldest() *Request {
	if len(rq.bounced) > 0 {
		return rq.bounced[0]
	}
	return rq.waiting.head
}

func (rq *redirectQueue) take() *Request {
	if len(rq.bounced) == 0 {
		return rq.waiting.pop()
	}
	r := rq.bounced[0]
	rq.bounced = rq.bounced[1:]
	return r
}

var replyStillMoving = resp.Error("TRYAGAIN heatsink: the slot was still moving after redis.timeout")

// unverifiedRedirect is a script's reply that looks like a redirect. A script can return any error, even
// after it has written, so running it again could repeat a write. To check, the same command is sent with
// an empty script. Redis redirects that too if the redirect was real.
type unverifiedRedirect struct {
	from      *Shard
	reply     []byte
	overtaken bool
}

// couldFakeRedirect reports whether r's own script could have produced a top-level error. In a transaction
// it can't, since its error is inside EXEC's reply.
func (r *Request) couldFakeRedirect() bool { return r.Script && r.Extra == 0 }

func newUnverifiedRedirect(from *Shard, reply Reply) *unverifiedRedirect {
	return &unverifiedRedirect{from: from, reply: slices.Clone(reply.Frame)}
}

func withoutScript(r *Request) *Request {
	cmd := resp.Parse(r.Frame)
	if len(cmd.Args) > 1 {
		cmd.Args[1] = nil
	}
	return &Request{Frame: resp.AppendCommand(nil, cmd.Args...)}
}

// follow runs r to its end, wherever the shards send it.
func (rq *redirectQueue) follow(r *Request) Reply {
	pool := rq.router.pool
	shard := pool.redis.Owner(rq.slot)
	asking := false
	next := r
	if r.unverified != nil {
		shard = r.unverified.from
		next = withoutScript(r)
	}
	for mono.Now() < r.deadline || r.unverified != nil {
		reply := attempt(pool.connTo(shard), next, asking)
		to, redirected := parseRedirect(reply.Frame, r)
		unverified := r.unverified
		r.unverified = nil
		switch {
		case unverified != nil && !redirected && !reply.Failed:
			return Reply{Frame: unverified.reply}
		case unverified != nil && unverified.overtaken:
			return Reply{Frame: replyOvertaken}
		case !redirected && (next == r || reply.Failed):
			reply.Redirected = r.redirects > 0
			return reply
		case !redirected: // this shard will take the script
			next = r
			continue
		case next == r && r.couldFakeRedirect():
			r.unverified = newUnverifiedRedirect(shard, reply)
			next = withoutScript(r)
			continue
		}
		rq.router.mu.Lock()
		rq.count(r, to)
		rq.router.mu.Unlock()

		shard = pool.redis.learn(to, rq.slot, shard)
		asking = to.kind == ask
		if !asking && r.redirects > promptRedirects {
			time.Sleep(min(time.Duration(r.redirects)*time.Millisecond, maxRetryPause))
		}
	}
	return Reply{Frame: replyStillMoving}
}

func attempt(conn *Conn, r *Request, asking bool) Reply {
	await := NewAwait()
	r = r.again(await)
	if !asking {
		conn.Send(r)
		return <-await
	}
	r.Frame = slices.Concat(askingFrame, r.Frame)
	r.Extra++
	conn.Send(r)
	reply := <-await
	if _, rest := resp.Cut(reply.Frame); len(rest) > 0 { // a lost connection gives one error for both
		reply.Frame = rest
	}
	return reply
}
