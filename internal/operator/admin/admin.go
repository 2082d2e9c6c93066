// Package admin serves the admin port: metrics, health, JSON and the live page.
package admin

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"runtime"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/heatsink/heatsink/internal/operator/page"
	"github.com/heatsink/heatsink/internal/report"
)

// The overview has overviewIncidents, and their own route allIncidents.
const overviewIncidents, allIncidents = 20, 1000

// Source is the sidecar, as the admin port sees it.
type Source interface {
	Stats() report.Stats
	// PingQuiet asks after the shards that have given no reply lately, and waits a moment.
	PingQuiet()
	HotKeys(query report.KeyQuery) []report.TrackedKey
	Incidents(n int) []report.Incident
	Findings(loads []report.ShardLoad) []report.Finding
}

// Admin is the admin port's HTTP handler. Its rates and histories are updated only while Record is
// running.
type Admin struct {
	http.Handler
	recorder recorder
}

// New returns the routes for source.
func New(source Source) *Admin {
	mux := http.NewServeMux()
	a := &Admin{Handler: mux, recorder: recorder{source: source}}
	a.recorder.read(time.Now())

	registry := prometheus.NewRegistry()
	registry.MustRegister(collector{&a.recorder}, &keyCollector{source: source},
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{Namespace: "heatsink"}),
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: "heatsink_process_goroutines", Help: "Goroutines that exist."},
			func() float64 { return float64(runtime.NumGoroutine()) }))

	mux.Handle("GET /", page.Handler())
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if !source.Stats().Ready {
			http.Error(w, "draining", http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	mux.HandleFunc("GET /api/v1/hotkeys", withQuery(a.serveHotKeys))
	mux.HandleFunc("GET /api/v1/incidents", func(w http.ResponseWriter, _ *http.Request) {
		serveJSON(w, incidentsBody{source.Incidents(allIncidents)})
	})
	mux.HandleFunc("GET /api/v1/shards", func(w http.ResponseWriter, _ *http.Request) {
		serveJSON(w, shardsBody{a.recorder.checked().Shards})
	})
	mux.HandleFunc("GET /api/v1/findings", func(w http.ResponseWriter, _ *http.Request) { serveJSON(w, findingsBody{a.recorder.findings()}) })
	mux.HandleFunc("GET /api/v1/overview", withQuery(a.serveOverview))
	return a
}

// Record keeps the rates and histories current, until ctx ends.
func (a *Admin) Record(ctx context.Context) {
	ticker := time.NewTicker(readEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			a.recorder.read(time.Now())
		}
	}
}

type (
	keysBody struct {
		Keys []report.HotKey `json:"keys"`
	}
	incidentsBody struct {
		Incidents []report.Incident `json:"incidents"`
	}
	findingsBody struct {
		Findings []report.Finding `json:"findings"`
	}
	shardsBody struct {
		Shards []report.ShardLoad `json:"shards"`
	}
)

func withQuery(serve func(http.ResponseWriter, report.KeyQuery)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		query := report.KeyQuery{Match: r.FormValue("match")}
		if text := r.FormValue("limit"); text != "" {
			var err error
			query.Limit, err = strconv.Atoi(text)
			if err != nil || query.Limit < 1 || query.Limit > report.MaxKeys {
				http.Error(w, fmt.Sprintf("limit: expected a whole number from 1 to %d", report.MaxKeys), http.StatusBadRequest)
				return
			}
		}
		serve(w, query)
	}
}

func (a *Admin) serveHotKeys(w http.ResponseWriter, query report.KeyQuery) {
	keys := []report.HotKey{}
	for _, key := range a.recorder.source.HotKeys(query) {
		keys = append(keys, key.HotKey)
	}
	serveJSON(w, keysBody{keys})
}

// serveOverview gives the verdict on all keys, whichever the query picks.
func (a *Admin) serveOverview(w http.ResponseWriter, query report.KeyQuery) {
	overview := a.recorder.checked()
	overview.Findings = a.recorder.findings()
	overview.Incidents = a.recorder.source.Incidents(overviewIncidents)
	overview.Keys = a.recorder.source.HotKeys(report.KeyQuery{})
	overview.Verdict = report.Verdict(overview)
	if query != (report.KeyQuery{}) {
		overview.Keys = a.recorder.source.HotKeys(query)
	}
	serveJSON(w, overview)
}

func serveJSON[Body keysBody | incidentsBody | shardsBody | findingsBody | report.Overview](w http.ResponseWriter, body Body) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	_ = json.NewEncoder(w).Encode(body) // fails only if the caller has gone
}
