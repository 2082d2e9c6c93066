package upstream

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/slot"
)

const (
	// maxIdentities bounds the shared pools.
	maxIdentities = 1024
	// idlePoolLife is how long a pool outlives its last client, for the next one.
	idlePoolLife = time.Minute
)

// Pool sends requests as one identity, over one connection to each shard.
type Pool struct {
	redis    *Redis
	identity Identity
	purpose
	watcher Watcher // of a client's private pool
	pinned  atomic.Bool
	router  router

	// A shared pool is its identity's write lane, and has the others; see lane.go.
	reads  *Pool
	spares spares

	mu     sync.Mutex
	conns  map[*Shard]*Conn
	closed bool

	// Guarded by the lock of redis.pools, or for a spare lane, by that of its owner's spares.
	users     int
	idleSince mono.Time
}

func (r *Redis) newPool(identity Identity, purpose purpose) *Pool {
	p := &Pool{redis: r, identity: identity, purpose: purpose, conns: map[*Shard]*Conn{}}
	p.router.pool = p
	p.router.slotQueues = map[int]*slotQueue{}
	p.router.mayBundle = !purpose.private || purpose.spare
	return p
}

// Send queues r for the shard that owns its slot. Requests for one slot take
// effect in the order sent.
func (p *Pool) Send(r *Request) { p.send(queueOf(r)) }

// SendAll is Send for several requests, which then leave together.
func (p *Pool) SendAll(requests []*Request) {
	var q queue
	for _, r := range requests {
		q.push(r)
	}
	p.send(q)
}

func (p *Pool) send(requests queue) {
	deadline := mono.Now().Add(p.redis.timeout)
	intercepted := false
	for r := requests.head; r != nil; r = r.next {
		r.redirects = 0
		r.slotQueue = nil
		r.unverified = nil
		r.unbundled = false
		r.alone = false
		r.setDeadline(deadline)
		intercepted = intercepted || r.Interceptor != nil
	}
	if intercepted {
		requests = p.admitted(requests)
	}
	switch layout := p.redis.layout.Load(); {
	case requests.head == nil:
	case layout.unknown != nil:
		layout.shards[0].commands.Add(uint64(requests.len))
		layout.shards[0].refuse(&requests, layout.unknown)
	case !layout.cluster:
		p.connTo(layout.shards[0]).send(requests)
	default:
		p.router.send(requests)
	}
}

func (p *Pool) admitted(requests queue) (admitted queue) {
	for requests.head != nil {
		r := requests.pop()
		interceptor := r.Interceptor
		r.Interceptor = nil
		pass := true
		if interceptor != nil {
			pass = interceptor.Admit(p, r)
		}
		if pass {
			admitted.push(r)
		}
	}
	return admitted
}

// Identity returns the pool's identity. Only a private pool's can change, and only while nothing is
// unanswered.
func (p *Pool) Identity() Identity { return p.identity }

// Do sends one command, once, and waits for its reply.
func (p *Pool) Do(keySlot int, args ...string) Reply {
	return p.Run(&Request{Frame: resp.Frame(args...), Slot: keySlot, Writes: true})
}

// Run sends r's commands, and waits for the reply.
func (p *Pool) Run(r *Request) Reply {
	await := NewAwait()
	p.Send(r.again(await))
	return <-await
}

// RunOn runs r on one shard, and waits. If the shard sends it elsewhere, it has
// not run, and the reply says Redirected.
func (p *Pool) RunOn(shard *Shard, r *Request) Reply {
	if unknown := p.redis.layout.Load().unknown; unknown != nil {
		return Reply{Frame: unknown, Failed: true}
	}
	keyed := r.Slot != slot.None && p.redis.Cluster()
	reply := attempt(p.connTo(shard), r, keyed && p.redis.Owner(r.Slot) != shard)
	if to, redirected := parseRedirect(reply.Frame, r); redirected && keyed {
		p.redis.learn(to, r.Slot, shard)
		reply.Redirected = true
	}
	return reply
}

// RunOnEach runs a keyless command on several shards at once, and waits.
func (p *Pool) RunOnEach(shards []*Shard, frame []byte) []Reply {
	return SideBySide(shards, func(shard *Shard) Reply {
		return p.RunOn(shard, &Request{Frame: frame, Slot: slot.None, Writes: true})
	})
}

// SideBySide calls run for all shards at once, and returns the replies in their order.
func SideBySide(shards []*Shard, run func(*Shard) Reply) []Reply {
	replies := make([]Reply, len(shards))
	var running sync.WaitGroup
	for i, shard := range shards {
		running.Go(func() { replies[i] = run(shard) })
	}
	running.Wait()
	return replies
}

// Connections returns Redis's ID for a private pool's latest connection to each shard.
func (p *Pool) Connections() map[*Shard]int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	ids := map[*Shard]int64{}
	for shard, shardConn := range p.conns {
		if !shard.Gone() {
			ids[shard] = shardConn.id.Load()
		}
	}
	return ids
}

// Touch keeps Redis from closing a private pool's connections as idle.
func (p *Pool) Touch() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, shardConn := range p.conns {
		shardConn.touch()
	}
}

// HangUp makes Redis drop a private pool's blocked commands, and refuses new ones.
// Unlike Close, it loses no reply that is on its way.
func (p *Pool) HangUp() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	for _, shardConn := range p.conns {
		shardConn.close((*conn).hangUp)
	}
}

// Close ends a private pool's connections.
func (p *Pool) Close() { p.closeConns(true) }

func (p *Pool) connTo(shard *Shard) *Conn {
	p.mu.Lock()
	defer p.mu.Unlock()
	shardConn := p.conns[shard]
	if shardConn == nil {
		shardConn = &Conn{redis: p.redis, shard: shard, identity: p.identity, purpose: p.purpose, watcher: p.watcher, pinned: &p.pinned, closed: p.closed}
		p.conns[shard] = shardConn
	}
	return shardConn
}

// closeConns closes the connections to shards that have left, or all of them for good.
func (p *Pool) closeConns(all bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = p.closed || all
	for shard, shardConn := range p.conns {
		if all || shard.ctx.Err() != nil {
			shardConn.Close()
			delete(p.conns, shard)
		}
	}
}

// pools holds the shared pool of each identity in use.
type pools struct {
	mu         sync.Mutex
	byIdentity map[Identity]*Pool
}

func (r *Redis) join(identity Identity) (*Pool, error) {
	r.pools.mu.Lock()
	defer r.pools.mu.Unlock()
	pool := r.pools.byIdentity[identity]
	if pool == nil {
		if len(r.pools.byIdentity) >= maxIdentities {
			r.pools.closeIdle(0)
		}
		// heatsink's own pools, one for each database, don't compete with clients'.
		if len(r.pools.byIdentity) >= maxIdentities && !identity.own {
			return nil, fmt.Errorf("%d combinations of user, database and protocol are in use, which is the limit", maxIdentities)
		}
		pool = r.newPool(identity, purpose{reusable: true})
		pool.reads = r.newPool(identity, purpose{reusable: true, repeats: true})
		r.pools.byIdentity[identity] = pool
	}
	pool.users++
	return pool, nil
}

func (r *Redis) leave(pool *Pool) {
	r.pools.mu.Lock()
	defer r.pools.mu.Unlock()
	pool.users--
	pool.idleSince = mono.Now()
}

// AdminPool returns the pool that has heatsink's own credentials, for writes to its
// own keys that must be sent only once.
func (r *Redis) AdminPool(db int) *Pool {
	pool, _ := r.join(Identity{DB: db, own: true}) // can't fail for heatsink's own identity; the pool is kept for good
	return pool
}

// NewDedicatedPool returns a pool whose connections nobody shares, for a command that changes
// its connection or may make Redis close it. The caller must Close it.
func (r *Redis) NewDedicatedPool(identity Identity) *Pool { return r.newPool(identity, dedicated) }

// DoDedicated runs a request on a connection of its own, and waits for the reply.
func (r *Redis) DoDedicated(identity Identity, request *Request) Reply {
	pool := r.NewDedicatedPool(identity)
	defer pool.Close()
	return pool.Run(request)
}

// NewAdminPool is NewDedicatedPool with heatsink's own credentials.
func (r *Redis) NewAdminPool(db int, watcher Watcher) *Pool {
	pool := r.NewDedicatedPool(Identity{DB: db, own: true})
	pool.watcher = watcher
	return pool
}

// closeIdle closes what no client has used for idlePoolLife.
func (r *Redis) closeIdle() {
	r.pools.mu.Lock()
	r.pools.closeIdle(idlePoolLife)
	r.pools.mu.Unlock()
	r.accounts.mu.Lock()
	r.accounts.closeIdle(idlePoolLife)
	r.accounts.mu.Unlock()
}

// closeIdle closes the pools that have had no user for idleFor. The caller holds p.mu.
func (p *pools) closeIdle(idleFor time.Duration) {
	for identity, pool := range p.byIdentity {
		idle := pool.users == 0 && mono.Now().Sub(pool.idleSince) >= idleFor
		pool.closeConns(idle)
		pool.reads.closeConns(idle)
		pool.spares.closeIdle(idle)
		if idle {
			delete(p.byIdentity, identity)
		}
	}
}
