// Package certs makes TLS settings from files that are replaced while heatsink runs.
package certs

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync"

	"github.com/heatsink/heatsink/config"
)

// Source reads its files again for each connection. While they are unusable, as
// in the middle of a renewal, it keeps to the last that were good.
type Source struct {
	section string // of the configuration
	files   config.TLS
	log     *slog.Logger

	mu      sync.Mutex
	read    contents
	parsed  credentials
	failing bool
}

type contents struct{ cert, key, ca string }

type credentials struct {
	own         []tls.Certificate
	authorities *x509.CertPool
}

// Open fails unless the files are good now.
func Open(section string, files config.TLS, log *slog.Logger) (*Source, error) {
	s := &Source{section: section, files: files, log: log}
	return s, s.reload()
}

// Client returns the settings for a connection to serverName.
func (s *Source) Client(serverName string) *tls.Config {
	c := s.current()
	return &tls.Config{ServerName: serverName, Certificates: c.own, RootCAs: c.authorities}
}

// Server returns the settings for a listener.
func (s *Source) Server() *tls.Config {
	return &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		c := s.current()
		settings := &tls.Config{Certificates: c.own, ClientCAs: c.authorities}
		if c.authorities != nil {
			settings.ClientAuth = tls.RequireAndVerifyClientCert
		}
		return settings, nil
	}}
}

func (s *Source) current() credentials {
	s.mu.Lock()
	defer s.mu.Unlock()
	err := s.reload()
	if err != nil && !s.failing {
		s.log.Warn("keeping the last good certificates", "error", err)
	}
	s.failing = err != nil
	return s.parsed
}

func (s *Source) reload() (err error) {
	read := func(path string) string {
		var text []byte
		if path != "" && err == nil {
			text, err = os.ReadFile(path)
		}
		return strings.TrimPrefix(string(text), "\uFEFF")
	}
	now := contents{read(s.files.CertFile), read(s.files.KeyFile), read(s.files.CAFile)}
	if err != nil {
		return fmt.Errorf("%s: %w", s.section, err)
	}
	if now == s.read && now != (contents{}) {
		return nil
	}
	var parsed credentials
	if s.files.CertFile != "" {
		pair, err := tls.X509KeyPair([]byte(now.cert), []byte(now.key))
		if err != nil {
			return fmt.Errorf("%s: %s and %s: %w", s.section, s.files.CertFile, s.files.KeyFile, err)
		}
		parsed.own = []tls.Certificate{pair}
	}
	if s.files.CAFile != "" {
		parsed.authorities = x509.NewCertPool()
		if !parsed.authorities.AppendCertsFromPEM([]byte(now.ca)) {
			return fmt.Errorf("%s: %s holds no PEM certificate", s.section, s.files.CAFile)
		}
	}
	s.read = now
	s.parsed = parsed
	return nil
}
