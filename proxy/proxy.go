// Package proxy serves Redis clients, and picks each command's route.
//
//	client ─ parse ─ look up ─ sample ─┬─ cold ────────────────────────┬─ shard
//	                                   ├─ hot read ─ cache ─ one fetch ┤
//	                                   ├─ hot increment ─ merge/defer ─┤
//	                                   └─ salted, split ─ part/gather ─┘
//
// Start at (*client).route.
package proxy

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/buffer"
	"github.com/heatsink/heatsink/cache"
	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/hotkey"
	"github.com/heatsink/heatsink/internal/base/show"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/sock"
	"github.com/heatsink/heatsink/internal/redis/upstream"
	"github.com/heatsink/heatsink/internal/relief/findings"
	"github.com/heatsink/heatsink/internal/relief/fleet"
	"github.com/heatsink/heatsink/internal/relief/journal"
	"github.com/heatsink/heatsink/internal/relief/ledger"
	"github.com/heatsink/heatsink/internal/relief/split"
	"github.com/heatsink/heatsink/internal/report"
)

// acceptPause follows a failed Accept, which is usually a lack of descriptors.
const acceptPause = 100 * time.Millisecond

var (
	errTooManyClients = errors.New("max number of clients reached")
	errShuttingDown   = errors.New("heatsink: shutting down")
)

// Proxy is one sidecar.
type Proxy struct {
	log      *slog.Logger
	redis    *upstream.Redis
	commands *commands
	scripts  *scripts
	refusals *refusals
	detector *hotkey.Detector[hotState]
	cache    *cache.Cache
	ledger   *ledger.Ledger
	splits   *split.Keys
	journal  atomic.Pointer[journal.Journal]
	replay   buffer.Replay
	warnings warnings

	config     atomic.Pointer[config.Config]
	rules      atomic.Pointer[rules]
	steered    atomic.Pointer[steered]
	exchange   *fleet.Exchange // nil without a fleet
	exchanging sync.WaitGroup

	replicaReads     replicaReads
	replicaFallbacks atomic.Uint64

	diagnoser  diagnoser
	budget     budget
	coldWrites coldWrites
	kept       keptStates
	ticks      atomic.Int64
	routes     [report.Routes]atomic.Uint64
	dropped    [report.Limits]atomic.Uint64

	draining   context.Context
	drain      context.CancelFunc
	stopTicker func()

	reloading sync.Mutex
	tending   sync.Mutex // keeps a tick and a reload apart
	renewing  bool       // some hot key's state is outdated

	mu      sync.Mutex
	clients map[uint64]*client // by ID
	serving sync.WaitGroup
}

// New returns a proxy for the Redis in settings, which needn't be up yet. The
// caller must call Shutdown.
func New(settings *config.Config, log *slog.Logger) (*Proxy, error) {
	p := &Proxy{budget: budget{exceeded: make(chan struct{}, 1)}, clients: map[uint64]*client{}, scripts: newScripts()}
	p.config.Store(settings)
	p.rules.Store(new(rules).then(settings))
	log = show.Errors(log, func(text string) string { return p.settings().ShowError(text) })
	redis, err := upstream.Open(settings.Redis, log)
	if err != nil {
		return nil, err
	}
	if err := redis.Err(); err != nil {
		log.Warn("starting without Redis; commands fail until it answers", "error", err)
	}
	p.log = log
	p.refusals = newRefusals()
	p.redis = redis
	p.commands = newCommands(redis)
	p.cache = cache.New(redis, settings.Cache, log)
	p.ledger = ledger.New(redis, settings, log)
	disk, err := p.openJournal(settings.Buffer)
	if err != nil {
		redis.Close()
		return nil, err
	}
	p.useJournal(disk)
	p.diagnoser.Sampler = findings.NewSampler(findingsSamples)
	p.budget.limit.Store(int64(settings.Limits.ClientMemory))
	p.detector = hotkey.New(hotkey.Options[hotState]{Config: settings, Admit: p.admit, Release: p.release})
	p.splits = split.New(redis, settings, log, p.isHot)
	p.draining, p.drain = context.WithCancel(context.Background())

	if p.steered.Store(&steered{own: settings, shown: []report.Override{}}); settings.Fleet != "" {
		p.joinFleet(settings)
	}

	stop := make(chan struct{})
	var ticking sync.WaitGroup
	ticking.Go(func() { p.tick(stop) })
	p.stopTicker = func() {
		close(stop)
		ticking.Wait()
	}
	return p, nil
}

func (p *Proxy) tick(stop <-chan struct{}) {
	ticker := time.NewTicker(hotkey.TickInterval)
	defer ticker.Stop()
	shards := p.redis.Shards()
	for {
		select {
		case <-stop:
			return
		case <-p.budget.exceeded:
			p.shed()
		case <-ticker.C:
			p.tend()
			shards = p.noticeShards(shards)
		}
	}
}

func (p *Proxy) tend() {
	p.tending.Lock()
	defer p.tending.Unlock()
	if p.ticks.Add(1)%int64(time.Second/hotkey.TickInterval) == 0 {
		p.diagnoser.Forget(time.Now().Add(-findingsWindow))
	}
	p.detector.Tick()
	p.cache.Tick()
	if settings := p.settings(); !settings.Observing() {
		p.redis.PrimeAudiences(settings.Cache.MaxAge)
	}
	p.replay.Tick()
	if p.draining.Err() == nil { // the ledger is about to close
		p.renewStates()
	}
}

// noticeShards hangs up on the clients that need a connection to every shard, if
// there is a new one. They reconnect, and know that they may have missed something.
func (p *Proxy) noticeShards(known []*upstream.Shard) []*upstream.Shard {
	shards := p.redis.Shards()
	if slices.ContainsFunc(shards, func(s *upstream.Shard) bool { return !slices.Contains(known, s) }) {
		p.eachClient(func(c *client) {
			if on := c.listing.profile.Load().everyShard; on != nil && !slices.Equal(on, shards) {
				c.hangUp()
			}
		})
	}
	return shards
}

// Serve accepts clients on a TCP, Unix or TLS listener. It closes the listener, and
// returns nil, when Shutdown begins.
func (p *Proxy) Serve(listener net.Listener) error {
	defer context.AfterFunc(p.draining, func() { _ = listener.Close() })()
	for {
		conn, err := listener.Accept()
		switch {
		case err == nil:
			p.accept(conn)
		case p.draining.Err() != nil:
			return nil
		case errors.Is(err, net.ErrClosed):
			return err
		default:
			p.warnings.accept.warn(p.log, "can't accept a client", "error", err)
			time.Sleep(acceptPause)
		}
	}
}

func (p *Proxy) accept(conn net.Conn) {
	socket, err := sock.Wrap(conn)
	if err != nil {
		p.log.Warn("can't serve a client", "error", err)
		return
	}
	if err := p.start(socket); err != nil {
		socket.TryWrite(resp.Error("ERR " + err.Error()))
		_ = socket.Close() // nothing is left to do about a failure
	}
}

func (p *Proxy) start(socket *sock.Conn) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.draining.Err() != nil {
		return errShuttingDown
	}
	if limit := p.settings().Limits.Clients; len(p.clients) >= limit {
		p.warnings.clients.warn(p.log, "refused a client", "client", socket.RemoteAddr().String(), "limits.clients", limit)
		p.dropped[report.LimitClients].Add(1)
		return errTooManyClients
	}
	c, err := newClient(p, socket)
	if err != nil {
		p.dropped[report.LimitIdentities].Add(1)
		return err
	}
	p.clients[c.id()] = c
	p.serving.Go(func() {
		c.serve()
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.clients, c.id())
	})
	return nil
}

// Shutdown stops reading commands, answers those that it has read, and adds every
// deferred and salted increment to its key. When ctx ends it stops waiting for
// clients to take their replies; each later step is bounded by redis.timeout. An
// error means that some increments didn't reach their key. Call it once.
func (p *Proxy) Shutdown(ctx context.Context) error {
	p.tending.Lock()
	p.drain()
	p.tending.Unlock()
	p.eachClient(func(c *client) { c.socket.StopReading() })
	defer context.AfterFunc(ctx, func() { p.eachClient((*client).abandon) })()
	p.serving.Wait()

	p.exchanging.Wait()
	p.splits.Close()
	err := p.ledger.Close()
	if disk := p.journal.Load(); disk != nil {
		if failure := disk.Close(); failure != nil && err != nil { // otherwise it has nothing to keep
			err = errors.Join(err, fmt.Errorf("closing the journal: %w", failure))
		}
	}
	p.stopTicker()
	p.redis.Close()
	return err
}

func (p *Proxy) eachClient(visit func(*client)) {
	for _, c := range p.allClients() {
		visit(c)
	}
}

func (p *Proxy) allClients() []*client {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Collect(maps.Values(p.clients))
}

// client returns the client whose ID is text, or nil.
func (p *Proxy) client(text []byte) *client {
	id, _ := resp.ParseInt(text) // 0 is nobody's
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.clients[uint64(id)]
}
