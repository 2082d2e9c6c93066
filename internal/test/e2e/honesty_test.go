package e2e

// What heatsink says that it saves, would save and could save, beside Redis's own counts.

import (
	"encoding/json"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/report"
	"github.com/heatsink/heatsink/internal/test/libraries"
	"github.com/heatsink/heatsink/internal/test/redistest"
)

// claim is a saving as heatsink gives it and as Redis counts it, each as a share of what Redis runs with no sidecar.
type claim struct{ said, counted float64 }

func (c claim) wantWithinTenPoints(t testing.TB, what string) {
	t.Helper()
	if math.Abs(c.said-c.counted) > 0.1 {
		t.Errorf("%s: said %.2f, and Redis counted %.2f", what, c.said, c.counted)
	}
}

func (c claim) wantWithinAQuarter(t testing.TB, what string, slack float64) {
	t.Helper()
	if math.Abs(c.said-c.counted) > max(c.said/4, slack) {
		t.Errorf("%s: predicted %.2f, and Redis counted %.2f", what, c.said, c.counted)
	}
}

// audit runs a workload against one sidecar, as a crowd that waits for each reply or as a trickle from a pool of connections.
type audit struct {
	workers  *libraries.Workers
	workload libraries.Workload
	crowded  bool
	direct   float64 // Redis's commands for each operation
	slack    float64 // by which a saving of next to nothing may be out
}

const auditPool, auditLength = 16, 2 * time.Second

func newAudit(t testing.TB, workers *libraries.Workers, workload libraries.Workload, crowded bool) audit {
	return audit{workers, workload, crowded, crowdDirectly(t, workers, workload, 40).commands, 0.05}
}

// audited is one run. Its shares are of the hot keys' requests.
type audited struct {
	claim
	wouldSave, perSecond float64
	fixes                []report.Fix
}

func (a audit) run(t testing.TB, mode, settings string) (result audited) {
	redis := redistest.Start(t)
	defer redis.Kill()
	// Pacing would begin whenever the machine is busy, and no forecast is about that.
	sidecar := serve(t, redis.URL(), "--mode", mode, "--config", writeFile(t, "pacing: {shard_cpu: off}\n"+settings))
	defer sidecar.stop()
	callers, load := a.connect(t, sidecar.addr)
	defer callers.Close(t)
	callers.Reset(t, sidecar.addr)
	load()
	load() // so that the figures have forgotten the time before the key was hot
	spent := costOf(t, redistest.Cluster{redis}, load)

	var o report.Overview
	if err := json.Unmarshal([]byte(sidecar.get("/api/v1/overview")), &o); err != nil {
		t.Fatal(err)
	}
	callers.WantExactReplies(t)
	callers.WantStored(t, redis.Addr)
	for _, key := range report.OnlyHot(o.Keys) {
		result.perSecond += key.PerSecond()
		result.said += key.SavedPerSecond
		result.wouldSave += key.WouldSavePerSecond
	}
	if result.perSecond == 0 {
		t.Fatalf("no key is hot: %+v", o.Keys)
	}
	result.said /= result.perSecond
	result.wouldSave /= result.perSecond
	result.counted = 1 - spent.commands/a.direct
	result.perSecond = o.Keys[0].PerSecond() // since a script is counted on each of its keys
	result.fixes = rulesAmong(o.Findings)
	return result
}

func (a audit) connect(t testing.TB, addr string) (callers *libraries.Callers, load func() (operations int)) {
	if !a.crowded {
		callers = a.workers.Spread(t, a.workload, slices.Repeat([]string{addr}, auditPool))
		return callers, func() int { return callers.Trickle(t, trickleRate/float64(auditPool), auditLength) }
	}
	callers = a.workers.Crowd(t, a.workload, addr, atOnce)
	return callers, func() (operations int) {
		for began := time.Now(); time.Since(began) < auditLength/2; {
			operations += callers.Repeat(t, 40)
		}
		return operations
	}
}

func rulesAmong(findings []report.Finding) (fixes []report.Fix) {
	for _, f := range findings {
		for fix := &f.Fix; fix != nil && fix.Rule != ""; fix = fix.Otherwise {
			fixes = append(fixes, *fix)
		}
	}
	return fixes
}

// check tells note of each claim. Every run must give exact replies, so a rule that isn't safe fails.
func (a audit) check(t testing.TB, note func(what string, c claim)) {
	var settings string
	if a.workload.NeedsRule {
		settings = settingsWith(a.workload.Rule)
	}
	observing := a.run(t, "observe", settings)
	active := a.run(t, "active", settings)
	forecast := claim{observing.wouldSave, max(active.counted, 0)}
	observing.wantWithinTenPoints(t, "observing")
	active.wantWithinTenPoints(t, "active")
	forecast.wantWithinAQuarter(t, "the forecast", a.slack)
	note("Observing", observing.claim)
	note("Active", active.claim)
	note("Forecast", forecast)
	for i, fix := range active.fixes {
		ruled := a.run(t, "active", fix.Rule)
		advice := claim{fix.SavesPerSecond / active.perSecond, ruled.counted - active.counted}
		ruled.wantWithinTenPoints(t, fix.Rule)
		advice.wantWithinAQuarter(t, fix.Rule, a.slack)
		note([]string{"First rule", "Second rule"}[min(i, 1)], advice)
	}
}

// The benchmarks have every workload. This has one that needs no other language.
func TestWhatIsSaidToBeSavedIsWhatRedisCounts(t *testing.T) {
	t.Parallel()
	workload := libraries.Workloads[slices.IndexFunc(libraries.Workloads, func(w libraries.Workload) bool { return w.Name == "envoy-pattern" })]
	rules := 0
	a := newAudit(t, libraries.NewWorkers(t, librariesDir), workload, false)
	a.slack = 0.3 // other tests make commands bunch, more in one run than in the next
	// Advice is about the last second or two, which a stall can make unlike the rest. Every run must pass its checks.
	for try := 0; try < 3 && rules == 0; try++ {
		a.check(t, func(what string, _ claim) {
			if what == "First rule" {
				rules++
			}
		})
	}
	if rules == 0 {
		t.Error("no rule was suggested")
	}
}

func BenchmarkHonestyAtOnce(b *testing.B) { benchmarkHonesty(b, "50 operations at once", true) }

func BenchmarkHonestyInATrickle(b *testing.B) {
	benchmarkHonesty(b, "250 operations a second on 16 connections", false)
}

func benchmarkHonesty(b *testing.B, title string, crowded bool) {
	savings := table(b, title+": savings in %")
	eachLibrary(b, func(b *testing.B, workers *libraries.Workers, workload libraries.Workload) {
		newAudit(b, workers, workload, crowded).check(b, func(what string, c claim) {
			savings.Add(workload.Name, what+", said", math.Round(100*c.said))
			savings.Add(workload.Name, what+", counted", math.Round(100*c.counted))
		})
	})
}
