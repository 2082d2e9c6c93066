package upstream

import (
	"fmt"
	"sync"
	"time"

	"github.com/heatsink/heatsink/internal/mono"
	"github.com/heatsink/heatsink/internal/resp"
	"github.com/heatsink/heatsink/internal/slot"
)

const (
	// maxIdentities bounds the shared pools.
	maxIdentities = 1024
	// idlePoolLife is how long a pool outlives its last client, for the next one.
	idlePoolLife = time.Minute
)

// Pool sends requests as one identity, over one link to each shard.
type Pool struct {
	redis    *Redis
	identity Identity
	private  bool
	router   router

	mu     sync.Mutex
	links  map[*Shard]*Link
	closed bool

	// Guarded by the lock of redis.pools.
	users     int
	idleSince mono.Time
}

func (r *Redis) newPool(identity Identity, private bool) *Pool {
	p := &Pool{redis: r, identity: identity, private: private, links: map[*Shard]*Link{}}
	p.router.pool, p.router.lanes = p, map[int]lane{}
	return p
}

// Send queues r for the shard that owns its slot. Requests for one slot take
// effect in the order sent.
func (p *Pool) Send(r *Request) { p.send(queueOf(r)) }

func (p *Pool) send(requests queue) {
	deadline := mono.Now().Add(p.redis.timeout)
	for r := requests.head; r != nil; r = r.next {
		r.deadline, r.redirects, r.router, r.doubt = deadline, 0, nil, nil
	}
	switch layout := p.redis.layout.Load(); {
	case layout.unknown != nil:
		requests.refuse(layout.unknown)
	case !layout.cluster:
		p.link(layout.shards[0]).send(requests)
	default:
		for r := requests.pop(); r != nil; r = requests.pop() {
			if r.Slot == slot.None {
				p.link(layout.anyShard()).send(queueOf(r))
			} else {
				p.router.send(r)
			}
		}
	}
}

// Do sends one command, once, and waits for its reply.
func (p *Pool) Do(keySlot int, args ...string) Reply {
	await := NewAwait()
	p.Send(&Request{Frame: resp.Frame(args...), Slot: keySlot, To: await})
	return <-await
}

func (p *Pool) link(shard *Shard) *Link {
	p.mu.Lock()
	defer p.mu.Unlock()
	link := p.links[shard]
	if link == nil {
		link = &Link{redis: p.redis, shard: shard, identity: p.identity, private: p.private, closed: p.closed}
		p.links[shard] = link
	}
	return link
}

// closeLinks closes the links to shards that have left, or all of them for good.
func (p *Pool) closeLinks(all bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = p.closed || all
	for shard, link := range p.links {
		if all || shard.Gone() {
			link.Close()
			delete(p.links, shard)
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
			return nil, fmt.Errorf("%d combinations of credentials, database and protocol are in use, which is the limit", maxIdentities)
		}
		pool = r.newPool(identity, false)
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

// Own returns the pool that has heatsink's own credentials, for writes to its
// own keys that must be sent only once.
func (r *Redis) Own(db int) *Pool {
	pool, _ := r.join(Identity{DB: db, own: true}) // can't fail, and is never left
	return pool
}

// closeIdle needs the lock.
func (p *pools) closeIdle(idleFor time.Duration) {
	for identity, pool := range p.byIdentity {
		idle := pool.users == 0 && mono.Now().Sub(pool.idleSince) >= idleFor
		pool.closeLinks(idle)
		if idle {
			delete(p.byIdentity, identity)
		}
	}
}
