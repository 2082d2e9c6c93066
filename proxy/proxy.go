// Package proxy serves Redis clients. It reads each connection's commands, and dispatches them:
//
//	read ─ parse ─ look up ─┬─ about the connection ─ a package under internal ─┐ (EXEC and BLPOP come back as an Op)
//	                        └─ Op ─ detect ─ handlers ─┬─ taken ────────────────┼─ queue ─ write
//	                                                   └─ before ─ Redis ───────┘
//
// To embed it, call [New], [Proxy.Serve] and [Proxy.Shutdown]. To read it, start at (*client).route.
package proxy

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/internal/base/show"
	"github.com/heatsink/heatsink/internal/pipeline"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/sock"
	"github.com/heatsink/heatsink/internal/redis/upstream"
	"github.com/heatsink/heatsink/internal/relief"
	"github.com/heatsink/heatsink/internal/report"
	"github.com/heatsink/heatsink/proxy/internal/arrival"
	"github.com/heatsink/heatsink/proxy/internal/catalog"
	"github.com/heatsink/heatsink/proxy/internal/clientlist"
	"github.com/heatsink/heatsink/proxy/internal/fanout"
	"github.com/heatsink/heatsink/proxy/internal/transaction"
)

// acceptPause follows a failed Accept, which is usually a lack of descriptors.
const acceptPause = 100 * time.Millisecond

var errTooManyClients = errors.New("max number of clients reached")

// Proxy is one sidecar.
type Proxy struct {
	log      *slog.Logger
	warnings warnings
	redis    *upstream.Redis
	relief   *relief.Engine
	catalog  *catalog.Catalog
	scripts  *fanout.Scripts
	cursors  *fanout.Cursors
	multis   *transaction.Grants
	clients  *clientlist.Registry
	arrivals *arrival.Order

	counts          pipeline.Counts
	dropped         [report.Limits]atomic.Uint64
	unauthenticated atomic.Uint64 // commands refused with NOAUTH
	wrongPasswords  atomic.Uint64

	draining   context.Context
	drain      context.CancelFunc
	stopTicker func()
	reloading  sync.Mutex
	accepting  sync.Mutex // held to add a client, so that none is added past the limit or after a drain
	serving    sync.WaitGroup
}

// New returns a proxy for the Redis in settings, which needn't be up yet. The
// caller must call Shutdown.
func New(settings *config.Config, log *slog.Logger) (*Proxy, error) {
	live := new(atomic.Pointer[config.Config])
	live.Store(settings)
	log = show.Errors(log, func(text string) string { return live.Load().ShowError(text) })

	arrivals, err := arrival.NewOrder()
	if err != nil {
		return nil, err
	}
	redis, err := upstream.Open(settings.Redis, log)
	if err != nil {
		arrivals.Close()
		return nil, err
	}
	redis.Memory.SetLimit(settings.Limits.ClientMemory)
	if err := redis.Err(); err != nil {
		log.Warn("starting without Redis; commands fail until it answers", "error", err)
	}
	engine, err := relief.New(redis, live, log)
	if err != nil {
		redis.Close()
		arrivals.Close()
		return nil, err
	}

	p := &Proxy{
		log: log, redis: redis, relief: engine, catalog: catalog.New(redis), scripts: fanout.NewScripts(), cursors: fanout.NewCursors(),
		clients: clientlist.NewRegistry(), multis: transaction.NewGrants(), arrivals: arrivals,
	}
	p.draining, p.drain = context.WithCancel(context.Background())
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
	ticker := time.NewTicker(relief.TickInterval)
	defer ticker.Stop()
	shards := p.redis.Shards()
	var revocations uint64
	for {
		select {
		case <-stop:
			return
		case <-p.redis.Memory.Short:
			pipeline.Shed(p.redis.Memory, p.clients.Conns(), p.noteShed)
		case <-ticker.C:
			p.relief.Tick()
			p.clients.Tick()
			shards = p.noticeShards(shards)
			revocations = p.noticeRevocations(revocations)
		}
	}
}

func (p *Proxy) noteShed(c *pipeline.Conn, held, total int64) {
	p.dropped[report.LimitClientMemory].Add(1)
	p.warnings.memory.warn(p.log, "dropped a client for its unread replies or its unfinished command", "client", c.Socket.RemoteAddr().String(),
		"bytes", held, "all_clients", total, "limits.client_memory", p.redis.Memory.Limit())
}

// noticeShards hangs up on the clients that need a connection to every shard, if
// there is a new one. They reconnect, and know that they may have missed something.
func (p *Proxy) noticeShards(known []*upstream.Shard) []*upstream.Shard {
	shards := p.redis.Shards()
	if slices.ContainsFunc(shards, func(s *upstream.Shard) bool { return !slices.Contains(known, s) }) {
		for c := range p.clients.Conns() {
			if c.MissesShards(shards) {
				c.HangUp()
			}
		}
	}
	return shards
}

// noticeRevocations wakes the clients whose user Redis has disconnected, so that even an idle one must
// prove its password again.
func (p *Proxy) noticeRevocations(known uint64) uint64 {
	revocations := p.redis.Revocations()
	if revocations != known {
		for c := range p.clients.Conns() {
			if c.Session.Stale() {
				c.Socket.Nudge()
			}
		}
	}
	return revocations
}

// Serve accepts clients on a TCP, Unix or TLS listener. It closes the listener, and
// returns nil, when Drain or Shutdown begins.
func (p *Proxy) Serve(listener net.Listener) error {
	stopWatching := context.AfterFunc(p.draining, func() { _ = listener.Close() })
	defer stopWatching()
	door := p.arrivals.Door(listener)
	for {
		conn, err := door.Accept()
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
	p.accepting.Lock()
	defer p.accepting.Unlock()
	if p.draining.Err() != nil {
		return relief.ErrShuttingDown
	}
	if limit := p.relief.Settings().Limits.Clients; p.clients.Len() >= limit {
		p.warnings.clients.warn(p.log, "refused a client", "client", socket.RemoteAddr().String(), "limits.clients", limit)
		p.dropped[report.LimitClients].Add(1)
		return errTooManyClients
	}
	c, err := newClient(p, socket)
	if err != nil {
		p.dropped[report.LimitIdentities].Add(1)
		return err
	}
	p.serving.Go(c.serve)
	return nil
}

// Reload puts new settings in force, apart from those that need a restart, which it
// returns. No client is dropped. After an error the old ones stay.
func (p *Proxy) Reload(settings *config.Config) (ignored []string, err error) {
	p.reloading.Lock()
	defer p.reloading.Unlock()
	ignored, err = p.relief.Reload(settings)
	p.redis.Memory.SetLimit(p.relief.Settings().Limits.ClientMemory)
	return ignored, err
}

// Settings returns those in force.
func (p *Proxy) Settings() *config.Config { return p.relief.Settings() }

// StopDeferring adds every deferred and salted increment to its key, and unlocks the journal for another
// process. Clients are still served, and their later increments go straight to Redis. Reloads are refused
// from then on. An error means that some increments didn't reach their key, and Shutdown repeats it.
func (p *Proxy) StopDeferring() error { return p.relief.StopDeferring() }

// Drain stops accepting clients and reading commands. It doesn't wait for the replies to those
// that have been read.
func (p *Proxy) Drain() {
	p.accepting.Lock()
	defer p.accepting.Unlock()
	if p.draining.Err() != nil {
		return
	}
	p.drain()
	for c := range p.clients.Conns() {
		c.Socket.StopReading()
	}
}

// Shutdown calls Drain and StopDeferring, and then waits for clients to take their replies,
// until ctx ends. Each other step is bounded by redis.timeout. An error means that some
// increments didn't reach their key. Call it once.
func (p *Proxy) Shutdown(ctx context.Context) error {
	p.Drain()
	stopWatching := context.AfterFunc(ctx, func() {
		for c := range p.clients.Conns() {
			c.Abandon()
		}
	})
	defer stopWatching()

	// Fold first, since the process may be killed long before a slow client has finished.
	err := p.StopDeferring()
	p.serving.Wait()
	p.arrivals.Close()

	p.relief.Close()
	p.stopTicker()
	p.redis.Close()
	return err
}
