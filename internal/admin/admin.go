// Package admin serves the admin port: metrics, health and the hottest keys.
package admin

import (
	"encoding/json"
	"fmt"
	"net/http"
	"runtime"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/heatsink/heatsink/internal/report"
)

const defaultKeys, maxKeys = 20, 1000

// Source is the proxy, as the admin port sees it.
type Source interface {
	Stats() report.Stats
	HotKeys(n int) []report.HotKey
}

// Handler returns the admin port's routes.
func Handler(source Source) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector{source}, collectors.NewProcessCollector(collectors.ProcessCollectorOpts{Namespace: "heatsink"}),
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: "heatsink_process_goroutines", Help: "Goroutines that exist."},
			func() float64 { return float64(runtime.NumGoroutine()) }))

	mux := http.NewServeMux()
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
	return mux
}

func serveHotKeys(w http.ResponseWriter, r *http.Request, source Source) {
	limit := defaultKeys
	if text := r.URL.Query().Get("limit"); text != "" {
		var err error
		if limit, err = strconv.Atoi(text); err != nil || limit < 1 || limit > maxKeys {
			http.Error(w, fmt.Sprintf("limit: expected a whole number from 1 to %d", maxKeys), http.StatusBadRequest)
			return
		}
	}
	w.Header().Set("Content-Type", "application/json")
	body := struct {
		Keys []report.HotKey `json:"keys"`
	}{source.HotKeys(limit)}
	_ = json.NewEncoder(w).Encode(body) // fails only if the caller has gone
}
