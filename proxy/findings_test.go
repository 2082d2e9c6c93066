package proxy_test

import (
	"strings"
	"testing"

	"github.com/heatsink/heatsink/internal/report"
	"github.com/heatsink/heatsink/internal/test/redistest"
)

func TestMemoryThatNoKeysExplainIsReportedOnlyIfItLasts(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 2)
	heavy := cluster.Home("heap")
	heavy.Do("SETRANGE", "heap", "40000000", "v")
	heavy.Do("ACL", "SETUSER", "default", "-randomkey")
	h := startHeatsink(t, cluster[0].URL(), "")
	h.dial().Want("EXISTS heap", redistest.Int(1))
	if found := h.Proxy.Findings(nil); len(found) > 0 {
		t.Errorf("one reading was believed: %+v", found)
	}
	var found []report.Finding
	redistest.Eventually(t, "a finding", func() bool {
		found = h.Proxy.Findings(nil)
		return len(found) > 0
	})
	if f := found[0]; f.Code != "storage_skew" || f.Subject != heavy.Addr || !strings.Contains(f.Fix.Advice, "+randomkey") {
		t.Errorf("%+v", f)
	}
}
