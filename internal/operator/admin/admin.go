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

const defaultKeys, maxKeys = 20, 1000

// Source is the sidecar, as the admin port sees it.
type Source interface {
	Stats() report.Stats
	// PingQuiet asks after the shards that have given no reply lately, and waits a moment.
	PingQuiet()
	HotKeys(n int) []report.HotKey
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
	mux.HandleFunc("GET /api/v1/hotkeys", func(w http.ResponseWriter, r *http.Request) { serveHotKeys(w, r, source) })
	mux.HandleFunc("GET /api/v1/shards", func(w http.ResponseWriter, _ *http.Request) {
		serveJSON(w, shardsBody{a.recorder.checked().Shards})
	})
	mux.HandleFunc("GET /api/v1/findings", func(w http.ResponseWriter, _ *http.Request) { serveJSON(w, findingsBody{a.recorder.findings()}) })
	mux.HandleFunc("GET /api/v1/overview", func(w http.ResponseWriter, _ *http.Request) {
		overview := a.recorder.checked()
		overview.Findings = a.recorder.findings()
		overview.Verdict = report.Verdict(overview)
		serveJSON(w, overview)
	})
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
	findingsBody struct {
		Findings []report.Finding `json:"findings"`
	}
	shardsBody struct {
		Shards []report.ShardLoad `json:"shards"`
	}
)

func serveHotKeys(w http.ResponseWriter, r *http.Request, source Source) {
	limit := defaultKeys
	if text := r.URL.Query().Get("limit"); text != "" {
		var err error
		limit, err = strconv.Atoi(text)
		if err != nil || limit < 1 || limit > maxKeys {
			http.Error(w, fmt.Sprintf("limit: expected a whole number from 1 to %d", maxKeys), http.StatusBadRequest)
			return
		}
	}
	serveJSON(w, keysBody{source.HotKeys(limit)})
}

func serveJSON[Body keysBody | shardsBody | findingsBody | report.Overview](w http.ResponseWriter, body Body) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	_ = json.NewEncoder(w).Encode(body) // fails only if the caller has gone
}
