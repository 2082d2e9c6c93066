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
	for name, url := range map[string]string{"server": redistest.Start(t).URL(), "Cluster": redistest.StartCluster(t, 3)[0].URL()} {
		sidecar := serve(t, url, "GODEBUG=gctrace=1")
		collections := func() int { return strings.Count(sidecar.log(), "\ngc ") }
		for _, args := range [][]string{{"-r", "100000000", "GET", "key:__rand_int__"}, {"GET", "celebrity"}} {
			redisBenchmark(t, sidecar.addr, commands/10, 64, args...)
			before := collections()
			redisBenchmark(t, sidecar.addr, commands, 64, args...)
			if ran := collections() - before; ran > 1 {
				t.Errorf("%s, %s: the collector ran %d times", name, args, ran)
			}
		}
	}
}
