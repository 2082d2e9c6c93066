package doctor

import (
	"strings"
	"testing"

	"github.com/heatsink/heatsink/internal/test/redistest"
)

func TestAcksNeedAsManyReplicas(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t, "--repl-diskless-sync-delay", "0")
	examine(t, "rules: [{match: a, acks: all}]", redis.URL()).finds("FAIL acks: 0 replicas online")
	redis.StartReplica()
	redistest.Eventually(t, "the primary to see it online", func() bool { return strings.Contains(redis.Info("slave0"), "state=online") })
	examine(t, "rules: [{match: a, acks: all}, {match: b, acks: 1}]", redis.URL()).finds()
	examine(t, "rules: [{match: a, acks: 2}]", redis.URL()).finds("FAIL acks: 1 replica online")
}
