// Package pagetest has what the tests of the live page and of top share: overviews
// with the verdicts that both must give, and a browser.
package pagetest

import (
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/heatsink/heatsink/internal/report"
)

// Scene is an overview, and the sentences that sum it up.
type Scene struct {
	Name     string
	Overview report.Overview
	Verdict  []string
}

const shardA, shardB, shardC = "10.0.0.1:6379", "10.0.0.2:6379", "10.0.0.3:6379"

// Scenes returns them all.
func Scenes() []Scene {
	return []Scene{Surge(), idle(), observing(), trouble(), wide(), splitting(), paced(), steered(), joining(), afterwards(), Diagnosed()}
}

// Surge is a sidecar at work.
func Surge() Scene {
	likes := key("likes:42", shardA, 1200, 9000, "cached", "merged", "salted")
	likes.Width = 4
	stream := key("last-seen", shardC, 0, 640)
	stream.Withheld = []report.Withheld{{Action: "merged", Because: "there is no exact way to merge XADD, so each one has to reach Redis"}}
	stream.Purpose = "a queue"
	stream.Next = "Add and take jobs in batches."
	stream.Commands = []report.Command{{Name: "XADD", Share: 1}}
	stream.Clients = []report.Client{{Name: "api", Library: "ioredis 5.8", User: "shop", Address: "10.1.0.7", Share: 0.9}}
	candidate := key("user:9", shardA, 12, 0.4)
	candidate.Hot = false
	return Scene{"surge", report.Overview{
		Version: "v1.2.3", Mode: "active", Clients: 64, HotKeys: 3, Pending: 120, Journal: report.JournalOK,
		Load: report.Load{
			OfferedPerSecond: 60_000, SentPerSecond: 4300, SavedPerSecond: 55_800, SavedTotal: 1_234_567,
			OfferedHistory: rising(60_000), SentHistory: rising(4300),
		},
		Keys:   []report.TrackedKey{stream, key("profile:7", shardB, 48_000, 0, "cached"), likes, candidate},
		Shards: []report.ShardLoad{shard(shardA, 0.3), shard(shardB, 0.25), shard(shardC, 0.45)},
	}, []string{
		"last-seen on 10.0.0.3:6379 is hot at 640 a second, and isn't handled because there is no exact way to merge XADD, so each one has to reach Redis.",
		"profile:7 on 10.0.0.2:6379 is hot at 48,000 a second, and is cached: 94% saved.",
	}}
}

// splitting has a collection that is split, one that is widening, one that is getting its
// first parts, and one that is kept whole.
func splitting() Scene {
	split := func(name string, writes float64, width, movingTo int) report.TrackedKey {
		k := key(name, shardA, 30, writes, "split")
		k.SentPerSecond = k.PerSecond()
		k.SavedPerSecond = 0
		k.Width = width
		k.MovingTo = movingTo
		return k
	}
	whole := key("online", shardC, 0, 6000)
	whole.Withheld = []report.Withheld{{Action: "split", Because: "the key has an expiry"}}
	o := Surge().Overview
	o.HotKeys = 4
	o.Pending = 0
	o.Keys = []report.TrackedKey{whole, split("cell:dr5ru", 27_000, 3, 6), split("board", 14_000, 3, 0), split("likers:42", 9000, 1, 2)}
	return Scene{"splitting", o, []string{
		"online on 10.0.0.3:6379 is hot at 6,000 a second, and isn't handled because the key has an expiry.",
		"cell:dr5ru on 10.0.0.1:6379 is hot at 27,030 a second, and is split.",
	}}
}

func paced() Scene {
	o := Surge().Overview
	o.HotKeys = 2
	o.Pending = 0
	o.Keys = []report.TrackedKey{key("quota:7", shardC, 0, 250, "merged", report.Paced), key("page:home", shardB, 180, 0, "shared", report.Leased)}
	o.Keys[0].PacingSeconds = 0.012
	o.Shards[2].PacingSeconds = 0.012
	return Scene{"paced", o, []string{"quota:7 on 10.0.0.3:6379 is hot at 250 a second, and is merged and paced: 94% saved."}}
}

// afterwards has a surge that has ended, on a key whose name isn't ASCII.
func afterwards() Scene {
	scene := idle()
	scene.Name = "afterwards"
	start := time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)
	scene.Overview.Incidents = []report.Incident{{
		Key: "商品:café", DB: 2, Shard: shardA, Start: start, End: new(start.Add(90 * time.Second)),
		PeakPerSecond: 48_000, Commands: 1000, Saved: 990, Actions: []string{"cached"}, Handled: true,
	}}
	scene.Verdict = append(scene.Verdict, "商品:café (db 2) was hot until 03:05:35 UTC, at up to 48,000 a second, and was cached: 99% saved.")
	return scene
}

func idle() Scene {
	return Scene{"idle", report.Overview{
		Version: "v1.2.3", Mode: "active", Journal: report.JournalOff,
		Load: report.Load{OfferedHistory: []float64{}, SentHistory: []float64{}},
		Keys: []report.TrackedKey{}, Shards: []report.ShardLoad{{Shard: shardA, Reachable: true}},
	}, []string{"No key is hot, and no commands are arriving."}}
}

func observing() Scene {
	o := Surge().Overview
	o.Mode = "observe"
	o.HotKeys = 1
	o.Pending = 0
	o.Load = report.Load{OfferedPerSecond: 4300, SentPerSecond: 4300, WouldSavePerSecond: 1500, OfferedHistory: rising(4300)[50:], SentHistory: rising(4300)[50:]}
	o.Keys = []report.TrackedKey{key("next-id", shardC, 10, 1900)}
	o.Keys[0].Withheld = []report.Withheld{{Action: "cached", Because: "the rule says reads: direct"}, {Action: "merged", Because: "the mode is observe"}}
	return Scene{"observing", o, []string{
		"next-id on 10.0.0.3:6379 is hot at 1,910 a second, and isn't handled because the mode is observe.",
		"The mode is observe, so heatsink only reports what it would do.",
		"Active mode would save about 1,500 commands a second, or 35%.",
	}}
}

func trouble() Scene {
	o := Surge().Overview
	o.Draining = true
	o.Journal = report.JournalFailing
	o.Lost = 1500
	o.HotKeys = 1
	o.Keys = o.Keys[2:3]
	o.Shards[1] = report.ShardLoad{Shard: shardB, ErrorsPerSecond: 210}
	o.Shards[2].P99Seconds = new(1.3)
	return Scene{"trouble", o, []string{
		"Shard 10.0.0.2:6379 is unreachable.",
		"The journal can't be written; see the sidecar's log.",
		"The sidecar is draining, and will stop.",
		"likes:42 on 10.0.0.1:6379 is hot at 10,200 a second, and is cached, merged and salted: 94% saved.",
		"Increments worth 1,500 have been lost since the start.",
	}}
}

// wide has a hundred shards, and keys that are many and long.
func wide() Scene {
	o := Surge().Overview
	o.HotKeys = 300
	o.Keys = nil
	o.Shards = nil
	long := strings.Repeat("tenant:acme:", 10) + "feed:"
	for i := range 20 {
		o.Keys = append(o.Keys, key(fmt.Sprint(long, i), shardA, float64(2000-i), 0, "shared"))
		o.Keys[i].DB = i % 2
	}
	for i := range 100 {
		o.Shards = append(o.Shards, shard(fmt.Sprintf("10.0.0.%d:6379", i+1), 0.008))
	}
	o.Shards[70].Reachable = false
	o.Shards[80].Reachable = false
	o.Shards[90] = shard("10.0.0.91:6379", 0.208)
	return Scene{"wide", o, []string{
		"2 shards are unreachable, among them 10.0.0.71:6379.",
		long + "0 on 10.0.0.1:6379 is hot at 2,000 a second, and is shared: 94% saved.",
	}}
}

func key(name, shard string, reads, writes float64, actions ...string) report.TrackedKey {
	saved := 0.0
	if len(actions) > 0 {
		saved = 0.94 * (reads + writes)
	}
	return report.TrackedKey{History: rising(reads + writes), HotKey: report.HotKey{
		Key: name, Slot: 5460, Shard: shard, Hot: true, Handled: len(actions) > 0, Width: 1,
		ReadsPerSecond: reads, WritesPerSecond: writes, BytesPerSecond: 40 * (reads + writes),
		SentPerSecond: reads + writes - saved, SavedPerSecond: saved,
		Actions: append([]string{}, actions...), Withheld: []report.Withheld{},
	}}
}

func shard(addr string, share float64) report.ShardLoad {
	return report.ShardLoad{
		Shard: addr, Reachable: true, Share: share, CommandsPerSecond: 4300 * share, P50Seconds: new(0.00021), P99Seconds: new(0.012),
	}
}

// rising is a minute in which a surge builds up to rate.
func rising(rate float64) []float64 {
	history := make([]float64, 60)
	for i := range history {
		history[i] = math.Round(rate / (1 + math.Exp(float64(45-i)/3)))
	}
	return history
}
