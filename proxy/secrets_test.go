package proxy_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/heatsink/heatsink/internal/report"
	"github.com/heatsink/heatsink/internal/test/redistest"
)

func TestAnErrorFromRedisThatQuotesASecretIsMasked(t *testing.T) {
	t.Parallel()
	const secret = "Xk3fQ9zLp0Vb7Rt2mYw8HcJd5NgA1uEo"
	// Redis repeats the arguments of a command that it doesn't know.
	server := redistest.Start(t, "--rename-command", "EVAL", "", "--rename-command", "EVALSHA", "")
	h := startHeatsink(t, server.URL(), "salt: {fold_interval: 20ms}\nrules: [{match: 'n:*', pin: true, salt: 2}]")
	conn := h.dial()
	redistest.Eventually(t, "a counter's failure to be logged", func() bool {
		conn.Do("INCR", "n:"+secret)
		return strings.Contains(h.log(), "unknown command")
	})
	if shown := h.log() + fmt.Sprint(h.Proxy.HotKeys(report.KeyQuery{Limit: 10})); strings.Contains(shown, secret[4:12]) {
		t.Error(shown)
	}
}
