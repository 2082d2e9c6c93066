package upstream

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/internal/base/mono"
)

// A quorum keeps its connection for quorumIdle after its last write, and counts a shard's replicas every recount.
const quorumIdle, recount = 10 * time.Second, time.Second

var errPrimaryChanged = errors.New("its shard has failed over or been away")

// quorums has one for each shard and number of replicas that is in use, so that no write waits behind a stricter one.
type quorums struct {
	mu     sync.Mutex
	active map[quorumID]*quorum
}

type quorumID struct {
	shard *Shard
	acks  int
}

// quorum confirms writes that a primary has answered. It has one WAIT in flight, on a connection of its own,
// and the next is for all that were answered meanwhile. Their number is bounded by their clients' queues.
type quorum struct {
	quorumID
	redis   *Redis
	private *Pool
	arrived chan struct{}
	ready   []unconfirmed // guarded by quorums.mu

	replicas  int
	countedAt mono.Time
}

type unconfirmed struct {
	slot    int
	outages uint64
	done    func(error)
}

// AwaitReplicas calls done, on another goroutine, once so many of a shard's replicas have all that it has answered
// by now, or else with the reason once its WAIT has had redis.timeout. acks may be config.AcksAll. It doesn't block.
func (r *Redis) AwaitReplicas(shard *Shard, keySlot, acks int, done func(error)) {
	id := quorumID{shard, acks}
	r.quorums.mu.Lock()
	defer r.quorums.mu.Unlock()
	q := r.quorums.active[id]
	if q == nil {
		q = &quorum{quorumID: id, redis: r, arrived: make(chan struct{}, 1)}
		r.quorums.active[id] = q
		r.goroutines.Go(q.run)
	}
	q.ready = append(q.ready, unconfirmed{max(keySlot, 0), shard.Outages(), done})
	select {
	case q.arrived <- struct{}{}:
	default:
	}
}

func (q *quorum) run() {
	q.private = q.redis.NewAdminPool(0, nil)
	defer func() { q.private.Close() }()
	for {
		idle := !q.awaitWrites()
		if writes := q.take(idle); len(writes) > 0 {
			q.confirm(writes)
		} else if idle {
			return
		}
	}
}

func (q *quorum) awaitWrites() (arrived bool) {
	select {
	case <-q.arrived:
		return true
	case <-time.After(quorumIdle):
	case <-q.redis.ctx.Done():
	}
	return false
}

// take returns the writes that are ready. If there are none, it may end the quorum.
func (q *quorum) take(mayEnd bool) (ready []unconfirmed) {
	all := &q.redis.quorums
	all.mu.Lock()
	defer all.mu.Unlock()
	ready, q.ready = q.ready, nil
	if len(ready) == 0 && mayEnd {
		delete(all.active, q.quorumID)
	}
	return ready
}

// confirm sends one WAIT for some writes.
func (q *quorum) confirm(writes []unconfirmed) {
	wanted, confirmed, err := q.wait(writes[0].slot)
	if err != nil {
		// The primary may have restarted without them. That goes for those that came during the WAIT too.
		writes = append(writes, q.take(false)...)
		q.private.Close()
		q.private = q.redis.NewAdminPool(0, nil)
	} else if confirmed < wanted {
		err = fmt.Errorf("%d of %d replicas had it after %v", confirmed, wanted, q.redis.timeout)
	}
	for _, w := range writes {
		if q.shard.Outages() != w.outages {
			w.done(errPrimaryChanged)
		} else {
			w.done(err)
		}
	}
}

func (q *quorum) wait(keySlot int) (wanted, confirmed int, err error) {
	wanted, err = q.wanted()
	if err != nil {
		return 0, 0, errors.New("heatsink can't count its shard's replicas; see heatsink doctor")
	}
	// A WAIT of this length is exempt from redis.timeout, so something else must end it if the primary freezes.
	watchdog := time.AfterFunc(q.redis.timeout*3/2, q.private.Close)
	custody := &Custody{redis: q.redis}
	confirmed, err = custody.wait(q.private, q.shard, keySlot, wanted, q.redis.timeout)
	watchdog.Stop()
	if errors.Is(err, ErrNewPrimary) { // no slot takes a marker, as when the shard's only one is moving
		confirmed, err = q.redis.watchOffsets(q.shard, wanted, max(q.redis.timeout, 2*time.Second))
	}
	if errors.Is(err, ErrNewPrimary) {
		err = errPrimaryChanged
	}
	return wanted, confirmed, err
}

// wanted takes all to mean at least one, or a shard that had lost its replicas would confirm everything.
func (q *quorum) wanted() (replicas int, err error) {
	switch {
	case q.acks != config.AcksAll:
		return q.acks, nil
	case q.replicas > 0 && mono.Now().Sub(q.countedAt) < recount:
		return q.replicas, nil
	case q.redis.Cluster():
		fresh := q.redis.NewAdminPool(0, nil) // which connects only if it is used
		defer fresh.Close()
		replicas, err = q.redis.countPromotable(q.shard, fresh)
	default:
		var info map[string]string
		info, err = q.redis.replicationOf(q.shard)
		replicas = len(onlineReplicas(info))
	}
	if err != nil {
		return 0, err
	}
	q.replicas = max(replicas, 1)
	q.countedAt = mono.Now()
	return q.replicas, nil
}
