package redistest

import (
	"context"
	"fmt"
	"strings"
	"testing"

	toxiproxy "github.com/Shopify/toxiproxy/v2"
	"github.com/rs/zerolog"
)

// Relay is a network between heatsink and a server, which can be made to fail.
type Relay struct {
	t     testing.TB
	proxy *toxiproxy.Proxy
}

// StartRelay puts toxiproxy in front of s, in this process.
func (s *Server) StartRelay() *Relay {
	s.t.Helper()
	api := toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), zerolog.Nop())
	r := &Relay{s.t, toxiproxy.NewProxy(api, "redis", "127.0.0.1:0", s.Addr)}
	r.Connect()
	s.t.Cleanup(r.Cut)
	return r
}

// URL returns the relay's address as heatsink's configuration takes it.
func (r *Relay) URL() string { return "redis://" + r.proxy.Listen }

// Cut closes every connection, and refuses new ones.
func (r *Relay) Cut() { r.proxy.Stop() }

// Connect ends a Cut.
func (r *Relay) Connect() {
	r.t.Helper()
	Eventually(r.t, "the relay's port", func() bool { return r.proxy.Start() == nil })
}

// Poison adds one of toxiproxy's toxics to the upstream or the downstream, until Heal.
func (r *Relay) Poison(stream, toxic, attributes string) {
	r.t.Helper()
	description := fmt.Sprintf(`{"type": %q, "stream": %q, "attributes": {%s}}`, toxic, stream, attributes)
	if _, err := r.proxy.Toxics.AddToxicJson(strings.NewReader(description)); err != nil {
		r.t.Fatal(err)
	}
}

// Heal removes the toxics.
func (r *Relay) Heal() { r.proxy.Toxics.ResetToxics(context.Background()) }
