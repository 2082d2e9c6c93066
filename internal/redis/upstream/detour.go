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
	// maxRound bounds the requests that a detour runs side by side.
	maxRound = 128
	// promptRedirects is how many redirects are followed without a pause.
	promptRedirects = 2
	maxRetryPause   = 50 * time.Millisecond
)

var askingFrame = resp.Frame("ASKING")

// detour carries a slot's requests while the slot is unsettled. If it has simply
// moved, they all go on to the new owner at once. If it is migrating, any request
// may bounce, so each client has only one in flight.
type detour struct {
	router *router
	slot   int
	added  chan struct{}

	// Guarded by the router's lock.
	bounced        []*Request // sent before all that are waiting
	waiting        queue
	migratingUntil mono.Time
}

func newDetour(t *router, keySlot int) *detour {
	return &detour{router: t, slot: keySlot, added: make(chan struct{}, 1)}
}

func (d *detour) add(r *Request) {
	if d.waiting.full() {
		r.refuse(replyQueueFull)
		return
	}
	d.waiting.push(r)
	select {
	case d.added <- struct{}{}:
	default:
	}
}

func (d *detour) count(r *Request, to redirect) {
	r.redirects++
	// Shards that pass a request back and forth are as unsettled as a migration.
	if to.kind != moved || r.redirects > promptRedirects {
		d.migratingUntil = mono.Now().Add(migrationQuiet)
	}
}

func (d *detour) run() {
	for {
		round, over := d.nextRound()
		if over {
			return
		}
		if len(round) == 0 {
			select {
			case <-d.added:
			case <-d.router.pool.redis.ctx.Done():
			case <-time.After(migrationQuiet):
			}
		}
		var running sync.WaitGroup
		for _, r := range round {
			running.Go(func() { r.To.Receive(d.follow(r)) })
		}
		running.Wait()
	}
}

// nextRound takes the oldest requests that may run in any order, or ends the
// detour if the slot has settled.
func (d *detour) nextRound() (round []*Request, over bool) {
	t := d.router
	t.mu.Lock()
	defer t.mu.Unlock()
	doubted := slices.ContainsFunc(d.bounced, func(r *Request) bool { return r.doubt != nil })
	if !doubted && (mono.Now() >= d.migratingUntil || t.pool.redis.ctx.Err() != nil) {
		delete(t.lanes, d.slot)
		for d.oldest() != nil {
			// A deadline spent elsewhere mustn't end the new owner's connection.
			r := d.take()
			r.setDeadline(mono.Now().Add(t.pool.redis.timeout))
			t.sendLocked(queueOf(r))
		}
		return nil, true
	}
	for r := d.oldest(); r != nil && len(round) < maxRound; r = d.oldest() {
		if slices.ContainsFunc(round, func(earlier *Request) bool { return mayShareClient(earlier, r) }) {
			break
		}
		round = append(round, d.take())
	}
	return round, false
}

func (d *detour) oldest() *Request {
	if len(d.bounced) > 0 {
		return d.bounced[0]
	}
	return d.waiting.head
}

func (d *detour) take() *Request {
	if len(d.bounced) == 0 {
		return d.waiting.pop()
	}
	r := d.bounced[0]
	d.bounced = d.bounced[1:]
	return r
}

var replyStillMoving = resp.Error("TRYAGAIN heatsink: the slot was still moving after redis.timeout")

// doubt is a script's reply that reads as a redirect. It may be the script's own
// error, after it has written, so nothing is learned from it or sent again. The
// same command without its script is sent instead, and follows the real redirects.
type doubt struct {
	from      *Shard
	reply     []byte
	overtaken bool
}

// In a transaction, a script's error is inside EXEC's reply.
func (r *Request) couldFeignRedirect() bool { return r.Script && r.Extra == 0 }

func newDoubt(from *Shard, reply Reply) *doubt {
	return &doubt{from: from, reply: slices.Clone(reply.Frame)}
}

func withoutScript(r *Request) *Request {
	cmd := resp.Parse(r.Frame)
	if len(cmd.Args) > 1 {
		cmd.Args[1] = nil
	}
	return &Request{Frame: resp.AppendCommand(nil, cmd.Args...)}
}

// follow runs r to its end, wherever the shards send it.
func (d *detour) follow(r *Request) Reply {
	pool := d.router.pool
	shard := pool.redis.Owner(d.slot)
	asking := false
	next := r
	if r.doubt != nil {
		shard = r.doubt.from
		next = withoutScript(r)
	}
	for mono.Now() < r.deadline || r.doubt != nil {
		reply := attempt(pool.link(shard), next, asking)
		to, redirected := parseRedirect(reply.Frame, r)
		doubt := r.doubt
		r.doubt = nil
		switch {
		case doubt != nil && !redirected && !reply.Failed:
			return Reply{Frame: doubt.reply}
		case doubt != nil && doubt.overtaken:
			return Reply{Frame: replyOvertaken}
		case !redirected && (next == r || reply.Failed):
			reply.Redirected = r.redirects > 0
			return reply
		case !redirected: // this shard will take the script
			next = r
			continue
		case next == r && r.couldFeignRedirect():
			r.doubt = newDoubt(shard, reply)
			next = withoutScript(r)
			continue
		}
		d.router.mu.Lock()
		d.count(r, to)
		d.router.mu.Unlock()

		shard = pool.redis.learn(to, d.slot, shard)
		asking = to.kind == ask
		if !asking && r.redirects > promptRedirects {
			time.Sleep(min(time.Duration(r.redirects)*time.Millisecond, maxRetryPause))
		}
	}
	return Reply{Frame: replyStillMoving}
}

func attempt(link *Conn, r *Request, asking bool) Reply {
	await := NewAwait()
	r = r.again(await)
	if !asking {
		link.Send(r)
		return <-await
	}
	r.Frame = slices.Concat(askingFrame, r.Frame)
	r.Extra++
	link.Send(r)
	reply := <-await
	if _, rest := resp.Cut(reply.Frame); len(rest) > 0 { // a lost connection gives one error for both
		reply.Frame = rest
	}
	return reply
}
