// Package upstream is heatsink's side of Redis: who owns which slot, pipelined
// connections that carry raw frames, and go-redis clients for the control plane.
package upstream

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/internal/base/epoch"
	"github.com/heatsink/heatsink/internal/base/quota"
	"github.com/heatsink/heatsink/internal/redis/certs"
	"github.com/heatsink/heatsink/internal/redis/keyname"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

// Redis is a standalone server, one that Sentinel watches, or a Cluster.
type Redis struct {
	quorums quorums
	// Everything counts the events that may change any key, or who may use it:
	// a flush, an ACL change, a change of topology.
	Everything epoch.Clock
	// Names builds those of heatsink's own keys.
	Names keyname.Prefix
	// Memory bounds what replies take as they arrive. It has no limit until one is set.
	Memory *quota.Quota

	timeout time.Duration
	own     *ownUser
	log     *slog.Logger

	certs                *certs.Source // nil without TLS
	serverName, seedHost string
	presentsCertificate  bool

	ctx        context.Context
	cancel     context.CancelCauseFunc
	closing    atomic.Bool
	goroutines sync.WaitGroup

	layout        atomic.Pointer[layout]
	refreshWanted chan struct{}
	seeds         []*Shard
	sentinels     *sentinels // or nil
	topologyMu    sync.Mutex
	shards        map[string]*Shard
	generations   uint64 // of shards

	pools       pools
	accounts    *accounts
	sessions    atomic.Uint64
	failures    atomic.Uint64
	control     control
	admission   admission
	dryRunConns dryRunConns

	subscriptions epoch.Clock // made through this process, that can match keyspace events
}

// Open finds out what kind of Redis settings names. If none answers, it keeps
// trying in the background, and Err says why.
func Open(settings config.Redis, log *slog.Logger) (*Redis, error) {
	r, err := configure(context.Background(), settings, log)
	if err != nil {
		return nil, err
	}
	if _, err := readPassword("redis.sentinel.password_file", settings.Sentinel.PasswordFile); err != nil {
		return nil, err
	}
	r.quorums.active = map[quorumID]*quorum{}
	r.ctx, r.cancel = context.WithCancelCause(context.Background())
	r.layout.Store(&layout{unknown: resp.Refusal("starting"), shards: []*Shard{r.shardAt(r.seeds[0].network, r.seeds[0].Addr)}})
	if settings.Sentinel.Master != "" {
		r.useSentinels(settings.Sentinel)
	}
	err = r.refresh()
	if r.Cluster() && len(r.seeds) > 1 {
		err = r.checkSeeds()
	}
	if errors.Is(err, errSeveralSeeds) {
		r.Close()
		return nil, err
	}
	r.goroutines.Go(r.maintain)
	if r.own.rotates() {
		r.goroutines.Go(r.followRotation)
	}
	if signer := r.own.signer; signer != nil {
		r.goroutines.Go(func() { signer.Run(r.ctx, log) })
	}
	return r, nil
}

// configure returns a Redis that can dial, and has started nothing.
func configure(ctx context.Context, settings config.Redis, log *slog.Logger) (*Redis, error) {
	r := &Redis{
		timeout: settings.Timeout, log: log,
		Names:         keyname.Prefix(settings.KeyPrefix),
		Memory:        quota.New(math.MaxInt),
		accounts:      newAccounts(),
		refreshWanted: make(chan struct{}, 1),
		shards:        map[string]*Shard{},
		pools:         pools{byIdentity: map[Identity]*Pool{}},
		dryRunConns:   dryRunConns{byID: map[dryRunConnID]*dryRunConn{}},
		control:       control{clients: map[controlKey]redis.UniversalClient{}},
	}
	var inURL Credentials
	for i, url := range settings.URLs {
		seed, err := redis.ParseURL(url)
		if err != nil { // whose text would show the password
			return nil, fmt.Errorf("redis.url: entry %d isn't a Redis URL", i+1)
		}
		r.seeds = append(r.seeds, &Shard{network: seed.Network, Addr: seed.Addr})
		if seed.TLSConfig != nil && r.certs == nil {
			r.certs, err = certs.Open("redis.tls", settings.TLS, log)
			if err != nil {
				return nil, err
			}
			r.serverName = settings.ServerName
			r.seedHost = seed.TLSConfig.ServerName
			r.presentsCertificate = settings.TLS.CertFile != ""
		}
		inURL.Username = cmp.Or(seed.Username, inURL.Username)
		inURL.Password = cmp.Or(seed.Password, inURL.Password)
	}
	own, err := openOwnUser(ctx, settings, inURL)
	if err != nil {
		return nil, err
	}
	r.own = own
	return r, nil
}

// Timeout returns redis.timeout.
func (r *Redis) Timeout() time.Duration { return r.timeout }

var errOverdue = errors.New("no reply within redis.timeout")

func (r *Redis) overdue() error { return fmt.Errorf("%w (%v)", errOverdue, r.timeout) }

// dial makes every connection, go-redis's too.
func (r *Redis) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	dialer := &net.Dialer{Timeout: r.timeout}
	if r.certs == nil {
		return dialer.DialContext(ctx, network, addr)
	}
	return (&tls.Dialer{NetDialer: dialer, Config: r.tlsFor(addr)}).DialContext(ctx, network, addr)
}

func (r *Redis) tlsFor(addr string) *tls.Config {
	// A managed Cluster announces bare addresses under the certificate of its name.
	name, _, _ := net.SplitHostPort(addr) // a bad address fails when it is dialled
	if isIP(name) && !isIP(r.seedHost) {
		name = r.seedHost
	}
	return r.certs.Client(cmp.Or(r.serverName, name))
}

// Close ends every connection, and returns when their requests are answered.
func (r *Redis) Close() {
	r.closing.Store(true)
	r.cancel(errClosed)
	r.control.close()
	r.goroutines.Wait()
}
