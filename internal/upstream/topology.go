package upstream

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/heatsink/heatsink/internal/resp"
	"github.com/heatsink/heatsink/internal/slot"
)

// The topology is read this often when all is well, and no more often than this
// when it isn't. Both are jittered, since a whole fleet does the same.
const (
	refreshEvery  = time.Minute
	minRefreshGap = 250 * time.Millisecond
)

// Shard is a primary server. There is one Shard for each address, so pointers
// can be compared.
type Shard struct {
	Addr    string
	network string

	commands, failures atomic.Uint64
	unreachable, gone  atomic.Bool
}

// Gone reports whether the shard has left the Cluster.
func (s *Shard) Gone() bool { return s.gone.Load() }

// Reachable reports whether the last attempt to connect succeeded.
func (s *Shard) Reachable() bool { return !s.unreachable.Load() }

func (s *Shard) setReachable(log *slog.Logger, cause error) {
	switch {
	case errors.Is(cause, errClosed) || s.unreachable.Swap(cause != nil) == (cause != nil):
	case cause != nil:
		log.Warn("can't reach Redis", "shard", s.Addr, "error", cause)
	default:
		log.Info("Redis is back", "shard", s.Addr)
	}
}

// layout says which shard owns each slot. It never changes once published.
type layout struct {
	unknown []byte // the reply to every request, until a server has answered
	guessed bool   // the server wouldn't say whether it is part of a Cluster
	cluster bool
	shards  []*Shard
	owners  [slot.Count]uint16 // indexes into shards
}

func (l *layout) anyShard() *Shard {
	for _, shard := range l.shards {
		if shard.Reachable() {
			return shard
		}
	}
	return l.shards[0]
}

func (l *layout) assign(shard *Shard, from, to int) {
	index := slices.Index(l.shards, shard)
	if index < 0 {
		index, l.shards = len(l.shards), append(slices.Clip(l.shards), shard)
	}
	for s := max(from, 0); s <= min(to, slot.Count-1); s++ {
		l.owners[s] = uint16(index)
	}
}

func (l *layout) ranges() (ranges []redis.ClusterSlot) {
	for s, owner := range l.owners {
		if s == 0 || owner != l.owners[s-1] {
			ranges = append(ranges, redis.ClusterSlot{Start: s, Nodes: []redis.ClusterNode{{Addr: l.shards[owner].Addr}}})
		}
		ranges[len(ranges)-1].End = s
	}
	return ranges
}

func (l *layout) sameOwners(other *layout) bool {
	for s := range slot.Count {
		if l.shards[l.owners[s]] != other.shards[other.owners[s]] {
			return false
		}
	}
	return true
}

// Cluster reports whether Redis is a Cluster.
func (r *Redis) Cluster() bool { return r.layout.Load().cluster }

// SlotOf returns a key's slot for a Request, or slot.None where none will matter.
func (r *Redis) SlotOf(key []byte) int {
	if l := r.layout.Load(); !l.cluster && !l.guessed && l.unknown == nil {
		return slot.None
	}
	return slot.Of(key)
}

// Shards returns the primaries. The caller must not change the slice.
func (r *Redis) Shards() []*Shard { return r.layout.Load().shards }

// Owner returns the shard that owns a slot.
func (r *Redis) Owner(keySlot int) *Shard {
	l := r.layout.Load()
	return l.shards[l.owners[keySlot]]
}

// Err says why no request can be routed yet, or returns nil.
func (r *Redis) Err() error {
	if reply := r.layout.Load().unknown; reply != nil {
		return errors.New(strings.TrimPrefix(string(resp.Text(reply)), "ERR heatsink: "))
	}
	return nil
}

// shardAt needs r.topologyMu.
func (r *Redis) shardAt(network, addr string) *Shard {
	if r.shards[addr] == nil {
		r.shards[addr] = &Shard{Addr: addr, network: network}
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
	if previous := r.layout.Swap(next); !previous.sameOwners(next) {
		r.Everything.Bump()
		r.control.layoutChanged()
	}
}

func (r *Redis) refreshSoon() {
	select {
	case r.refreshWanted <- struct{}{}:
	default:
	}
}

// maintain keeps the layout current and closes idle pools, until r is closed.
func (r *Redis) maintain() {
	jitter := func(d time.Duration) <-chan time.Time { return time.After(d/2 + rand.N(d)) }
	for {
		if r.Err() != nil {
			r.refreshSoon()
		}
		select {
		case <-r.ctx.Done():
			return
		case <-r.refreshWanted:
		case <-jitter(refreshEvery):
		}
		if l := r.layout.Load(); l.cluster || l.guessed || l.unknown != nil {
			r.refresh()
		}
		r.pools.mu.Lock()
		r.pools.closeIdle(idlePoolLife)
		r.pools.mu.Unlock()
		select {
		case <-r.ctx.Done():
		case <-jitter(minRefreshGap):
		}
	}
}

// refresh reads the layout from the first server that answers: a shard if any
// are known, in random order to spread a fleet's questions, or else a seed.
func (r *Redis) refresh() {
	var servers []*Shard
	if r.Cluster() {
		servers = slices.DeleteFunc(slices.Clone(r.Shards()), func(s *Shard) bool { return !s.Reachable() })
		rand.Shuffle(len(servers), func(i, j int) { servers[i], servers[j] = servers[j], servers[i] })
	}
	var err error
	for _, server := range append(servers, r.seeds...) {
		if err = r.refreshFrom(server); err == nil {
			return
		}
		err = fmt.Errorf("can't reach Redis at %s: %w", server.Addr, err)
	}
	if r.Err() != nil {
		r.layout.Store(&layout{unknown: resp.Refusal(err.Error()), shards: r.seeds[:1]})
	}
}

func (r *Redis) refreshFrom(server *Shard) error {
	ctx, cancel := context.WithTimeout(r.ctx, r.timeout)
	defer cancel()
	client := redis.NewClient(r.clientOptions(server, 0))
	defer client.Close()
	ranges, err := client.ClusterSlots(ctx).Result() //nolint:staticcheck // CLUSTER SHARDS needs Redis 7

	r.topologyMu.Lock()
	defer r.topologyMu.Unlock()
	if err != nil {
		return r.settleForStandalone(server, err)
	}
	next := &layout{cluster: true}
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
	for _, shard := range r.Shards() {
		if !slices.Contains(next.shards, shard) {
			shard.gone.Store(true)
			delete(r.shards, shard.Addr)
		}
	}
	r.publish(next)
	return nil
}

// settleForStandalone reads the error that CLUSTER SLOTS gave. It returns it
// again unless it shows, or leaves us to assume, that the server stands alone.
func (r *Redis) settleForStandalone(server *Shard, err error) error {
	says := func(prefix string) bool { return strings.HasPrefix(err.Error(), prefix) }
	_, fromRedis := errors.AsType[redis.Error](err)
	denied := says("NOAUTH") || says("NOPERM") || says("WRONGPASS") || says("ERR AUTH")
	if r.Cluster() || !fromRedis || says("ERR max number of clients") || !denied && !says("ERR") {
		return err
	}
	if denied && !r.layout.Load().guessed {
		r.log.Warn("taking Redis to be standalone, since it refuses CLUSTER SLOTS; give heatsink credentials in redis.url or redis.password_file",
			"server", server.Addr, "error", err)
	}
	r.publish(&layout{guessed: denied, shards: []*Shard{r.shardAt(server.network, server.Addr)}})
	return nil
}
