package upstream

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/slot"
)

const (
	// A shard's replicas are checked four times in each max_stale, within these bounds, and only while they are wanted.
	minCheckGap, maxCheckGap = 10 * time.Millisecond, time.Second
	wantedFor                = 5 * time.Second
	// silentFor is how long a replica may take over a check. Then its reads are sent to the primary.
	silentFor = 250 * time.Millisecond
	// keptSamples is how many of the primary's offsets are remembered, which is enough to span max_stale.
	keptSamples = 8
)

var (
	infoFrame      = resp.Frame("INFO", "replication")
	errReplicaLost = fmt.Errorf("the replica is silent or gone, so %w", errClosed)
)

// Replica is a copy of a shard.
type Replica struct {
	shard *Shard
	conn  *Conn // for checks
	// syncedAt is a mono.Time: the replica has all that its primary had taken by then.
	syncedAt atomic.Int64
}

// SyncedAt returns a moment such that the replica has every write that was answered before it.
func (p *Replica) SyncedAt() mono.Time { return mono.Time(p.syncedAt.Load()) }

// replicaSet is what a shard knows of its replicas.
type replicaSet struct {
	known    atomic.Pointer[[]*Replica]
	turn     atomic.Uint64
	wantedAt atomic.Int64
	gap      atomic.Int64 // between checks; 0 unless they are running
}

// Replica returns one of a slot's replicas, in turn, that has every write from before since and
// won't be staler than maxStale for a while. It returns nil if none is known to.
func (r *Redis) Replica(keySlot int, since mono.Time, maxStale time.Duration) *Replica {
	shard := r.Owner(max(keySlot, 0))
	now := mono.Now()
	set := &shard.replicas
	gap := min(max(maxStale/4, minCheckGap), maxCheckGap)
	set.wantedAt.Store(int64(now))
	current := set.gap.Load()
	if current == 0 || int64(gap) < current {
		swapped := set.gap.CompareAndSwap(current, int64(gap))
		if swapped && current == 0 { // no checks were running, so this caller starts them
			r.goroutines.Go(func() { r.checkReplicas(shard) })
		}
	}
	known := set.known.Load()
	if known == nil {
		return nil
	}
	for range *known {
		turn := set.turn.Add(1)
		p := (*known)[turn%uint64(len(*known))]
		if p.SyncedAt() > max(since, now.Add(-maxStale*9/10)) {
			return p
		}
	}
	return nil
}

// SendTo sends a read to a replica. It follows no redirect.
func (s *Session) SendTo(replica *Replica, r *Request) { s.pool.connTo(replica.shard).Send(r) }

// offsetSample is the primary's replication offset at one moment.
type offsetSample struct {
	at      mono.Time
	history string // its replication ID
	offset  int64
}

// checkReplicas compares each replica's offset with those that the primary had a moment earlier.
// That bounds its lag by this process's clock alone.
func (r *Redis) checkReplicas(primary *Shard) {
	set := &primary.replicas
	own := r.AdminPool(0)
	var samples []offsetSample
	var replicas []*Replica
	defer func() {
		set.known.Store(nil)
		r.keepReplicas(primary, replicas, nil)
		set.gap.Store(0)
	}()
	for mono.Now().Sub(mono.Time(set.wantedAt.Load())) < wantedFor {
		at := mono.Now()
		reply := own.RunOn(primary, &Request{Frame: infoFrame, Slot: slot.None})
		info := infoFields(reply.Frame)
		if info["role"] == "master" {
			offset, _ := strconv.ParseInt(info["master_repl_offset"], 10, 64)
			samples = append(samples[max(len(samples)-keptSamples, 0):], offsetSample{at, info["master_replid"], offset})
			replicas = r.keepReplicas(primary, replicas, replicaAddresses(info))
			set.known.Store(new(replicas))
		}
		var checking sync.WaitGroup
		for _, p := range replicas {
			checking.Go(func() { p.check(samples) })
		}
		checking.Wait()
		select {
		case <-primary.ctx.Done():
			return
		case <-time.After(time.Duration(set.gap.Load()) - mono.Now().Sub(at)):
		}
	}
}

// onlineReplica is a replica as its primary knows it.
type onlineReplica struct {
	addr   string
	offset int64 // that it last acknowledged
}

// onlineReplicas reads lines such as slave0:ip=10.0.0.2,port=6379,state=online,offset=7,lag=0.
func onlineReplicas(info map[string]string) (replicas []onlineReplica) {
	for i := 0; info["slave"+strconv.Itoa(i)] != ""; i++ {
		fields := strings.Split(info["slave"+strconv.Itoa(i)], ",")
		if len(fields) < 4 || fields[2] != "state=online" {
			continue
		}
		addr := net.JoinHostPort(strings.TrimPrefix(fields[0], "ip="), strings.TrimPrefix(fields[1], "port="))
		offset, _ := strconv.ParseInt(strings.TrimPrefix(fields[3], "offset="), 10, 64)
		replicas = append(replicas, onlineReplica{addr, offset})
	}
	return replicas
}

func replicaAddresses(info map[string]string) (addrs []string) {
	for _, replica := range onlineReplicas(info) {
		addrs = append(addrs, replica.addr)
	}
	return addrs
}

// keepReplicas returns a Replica for each address, and ends the connections to any other.
func (r *Redis) keepReplicas(primary *Shard, old []*Replica, addrs []string) (kept []*Replica) {
	for _, p := range old {
		if i := slices.Index(addrs, p.shard.Addr); i >= 0 && p.shard.ctx.Err() == nil {
			kept = append(kept, p)
			addrs = slices.Delete(addrs, i, i+1)
		} else {
			p.drop()
		}
	}
	for _, addr := range addrs {
		shard := &Shard{Addr: addr, network: "tcp", isReplica: true}
		shard.ctx, shard.end = context.WithCancelCause(primary.ctx)
		kept = append(kept, &Replica{shard: shard, conn: &Conn{redis: r, shard: shard, identity: Identity{own: true}}})
	}
	return kept
}

func (p *Replica) drop() {
	p.syncedAt.Store(0)
	p.shard.gone.Store(true)
	p.shard.end(errReplicaLost)
}

// ask runs a command as heatsink's own user, and drops the replica if it is silent for patience.
func (p *Replica) ask(patience time.Duration, args ...string) Reply {
	defer time.AfterFunc(patience, p.drop).Stop()
	await := NewAwait()
	p.conn.Send(&Request{Frame: resp.Frame(args...), Slot: slot.None, To: await})
	return <-await
}

func (p *Replica) check(samples []offsetSample) {
	info := infoFields(p.ask(silentFor, "INFO", "replication").Frame)
	offset, _ := strconv.ParseInt(info["slave_repl_offset"], 10, 64)
	var syncedAt mono.Time
	for _, m := range samples {
		if info["master_link_status"] == "up" && info["master_replid"] == m.history && offset >= m.offset {
			syncedAt = m.at
		}
	}
	p.syncedAt.Store(int64(syncedAt))
}

// replicaCounts returns how many of a shard's replicas are being checked, and how many are near enough to have a bound on their lag.
func (s *Shard) replicaCounts() (known, usable int) {
	if replicas := s.replicas.known.Load(); replicas != nil {
		for _, p := range *replicas {
			known++
			if mono.Now().Sub(p.SyncedAt()) < 4*time.Duration(s.replicas.gap.Load()) {
				usable++
			}
		}
	}
	return known, usable
}
