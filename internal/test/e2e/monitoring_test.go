package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/heatsink/heatsink/internal/test/redistest"
)

func promtool(t *testing.T, input string, args ...string) {
	t.Helper()
	cmd := exec.Command(redistest.Program(t, "promtool"), args...)
	cmd.Stdin = strings.NewReader(input)
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("promtool %s: %v\n%s", args, err, output)
	}
}

// prometheusServer is the address of a real one.
type prometheusServer string

func startPrometheus(t *testing.T, sidecars ...*server) prometheusServer {
	var targets []string
	for _, s := range sidecars {
		targets = append(targets, s.admin)
	}
	addr := redistest.FreeAddr(t)
	settings := writeFile(t, fmt.Sprintf("scrape_configs: [{job_name: shop, scrape_interval: 250ms, static_configs: [{targets: ['%s']}]}]", strings.Join(targets, "', '")))
	background(t, addr, "prometheus", "--config.file", settings, "--storage.tsdb.path", t.TempDir(), "--web.listen-address", addr)
	return prometheusServer(addr)
}

var grafanaVariables = strings.NewReplacer("$job", ".+", "$instance", ".+", "$__rate_interval", "5s", "$__range", "30m")

// query returns the labels of each series that has a number.
func (p prometheusServer) query(t *testing.T, expr string) (series []map[string]string) {
	t.Helper()
	response, err := http.PostForm("http://"+string(p)+"/api/v1/query", url.Values{"query": {"(" + grafanaVariables.Replace(expr) + ") >= 0"}})
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	var body struct {
		Error string
		Data  struct {
			Result []struct{ Metric map[string]string }
		}
	}
	if err := json.NewDecoder(response.Body).Decode(&body); response.StatusCode != http.StatusServiceUnavailable && (err != nil || body.Error != "") {
		t.Fatalf("%s: %v %s", expr, err, body.Error)
	}
	for _, result := range body.Data.Result {
		series = append(series, result.Metric)
	}
	return series
}

func TestEveryPanelHasDataFromARealPrometheus(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 3)
	settings := writeFile(t, "rules: [{match: 'likes:*', salt: 3}, {match: board, split: 3}, {match: 'views:*', increments: deferred}, {match: 'session:*', redact: true}]")
	var conns []*redistest.Conn
	var sidecars []*server
	for range 2 {
		s := serve(t, cluster[0].URL(), "--config", settings, "--journal", t.TempDir())
		sidecars, conns = append(sidecars, s), append(conns, redistest.Dial(t, s.addr))
	}
	prometheus := startPrometheus(t, sidecars...)
	load := slices.Repeat([]string{"GET celebrity", "GET celebrity", "GET celebrity", "INCR id", "INCR views:1", "INCR likes:1", "ZINCRBY board 1 ann", "SET \xff\xfe\"k v", "GET session:s3cret"}, 20)
	surgeUntil := func(expr string) {
		t.Helper()
		redistest.Eventually(t, expr, func() bool {
			for _, conn := range conns {
				conn.Pipeline(load...)
			}
			return len(prometheus.query(t, expr)) > 0
		})
	}
	surgeUntil(`count(heatsink_hot_key_width{key="likes:1"} == 3) == 2 and count(heatsink_hot_keys == 7) == 2`)
	surgeUntil(`count(heatsink_split_parts == 3 and heatsink_split_commands_total > 0) == 2 and sum(heatsink_split_members_copied_total) > 0`)

	var dashboard struct {
		Panels []struct {
			Title   string
			Targets []struct{ Expr string }
		}
	}
	if err := json.Unmarshal([]byte(readFile(t, "../../../deploy/grafana/heatsink.json")), &dashboard); err != nil {
		t.Fatal(err)
	}
	queries, named := 0, 0
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			surgeUntil(target.Expr)
			queries++
		}
		if panel.Title == "Hottest key" || panel.Title == "Top keys" {
			if top := prometheus.query(t, "topk(1, "+panel.Targets[0].Expr+")"); top[0]["key"] == "celebrity" && top[0]["shard"] == cluster.Home("celebrity").Addr {
				named++
			}
		}
	}
	if t.Logf("%d queries returned data", queries); named != 2 {
		t.Errorf("%d panels name the celebrity", named)
	}

	metrics := sidecars[0].get("/metrics")
	if promtool(t, metrics, "check", "metrics"); !strings.Contains(metrics, `key="\\xff\\xfe\\\"k"`) {
		t.Errorf("the key that isn't UTF-8 is missing:\n%s", metrics)
	}
	for _, path := range []string{"/metrics", "/api/v1/hotkeys", "/api/v1/overview"} {
		if body := sidecars[0].get(path); strings.Contains(body, "s3cret") || !strings.Contains(body, "session:*#") {
			t.Errorf("%s doesn't redact:\n%s", path, body)
		}
	}
}

func submatches(pattern, text string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return slices.Compact(slices.Sorted(slices.Values(found)))
}

func TestWhatPanelsAndAlertsUseIsThereFromTheStartAndDocumented(t *testing.T) {
	t.Parallel()
	metrics := serve(t, redistest.Start(t).URL()).get("/metrics")
	exported, manual := submatches(`(?m)^# TYPE heatsink_(\w+)`, metrics), readFile(t, "../../../docs/monitoring.md")
	for _, name := range submatches(`heatsink_(\w+)`, readFile(t, "../../../deploy/grafana/heatsink.json")+readFile(t, "../../../deploy/prometheus/alerts.yml")) {
		if !slices.Contains(exported, name) && !strings.HasPrefix(name, "hot_key_") {
			t.Errorf("%s isn't exported at the start", name)
		}
	}
	for _, name := range exported {
		if !strings.Contains(manual, "`"+name) && !strings.HasPrefix(name, "process_") {
			t.Errorf("%s isn't documented", name)
		}
	}
	const ofOneShard = 7
	if fixed := fmt.Sprint(strings.Count(metrics, "\nheatsink_")-ofOneShard, " series"); !strings.Contains(manual, fixed) {
		t.Errorf("the docs don't say %s", fixed)
	}
}

func TestEveryAlertIsTestedAndInTheRunbook(t *testing.T) {
	t.Parallel()
	const dir = "../../../deploy/prometheus/"
	promtool(t, "", "check", "config", dir+"prometheus.yml")
	promtool(t, "", "test", "rules", dir+"alerts_test.yml")
	alerts := submatches(`- alert: (\w+)`, readFile(t, dir+"alerts.yml"))
	tested, explained := submatches(`alertname: (\w+)`, readFile(t, dir+"alerts_test.yml")), submatches(`### (Heatsink\w+)`, readFile(t, "../../../docs/monitoring.md"))
	if !slices.Equal(alerts, tested) || !slices.Equal(alerts, explained) {
		t.Errorf("alerts: %s\ntested: %s\nin the runbook: %s", alerts, tested, explained)
	}
}
