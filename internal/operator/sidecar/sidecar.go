// Package sidecar runs a proxy and its admin port on the addresses in a configuration.
package sidecar

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/internal/operator/admin"
	"github.com/heatsink/heatsink/internal/redis/certs"
	"github.com/heatsink/heatsink/internal/report"
	"github.com/heatsink/heatsink/proxy"
)

const adminTimeout = 30 * time.Second

// Sidecar is a running proxy.
type Sidecar struct {
	Proxy *proxy.Proxy
	// Addr and AdminAddr are the addresses that were bound. AdminAddr may be empty.
	Addr, AdminAddr string

	drainLimit time.Duration
	stopAdmin  context.CancelFunc
	servers    errgroup.Group

	mu      sync.Mutex
	reloads report.Reloads
}

// Start returns once both ports are listening.
func Start(settings *config.Config, log *slog.Logger) (*Sidecar, error) {
	clients, err := listen(settings.Listen)
	if err != nil {
		return nil, fmt.Errorf("opening the port for clients (--listen): %w", err)
	}
	if settings.TLS.CertFile != "" {
		source, err := certs.Open("tls", settings.TLS, log)
		if err != nil {
			return nil, errors.Join(err, clients.Close())
		}
		clients = tls.NewListener(clients, source.Server())
	}
	p, err := proxy.New(settings, log)
	if err != nil {
		return nil, errors.Join(err, clients.Close())
	}
	s := &Sidecar{Proxy: p, Addr: clients.Addr().String(), drainLimit: 2 * settings.Redis.Timeout, stopAdmin: func() {}}
	if settings.Admin != "" {
		operators, err := listen(settings.Admin)
		if err != nil {
			return nil, errors.Join(fmt.Errorf("opening the admin port (--admin): %w", err), clients.Close(), s.Stop())
		}
		s.serveAdmin(operators)
	}
	s.servers.Go(func() error { return p.Serve(clients) })
	return s, nil
}

func (s *Sidecar) serveAdmin(listener net.Listener) {
	ctx, stop := context.WithCancel(context.Background())
	routes := admin.New(s)
	server := &http.Server{Handler: routes, ReadTimeout: adminTimeout, WriteTimeout: adminTimeout}
	s.AdminAddr = listener.Addr().String()
	s.stopAdmin = stop
	s.servers.Go(func() error {
		routes.Record(ctx)
		return server.Close()
	})
	s.servers.Go(func() error {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			return err
		}
		return nil
	})
}

// Stats returns the proxy's statistics, with the counts of reloads added.
func (s *Sidecar) Stats() report.Stats {
	stats := s.Proxy.Stats()
	s.mu.Lock()
	defer s.mu.Unlock()
	stats.Reloads = s.reloads
	return stats
}

// HotKeys returns the proxy's n hottest keys.
func (s *Sidecar) HotKeys(n int) []report.HotKey { return s.Proxy.HotKeys(n) }

// Findings returns the proxy's findings, given each shard's load.
func (s *Sidecar) Findings(loads []report.ShardLoad) []report.Finding { return s.Proxy.Findings(loads) }

// NoteReload counts a try at reloading, which may have failed before it reached the proxy.
func (s *Sidecar) NoteReload(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.reloads.LastFailed = err != nil
	if err != nil {
		s.reloads.Failed++
	} else {
		s.reloads.Succeeded++
	}
}

// Stop drains and flushes. The admin port answers until that is done.
func (s *Sidecar) Stop() error {
	ctx, cancel := context.WithTimeout(context.Background(), s.drainLimit)
	defer cancel()
	err := s.Proxy.Shutdown(ctx)
	s.stopAdmin()
	return errors.Join(err, s.servers.Wait())
}

func listen(addr string) (net.Listener, error) {
	path, isUnix := strings.CutPrefix(addr, "unix:")
	if !isUnix {
		return net.Listen("tcp", addr)
	}
	if isAbandonedSocket(path) {
		if err := os.Remove(path); err != nil {
			return nil, err
		}
	}
	return net.Listen("unix", path)
}

// isAbandonedSocket reports whether path was left by a process that was killed.
func isAbandonedSocket(path string) bool {
	if info, err := os.Lstat(path); err != nil || info.Mode().Type() != fs.ModeSocket {
		return false
	}
	conn, err := net.Dial("unix", path)
	if err == nil {
		_ = conn.Close()
	}
	return errors.Is(err, syscall.ECONNREFUSED)
}
