package e2e

import (
	"strings"
	"testing"

	"github.com/heatsink/heatsink/internal/test/redistest"
)

// Under GOGC=100 the collector runs for each 4 MB or so of garbage. Eight bytes for each
// of these commands would make it run at least twice.
func TestForwardingAndCacheHitsLeaveNoGarbage(t *testing.T) {
	const commands = 1_200_000
	for name, load := range map[string]struct{ url, args string }{
		"forwarded to a Cluster": {redistest.StartCluster(t, 3)[0].URL(), "-r 100000000 GET key:__rand_int__"},
		"hits on one server":     {redistest.Start(t).URL(), "GET celebrity"},
	} {
		sidecar := serve(t, load.url, "GODEBUG=gctrace=1")
		collections := func() int { return strings.Count(sidecar.log(), "\ngc ") }
		redisBenchmark(t, sidecar.addr, commands/10, 64, strings.Fields(load.args)...)
		before := collections()
		redisBenchmark(t, sidecar.addr, commands, 64, strings.Fields(load.args)...)
		if ran := collections() - before; ran > 1 {
			t.Errorf("%s: the collector ran %d times", name, ran)
		}
	}
}
