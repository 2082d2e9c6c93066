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
	// At most exportedKeys keys have Prometheus series. They are picked from the candidateKeys hottest.
	exportedKeys, candidateKeys = 10, 100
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
		const requests = "Requests a second for one of the ten hottest keys."
		gauge("requests_per_second", requests, key.ReadsPerSecond, labels{"kind": "read"})
		gauge("requests_per_second", requests, key.WritesPerSecond, labels{"kind": "write"})
		gauge("bytes_per_second", "Its requests' and replies' bytes a second.", key.BytesPerSecond, labels{})
		gauge("handled", "1 if an action covers its reads or its writes, whichever are more.", oneIf(key.Handled),
			labels{"actions": cmp.Or(strings.Join(key.Actions, ","), "none")})
		gauge("pacing_seconds", "The longest that its commands now wait to share a round trip.", key.PacingSeconds, labels{})
		gauge("width", "Its parts, or 1 if it has none.", float64(key.Width), labels{})
	}
}

func (c *keyCollector) pick() (picked []report.HotKey) {
	keys := c.source.HotKeys(candidateKeys)
	c.mu.Lock()
	defer c.mu.Unlock()
	for i, key := range keys {
		if slices.Contains(c.exported, idOf(key)) {
			keys[i].Heat *= incumbentBonus
		}
	}
	slices.SortStableFunc(keys, func(a, b report.HotKey) int { return cmp.Compare(b.Heat, a.Heat) })
	c.exported = c.exported[:0]
	for _, key := range keys {
		// Keys are escaped and masked for display, so two can have the same label. Export only the first, since a
		// duplicate series fails the whole scrape.
		if key.Hot && len(picked) < exportedKeys && !slices.Contains(c.exported, idOf(key)) {
			picked = append(picked, key)
			c.exported = append(c.exported, idOf(key))
		}
	}
	return picked
}
