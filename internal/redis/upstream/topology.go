package upstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/heatsink/heatsink/internal/redis/resp"
)

// The topology is read every refreshEvery. While something keeps asking for a refresh, the gap doubles
// from minRefreshGap to maxRefreshGap. All are jittered, since a whole fleet does the same.
const (
	refreshEvery  = time.Minute
	minRefreshGap = 125 * time.Millisecond
	maxRefreshGap = time.Second
)

// shardAt returns the Shard for an address, and creates it if need be. The caller holds r.topologyMu.
func (r *Redis) shardAt(network, addr string) *Shard {
	if r.shards[addr] == nil {
		r.generations++
		shard := &Shard{Addr: addr, network: network, generation: r.generations}
		shard.ctx, shard.end = context.WithCancelCause(r.ctx)
		r.shards[addr] = shard
	}
	return r.shards[addr]
}

// learn takes in a redirect, and returns the shard to try next.
func (r *Redis) learn(to redirect, keySlot int, from *Shard) *Shard {
	if to.kind == tryAgain {
		return r.Owner(keySlot)
	}
	r.topologyMu.Lock()
	defer r.topologyMu.Unlock()
	shard := r.shardAt("tcp", to.target(from))
	if to.kind == moved && r.Owner(keySlot) != shard {
		next := *r.layout.Load()
		next.assign(shard, keySlot, keySlot)
		r.publish(&next)
		r.refreshSoon() // slots rarely move alone
	}
	return shard
}

func (r *Redis) publish(next *layout) {
	previous := r.layout.Swap(next)
	for _, shard := range previous.shards {
		if !slices.Contains(next.shards, shard) {
			shard.leave()
			if r.shards[shard.Addr] == shard {
				delete(r.shards, shard.Addr)
			}
		}
	}
	if previous.cluster != next.cluster || !previous.sameOwners(next) {
		r.Everything.Bump()
		r.control.layoutChanged(next)
	}
}

func (r *Redis) refreshSoon() {
	select {
	case r.refreshWanted <- struct{}{}:
	default:
	}
}

// noteErrors asks for a refresh if the replies to one request suggest that the layout is out of date.
// They prove nothing, since a script can return any error.
func (r *Redis) noteErrors(replies []byte) {
	// In a transaction, the error comes after MULTI's OK and any number of QUEUED.
	for len(replies) > 0 && replies[0] == '+' {
		_, replies = resp.Cut(replies)
	}
	switch {
	case len(replies) == 0:
	case resp.HasError(replies, "READONLY", "MASTERDOWN", "CLUSTERDOWN"):
		r.refreshSoon()
	case resp.HasError(replies, "MOVED") && !r.Cluster(): // on a Cluster the router follows it
		r.refreshSoon()
	}
}

// maintain keeps the layout current and closes idle pools, until r is closed.
func (r *Redis) maintain() {
	jitter := func(d time.Duration) <-chan time.Time { return time.After(d/2 + rand.N(d)) }
	for gap := minRefreshGap; ; gap = min(2*gap, maxRefreshGap) {
		if r.Err() != nil {
			r.refreshSoon()
		}
		if len(r.refreshWanted) == 0 {
			gap = minRefreshGap
		}
		select {
		case <-r.ctx.Done():
			return
		case <-r.refreshWanted:
		case <-jitter(refreshEvery):
		}
		_ = r.refresh() // which keeps any failure in the layout, or tries again
		r.probeUnreachable()
		r.closeIdle()
		select {
		case <-r.ctx.Done():
		case <-jitter(gap):
		}
	}
}

// probeUnreachable finds out whether shards are back, since traffic that has a choice
// avoids them. Each failure asks for another refresh, and so for another probe.
func (r *Redis) probeUnreachable() {
	for _, shard := range r.Shards() {
		if shard.Reachable() {
			continue
		}
		alreadyProbing := shard.probing.Swap(true)
		if alreadyProbing {
			continue
		}
		r.goroutines.Go(func() {
			conn := &Conn{redis: r, shard: shard, purpose: dedicated}
			socket, err := conn.connect(shard.ctx)
			shard.probing.Store(false)
			if err != nil {
				r.refreshSoon()
				return
			}
			_ = socket.Close() // nothing is left to do about a failure
		})
	}
}

// refresh reads the layout again. Nothing that it has learned is final: a server can be demoted,
// or restarted in another mode, and an address can come to lead elsewhere.
func (r *Redis) refresh() (err error) {
	switch l := r.layout.Load(); {
	case r.sentinels != nil:
		err = r.refreshFromSentinels()
	case l.cluster || l.unknown != nil:
		err = r.refreshFromAny()
	default:
		err = r.recheckStandalone(l)
	}
	// A server that is away may come back in another mode. Sentinel announces its own return.
	if err != nil && r.sentinels == nil && meaningOf(err) != notTelling {
		r.refreshSoon()
	}
	switch l := r.layout.Load(); {
	case l.unknown != nil:
		r.layout.Store(&layout{unknown: resp.Refusal(err.Error()), shards: l.shards})
	case !l.cluster:
		r.followName(l.shards[0])
	}
	return err
}

// refreshFromAny asks the first server that answers: a shard if any are known, in
// random order to spread a fleet's questions, or else a seed.
func (r *Redis) refreshFromAny() (err error) {
	var servers []*Shard
	if r.Cluster() {
		servers = slices.DeleteFunc(slices.Clone(r.Shards()), func(s *Shard) bool { return !s.Reachable() })
		rand.Shuffle(len(servers), func(i, j int) { servers[i], servers[j] = servers[j], servers[i] })
	}
	var mismatch error
	for _, server := range append(servers, r.seeds...) {
		err = r.refreshFrom(server)
		if err == nil {
			return nil
		}
		if errors.Is(err, errSeveralSeeds) {
			mismatch = err
		}
		err = fmt.Errorf("can't reach Redis at %s: %w", server.Addr, explainEOF(err))
	}
	return cmp.Or(mismatch, err)
}

// refreshFrom asks one server for the layout, on a new connection.
func (r *Redis) refreshFrom(server *Shard) error {
	ctx, cancel := context.WithTimeout(r.ctx, r.timeout)
	defer cancel()
	client := redis.NewClient(r.clientOptions(server, 0))
	defer client.Close()
	ranges, err := client.ClusterSlots(ctx).Result() //nolint:staticcheck // CLUSTER SHARDS needs Redis 7
	if err == nil {
		return r.useCluster(server, ranges)
	}

	switch meaningOf(err) {
	case notCluster:
		// One node that has left doesn't end a Cluster. The seeds are asked only once no shard has described it.
		if r.Cluster() && !slices.Contains(r.seeds, server) {
			return err
		}
		if slices.ContainsFunc(r.seeds, func(seed *Shard) bool { return seed.Addr != server.Addr }) {
			return notInCluster(server)
		}
		r.useStandalone(server, false)
	case notTelling:
		if r.Cluster() {
			return err
		}
		if !r.layout.Load().guessed {
			r.log.Warn("taking Redis to be standalone, since it refuses CLUSTER SLOTS; give heatsink credentials that work, in redis.url or redis.password_file",
				"server", server.Addr, "error", err)
		}
		r.useStandalone(server, true)
	case unclear:
		if r.Cluster() || claimsCluster(ctx, client) {
			return err
		}
		r.useStandalone(server, true)
	case notNow:
		return err
	}
	return nil
}

// useCluster publishes what a server said to CLUSTER SLOTS.
func (r *Redis) useCluster(server *Shard, ranges []redis.ClusterSlot) error {
	r.topologyMu.Lock()
	defer r.topologyMu.Unlock()
	next := &layout{cluster: true}
	slices.SortFunc(ranges, func(a, b redis.ClusterSlot) int { return cmp.Compare(a.Start, b.Start) })
	for _, owned := range ranges {
		if len(owned.Nodes) == 0 {
			continue
		}
		host, port, err := net.SplitHostPort(owned.Nodes[0].Addr)
		if err != nil {
			return fmt.Errorf("reading CLUSTER SLOTS: %w", err)
		}
		next.assign(r.shardAt("tcp", redirect{host: host, port: port}.target(server)), owned.Start, owned.End)
	}
	if len(next.shards) == 0 {
		return errors.New("it is a Cluster node that knows of no slots")
	}
	if r.Err() == nil && !r.Cluster() {
		r.log.Info("Redis is now a Cluster", "server", server.Addr, "shards", len(next.shards))
	}
	r.publish(next)
	return nil
}

// useStandalone publishes a layout of one server.
func (r *Redis) useStandalone(server *Shard, guessed bool) {
	r.topologyMu.Lock()
	defer r.topologyMu.Unlock()
	if r.Cluster() {
		r.log.Info("Redis is no longer a Cluster", "server", server.Addr)
	}
	r.publish(&layout{guessed: guessed, shards: []*Shard{r.shardAt(server.network, server.Addr)}})
}
