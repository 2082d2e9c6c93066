package admin

import (
	"math"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/heatsink/heatsink/internal/base/release"
	"github.com/heatsink/heatsink/internal/report"
)

type labels = prometheus.Labels

// scrape is the channel that receives the metrics of one Prometheus scrape.
type scrape chan<- prometheus.Metric

func describe(name, help string, l labels) *prometheus.Desc {
	return prometheus.NewDesc("heatsink_"+name, help, nil, l)
}

func (s scrape) counter(name, help string, value uint64, l labels) {
	s <- prometheus.MustNewConstMetric(describe(name, help, l), prometheus.CounterValue, float64(value))
}

func (s scrape) gauge(name, help string, value float64, l labels) {
	s <- prometheus.MustNewConstMetric(describe(name, help, l), prometheus.GaugeValue, value)
}

// shardLabel makes an address valid UTF-8. A Unix socket's path can hold any bytes, and an invalid label
// fails the scrape.
func shardLabel(addr string) string { return strings.ToValidUTF8(addr, "\uFFFD") }

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}

// collector builds the metrics from a snapshot at scrape time, so that the data
// path pays for none of them.
type collector struct{ recorder *recorder }

// Describe sends nothing, which makes this an unchecked collector: its series may come and go, as shards
// do.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	s := scrape(out)
	stats := c.recorder.source.Stats()
	s.process(&stats)
	s.traffic(&stats)
	s.cache(stats.Cache)
	s.counters(&stats)
	s.splits(stats.Splits)
	s.leases(stats.Leases)
	s.fleet(stats.Fleet)
	s.replicas(stats.Replicas)
	s.shards(stats.Shards, c.recorder.latest().Shards)
	s.findings(c.recorder.findings())
}

func (s scrape) process(stats *report.Stats) {
	s.gauge("build_info", "Always 1; the label has the version.", 1, labels{"version": release.Version()})
	s.gauge("observing", "1 if the mode is observe.", oneIf(stats.Observing), nil)
	const reloads = "Tries at reloading the configuration."
	s.counter("config_reloads_total", reloads, stats.Reloads.Succeeded, labels{"result": "succeeded"})
	s.counter("config_reloads_total", reloads, stats.Reloads.Failed, labels{"result": "failed"})
	s.gauge("config_last_reload_successful", "0 if the file is bad, and an older configuration is in force.", oneIf(!stats.Reloads.LastFailed), nil)
}

func (s scrape) traffic(stats *report.Stats) {
	for route := range report.Routes {
		s.counter("commands_total", "Clients' commands, by the way that they were answered.", stats.Commands[route], labels{"route": route.String()})
	}
	s.counter("commands_saved_total", "Clients' commands on hot keys, less all that was sent to Redis for those keys.", stats.Saved, nil)
	s.counter("commands_would_save_total", "Commands that active mode would have saved, for keys under observe.", stats.WouldSave, nil)
	s.gauge("clients", "Open client connections.", float64(stats.Clients), nil)
	s.gauge("client_memory_bytes", "Memory that counts against limits.client_memory.", float64(stats.ClientMemory), nil)
	for limit := range report.Limits {
		s.counter("clients_dropped_total", "Clients refused or closed at a limit.", stats.Dropped[limit], labels{"limit": limit.String()})
	}
	s.gauge("hot_keys", "Keys that are hot.", float64(stats.HotKeys), nil)
	s.counter("connection_failures_total", "Connections to Redis that were lost or couldn't be made.", stats.ConnectionFailures, nil)
}

func (s scrape) cache(cache report.Cache) {
	s.gauge("cache_entries", "Replies in the cache.", float64(cache.Entries), nil)
	s.gauge("cache_bytes", "Memory that the cache counts against cache.size.", float64(cache.Bytes), nil)
	s.counter("cache_fetches_total", "Reads of hot keys that went to Redis.", cache.Fetches, nil)
	s.counter("cache_checks_total", "Commands that confirmed cached replies for exact reads.", cache.Checks, nil)
	s.counter("cache_invalidations_total", "Hot keys invalidated by Redis, or by a lost tracking connection.", cache.Invalidations, nil)
	s.counter("cache_evictions_total", "Replies evicted to stay within cache.size.", cache.Evictions, nil)
}

func (s scrape) counters(stats *report.Stats) {
	c := stats.Counters
	s.counter("folds_total", "Tries at adding deferred or salted increments to their key.", c.Folds, nil)
	s.counter("fold_failures_total", "Folds that failed.", c.FoldFailures, nil)
	s.gauge("pending_increments", "Amount that is deferred and not yet in Redis, whatever its sign.", float64(c.Pending), nil)
	s.counter("lost_increments_total", "Amount that was acknowledged and is known never to reach its key.", c.Lost, nil)
	s.gauge("salted_keys", "Hot keys that have parts.", float64(c.SaltedKeys), nil)
	s.gauge("salt_parts", "Parts of all those keys together.", float64(c.Parts), nil)
	for _, state := range []report.Journal{report.JournalOff, report.JournalOK, report.JournalFailing} {
		s.gauge("journal_state", "1 for the state that the journal is in.", oneIf(stats.Journal == state), labels{"state": string(state)})
	}
}

func (s scrape) splits(splits report.Splits) {
	s.gauge("split_keys", "Split collections that this sidecar uses.", float64(splits.Keys), nil)
	s.gauge("split_parts", "Parts of all those collections together.", float64(splits.Parts), nil)
	s.gauge("split_moves_in_progress", "Split collections that are changing width, whichever sidecar moves them.", float64(splits.Moving), nil)
	s.counter("split_commands_total", "Clients' commands that were run on a split collection's parts.", splits.Commands, nil)
	const moves = "Changes of width that this sidecar has finished or withdrawn."
	s.counter("split_moves_total", moves, splits.Moves, labels{"result": "finished"})
	s.counter("split_moves_total", moves, splits.Withdrawn, labels{"result": "withdrawn"})
	s.counter("split_members_copied_total", "Members that this sidecar's moves have copied.", splits.Copied, nil)
}

func (s scrape) leases(leases report.Leases) {
	const help = "Misses under a lease rule, by what came of them."
	s.counter("leases_total", help, leases.Granted, labels{"result": "granted"})
	s.counter("leases_total", help, leases.Refilled, labels{"result": "refilled"})
	s.counter("leases_total", help, leases.Failures, labels{"result": "failed"})
}

// fleet exports zeros if the sidecar is in no fleet, so that no panel or alert has to allow for missing
// series.
func (s scrape) fleet(fleet *report.Fleet) {
	if fleet == nil {
		fleet = &report.Fleet{}
	}
	var refused float64
	for _, override := range fleet.Overrides {
		refused += oneIf(override.Refused != "")
	}
	s.gauge("fleet_sidecars", "Sidecars in this one's fleet, or 0 if it has none.", float64(fleet.Sidecars), nil)
	s.gauge("fleet_hot_keys", "Keys that are hot in sum over the fleet.", float64(len(fleet.HotKeys)), nil)
	const overrides = "Rules from heatsink fleet set, by whether this sidecar honours them."
	s.gauge("fleet_overrides", overrides, float64(len(fleet.Overrides))-refused, labels{"state": "in_force"})
	s.gauge("fleet_overrides", overrides, refused, labels{"state": "refused"})
	s.counter("fleet_exchange_failures_total", "Exchanges with the fleet that failed.", fleet.Failures, nil)
}

func (s scrape) replicas(replicas report.Replicas) {
	s.gauge("replicas_known", "Replicas of the shards from which a rule has lately wanted to read.", float64(replicas.Known), nil)
	s.gauge("replicas_usable", "Those that are fit to be read.", float64(replicas.Usable), nil)
	s.counter("replica_fallbacks_total", "Reads that a replica failed or was late with, and the primary answered.", replicas.Fallbacks, nil)
}

// findings counts only warnings and critical findings. Those that heatsink already handles are left out,
// so a value above 0 means that a person has something to do.
func (s scrape) findings(findings []report.Finding) {
	open := map[string]float64{}
	for _, f := range findings {
		open[f.Code] += oneIf(f.Severity != report.Info)
	}
	for _, code := range report.Codes {
		s.gauge("findings", "Current findings that are warnings or critical.", open[code], labels{"code": code})
	}
}

// shards gives latency as a summary, since a histogram for each shard and sidecar
// would be most of a fleet's series.
func (s scrape) shards(shards []report.Shard, recent []report.ShardLoad) {
	quantiles := map[string]map[float64]float64{}
	for _, load := range recent {
		if load.P50Seconds != nil {
			quantiles[load.Shard] = map[float64]float64{0.5: *load.P50Seconds, 0.99: *load.P99Seconds}
		}
	}
	for i := range shards {
		shard := &shards[i]
		l := labels{"shard": shardLabel(shard.Addr)}
		s.counter("shard_commands_total", "Commands for a shard, heatsink's own included.", shard.Commands, l)
		s.counter("shard_errors_total", "Those that failed because the shard was away, overloaded or unfit to serve.", shard.Errors, l)
		s.gauge("shard_pacing_seconds", "The longest that hot keys' commands now wait to share a round trip.", shard.Pacing.Seconds(), l)
		if quantiles[shard.Addr] == nil {
			quantiles[shard.Addr] = map[float64]float64{0.5: math.NaN(), 0.99: math.NaN()}
		}
		s <- prometheus.MustNewConstSummary(describe("shard_latency_seconds", "From queueing a command to its reply; quantiles of the last ten seconds.", l),
			shard.Latency.Count, shard.Latency.Seconds, quantiles[shard.Addr])
	}
}
