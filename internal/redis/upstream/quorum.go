package upstream

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/internal/base/mono"
)

const (
	// A quorum keeps its connection for quorumIdle after its last write, and counts a shard's replicas every recount.
	quorumIdle, recount = 10 * time.Second, time.Second
	// leastWait keeps writes whose time is nearly up from each having a WAIT of their own.
	leastWait = 20 * time.Millisecond
)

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
	slot     int
	outages  uint64
	deadline mono.Time
	done     func(error)
}

// AwaitReplicas calls done, on another goroutine, once so many of a shard's replicas have all that it has answered
// by now, or else with the reason after redis.timeout. acks may be config.AcksAll. It doesn't block.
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
	q.ready = append(q.ready, unconfirmed{max(keySlot, 0), shard.Outages(), mono.Now().Add(r.timeout), done})
	select {
	case q.arrived <- struct{}{}:
	default:
	}
}

func (q *quorum) run() {
	q.private = q.redis.NewAdminPool(0, nil)
	defer func() { q.private.Close() }()
	var waiting []unconfirmed
	for {
		idle := len(waiting) == 0 && !q.awaitWrites()
		waiting = append(waiting, q.take(idle)...)
		if len(waiting) == 0 && idle {
			return
		}
		if len(waiting) > 0 {
			waiting = q.confirm(waiting)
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

// confirm sends one WAIT for some writes, which are oldest first. It returns those that still have time.
func (q *quorum) confirm(writes []unconfirmed) (waiting []unconfirmed) {
	wanted, confirmed, err := q.wait(writes[0])
	if err != nil {
		// The primary may have restarted without them. That goes for those that came during the WAIT too.
		for _, w := range slices.Concat(writes, q.take(false)) {
			w.done(err)
		}
		q.private.Close()
		q.private = q.redis.NewAdminPool(0, nil)
		return nil
	}
	now := mono.Now()
	for _, w := range writes {
		switch {
		case q.shard.Outages() != w.outages:
			w.done(errPrimaryChanged)
		case confirmed >= wanted:
			w.done(nil)
		case now >= w.deadline:
			w.done(fmt.Errorf("%d of %d replicas had it after %v", confirmed, wanted, q.redis.timeout))
		default:
			waiting = append(waiting, w)
		}
	}
	return waiting
}

func (q *quorum) wait(oldest unconfirmed) (wanted, confirmed int, err error) {
	wanted, err = q.wanted()
	if err != nil {
		return 0, 0, errors.New("heatsink can't count its shard's replicas; see heatsink doctor")
	}
	patience := min(max(oldest.deadline.Sub(mono.Now()), leastWait), q.redis.timeout/2) // since the request itself has only redis.timeout
	custody := &Custody{redis: q.redis}
	confirmed, err = custody.wait(q.private, q.shard, oldest.slot, wanted, patience)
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
