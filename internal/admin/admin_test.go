package admin

import (
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/heatsink/heatsink/internal/report"
)

type fixedSource struct{ stats report.Stats }

func (s fixedSource) Stats() report.Stats { return s.stats }

func (fixedSource) HotKeys(n int) []report.HotKey {
	return []report.HotKey{{
		Key: "likes:42", Slot: 5460, Shard: "10.0.0.1:6379", Hot: true, ReadsPerSecond: 1.5, WritesPerSecond: 2, BytesPerSecond: 3,
		Actions: []string{"cached"}, Width: n, Withheld: []report.Withheld{{Action: "salted", Because: "the key has an expiry"}},
	}}
}

func TestMetricsMatchTheGoldenFileAndTheConventions(t *testing.T) {
	metrics := collector{fixedSource{report.Stats{
		Commands: [report.Routes]uint64{1, 2, 3, 4, 5, 6, 7}, Clients: 8, ClientsDropped: 9, HotKeys: 10,
		Cache:    report.Cache{Entries: 11, Bytes: 12, Fetches: 13, Invalidations: 14, Evictions: 15},
		Counters: report.Counters{Folds: 16, FoldFailures: 17, Pending: 18, Lost: 19, SaltedKeys: 20},
		Shards:   []report.Shard{{Addr: "10.0.0.1:6379", Commands: 21, Failures: 22}, {Addr: "10.0.0.2:6379"}},
	}}}
	golden, err := os.Open("testdata/metrics.txt")
	if err != nil {
		t.Fatal(err)
	}
	defer golden.Close()
	if err := testutil.CollectAndCompare(metrics, golden); err != nil {
		t.Error(err)
	}
	if problems, err := testutil.CollectAndLint(metrics); err != nil || len(problems) > 0 {
		t.Error(problems, err)
	}
}

func TestRoutes(t *testing.T) {
	for _, test := range []struct {
		path   string
		ready  bool
		status int
		body   string
	}{
		{"/healthz", false, 200, "ok"},
		{"/readyz", true, 200, "ok"},
		{"/readyz", false, 503, "draining"},
		{"/metrics", true, 200, `heatsink_commands_total{route="cached"} 0`},
		{"/api/v1/hotkeys", true, 200, `{"keys":[{"key":"likes:42","db":0,"slot":5460,"shard":"10.0.0.1:6379","hot":true,` +
			`"reads_per_second":1.5,"writes_per_second":2,"bytes_per_second":3,"actions":["cached"],"width":20,` +
			`"withheld":[{"action":"salted","because":"the key has an expiry"}],"handled":false}]}`},
		{"/api/v1/hotkeys?limit=3", true, 200, `"width":3,`},
		{"/api/v1/hotkeys?limit=-1", true, 400, "from 1 to 1000"},
	} {
		response := httptest.NewRecorder()
		Handler(fixedSource{report.Stats{Ready: test.ready}}).ServeHTTP(response, httptest.NewRequest(http.MethodGet, test.path, nil))
		if response.Code != test.status || !strings.Contains(response.Body.String(), test.body) {
			t.Errorf("%s: got %d %s", test.path, response.Code, response.Body)
		}
	}
}
