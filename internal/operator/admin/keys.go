package admin

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/heatsink/heatsink/internal/report"
)

const (
	// At most exportedKeys keys have Prometheus series.
	exportedKeys = 10
	// incumbentBonus is how much hotter a key must be to take an exported one's place. Without
	// it, many keys of like heat would start new series at each scrape.
	incumbentBonus = 1.5
)

type keyID struct {
	db  int
	key string
}

func idOf(key report.HotKey) keyID { return keyID{key.DB, key.Key} }

// keyCollector exports metrics for the hottest keys. A key's series disappear when it is no longer among
// them.
type keyCollector struct {
	source Source

	mu       sync.Mutex
	exported []keyID
}

func (*keyCollector) Describe(chan<- *prometheus.Desc) {}

func (c *keyCollector) Collect(out chan<- prometheus.Metric) {
	for _, key := range c.pick() {
		gauge := func(name, help string, value float64, more labels) {
			more["key"] = key.Key
			more["db"] = strconv.Itoa(key.DB)
			more["shard"] = shardLabel(key.Shard)
			scrape(out).gauge("hot_key_"+name, help, value, more)
		}
		const requests = "Requests a second for one of the ten top keys."
		gauge("requests_per_second", requests, key.ReadsPerSecond, labels{"kind": "read"})
		gauge("requests_per_second", requests, key.WritesPerSecond, labels{"kind": "write"})
		gauge("sent_per_second", "What reaches the primaries for it, heatsink's own commands included.", key.SentPerSecond, labels{})
		gauge("saved_per_second", "Its requests a second, less what is sent, refused or read from replicas.", key.SavedPerSecond, labels{})
		gauge("bytes_per_second", "Its requests' and replies' bytes a second.", key.BytesPerSecond, labels{})
		gauge("handled", "1 if at most half of its load reaches any one shard.", oneIf(key.Handled),
			labels{"actions": cmp.Or(strings.Join(key.Actions, ","), "none")})
		gauge("pacing_seconds", "The longest that its commands now wait to share a round trip.", key.PacingSeconds, labels{})
		gauge("width", "Its parts, or 1 if it has none.", float64(key.Width), labels{})
	}
}

// pick takes half of the keys by what reaches their shard, so that the alert sees them, and the rest by what they are offered.
func (c *keyCollector) pick() (picked []report.HotKey) {
	keys := report.OnlyHot(c.source.HotKeys(report.KeyQuery{Limit: report.MaxKeys}))
	c.mu.Lock()
	defer c.mu.Unlock()
	for i, key := range keys {
		if slices.Contains(c.exported, idOf(key.HotKey)) {
			keys[i].Heat *= incumbentBonus
			keys[i].Reaching *= incumbentBonus
		}
	}
	c.exported = c.exported[:0]
	take := func(upTo int, load func(report.TrackedKey) float64) {
		slices.SortStableFunc(keys, func(a, b report.TrackedKey) int { return cmp.Compare(load(b), load(a)) })
		for _, key := range keys {
			// Keys are escaped and masked for display, so two can have the same label. Export only the first, since a
			// duplicate series fails the whole scrape.
			if len(picked) < upTo && load(key) > 0 && !slices.Contains(c.exported, idOf(key.HotKey)) {
				picked = append(picked, key.HotKey)
				c.exported = append(c.exported, idOf(key.HotKey))
			}
		}
	}
	take(exportedKeys/2, func(key report.TrackedKey) float64 { return key.Reaching * oneIf(!key.Handled) })
	take(exportedKeys, func(key report.TrackedKey) float64 { return 1 + key.Heat })
	return picked
}
