package upstream

import (
	"log/slog"
	"net/netip"
	"testing"
	"time"

	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/internal/test/redistest"
)

// As under Compose, or with a managed service that blocks CONFIG.
func TestARedisOnAnotherHostNeedNotBeAskedAboutProtectedMode(t *testing.T) {
	server := redistest.Start(t, "--rename-command", "CONFIG", "")
	r, err := Open(config.Redis{URLs: []string{server.URL()}, Timeout: 5 * time.Second}, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	defer r.Close()
	if r.OutsiderAdmission(0) == nil {
		t.Error("an outsider is let in through loopback")
	}
	r.Shards()[0].ip.Store(new(netip.MustParseAddr("192.0.2.1"))) // only noted, and never dialled
	if refusal := r.OutsiderAdmission(0); refusal != nil {
		t.Errorf("got %s", refusal)
	}
}
