package upstream

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/internal/base/latency"
	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/redis/acl"
)

// leavingGrace lets a shard that has left answer what it was sent.
const leavingGrace = time.Second

var errShardLeft = fmt.Errorf("it is no longer a primary, so %w", errClosed)

// Shard is a primary server. There is one Shard for each address at a time, so pointers
// can be compared.
type Shard struct {
	Addr    string
	network string
	ip      atomic.Pointer[netip.Addr]

	replicas  replicaSet
	isReplica bool // such a Shard is in its primary's replicaSet, and not in the layout

	ctx context.Context // of its connections
	end context.CancelCauseFunc

	shared   sharedConns
	demotion demotion

	audience      audienceState
	dryRunRefused atomic.Pointer[acl.Grant] // when it last refused heatsink ACL DRYRUN
	usageRefused  atomic.Pointer[acl.Grant] // and INFO

	generation       uint64
	commands, errors atomic.Uint64
	latency          latency.Histogram
	lastError        atomic.Int32 // one more than its place in serverErrors, or 0 if the last failure wasn't one of those
	pings            pings

	outages                    atomic.Uint64
	downSince                  atomic.Int64 // when the latest outage began, as a mono.Time
	pausedAt                   atomic.Int64 // when it was last seen to hold writes back
	probingPause               atomic.Bool
	busyAt                     atomic.Int64 // when it last said BUSY, as a mono.Time
	unreachable, gone, probing atomic.Bool
}

// Gone reports whether the shard has stopped being one of the primaries.
func (s *Shard) Gone() bool { return s.gone.Load() }

// Reachable reports whether the shard has answered since it last failed to.
func (s *Shard) Reachable() bool { return !s.unreachable.Load() }

// Outages counts the times that the shard has turned unreachable.
func (s *Shard) Outages() uint64 { return s.outages.Load() }

func (s *Shard) noteBusy() { s.busyAt.Store(int64(mono.Now())) }

// available reports whether the shard is a good place for a command that any could run.
func (s *Shard) available() bool {
	busyAt := mono.Time(s.busyAt.Load())
	return s.Reachable() && (busyAt == 0 || mono.Now().Sub(busyAt) > time.Second)
}

func (s *Shard) setReachable(log *slog.Logger, cause error) {
	if s.isReplica || errors.Is(cause, errClosed) {
		return
	}
	unreachable := cause != nil
	if unreachable && s.Reachable() {
		s.downSince.Store(int64(outageStart(cause)))
	}
	wasUnreachable := s.unreachable.Swap(unreachable)
	switch {
	case unreachable == wasUnreachable:
	case unreachable:
		s.outages.Add(1)
		log.Warn("can't reach Redis", "shard", s.Addr, "error", cause)
	default:
		log.Info("Redis is back", "shard", s.Addr)
	}
}

// outageStart is long ago for a shard that is found silent, since its requests have done their waiting.
func outageStart(cause error) mono.Time {
	if errors.Is(cause, errOverdue) || os.IsTimeout(cause) {
		return 0
	}
	return mono.Now()
}

// leave ends every connection to the shard, a moment from now.
func (s *Shard) leave() {
	s.gone.Store(true)
	time.AfterFunc(leavingGrace, func() { s.end(errShardLeft) })
}

// noteAddress reports whether a new connection went elsewhere than the first did.
func (s *Shard) noteAddress(remote net.Addr) (differs bool) {
	tcp, ok := remote.(*net.TCPAddr)
	if !ok {
		return false
	}
	ip := tcp.AddrPort().Addr().Unmap()
	isFirst := s.ip.CompareAndSwap(nil, &ip)
	return !isFirst && *s.ip.Load() != ip
}

// nameHasMoved reports whether the shard's host name no longer leads to the
// server that was first reached by it.
func (s *Shard) nameHasMoved(ctx context.Context) bool {
	host, _, err := net.SplitHostPort(s.Addr)
	first := s.ip.Load()
	if err != nil || first == nil || isIP(host) {
		return false
	}
	ips, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	return err == nil && !slices.ContainsFunc(ips, func(ip netip.Addr) bool { return ip.Unmap() == *first })
}

func isIP(host string) bool {
	_, err := netip.ParseAddr(host)
	return err == nil
}
