// Package upstream is heatsink's side of Redis: who owns which slot, pipelined
// connections that carry raw frames, and go-redis clients for the control plane.
package upstream

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/internal/epoch"
	"github.com/heatsink/heatsink/internal/report"
	"github.com/heatsink/heatsink/internal/resp"
)

// Redis is a standalone server or a Cluster.
type Redis struct {
	// Everything counts the events that may change any key, or who may use it:
	// a flush, an ACL change, a change of topology.
	Everything epoch.Clock

	timeout      time.Duration
	own          Credentials
	passwordFile string
	log          *slog.Logger

	ctx        context.Context
	cancel     context.CancelCauseFunc
	closing    atomic.Bool
	goroutines sync.WaitGroup

	layout        atomic.Pointer[layout]
	refreshWanted chan struct{}
	seeds         []*Shard
	topologyMu    sync.Mutex
	shards        map[string]*Shard

	pools     pools
	sessions  atomic.Uint64
	control   control
	admission admission
}

// Open finds out what kind of Redis settings names. If none answers, it keeps
// trying in the background, and Err says why.
func Open(settings config.Redis, log *slog.Logger) (*Redis, error) {
	r := &Redis{
		timeout: settings.Timeout, passwordFile: settings.PasswordFile, log: log,
		own:           Credentials{Username: settings.Username},
		refreshWanted: make(chan struct{}, 1),
		shards:        map[string]*Shard{},
		pools:         pools{byIdentity: map[Identity]*Pool{}},
		control:       control{clients: map[controlKey]redis.UniversalClient{}},
	}
	for i, url := range settings.URLs {
		seed, err := redis.ParseURL(url)
		if err != nil { // whose text would show the password
			return nil, fmt.Errorf("redis.url: entry %d isn't a Redis URL", i+1)
		}
		r.seeds = append(r.seeds, r.shardAt(seed.Network, seed.Addr))
		if seed.Username != "" {
			r.own.Username = seed.Username
		}
		if seed.Password != "" {
			r.own.Password = seed.Password
		}
	}
	if _, err := r.credentials(); err != nil {
		return nil, err
	}
	r.ctx, r.cancel = context.WithCancelCause(context.Background())
	r.layout.Store(&layout{unknown: resp.Refusal("starting"), shards: r.seeds[:1]})
	r.refresh()
	r.goroutines.Go(r.maintain)
	return r, nil
}

// Timeout returns redis.timeout.
func (r *Redis) Timeout() time.Duration { return r.timeout }

// Close ends every connection, and returns when their requests are answered.
func (r *Redis) Close() {
	r.closing.Store(true)
	r.cancel(errClosed)
	r.control.close()
	r.goroutines.Wait()
}

// credentials returns heatsink's own, reading the password file afresh.
func (r *Redis) credentials() (Credentials, error) {
	own := r.own
	if r.passwordFile != "" {
		text, err := os.ReadFile(r.passwordFile)
		if err != nil {
			return Credentials{}, fmt.Errorf("reading redis.password_file: %w", err)
		}
		own.Password = strings.TrimRight(string(text), "\r\n")
	}
	own.Given = own.Username != "" || own.Password != ""
	return own, nil
}

// Stats returns the counts of each shard.
func (r *Redis) Stats() []report.Shard {
	var stats []report.Shard
	for _, shard := range r.Shards() {
		stats = append(stats, report.Shard{Addr: shard.Addr, Commands: shard.commands.Load(), Failures: shard.failures.Load()})
	}
	return stats
}
