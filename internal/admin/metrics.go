package admin

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/heatsink/heatsink/internal/report"
)

// collector builds the metrics from a snapshot at scrape time, so that the data
// path pays for none of them.
type collector struct{ source Source }

// Describe declares nothing, which lets series come and go with the shards.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	emit := func(kind prometheus.ValueType, name, help string, value float64, labels prometheus.Labels) {
		out <- prometheus.MustNewConstMetric(prometheus.NewDesc("heatsink_"+name, help, nil, labels), kind, value)
	}
	counter := func(name, help string, value uint64, labels prometheus.Labels) {
		emit(prometheus.CounterValue, name, help, float64(value), labels)
	}
	gauge := func(name, help string, value int) { emit(prometheus.GaugeValue, name, help, float64(value), nil) }

	stats := c.source.Stats()
	for route := range report.Routes {
		counter("commands_total", "Clients' commands, by the way that they were answered.",
			stats.Commands[route], prometheus.Labels{"route": route.String()})
	}
	gauge("clients", "Open client connections.", stats.Clients)
	counter("clients_dropped_total", "Clients refused or closed at a limit.", stats.ClientsDropped, nil)
	gauge("hot_keys", "Keys that are hot.", stats.HotKeys)

	gauge("cache_entries", "Replies in the cache.", stats.Cache.Entries)
	gauge("cache_bytes", "Memory that the cache counts against cache.size.", stats.Cache.Bytes)
	counter("cache_fetches_total", "Reads of hot keys that went to Redis.", stats.Cache.Fetches, nil)
	counter("cache_invalidations_total", "Hot keys invalidated by Redis, or by a lost tracking connection.", stats.Cache.Invalidations, nil)
	counter("cache_evictions_total", "Replies evicted to stay within cache.size.", stats.Cache.Evictions, nil)

	counter("folds_total", "Tries at adding deferred or salted increments to their key.", stats.Counters.Folds, nil)
	counter("fold_failures_total", "Folds that failed.", stats.Counters.FoldFailures, nil)
	gauge("pending_increments", "Amount that is deferred and not yet in Redis, whatever its sign.", int(stats.Counters.Pending))
	counter("lost_increments_total", "Amount that was acknowledged and is known never to reach its key.", stats.Counters.Lost, nil)
	gauge("salted_keys", "Hot keys that have parts.", stats.Counters.SaltedKeys)

	for _, shard := range stats.Shards {
		labels := prometheus.Labels{"shard": shard.Addr}
		counter("shard_commands_total", "Commands sent to a shard, apart from folds.", shard.Commands, labels)
		counter("shard_connection_failures_total", "Connections to a shard that were lost or couldn't be made.", shard.Failures, labels)
	}
}
