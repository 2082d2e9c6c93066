package main

import (
	"strings"

	"github.com/grafana/grafana-foundation-sdk/go/units"
)

// of selects a metric from the chosen sidecars, and rate gives that of a counter.
func of(metric string, matchers ...string) string {
	matchers = append([]string{`job=~"$job"`, `instance=~"$instance"`}, matchers...)
	return "heatsink_" + metric + "{" + strings.Join(matchers, ", ") + "}"
}

func rate(counter string, matchers ...string) string {
	return "rate(" + of(counter, matchers...) + "[$__rate_interval])"
}

func sum(expr string) string { return "sum(" + expr + ")" }

func by(aggregate, labels, expr string) string {
	return aggregate + " by (" + labels + ") (" + expr + ")"
}

const (
	perSecond = units.OpsPerSecond
	plain     = units.Short
	aKey      = "key, db, shard"
)

var (
	keyRates   = by("sum", aKey, of("hot_key_requests_per_second"))
	keySent    = by("sum", aKey, of("hot_key_sent_per_second"))
	keySaving  = by("sum", aKey, of("hot_key_saved_per_second")) + " / clamp_min(" + keyRates + ", 1)"
	shardRates = by("sum", "shard", rate("shard_commands_total"))
	offered    = sum(rate("commands_total"))
)

func ofTopKeys(expr string) string { return expr + " and topk(20, " + keyRates + ")" }

// latency is the median over the sidecars, since quantiles can't be added up. An idle
// sidecar's is NaN, which the comparison drops.
func latency(quantile string) string {
	return "quantile by (shard) (0.5, " + of("shard_latency_seconds", `quantile="`+quantile+`"`) + " > 0)"
}

func route(name string) query { return query{name, sum(rate("commands_total", `route="`+name+`"`))} }

var rows = []row{
	{"Is there a hot key, and is it handled?", []panel{
		{figure, 8, "Hottest key", "Its requests a second over all sidecars, and its shard.", perSecond,
			[]query{{"{{key}} on {{shard}}", "topk(1, " + keyRates + ")"}}},
		{figure, 3, "Hot keys", "On the sidecar that has the most.", plain, []query{{"", "max(" + of("hot_keys") + ")"}}},
		{alarm, 4, "Not handled", "Top keys of which most sidecars pass on over half. A sidecar's page says why.", plain,
			[]query{{"", "count(" + by("avg", aKey, of("hot_key_handled")) + " < 0.5) or 0 * count(" + of("hot_keys") + ")"}}},
		{figure, 3, "Saved", "The share of commands that were kept from Redis, less heatsink's own for hot keys.", units.PercentUnit,
			[]query{{"", sum(rate("commands_saved_total")) + " / clamp_min(" + offered + ", 1e-9)"}}},
		{figure, 3, "Observing", "The share of sidecars that only report.", units.PercentUnit, []query{{"", "avg(" + of("observing") + ")"}}},
		{alarm, 3, "Increments lost", "Acknowledged, and known never to reach their key, in the time shown.", plain,
			[]query{{"", "ceil(sum(increase(" + of("lost_increments_total") + "[$__range])))"}}},
	}},
	{"Top keys, summed over the fleet", []panel{
		{list, 16, "Top keys", "Each sidecar reports ten: those that send most, and the hottest.", plain, []query{
			{"Requests/s", "topk(20, " + keyRates + ")"},
			{"Writes/s", ofTopKeys(by("sum", aKey, of("hot_key_requests_per_second", `kind="write"`)))},
			{"Sent/s", ofTopKeys(keySent)},
			{"Saved %", ofTopKeys("100 * " + keySaving)},
			{"Bytes/s", ofTopKeys(by("sum", aKey, of("hot_key_bytes_per_second")))},
			{"Handled by %", ofTopKeys("100 * " + by("avg", aKey, of("hot_key_handled")))},
		}},
		{list, 8, "What is being done", "How many sidecars take each set of actions.", plain, []query{
			{"Sidecars", by("count", "key, db, actions", of("hot_key_handled")+" and on ("+aKey+") topk(20, "+keyRates+")")},
		}},
		{keyGraph, 8, "Requests for the top keys", "", perSecond, []query{{"{{key}}", "topk(10, " + keyRates + ")"}}},
		{keyGraph, 8, "Sent to Redis for them", "heatsink's own commands included.", perSecond, []query{{"{{key}}", "topk(10, " + keySent + ")"}}},
		{keyGraph, 8, "Saving for each key", "", units.PercentUnit, []query{{"{{key}}", keySaving + " and topk(10, " + keyRates + ")"}}},
	}},
	{"Shard imbalance", []panel{
		{graph, 10, "Commands for each shard", "The busiest ten. Only what goes through heatsink is seen.", perSecond,
			[]query{{"{{shard}}", "topk(10, " + shardRates + ")"}}},
		{graph, 7, "Busiest shard ÷ the mean", "1 is even.", plain,
			[]query{{"imbalance", "max(" + shardRates + ") / (avg(" + shardRates + ") > 0)"}}},
		{graph, 7, "Errors", "Commands that failed because a shard was away, overloaded or unfit to serve.", perSecond, []query{
			{"{{shard}}", "topk(5, " + by("sum", "shard", rate("shard_errors_total")) + ")"},
			{"connections lost", sum(rate("connection_failures_total"))},
		}},
	}},
	{"Findings", []panel{
		{graph, 24, "Findings by code", "Warnings and critical ones, on the sidecar that has the most. Its page gives the cause and the fix.", plain,
			[]query{{"{{code}}", by("max", "code", of("findings"))}}},
	}},
	{"Load offered, and load that reached Redis", []panel{
		{graph, 12, "Offered and sent", "What is sent includes heatsink's own commands, and leaves out those that failed.", perSecond,
			[]query{{"offered by clients", offered}, {"sent to Redis", "clamp_min(" + sum(rate("shard_commands_total")) + " - " + sum(rate("shard_errors_total")) + ", 0)"}}},
		{stack, 12, "Commands by route", "", perSecond, []query{{"{{route}}", by("sum", "route", rate("commands_total"))}}},
	}},
	{"Latency", []panel{
		{graph, 12, "p99 and p50", "The slowest five shards, as the median sidecar sees them.", units.Seconds,
			[]query{{"p99 {{shard}}", "topk(5, " + latency("0.99") + ")"}, {"p50 {{shard}}", "topk(5, " + latency("0.5") + ")"}}},
		{graph, 12, "p99 ÷ p50", "A wide gap on one shard means that commands queue there.", plain,
			[]query{{"{{shard}}", "topk(5, " + latency("0.99") + " / " + latency("0.5") + ")"}}},
	}},
	{"Pacing and leases", []panel{
		{graph, 8, "Wait added by pacing", "The longest that hot keys' commands wait, on the sidecar where that is most. On average they wait half as long.", units.Seconds,
			[]query{{"{{shard}}", "topk(5, " + by("max", "shard", of("shard_pacing_seconds")) + ")"}}},
		{keyGraph, 8, "Wait of the top keys", "", units.Seconds, []query{{"{{key}}", "topk(10, " + by("max", "key, db", of("hot_key_pacing_seconds")) + ")"}}},
		{graph, 8, "Leases", "A reader who is granted one goes to the origin. One who waits until the key is refilled doesn't.", perSecond,
			[]query{{"{{result}}", by("sum", "result", rate("leases_total"))}}},
	}},
	{"Caching", []panel{
		{graph, 8, "Hot reads", "", perSecond, []query{route("cached"), route("shared"), {"fetched", sum(rate("cache_fetches_total"))}, {"checks", sum(rate("cache_checks_total"))}}},
		{graph, 8, "Invalidations and evictions", "Steady evictions mean that cache.size is too small.", perSecond,
			[]query{{"invalidations", sum(rate("cache_invalidations_total"))}, {"evictions", sum(rate("cache_evictions_total"))}}},
		{graph, 8, "Cache size", "", units.BytesIEC, []query{{"largest", "max(" + of("cache_bytes") + ")"}, {"mean", "avg(" + of("cache_bytes") + ")"}}},
	}},
	{"Merging and deferring", []panel{
		{graph, 6, "Merged and deferred writes", "Increments, expiries, other writes, transactions and counting scripts on hot keys.", perSecond, []query{route("merged"), route("deferred")}},
		{graph, 6, "Folds", "Of deferred and salted keys.", perSecond,
			[]query{{"tried", sum(rate("folds_total"))}, {"failed", sum(rate("fold_failures_total"))}}},
		{graph, 6, "Pending increments", "Deferred, and not yet in Redis.", plain, []query{{"pending", sum(of("pending_increments"))}}},
		{stack, 6, "Journals", "Sidecars, by the state of their journal.", plain, []query{{"{{state}}", by("sum", "state", of("journal_state"))}}},
	}},
	{"Salting", []panel{
		{graph, 8, "Salted increments", "", perSecond, []query{route("salted")}},
		{keyGraph, 8, "Width of the top keys", "Salted or split; 1 is a plain key.", plain, []query{{"{{key}}", "topk(10, " + by("max", "key, db", of("hot_key_width")) + ")"}}},
		{graph, 8, "Salted keys and parts", "On the sidecar that knows of the most.", plain,
			[]query{{"keys", "max(" + of("salted_keys") + ")"}, {"parts", "max(" + of("salt_parts") + ")"}}},
	}},
	{"Splitting", []panel{
		{graph, 6, "Commands on split keys", "", perSecond, []query{{"run on parts", sum(rate("split_commands_total"))}}},
		{graph, 6, "Split keys and parts", "On the sidecar that knows of the most.", plain,
			[]query{{"keys", "max(" + of("split_keys") + ")"}, {"parts", "max(" + of("split_parts") + ")"}}},
		{graph, 6, "Moves", "Changes of width. One is withdrawn if it fails, or its sidecar goes silent.", plain, []query{
			{"in progress", "max(" + of("split_moves_in_progress") + ")"},
			{"{{result}}", by("sum", "result", "increase("+of("split_moves_total")+"[$__rate_interval])")},
		}},
		{graph, 6, "Members copied", "By moves.", perSecond, []query{{"copied", sum(rate("split_members_copied_total"))}}},
	}},
	{"Fleet, replicas and limits", []panel{
		{graph, 8, "Pooled detection", "On the sidecar that knows of the most; 0 without a fleet name.", plain,
			[]query{{"sidecars", "max(" + of("fleet_sidecars") + ")"}, {"keys hot in sum", "max(" + of("fleet_hot_keys") + ")"}}},
		{graph, 8, "Overrides", "On the sidecar that has the most. heatsink fleet status says why one is refused.", plain,
			[]query{{"{{state}}", by("max", "state", of("fleet_overrides"))}}},
		{graph, 8, "Failed exchanges", "A sidecar whose exchange fails carries on alone.", perSecond,
			[]query{{"failed", sum(rate("fleet_exchange_failures_total"))}}},
		{graph, 8, "Replica reads", "A fallback is a read that the primary answered after all.", perSecond,
			[]query{route("replica"), {"fallbacks", sum(rate("replica_fallbacks_total"))}}},
		{graph, 8, "Replicas", "On the sidecar that has the most. One is skipped if it lags too far or has lost its link.", plain,
			[]query{{"known", "max(" + of("replicas_known") + ")"}, {"skipped", "max(" + of("replicas_known") + " - " + of("replicas_usable") + ")"}}},
		{graph, 8, "Limited commands", "Refused for being past a rule's limit.", perSecond, []query{route("limited")}},
	}},
	{"Sidecars", []panel{
		{stack, 8, "Versions", "", plain, []query{{"{{version}}", by("count", "version", of("build_info"))}}},
		{graph, 8, "Clients", "", plain, []query{{"open", sum(of("clients"))}, {"on the fullest sidecar", "max(" + of("clients") + ")"}}},
		{graph, 8, "Limits hit", "Clients that were refused or closed.", perSecond, []query{{"{{limit}}", by("sum", "limit", rate("clients_dropped_total"))}}},
		{graph, 8, "CPU", "In cores.", plain,
			[]query{{"busiest", "max(" + rate("process_cpu_seconds_total") + ")"}, {"mean", "avg(" + rate("process_cpu_seconds_total") + ")"}}},
		{graph, 8, "Memory", "The most of any sidecar.", units.BytesIEC,
			[]query{{"resident", "max(" + of("process_resident_memory_bytes") + ")"}, {"held by clients", "max(" + of("client_memory_bytes") + ")"}}},
		{graph, 8, "Reloads", "", plain, []query{
			{"{{result}}", by("sum", "result", "increase("+of("config_reloads_total")+"[$__rate_interval])")},
			{"sidecars with a bad file", sum("1 - " + of("config_last_reload_successful"))},
		}},
	}},
}
