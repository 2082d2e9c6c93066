package top

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"unicode"

	"golang.org/x/sync/errgroup"

	"github.com/heatsink/heatsink/internal/operator/page/pagetest"
	"github.com/heatsink/heatsink/internal/report"
)

func clientOf(t *testing.T, handler http.HandlerFunc) *Client {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	client, err := NewClient(server.URL)
	if err != nil {
		t.Fatal(err)
	}
	return client
}

func answer(o report.Overview) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { _ = json.NewEncoder(w).Encode(o) }
}

func TestAnAddressIsReadAsServeReadsIt(t *testing.T) {
	for addr, want := range map[string]string{
		"sidecar:9380":         "http://sidecar:9380/api/v1/overview",
		":9380":                "http://127.0.0.1:9380/api/v1/overview",
		"0.0.0.0:9380":         "http://127.0.0.1:9380/api/v1/overview",
		"[::]:9380":            "http://127.0.0.1:9380/api/v1/overview",
		"[::1]:9380":           "http://[::1]:9380/api/v1/overview",
		"http://sidecar":       "http://sidecar/api/v1/overview",
		"http://gateway/pod/":  "http://gateway/pod/api/v1/overview",
		"unix:/run/admin.sock": "http://localhost/api/v1/overview",
	} {
		if client, err := NewClient(addr); err != nil || client.url != want {
			t.Errorf("%s: got %+v, %v", addr, client, err)
		}
	}
	for _, addr := range []string{"off", "false", "unix:", "9380", "sidecar:http", "redis://sidecar:6379", "http://", "http://me:hunter2@sidecar"} {
		if _, err := NewClient(addr); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v", addr, err)
		}
	}
}

func TestWhatIsNotHeatsinkIsRefused(t *testing.T) {
	says := func(text string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, text) }
	}
	for _, handler := range []http.HandlerFunc{
		http.NotFound, says("<html>"), says("{}"), says("null"), says(`{"mode": 1}`), http.RedirectHandler("/", http.StatusFound).ServeHTTP,
	} {
		var out strings.Builder
		err := Run(t.Context(), clientOf(t, handler), Options{Once: true, Out: &out})
		if err == nil || !strings.Contains(err.Error(), "isn't heatsink's admin port") || out.Len() > 0 {
			t.Errorf("got %v after %q", err, &out)
		}
	}
}

func TestNothingThatAServerSendsControlsTheTerminal(t *testing.T) {
	const controls = "<\x1b[2J\a\r\n\x7f\u009b\u202e😀>"
	o := pagetest.Surge().Overview
	o.Version, o.Mode, o.Journal, o.Shards[0].Shard = controls, controls, controls, controls
	o.Shards[0].Share, o.Shards[1].Share, o.Load.SentHistory = -3, 1e300, []float64{-1, 1e308}
	o.Keys[0].Key, o.Keys[0].Shard, o.Keys[0].Actions = controls, controls, []string{controls}
	o.Keys[2].Withheld = []report.Withheld{{Action: controls, Because: controls}}
	o.Findings = []report.Finding{{
		Code: controls, Severity: controls, Subject: controls, Summary: controls, Blame: []report.Culprit{{Name: controls}},
		Fix: report.Fix{Advice: controls, Rule: controls, Price: controls},
	}}
	client := clientOf(t, answer(o))

	for _, asJSON := range []bool{false, true} {
		var out strings.Builder
		err := Run(t.Context(), client, Options{Once: true, JSON: asJSON, Out: &out})
		if err != nil || strings.ContainsFunc(out.String(), func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }) {
			t.Errorf("got %v after %q", err, &out)
		}
		if asJSON {
			var got report.Overview
			if err := json.Unmarshal([]byte(out.String()), &got); err != nil || got.Version != controls || strings.Count(out.String(), "\n") != 1 {
				t.Errorf("got %v from %q", err, &out)
			}
		}
	}
}

func TestTopCarriesOnThroughAnOutage(t *testing.T) {
	var polls atomic.Int64
	client := clientOf(t, func(w http.ResponseWriter, r *http.Request) {
		if polls.Add(1) == 1 {
			panic(http.ErrAbortHandler)
		}
		answer(pagetest.Surge().Overview)(w, r)
	})
	ctx, stop := context.WithTimeout(t.Context(), 10*requestTimeout)
	defer stop()
	frames, out := io.Pipe()
	var running errgroup.Group
	running.Go(func() error {
		defer out.Close()
		return Run(ctx, client, Options{Out: out})
	})
	var printed strings.Builder
	for lines := bufio.NewScanner(io.TeeReader(frames, &printed)); lines.Scan(); {
		if strings.Contains(lines.Text(), "is cached") {
			stop()
		}
	}
	seen := printed.String()
	before, _, recovered := strings.Cut(seen, "is cached")
	if err := running.Wait(); err != nil || !recovered || !strings.Contains(before, "Can't reach heatsink") {
		t.Errorf("got %v after\n%s", err, seen)
	}
}
