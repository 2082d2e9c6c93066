package config

import (
	"slices"
	"strings"
	"testing"
	"time"
)

func withRules(t *testing.T, rules string) *Config {
	t.Helper()
	c, err := Parse("test", []byte("rules: "+rules), Flags{Journal: "none"})
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestExplainAndTheProxyAgreeOnReplicas(t *testing.T) {
	c := withRules(t, `[{match: a1, increments: direct}, {match: "a*", salt: auto}, {match: exact, reads: shared},
		{match: watched, mode: observe}, {match: "*", read_from: replicas, max_stale: 1s}]`)
	for key, want := range map[string]time.Duration{"a1": time.Second, "a2": 0, "exact": 0, "watched": 0, "b": time.Second} {
		if got := c.Replicated()([]byte(key)); got != want {
			t.Errorf("%s may be %v stale on a replica, want %v", key, got, want)
		}
		explained := c.Explain(key)
		if strings.Contains(explained, "read_from:  replicas") != (want > 0) || strings.Contains(explained, "says replicas, but") != (want == 0) {
			t.Errorf("%s is explained as\n%s", key, explained)
		}
	}
}

func TestMatchingAllocatesNothing(t *testing.T) {
	c := withRules(t, `[{match: "a*", salt: auto, pin: true}, {match: "*", read_from: replicas, max_stale: 1s, limit: {rate: 5}}]`)
	key := []byte("a1")
	pinned := c.Pinned()
	allocations := testing.AllocsPerRun(100, func() {
		c.PolicyFor(key)
		pinned(key)
	})
	if allocations != 0 {
		t.Errorf("%v allocations", allocations)
	}
}

func TestEachFieldOfARuleReachesThePolicy(t *testing.T) {
	c := withRules(t, `[{match: "*", mode: active, threshold: 7, pin: true, reads: direct, max_stale: 1s, increments: direct, split: 3,
		read_from: replicas, limit: {rate: 5, per: sidecar}, redact: true, salt: off, writes: direct, scripts: shared, pace: 5ms, lease: 2s, acks: off}]`)
	want := c.rules[0].policy
	want.IncrementsChosen = true
	want.WritesChosen = true
	d := c.decide([]byte("k"))
	if d.Policy != want || slices.Contains(d.by[:], nil) || len(fieldNames) != int(fieldCount) {
		t.Errorf("got %+v, want %+v", d, want)
	}
}

func TestWritesDecidesForIncrementsUnlessARuleDoes(t *testing.T) {
	c := withRules(t, `[{match: "off*", writes: direct}, {match: "on*", writes: merged}, {match: "*-merged", increments: merged},
		{match: "*-deferred", increments: deferred}, {match: "*-direct", increments: direct}, {match: "*-salted", salt: 2}]`)
	for key, want := range map[string]struct {
		increments   Increments
		by           string // the glob of the rule that decides for increments
		writesDirect bool
	}{
		"plain":        {IncrementsMerged, "", false},
		"off":          {IncrementsDirect, "off*", true},
		"on":           {IncrementsMerged, "on*", false},
		"off-merged":   {IncrementsMerged, "*-merged", true},
		"off-deferred": {IncrementsDeferred, "*-deferred", true},
		"off-salted":   {IncrementsMerged, "", true},
		"on-direct":    {IncrementsDirect, "*-direct", false},
		"just-direct":  {IncrementsDirect, "*-direct", false},
	} {
		d := c.decide([]byte(key))
		by := ""
		if r := d.by[fieldIncrements]; r != nil {
			by = r.match
		}
		if d.Increments != want.increments || by != want.by || d.WritesDirect != want.writesDirect {
			t.Errorf("%s is explained as\n%s", key, c.Explain(key))
		}
		// Only what a rule chooses is merged while someone listens for keyspace events.
		if d.IncrementsChosen != (key != "plain") || d.WritesChosen != strings.HasPrefix(key, "o") {
			t.Errorf("%s: got %+v", key, d.Policy)
		}
	}
}

func TestWritesAndScriptsAreExplainedPrintedAndSteered(t *testing.T) {
	c := withRules(t, `[{match: "a*", writes: direct, scripts: shared}, {match: "*", scripts: direct}]`)
	steered, err := c.Overridden("a1", []string{"writes=merged", "scripts=known"})
	if err != nil {
		t.Fatal(err)
	}
	printed := parse(t, steered.String(), Flags{})
	for key, want := range map[string][]string{
		"a1": {`writes:     merged    rule "a1"`, `scripts:    known     rule "a1"`},
		"a2": {`writes:     direct    rule "a*"`, `scripts:    shared    rule "a*"`},
		"b":  {`writes:     merged    no rule`, `scripts:    direct    rule "*"`},
	} {
		for _, c := range []*Config{steered, printed} {
			if got := c.Explain(key); !strings.Contains(got, want[0]) || !strings.Contains(got, want[1]) {
				t.Errorf("want %q in\n%s", want, got)
			}
		}
	}
}

func TestPacingAndLeasesAreReadPrintedAndSteered(t *testing.T) {
	c := parse(t, "pacing: {shard_cpu: 7.5 %}\nrules: [{match: 'a*', pace: false, lease: off}, {match: '*', pace: 5ms, lease: 2s}]", Flags{})
	c = parse(t, c.String(), Flags{})
	steered, err := c.Overridden("ab", []string{"pace=auto", "lease=1s"})
	if err != nil || c.Pacing.ShardCPU != 7.5 {
		t.Fatal(err, c.Pacing)
	}
	for key, want := range map[string][2]time.Duration{"a": {PaceOff, 0}, "ab": {PaceAuto, time.Second}, "b": {5 * time.Millisecond, 2 * time.Second}} {
		if got := [2]time.Duration{steered.PolicyFor([]byte(key)).Pace, steered.Leased()([]byte(key))}; got != want {
			t.Errorf("%s: got %v, want %v", key, got, want)
		}
	}
}

func TestAcksKeepsAKeysWritesWhole(t *testing.T) {
	parse := func(rules string) (*Config, error) {
		return Parse("f", []byte("rules: ["+rules+"]"), Flags{Journal: "none"})
	}
	for _, rules := range []string{
		"{match: a, acks: 1, salt: 2}", "{match: 'a:*', acks: all}, {match: 'a:n', increments: deferred}", "{match: '*', split: auto}, {match: a, acks: 2}",
	} {
		if _, err := parse(rules); err == nil || !strings.Contains(err.Error(), "while it has acks") {
			t.Errorf("%s: got %v", rules, err)
		}
	}
	c, err := parse("{match: 'a:n', increments: deferred, acks: off}, {match: '*:s', split: 2}, {match: 'a:*', acks: 1}")
	if err != nil {
		t.Fatal(err)
	}
	if acked := c.Acked(); acked([]byte("a:n")) != 0 || acked([]byte("a:s")) != 1 || c.Splittable()([]byte("a:s")) || !c.Splittable()([]byte("b:s")) {
		t.Error(c.Explain("a:s"))
	}
}
