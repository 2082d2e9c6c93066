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
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/internal/operator/admin"
	"github.com/heatsink/heatsink/internal/operator/handover"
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

	ports      []*handover.Listener
	clients    net.Listener // the first of ports, with TLS if that is on
	operators  net.Listener // the second, or nil
	admin      http.Server
	drainLimit time.Duration
	stopAdmin  context.CancelFunc
	servers    errgroup.Group

	mu      sync.Mutex
	reloads report.Reloads
}

// Start returns once both ports are listening.
func Start(settings *config.Config, log *slog.Logger) (*Sidecar, error) {
	s, err := prepare(nil, settings, log)
	if err != nil {
		return nil, err
	}
	s.serve()
	return s, nil
}

// prepare does all of Start that can fail, and accepts no connection. from may be nil.
func prepare(from *handover.Predecessor, settings *config.Config, log *slog.Logger) (*Sidecar, error) {
	s := &Sidecar{drainLimit: 2 * settings.Redis.Timeout, stopAdmin: func() {}}
	err := s.openPorts(from, settings, log)
	if err == nil {
		s.Proxy, err = proxy.New(settings, log)
	}
	if err != nil {
		return nil, errors.Join(err, s.closePorts())
	}
	return s, nil
}

func (s *Sidecar) openPorts(from *handover.Predecessor, settings *config.Config, log *slog.Logger) error {
	clients, err := from.Listen(handover.Port{Setting: "listen", Addr: settings.Listen})
	if err != nil {
		return fmt.Errorf("opening the port for clients (--listen): %w", err)
	}
	s.ports = append(s.ports, clients)
	if err := setMode(settings.Listen, settings.SocketMode); err != nil {
		return err
	}
	s.clients = clients
	s.Addr = clients.Addr().String()
	if settings.TLS.CertFile != "" {
		source, err := certs.Open("tls", settings.TLS, log)
		if err != nil {
			return err
		}
		s.clients = tls.NewListener(clients, source.Server())
	}
	if settings.Admin == "" {
		return nil
	}

	operators, err := from.Listen(handover.Port{Setting: "admin", Addr: settings.Admin})
	if err != nil {
		return fmt.Errorf("opening the admin port (--admin): %w", err)
	}
	s.ports = append(s.ports, operators)
	s.operators = operators
	s.AdminAddr = operators.Addr().String()
	return setMode(settings.Admin, settings.SocketMode)
}

// setMode applies socket_mode to an address, if that is a Unix socket with a file.
func setMode(addr string, mode fs.FileMode) error {
	path, isUnix := strings.CutPrefix(addr, "unix:")
	if !isUnix || mode == 0 || path[0] == '@' {
		return nil
	}
	if err := os.Chmod(path, mode); err != nil {
		return fmt.Errorf("applying socket_mode: %w", err)
	}
	return nil
}

// closePorts is for a sidecar that will never serve.
func (s *Sidecar) closePorts() (err error) {
	for _, port := range s.ports {
		err = errors.Join(err, port.Close())
	}
	return err
}

func (s *Sidecar) serve() {
	if s.operators != nil {
		s.serveAdmin()
	}
	s.servers.Go(func() error { return unlessClosed(s.Proxy.Serve(s.clients)) })
}

func (s *Sidecar) serveAdmin() {
	ctx, stop := context.WithCancel(context.Background())
	routes := admin.New(s)
	s.admin = http.Server{Handler: routes, ReadTimeout: adminTimeout, WriteTimeout: adminTimeout}
	s.stopAdmin = stop
	s.servers.Go(func() error {
		routes.Record(ctx)
		return s.admin.Close()
	})
	s.servers.Go(func() error { return unlessClosed(s.admin.Serve(s.operators)) })
}

// unlessClosed drops the errors with which a server ends after Stop or HandOver.
func unlessClosed(err error) error {
	if errors.Is(err, http.ErrServerClosed) || errors.Is(err, net.ErrClosed) {
		return nil
	}
	return err
}

// Stats returns the proxy's statistics, with the counts of reloads added.
func (s *Sidecar) Stats() report.Stats {
	stats := s.Proxy.Stats()
	s.mu.Lock()
	defer s.mu.Unlock()
	stats.Reloads = s.reloads
	return stats
}

// PingQuiet asks after the shards that have given no reply lately.
func (s *Sidecar) PingQuiet() { s.Proxy.PingQuiet() }

// HotKeys returns the proxy's keys.
func (s *Sidecar) HotKeys(query report.KeyQuery) []report.TrackedKey { return s.Proxy.HotKeys(query) }

// Incidents returns the proxy's n largest.
func (s *Sidecar) Incidents(n int) []report.Incident { return s.Proxy.Incidents(n) }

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

// Stop folds and drains. The admin port answers until that is done.
func (s *Sidecar) Stop() error {
	ctx, cancel := context.WithTimeout(context.Background(), s.drainLimit)
	defer cancel()
	err := s.Proxy.Shutdown(ctx)
	s.stopAdmin()
	return errors.Join(err, s.servers.Wait())
}
