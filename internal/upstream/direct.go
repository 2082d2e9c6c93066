package upstream

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net"

	"github.com/redis/go-redis/v9"

	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/internal/certs"
)

// Direct reaches one server at a time as a Redis would, with the same TLS settings
// and credentials. It follows no topology, and does nothing in the background.
type Direct struct {
	Seeds         []Endpoint
	Own, Sentinel Credentials

	redis *Redis
}

// Endpoint is where a server listens.
type Endpoint struct{ Network, Addr string }

// NewDirect reads the files that settings name, and connects to nothing.
func NewDirect(settings config.Redis, log *slog.Logger) (*Direct, error) {
	r := &Redis{timeout: settings.Timeout, passwordFile: settings.PasswordFile, own: Credentials{Username: settings.Username}}
	d := &Direct{redis: r}
	for i, url := range settings.URLs {
		seed, err := redis.ParseURL(url)
		if err != nil { // whose text would show the password
			return nil, fmt.Errorf("redis.url: entry %d isn't a Redis URL", i+1)
		}
		d.Seeds = append(d.Seeds, Endpoint{seed.Network, seed.Addr})
		if seed.TLSConfig != nil && r.certs == nil {
			if r.certs, err = certs.Open("redis.tls", settings.TLS, log); err != nil {
				return nil, err
			}
			r.serverName, r.seedHost = settings.ServerName, seed.TLSConfig.ServerName
		}
		r.own.Username, r.own.Password = cmp.Or(seed.Username, r.own.Username), cmp.Or(seed.Password, r.own.Password)
	}
	var err error
	if d.Own, err = r.credentials(); err != nil {
		return nil, err
	}
	password, err := readPassword("redis.sentinel.password_file", settings.Sentinel.PasswordFile)
	if err != nil {
		return nil, err
	}
	d.Sentinel = Credentials{Username: settings.Sentinel.Username, Password: password, Given: password != ""}
	return d, nil
}

// TLS reports whether Dial uses it.
func (d *Direct) TLS() bool { return d.redis.certs != nil }

// Dial connects within redis.timeout, and sends no command.
func (d *Direct) Dial(ctx context.Context, to Endpoint) (net.Conn, error) {
	return d.redis.dial(ctx, to.Network, to.Addr)
}
