package admin

import (
	"math"
	"slices"
	"sync"
	"time"

	"github.com/heatsink/heatsink/internal/base/release"
	"github.com/heatsink/heatsink/internal/report"
)

const (
	// The counters are read every readEvery. Rates are averaged over the last rateReadings intervals, and latency
	// quantiles cover the last latencyReadings.
	readEvery       = time.Second
	rateReadings    = 2
	latencyReadings = 10
)

// recorder turns counts into rates and histories, so that a page that has just been
// opened can show the last minute.
type recorder struct {
	source Source

	mu       sync.Mutex
	readings []reading // oldest first
	overview report.Overview
}

type reading struct {
	at time.Time
	report.Stats
}

// latest returns the newest overview. It is safe to use without the lock, since read builds a new one each
// time.
func (r *recorder) latest() report.Overview {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.overview
}

func (r *recorder) findings() []report.Finding { return r.source.Findings(r.latest().Shards) }

func (r *recorder) read(at time.Time) {
	now := reading{at, r.source.Stats()}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.readings = slices.Delete(append(r.readings, now), 0, max(len(r.readings)-latencyReadings-1, 0))
	r.overview = report.Overview{
		Version: release.Version(), Mode: now.Mode(), Draining: !now.Ready, Clients: now.Clients, HotKeys: now.HotKeys,
		Pending: now.Counters.Pending, Lost: now.Counters.Lost, Journal: now.Journal,
		Load: r.load(), Shards: r.shards(now.Shards, at), Replicas: now.Replicas, Fleet: now.Fleet,
		Trouble: dated(r.last(rateReadings).authTrouble(), r.overview.Trouble, at), ActiveRules: now.ActiveRules,
	}
}

// checked is latest, for someone who is watching. It first asks after the shards that have been quiet.
func (r *recorder) checked() report.Overview {
	r.source.PingQuiet()
	shards := r.source.Stats().Shards
	r.mu.Lock()
	defer r.mu.Unlock()
	r.overview.Shards = r.shards(shards, time.Now())
	return r.overview
}

// span is the time between two readings.
type span struct{ from, to *reading }

// last returns the span that covers the latest gaps intervals between readings, or all of them if there
// are fewer.
func (r *recorder) last(gaps int) span {
	newest := len(r.readings) - 1
	return span{&r.readings[max(newest-gaps, 0)], &r.readings[newest]}
}

func (s span) rate(from, to uint64) float64 {
	if from == to {
		return 0
	}
	return math.Round(10*float64(to-from)/s.to.at.Sub(s.from.at).Seconds()) / 10
}

// earlier returns a shard as it was at the start of the span. One that has joined since
// then, or left and come back, had no counts.
func (s span) earlier(shard *report.Shard) *report.Shard {
	for i := range s.from.Shards {
		if was := &s.from.Shards[i]; was.Addr == shard.Addr && was.Generation == shard.Generation {
			return was
		}
	}
	return &report.Shard{}
}

func (s span) offered() float64 { return s.rate(s.from.Offered(), s.to.Offered()) }

func (s span) sent() float64 {
	var commands uint64
	for i := range s.to.Shards {
		is := &s.to.Shards[i]
		was := s.earlier(is)
		commands += is.Commands - was.Commands - min(is.Errors-was.Errors, is.Commands-was.Commands)
	}
	return s.rate(0, commands)
}

func (r *recorder) load() report.Load {
	s := r.last(rateReadings)
	before := r.overview.Load
	load := report.Load{
		OfferedPerSecond: s.offered(), SentPerSecond: s.sent(),
		SavedPerSecond: s.rate(s.from.Saved, s.to.Saved), SavedTotal: s.to.Saved, Routes: map[string]float64{},
		WouldSavePerSecond: s.rate(s.from.WouldSave, s.to.WouldSave),
		OfferedHistory:     extend(before.OfferedHistory, r.last(1).offered()), SentHistory: extend(before.SentHistory, r.last(1).sent()),
	}
	for route := range report.Routes {
		load.Routes[route.String()] = s.rate(s.from.Commands[route], s.to.Commands[route])
	}
	return load
}

func extend(history []float64, rate float64) []float64 {
	return slices.Concat(history[max(len(history)+1-report.HistoryLength, 0):], []float64{rate})
}

// shards takes its rates from the readings, and the rest from news, which may be later.
func (r *recorder) shards(news []report.Shard, at time.Time) []report.ShardLoad {
	rates := r.last(rateReadings)
	latencies := r.last(latencyReadings)
	loads := make([]report.ShardLoad, len(rates.to.Shards))
	total := 0.0
	for i := range loads {
		shard := &rates.to.Shards[i]
		was := rates.earlier(shard)
		now := shard
		if j := slices.IndexFunc(news, func(s report.Shard) bool { return s.Addr == shard.Addr }); j >= 0 {
			now = &news[j]
		}
		var before *report.Trouble
		if j := slices.IndexFunc(r.overview.Shards, func(s report.ShardLoad) bool { return s.Shard == shard.Addr }); j >= 0 {
			before = r.overview.Shards[j].Trouble
		}
		window := shard.Latency.Since(latencies.earlier(shard).Latency)
		quantile := func(q float64) *float64 {
			if d, ok := window.Quantile(q); ok {
				return new(d.Seconds())
			}
			return nil
		}
		loads[i] = report.ShardLoad{
			Shard: shard.Addr, Reachable: now.Reachable, P50Seconds: quantile(0.5), P99Seconds: quantile(0.99),
			CommandsPerSecond: rates.rate(was.Commands, shard.Commands), ErrorsPerSecond: rates.rate(was.Errors, shard.Errors),
			PacingSeconds: shard.Pacing.Seconds(), Trouble: dated(troubleOf(was, shard, now), before, at),
		}
		total += loads[i].CommandsPerSecond
	}
	for i := range loads {
		if total > 0 {
			loads[i].Share = math.Round(1e4*loads[i].CommandsPerSecond/total) / 1e4
		}
	}
	return loads
}
