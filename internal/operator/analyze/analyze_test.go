package analyze

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/internal/report"
)

// builtIn is the SHA1 of the fixed window of Python's limits, which adds its second argument.
const builtIn = "628bd136a573a06b346879695681af12ccef300f"

// traffic is a capture in which each round of commands takes a step of time. A command is
// its client, then its words; a # in it is the round's number.
func traffic(rounds int, step time.Duration, commands ...string) string {
	var text strings.Builder
	for i := range rounds {
		at := time.Unix(1_700_000_000, 0).Add(time.Duration(i) * step)
		for _, c := range commands {
			words := strings.Fields(strings.ReplaceAll(c, "#", fmt.Sprint(i)))
			fmt.Fprintf(&text, "%d.%06d [0 %s] \"%s\"\n", at.Unix(), at.Nanosecond()/1000, words[0], strings.Join(words[1:], `" "`))
		}
	}
	return text.String()
}

func read(t *testing.T, text string, shards int, own ...config.CountingScript) *Report {
	t.Helper()
	r, err := Read(strings.NewReader(text), Options{Shards: shards, Scripts: own})
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func finding(t *testing.T, r *Report, code string) report.Finding {
	t.Helper()
	i := slices.IndexFunc(r.Findings, func(f report.Finding) bool { return f.Code == code })
	if i < 0 {
		t.Fatalf("no %s in\n%s", code, r.Text())
	}
	return r.Findings[i]
}

func TestOnlyWhatASidecarCouldSaveIsAbsorbed(t *testing.T) {
	const rounds, ms = 1000, time.Millisecond
	for name, c := range map[string]struct {
		step                      time.Duration
		commands                  []string
		reads, increments, others int // in each round, once the key is hot
	}{
		"hot reads":         {ms, []string{"a:1 GET k", "a:1 MGET k cold#", "a:1 HGET h f"}, 3, 0, 0},
		"cold reads":        {100 * ms, []string{"a:1 GET k"}, 0, 0, 0},
		"different reads":   {ms, []string{"a:1 HGET h f#"}, 0, 0, 0},
		"writes between":    {ms, []string{"a:1 GET k", "a:1 GET k", "a:1 SET k v"}, 1, 0, 1},
		"a script's write":  {ms, []string{"a:1 GET k", "lua DEL k"}, 0, 0, 0},
		"flushes":           {ms, []string{"a:1 GET k", "a:1 FLUSHALL"}, 0, 0, 0},
		"increments":        {ms, []string{"a:1 INCR n", "a:1 INCR cold#", "a:1 INCRBYFLOAT f 1"}, 0, 1, 0},
		"other writes":      {ms, []string{"a:1 EXPIRE n 60", "a:1 TTL n", "a:1 LPUSH l #", "a:1 XADD s * f v", "a:1 SET cold# v"}, 0, 0, 3},
		"repeats":           {ms, []string{"a:1 HSET same f v", "a:1 HSET changing f #"}, 0, 0, 1},
		"scripts":           {ms, []string{"a:1 EVAL s 1 n", "lua INCR n", "a:1 GET k", "lua GET k"}, 1, 0, 0},
		"counting scripts":  {ms, []string{"a:1 EVALSHA " + builtIn + " 1 n 60 1", "lua INCRBY n 1", "a:1 EVALSHA " + builtIn + " 1 cold# 60 1", "lua INCRBY cold# 1"}, 0, 1, 1},
		"transactions":      {ms, []string{"a:1 MULTI", "a:2 GET k", "a:1 GET k", "a:1 INCR n", "a:1 EXEC", "a:1 GET k"}, 2, 1, 1},
		"a cold key in one": {ms, []string{"a:1 MULTI", "a:1 INCR n", "a:1 INCR cold#", "a:1 EXEC"}, 0, 0, 0},
		"no key in one":     {ms, []string{"a:1 MULTI", "a:1 INCR n", "a:1 PING", "a:1 EXEC"}, 0, 0, 0},
		"a watched one":     {ms, []string{"a:1 WATCH n", "a:1 MULTI", "a:1 INCR n", "a:1 EXEC"}, 0, 0, 0},
	} {
		got := read(t, traffic(rounds, c.step, c.commands...), 1).Absorbed
		near := func(n, each int) bool { return n <= each*rounds && n >= each*rounds*9/10 }
		if !near(got.Reads, c.reads) || !near(got.Increments, c.increments) || !near(got.Others, c.others) {
			t.Errorf("%s: %+v", name, got)
		}
	}
}

func TestAKnownCountingScriptIsAdvisedDeferring(t *testing.T) {
	listed, unknown := strings.Repeat("a", 40), strings.Repeat("b", 40)
	for sha, want := range map[string]string{builtIn: "increments: deferred", listed: "increments: deferred", unknown: "scripts.counters"} {
		text := traffic(1000, time.Millisecond, "a:1 EVALSHA "+sha+" 1 n 60 1", "lua GET n", "lua INCRBY n 1")
		fix := finding(t, read(t, text, 1, config.CountingScript{SHA: listed}), "hot_key").Fix
		if !strings.Contains(fix.Advice+fix.Rule, want) {
			t.Errorf("%s: %+v", sha, fix)
		}
	}
}

func TestRepliesAgeAndKeysCool(t *testing.T) {
	burst, later := traffic(200, time.Millisecond, "a:1 GET k"), traffic(3, 0, "a:1 GET k")
	before := read(t, burst, 1).Absorbed.Reads
	for when, want := range map[string]int{"1700000000": 3, "1700000003": 2, "1900000000": 0} {
		if got := read(t, burst+strings.ReplaceAll(later, "1700000000", when), 1).Absorbed.Reads - before; got != want {
			t.Errorf("at %s, %d of 3 reads were absorbed, want %d", when, got, want)
		}
	}
}

func TestJoinedCapturesFollowOneAnother(t *testing.T) {
	one := traffic(3, time.Second, "a:1 GET k")
	if got := read(t, one+one, 1).Capture; got.Seconds != 4 || got.Rewinds != 1 {
		t.Errorf("%+v", got)
	}
}

func TestTheEngineIsToldOfSizesWritesAndHosts(t *testing.T) {
	big := traffic(1, 0, "a:1 SET big "+strings.Repeat("v", 500_000)) + traffic(300, 10*time.Millisecond, "a:1 GET big")
	finding(t, read(t, big, 1), "big_value")

	var herds strings.Builder
	for _, second := range []string{"1700000000", "1700000001", "1700000002"} {
		herd := traffic(200, 0, "a:1 GET page") + traffic(20, 0, "a:1 SET page v")
		herds.WriteString(strings.ReplaceAll(herd, "1700000000", second))
	}
	finding(t, read(t, herds.String(), 1), "stampede")

	saving := func(other string) float64 {
		return finding(t, read(t, traffic(1000, time.Millisecond, "a:1 INCR n", other+" INCR n"), 1), "hot_key").Fix.SavesPerSecond
	}
	if one, two := saving("a:#"), saving("b:1"); one <= two {
		t.Errorf("one host saves %v, and two %v", one, two)
	}
}

func TestAListOfKeysHasNoTimeForANameToMatch(t *testing.T) {
	r := read(t, strings.Repeat("item:1\n", 2000), 1)
	if finding(t, r, "hot_key"); len(r.Findings) != 1 || !strings.Contains(r.Text(), "assumed 10,000 a second") {
		t.Error(r.Text())
	}
}

func TestTheTextHasEveryPartOfAFinding(t *testing.T) {
	r := read(t, traffic(1001, time.Millisecond, "a:1 GET k", "a:1 NO.SUCH secret")+"secret\n", 2)
	r.Findings = []report.Finding{{
		Code: "dense_cell", Severity: report.Warning, Subject: "geo:*", Summary: "100% uneven.", Evidence: map[string]float64{"cells": 12},
		Blame: []report.Culprit{{Name: "xn76u", Share: 0.25, Place: &report.Place{Latitude: 35.6, Longitude: 139.7}}},
		Fix:   report.Fix{Advice: "Split it.", Rule: "rules:\n  - match: x\n", SavesPerSecond: 1234567, Price: "Slower."},
	}}
	text := r.Text()
	for _, want := range []string{
		"Read 2,002 commands over 1 s", "1 line couldn't be read; the first is line 2003", "Left out: 1,001 commands",
		"1,001  100.0%    0.0%  k\n", "slots 0-8191       " + strings.Repeat("█", barWidth) + "  100.0%", "slots 8192-16383    ",
		"WARNING  dense_cell  geo:*", "100% uneven.", "cells=12", "25.0%  xn76u at latitude 35.600, longitude 139.700",
		"Split it.", "1,234,567", "Slower.", "\nrules:\n  - match: x\n",
	} {
		if !strings.Contains(text, want) || strings.Contains(text, "secret") {
			t.Fatalf("want %q, and no secret, in\n%s", want, text)
		}
	}
}

func TestMoreLinesAllocateNothingMore(t *testing.T) {
	allocations := func(rounds int) float64 {
		text := traffic(rounds, time.Microsecond, "10.0.0.1:# PING", "10.0.0.1:# PUBLISH c \\x00#")
		return testing.AllocsPerRun(1, func() { read(t, text, 1) })
	}
	if few, many := allocations(10), allocations(5000); many > few+100 {
		t.Errorf("%v allocations, then %v", few, many)
	}
}

func TestACaptureWithNoWholeLineIsRefused(t *testing.T) {
	if _, err := Read(io.LimitReader(strings.NewReader(traffic(1, 0, "a:1 GET key")), 36), Options{Shards: 1}); err == nil {
		t.Error("it was accepted")
	}
}

func TestTheReplaySaysWhatPacingWouldSave(t *testing.T) {
	var lines strings.Builder
	for i := range 2500 { // 250 a second, so that none meet
		fmt.Fprintf(&lines, "%.6f [0 10.0.0.1:%d] \"INCR\" \"k\"\n", 1e9+0.004*float64(i), 1000+i%16)
	}
	r, err := Read(strings.NewReader(lines.String()), Options{Shards: 1})
	if err != nil {
		t.Fatal(err)
	}
	if r.Saved.ByDefault != 0 || r.Saved.Paced < 1900 || r.Saved.Paced > 2000 || !strings.Contains(r.Findings[0].Fix.Rule, "pace: 20ms") {
		t.Errorf("got %+v and %+v", r.Saved, r.Findings)
	}
}

func TestReadsInATransactionGetNoRuleToCache(t *testing.T) {
	var lines strings.Builder
	for i := range 3000 {
		fmt.Fprintf(&lines, "%.6f [0 10.0.0.1:1] %s\n", 1e9+0.001*float64(i), []string{`"MULTI"`, `"GET" "k"`, `"EXEC"`}[i%3])
	}
	r, err := Read(strings.NewReader(lines.String()), Options{Shards: 1})
	if err != nil || len(r.Findings) != 1 || r.Findings[0].Fix.Rule != "" {
		t.Errorf("got %v and %+v", err, r)
	}
}
