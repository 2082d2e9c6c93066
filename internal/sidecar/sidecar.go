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
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/internal/admin"
	"github.com/heatsink/heatsink/internal/certs"
	"github.com/heatsink/heatsink/proxy"
)

const adminTimeout = 30 * time.Second

// Sidecar is a running proxy.
type Sidecar struct {
	Proxy *proxy.Proxy
	// Addr and AdminAddr are the addresses that were bound. AdminAddr may be empty.
	Addr, AdminAddr string

	drainLimit time.Duration
	admin      *http.Server
	servers    errgroup.Group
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
	s := &Sidecar{
		Proxy: p, Addr: clients.Addr().String(), drainLimit: 2 * settings.Redis.Timeout,
		admin: &http.Server{Handler: admin.Handler(p), ReadTimeout: adminTimeout, WriteTimeout: adminTimeout},
	}
	if settings.Admin != "" {
		operators, err := listen(settings.Admin)
		if err != nil {
			return nil, errors.Join(fmt.Errorf("opening the admin port (--admin): %w", err), clients.Close(), s.Stop())
		}
		s.AdminAddr = operators.Addr().String()
		s.servers.Go(func() error {
			if err := s.admin.Serve(operators); !errors.Is(err, http.ErrServerClosed) {
				return err
			}
			return nil
		})
	}
	s.servers.Go(func() error { return p.Serve(clients) })
	return s, nil
}

// Stop drains and flushes. The admin port answers until that is done.
func (s *Sidecar) Stop() error {
	ctx, cancel := context.WithTimeout(context.Background(), s.drainLimit)
	defer cancel()
	return errors.Join(s.Proxy.Shutdown(ctx), s.admin.Close(), s.servers.Wait())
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
