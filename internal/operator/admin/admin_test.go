package admin

import (
	"cmp"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/heatsink/heatsink/internal/base/latency"
	"github.com/heatsink/heatsink/internal/base/release"
	"github.com/heatsink/heatsink/internal/report"
)

type fakeSource struct {
	stats    report.Stats
	keys     []report.HotKey
	findings []report.Finding
}

func (s *fakeSource) Stats() report.Stats {
	stats := s.stats
	stats.Shards = slices.Clone(stats.Shards)
	return stats
}

func (s *fakeSource) PingQuiet() {}

func (s *fakeSource) HotKeys(query report.KeyQuery) (keys []report.TrackedKey) {
	for _, key := range s.keys {
		if len(keys) < cmp.Or(query.Limit, report.DefaultKeys) && strings.Contains(key.Key, query.Match) {
			keys = append(keys, report.TrackedKey{HotKey: key})
		}
	}
	return keys
}

func (s *fakeSource) Incidents(int) []report.Incident { return []report.Incident{{Key: "earlier"}} }

func (s *fakeSource) Findings([]report.ShardLoad) []report.Finding { return s.findings }

var celebrity = report.HotKey{
	Key: "likes:42", Slot: 5460, Shard: "a:1", Hot: true, ReadsPerSecond: 2, WritesPerSecond: 1.5, BytesPerSecond: 3, SentPerSecond: 0.5, SavedPerSecond: 3, Handled: true,
	Actions: []string{"cached", "merged"}, Width: 1, Withheld: []report.Withheld{{Action: "salted", Because: "the key has an expiry"}},
}

func TestMetricsMatchTheGoldenFileAndTheConventions(t *testing.T) {
	source := &fakeSource{keys: []report.HotKey{celebrity, {Key: "candidate"}}}
	recorder := &recorder{source: source}
	recorder.read(time.Unix(0, 0))
	var times latency.Histogram
	times.Observe(time.Millisecond, 9)
	times.Observe(time.Second, 1)
	source.stats = report.Stats{
		Commands: [report.Routes]uint64{1, 2, 3, 4, 5, 6, 7, 35, 36}, Clients: 8, Dropped: [report.Limits]uint64{9}, HotKeys: 10, Saved: 45, WouldSave: 46,
		Cache:    report.Cache{Entries: 11, Bytes: 12, Fetches: 13, Checks: 16, Invalidations: 14, Evictions: 15},
		Counters: report.Counters{Folds: 16, FoldFailures: 17, Pending: 18, Lost: 19, SaltedKeys: 20, Parts: 21},
		Splits:   report.Splits{Keys: 28, Parts: 29, Moving: 30, Commands: 31, Moves: 32, Withdrawn: 33, Copied: 34},
		Shards:   []report.Shard{{Addr: "a:1", Commands: 22, Errors: 1, Reachable: true, Latency: times.Counts(), Pacing: 20 * time.Millisecond}},
		Leases:   report.Leases{Granted: 42, Refilled: 43, Failures: 44},
		Reloads:  report.Reloads{Succeeded: 24, Failed: 25, LastFailed: true},
		Journal:  report.JournalOK, ClientMemory: 26, ConnectionFailures: 27,
		Replicas: report.Replicas{Known: 38, Usable: 37, Fallbacks: 39},
		Fleet:    &report.Fleet{Sidecars: 40, Failures: 41, HotKeys: make([]report.FleetKey, 4), Overrides: []report.Override{{}, {Refused: "no journal"}, {}}},
	}
	source.findings = []report.Finding{
		{Code: "hot_key", Severity: report.Critical}, {Code: "hot_key", Severity: report.Warning}, {Code: "hot_key", Severity: report.Info},
		{Code: "stampede", Severity: report.Warning}, {Code: "big_value", Severity: report.Info},
	}
	recorder.read(time.Unix(1, 0))
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector{recorder}, &keyCollector{source: source})

	golden, err := os.ReadFile("testdata/metrics.txt")
	if err != nil {
		t.Fatal(err)
	}
	want := strings.Replace(string(golden), "VERSION", release.Version(), 1)
	if err := testutil.GatherAndCompare(registry, strings.NewReader(want)); err != nil {
		t.Error(err)
	}
	if problems, err := testutil.GatherAndLint(registry); err != nil || len(problems) > 0 {
		t.Error(problems, err)
	}
}

func TestKeysOfLikeHeatKeepTheirSeries(t *testing.T) {
	source := &fakeSource{}
	for i := range 30 {
		source.keys = append(source.keys, report.HotKey{Key: fmt.Sprint(i / 2), Hot: true, Heat: 100}) // each twice
	}
	c := &keyCollector{source: source}
	picked := func() (names []string) {
		for _, key := range c.pick() {
			names = append(names, key.Key)
		}
		return slices.Sorted(slices.Values(names))
	}
	want := strings.Fields("0 1 2 3 4 5 6 7 8 9")
	first := picked()
	slices.Reverse(source.keys)
	source.keys[0].Heat = 140
	if second := picked(); !slices.Equal(first, want) || !slices.Equal(second, want) {
		t.Errorf("picked %q, and then %q", first, second)
	}
	if source.keys[0].Heat = 160; !slices.Contains(picked(), "14") {
		t.Error("a much hotter key has no series")
	}
	source.keys = append(source.keys, report.HotKey{Key: "unrelieved", Hot: true, Heat: 10, Reaching: 10})
	if !slices.Contains(picked(), "unrelieved") {
		t.Error("the key that sends most has no series")
	}
}

func TestRatesAndHistoriesFollowTheCounts(t *testing.T) {
	source := &fakeSource{keys: []report.HotKey{celebrity}, stats: report.Stats{Shards: []report.Shard{{Addr: "a:1", Reachable: true}, {Addr: "b:1"}}}}
	r := &recorder{source: source}
	var times latency.Histogram
	times.Observe(time.Second, 1000) // too long ago to count
	for second := range int64(100) {
		source.stats.Commands[report.Cached] += 900
		source.stats.Saved += 900
		source.stats.Commands[report.Passed] += 100
		source.stats.Shards[0].Commands += 75
		source.stats.Shards[1].Commands += 25
		times.Observe(100*time.Microsecond, 75)
		source.stats.Shards[0].Latency = times.Counts()
		r.read(time.Unix(second, 0))
	}
	o := r.latest()
	load, busy, other := o.Load, o.Shards[0], o.Shards[1]
	if load.OfferedPerSecond != 1000 || load.SentPerSecond != 100 || load.SavedPerSecond != 900 || load.Routes["cached"] != 900 ||
		!slices.Equal(load.SentHistory, slices.Repeat([]float64{100}, 60)) {
		t.Errorf("load: %+v", load)
	}
	if busy.CommandsPerSecond != 75 || busy.Share != 0.75 || *busy.P99Seconds != 100e-6 || other.P50Seconds != nil {
		t.Errorf("shards: %+v", o.Shards)
	}

	source.stats.Shards[0] = report.Shard{Addr: "a:1", Generation: 1, Commands: 10}
	if r.read(time.Unix(100, 0)); r.latest().Shards[0].CommandsPerSecond != 5 {
		t.Errorf("a shard that left and came back: %+v", r.latest().Shards[0])
	}
}

func TestRoutes(t *testing.T) {
	finding := report.Finding{
		Code: "dense_cell", Severity: report.Warning, Subject: "cell:*", Summary: "Dense.", Evidence: map[string]float64{"share": 0.5},
		Blame: []report.Culprit{{Name: "dr5ru", Share: 0.5, Place: &report.Place{Latitude: 41, Longitude: -74}}},
		Fix:   report.Fix{Advice: "Split it.", Rule: "rules: []", SavesPerSecond: 9, Price: "Dear."},
	}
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
		{"/metrics", true, 200, `heatsink_shard_latency_seconds{shard="a:1",quantile="0.99"} NaN`},
		{"/metrics", true, 200, `heatsink_fleet_overrides{state="refused"} 0`},
		{"/api/v1/hotkeys?limit=1", true, 200, `{"keys":[{"key":"likes:42","db":0,"slot":5460,"shard":"a:1","hot":true,` +
			`"reads_per_second":2,"writes_per_second":1.5,"bytes_per_second":3,"sent_per_second":0.5,"saved_per_second":3,"actions":["cached","merged"],"width":1,` +
			`"withheld":[{"action":"salted","because":"the key has an expiry"}],"handled":true,"commands":null,"clients":null}]}`},
		{"/api/v1/hotkeys?match=seco", true, 200, `{"keys":[{"key":"second"`},
		{"/api/v1/hotkeys?match=absent", true, 200, `{"keys":[]}`},
		{"/api/v1/overview?match=seco", true, 200, `"keys":[{"key":"second"`},
		{"/api/v1/overview?match=seco", true, 200, `"spans":[{"text":"likes:42","name":true}`},
		{"/api/v1/incidents", true, 200, `{"incidents":[{"key":"earlier"`},
		{"/api/v1/hotkeys", true, 200, `"key":"second"`},
		{"/api/v1/hotkeys?limit=-1", true, 400, "from 1 to 1000"},
		{"/api/v1/shards", true, 200, `{"shards":[{"shard":"a:1","reachable":true,"commands_per_second":0,"share":0,` +
			`"errors_per_second":0,"p50_seconds":null,"p99_seconds":null}]}`},
		{"/api/v1/overview", false, 200, `"mode":"active","draining":true`},
		{"/api/v1/findings", true, 200, `{"findings":[{"code":"dense_cell","severity":"warning","subject":"cell:*","summary":"Dense.",` +
			`"evidence":{"share":0.5},"blame":[{"name":"dr5ru","share":0.5,"place":{"latitude":41,"longitude":-74}}],` +
			`"fix":{"advice":"Split it.","rule":"rules: []","saves_per_second":9,"price":"Dear."}}]}`},
		{"/api/v1/overview", true, 200, `"findings":[{"code":"dense_cell"`},
		{"/api/v1/overview", false, 200, `"verdict":[{"tone":"warn","spans":[{"text":"The sidecar is draining, and will stop."}]},`},
		{"/api/v1/overview", true, 200, `"spans":[{"text":"likes:42","name":true},{"text":" on "},`},
		{"/api/v1/nothing", true, 404, "not found"},
	} {
		response := httptest.NewRecorder()
		New(&fakeSource{
			report.Stats{Ready: test.ready, Shards: []report.Shard{{Addr: "a:1", Reachable: true}}}, []report.HotKey{celebrity, {Key: "second"}},
			[]report.Finding{finding},
		}).ServeHTTP(response, httptest.NewRequest(http.MethodGet, test.path, nil))
		if response.Code != test.status || !strings.Contains(response.Body.String(), test.body) {
			t.Errorf("%s: got %d %s", test.path, response.Code, response.Body)
		}
	}
}

func TestTheOverviewHasAFleetOnlyIfTheSidecarDoes(t *testing.T) {
	for fleet, want := range map[*report.Fleet]string{nil: "}\n", {Name: "shop", Sidecars: 4}: `,"fleet":{"name":"shop","sidecars":4,`} {
		source := &fakeSource{stats: report.Stats{Fleet: fleet, Replicas: report.Replicas{Known: 3, Usable: 2, Fallbacks: 1}}}
		response := httptest.NewRecorder()
		New(source).ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/api/v1/overview", nil))
		if want = `"replicas":{"known":3,"usable":2,"fallbacks":1}` + want; !strings.Contains(response.Body.String(), want) {
			t.Errorf("no %s in\n%s", want, response.Body)
		}
	}
}

func TestASocketPathThatIsNotUTF8LeavesTheScrapeWhole(t *testing.T) {
	key := celebrity
	key.Shard = "/run/r\xe9dis.sock"
	source := &fakeSource{keys: []report.HotKey{key}, stats: report.Stats{Shards: []report.Shard{{Addr: key.Shard}}}}
	response := httptest.NewRecorder()
	New(source).ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	for _, want := range []string{
		"heatsink_shard_commands_total{shard=\"/run/r\uFFFDdis.sock\"} 0",
		"heatsink_hot_key_width{db=\"0\",key=\"likes:42\",shard=\"/run/r\uFFFDdis.sock\"} 1",
	} {
		if !strings.Contains(response.Body.String(), want) {
			t.Errorf("no %s in\n%s", want, response.Body)
		}
	}
}
