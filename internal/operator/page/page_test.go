package page_test

import (
	"encoding/json"
	"fmt"
	"html"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/operator/page"
	"github.com/heatsink/heatsink/internal/operator/page/pagetest"
	"github.com/heatsink/heatsink/internal/report"
)

// note is what testdata/probe.js saw after one poll.
type note struct {
	Verdict, Keys, Tags, Findings []string
	Fleet, Diversions             []string
	Shards                        [2]int // rows, folded and unfolded
	Selected, Linked              string
	Broken, CopyReached           bool
}

// watch serves the page under a prefix, with an answer for each poll. A nil one is a gateway's error.
func watch(t *testing.T, answers ...*report.Overview) (notes []note) {
	var polls atomic.Int64
	mux := http.NewServeMux()
	mux.Handle("/", page.Handler())
	mux.Handle("/probe.js", http.FileServer(http.Dir("testdata")))
	mux.HandleFunc("/{$}", func(w http.ResponseWriter, r *http.Request) {
		index := httptest.NewRecorder()
		page.Handler().ServeHTTP(index, r)
		w.Header().Set("Content-Security-Policy", index.Header().Get("Content-Security-Policy"))
		fmt.Fprint(w, index.Body, `<script src="probe.js"></script>`)
	})
	mux.HandleFunc("/api/v1/overview", func(w http.ResponseWriter, _ *http.Request) {
		if answer := answers[min(int(polls.Add(1)), len(answers))-1]; answer == nil {
			w.WriteHeader(http.StatusBadGateway)
		} else if err := json.NewEncoder(w).Encode(withVerdict(*answer)); err != nil {
			t.Log(err)
		}
	})
	server := httptest.NewServer(http.StripPrefix("/behind/a/proxy", mux))
	defer server.Close()

	document := pagetest.Visit(t, server.URL+"/behind/a/proxy/", time.Duration(len(answers)+2)*time.Second)
	_, record, _ := strings.Cut(document, "<output>")
	record, _, _ = strings.Cut(record, "</output>")
	if err := json.Unmarshal([]byte(html.UnescapeString(record)), &notes); err != nil || len(notes) < len(answers) {
		t.Fatalf("got %d notes and %v from\n%s", len(notes), err, document)
	}
	return notes
}

// withVerdict completes an overview as the admin port does.
func withVerdict(o report.Overview) report.Overview {
	o.Verdict = report.Verdict(o)
	return o
}

// One visit serves every part, since a browser is slow to start.
func TestThePageFollowsTheSidecar(t *testing.T) {
	surge, reversed, scenes := pagetest.Surge(), pagetest.Surge().Overview, pagetest.Scenes()
	reversed.Keys[0].Handled = true
	reversed.Keys[2].ReadsPerSecond = 50_000 // which is more than the key ahead of it has, but not clearly
	slices.Reverse(reversed.Keys)
	answers := []*report.Overview{&surge.Overview, &reversed, nil}
	for _, scene := range scenes {
		answers = append(answers, &scene.Overview)
	}
	diagnosed, changed := pagetest.Diagnosed().Overview, pagetest.Diagnosed().Overview
	changed.Findings[0].Severity, changed.Findings[0].Fix.SavesPerSecond = report.Warning, 800
	slices.Reverse(changed.Findings)
	changed.Keys[0].Key = "views:home"
	answers = append(answers, &diagnosed, &changed, &diagnosed)
	notes := watch(t, answers...)
	ofFindings := notes[len(answers)-3:]
	of := func(name string) note {
		return notes[3+slices.IndexFunc(scenes, func(s pagetest.Scene) bool { return s.Name == name })]
	}

	t.Run("a selected key outlasts a change of order and an outage", func(t *testing.T) {
		for i, got := range notes[:4] {
			if got.Selected != "last-seen" {
				t.Errorf("after poll %d, the selection is %q", i+1, got.Selected)
			}
		}
		if got := notes[1].Keys; !slices.Equal(got, []string{"profile:7", "likes:42", "last-seen"}) {
			t.Errorf("after the change of order: %q", got)
		}
		if got := notes[2]; got.Verdict[0] != "Can't reach the sidecar: the answer was HTTP 502." || len(got.Keys) != 3 {
			t.Errorf("during the outage: %+v", got)
		}
	})
	t.Run("then each scene gets its verdict", func(t *testing.T) {
		for i, scene := range scenes {
			shards := len(scene.Overview.Shards)
			if got := notes[3+i]; !slices.Equal(got.Verdict, scene.Verdict) || got.Shards != [2]int{min(shards, 8), shards} || got.Broken {
				t.Errorf("%s: got %+v\nwant %q", scene.Name, got, scene.Verdict)
			}
		}
	})
	t.Run("a paced key shows its wait", func(t *testing.T) {
		if got := of("paced").Tags; !slices.Contains(got, "paced, up to 12 ms") || !slices.Contains(got, "leased") {
			t.Errorf("got %q", got)
		}
	})
	t.Run("findings are shown in full, as text", func(t *testing.T) {
		if got := notes[0].Findings; !slices.Equal(got, []string{"When load is uneven, its cause and a fix show here."}) {
			t.Errorf("with none: %q", got)
		}
		key, cell, value := diagnosed.Findings[0], diagnosed.Findings[1], diagnosed.Findings[2]
		want := []string{
			"critical hot_key views:home", key.Summary, key.Fix.Advice, key.Fix.Rule,
			"Saves the shard about 1,190 commands a second.", "Price: " + key.Fix.Price, key.Fix.Otherwise.Advice, key.Fix.Otherwise.Rule,
			"warning dense_cell cell:*", cell.Summary, "16% dr5ru at 40.759, -73.982", "4% slot 5460", cell.Fix.Advice,
			"info big_value <b>menu</b>", value.Summary, value.Fix.Advice,
		}
		if got := ofFindings[0].Findings; !slices.Equal(got, want) {
			t.Errorf("got %q\nwant %q", got, want)
		}
	})
	t.Run("a selected rule outlasts a change of order and of figures", func(t *testing.T) {
		for i, got := range ofFindings {
			if strings.TrimSpace(got.Selected) != strings.TrimSpace(diagnosed.Findings[0].Fix.Rule) {
				t.Errorf("after poll %d, the selection is %q", i+1, got.Selected)
			}
		}
		if got := ofFindings[1].Findings; !slices.Contains(got, "Saves the shard about 800 commands a second.") {
			t.Errorf("after the change: %q", got)
		}
	})
	t.Run("the verdict links to its finding, and Tab reaches a rule's button", func(t *testing.T) {
		if got := ofFindings[1]; got.Linked != "views:home" || !got.CopyReached {
			t.Errorf("got %+v", got)
		}
	})
	t.Run("a fleet, replica reads and limits show as text, where there are any", func(t *testing.T) {
		for name, want := range map[string][]string{
			"surge":   nil,
			"joining": {"shop · 1 sidecar", "No key is known to be hot in sum."},
			"steered": {
				"Replica reads: 1,200 /s 2 of 3 usable; 7 fell back since the start", "Limited: 350 /s refused, being past a rule's limit",
				"shop · 400 sidecars", "exchange failing <i>timeout</i>",
				"lock:* reads=direct", "2026-01-02 03:30:00 UTC", "in force",
				"views:* increments=deferred", "2026-01-02 03:30:00 UTC", "refused", "a deferred rule needs buffer.journal",
				"flags", "8,000", "relieved", "<b>menu</b>", "db 2", "400", "withheld", "it seldom comes here",
			},
		} {
			if got := slices.Concat(of(name).Diversions, of(name).Fleet); !slices.Equal(got, want) {
				t.Errorf("%s: got %q\nwant %q", name, got, want)
			}
		}
	})
	t.Run("a split key shows its parts, and its move", func(t *testing.T) {
		got := of("splitting").Tags
		if want := []string{"not handled", "split over 3 → 6 parts", "split over 3 parts", "split over 1 → 2 parts"}; !slices.Equal(got, want) {
			t.Errorf("got %q", got)
		}
	})
}

func TestOnlyThePagesFilesAreServedAndAllUnderThePolicy(t *testing.T) {
	for path, want := range map[string]int{"/": 200, "/page.js": 200, "/page.css": 200, "/icon.svg": 200, "/page.go": 404, "/api/v2": 404} {
		response := httptest.NewRecorder()
		page.Handler().ServeHTTP(response, httptest.NewRequest(http.MethodGet, path, nil))
		if policy := response.Header().Get("Content-Security-Policy"); response.Code != want || !strings.HasPrefix(policy, "default-src 'none';") {
			t.Errorf("%s: status %d, policy %q", path, response.Code, policy)
		}
	}
}
