package findings

// Findings about single keys.

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/heatsink/heatsink/internal/report"
)

const (
	// A key is hot if it has hotShare of its shard's load, and either is farAbove times the other keys or
	// has the share dominant of all load.
	hotShare, dominant = 0.1, 0.2
	farAbove           = 5

	bigValue     = 4 * Large
	bigBandwidth = 1 << 20
)

// hotKeys has those that send their shard most first.
func (d *diagnosis) hotKeys() (found []report.Finding) {
	others := float64(max(len(d.keys)-1, 1))
	standsOut := func(own, onShard, all float64) bool {
		return own >= hotShare*onShard && (own >= dominant*all || own >= farAbove*(all-own)/others)
	}
	hot := slices.DeleteFunc(slices.Clone(d.keys), func(k key) bool {
		shard := d.shardOf(k.tally)
		reached := &d.reached.shards[d.ShardOf(k.latest().slot)]
		stands := standsOut(k.load, shard.load, d.all.load) || standsOut(k.bytes, shard.bytes, d.all.bytes) || standsOut(k.reaching, reached.load, d.reached.all.load)
		return d.explained[k.keyID] || !d.matters(k.tally) || !stands
	})
	slices.SortStableFunc(hot, func(a, b key) int { return cmp.Compare(b.reaching, a.reaching) })
	for _, k := range hot[:min(len(hot), mostOfAKind)] {
		share := d.shareOfShard(k.tally)
		writes := percent(1 - k.reads/k.load)
		summary := fmt.Sprintf("It takes %s of its shard's commands: %.0f a second, of which %s write.", percent(share), d.rate(k.load), writes)
		if k.reaching < 0.9*k.load {
			summary = fmt.Sprintf("It gets %.0f commands a second, of which %s write, and about %.0f reach its shard.", d.rate(k.load), writes, d.rate(k.reaching))
		}
		found = append(found, d.advised(report.Finding{
			Code: "hot_key", Severity: severity(share), Subject: d.shown(k), DB: k.db, Summary: summary,
			Evidence: evidence{
				"commands_per_second": d.rate(k.load), "writes_per_second": d.rate(k.load - k.reads),
				"share_of_shard": share, "share_of_shard_bytes": k.bytes / max(d.shardOf(k.tally).bytes, 1),
			},
		}, k.tally, k.glob()))
	}
	return found
}

// bigValues blames one key if that is most of its family's bytes, and otherwise the family.
func (d *diagnosis) bigValues() (found []report.Finding) {
	for _, f := range d.families {
		t := f.tally
		subject := f.shown()
		glob := ""
		db := 0
		if f.bytes < d.all.bytes/3 {
			continue
		}
		for _, k := range keysOf(f.samples) {
			if k.bytes >= f.bytes/2 {
				t = k.tally
				subject = d.shown(k)
				db = k.db
				glob = k.glob()
			}
		}
		if len(t.samples) < enough/3 || t.bytes/t.load < bigValue || d.rate(t.bytes) < bigBandwidth {
			continue
		}
		d.explain(t)
		finding := report.Finding{
			Code: "big_value", Severity: report.Warning, Subject: subject, DB: db,
			Summary: fmt.Sprintf("At %.0f KB for each command it takes %.1f MB a second: %s of all bytes, from %s of the commands.",
				t.bytes/t.load/(1<<10), d.rate(t.bytes)/(1<<20), percent(t.bytes/d.all.bytes), percent(t.load/d.all.load)),
			Evidence: evidence{
				"bytes_per_command": t.bytes / t.load, "bytes_per_second": d.rate(t.bytes),
				"commands_per_second": d.rate(t.load), "share_of_bytes": t.bytes / d.all.bytes,
			},
			Fix: report.Fix{Advice: "Make it smaller: compress it, or keep it as a hash and fetch only the fields that are needed."},
		}
		if glob != "" && t.reads >= t.load/2 {
			finding = d.advised(finding, t, glob)
		}
		found = append(found, finding)
	}
	return first(found)
}
