package findings

// Findings about where keys live.

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/heatsink/heatsink/internal/base/show"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/slot"
	"github.com/heatsink/heatsink/internal/report"
)

const (
	// lopsided is how many times its peers' mean a shard must have.
	lopsided = 2
	// A wide gap is a p99 of slowSeconds or more, and wideGap times the p50.
	slowSeconds, wideGap = 0.05, 20
	// manyKeys is the fewest that make a hash tag, and not one key, the trouble.
	manyKeys = 20
	// leastExcess of memory is worth a finding.
	leastExcess = 16 << 20
)

// rebalance prints a plan. It needs the same flags as serve does to reach Redis.
const rebalance = "heatsink rebalance"

func peersMean(loads []float64, i int) (mean float64) {
	for j, load := range loads {
		if j != i {
			mean += load / float64(len(loads)-1)
		}
	}
	return mean
}

// reaching is the commands a second that get to a shard. In a capture, all do.
func (d *diagnosis) reaching(shard int) float64 {
	if load := d.Shards[shard].Load; load != nil {
		return load.CommandsPerSecond
	}
	return d.rate(d.shards[shard].load)
}

func (d *diagnosis) hotShards() (found []report.Finding) {
	rates := make([]float64, len(d.Shards))
	for i := range rates {
		rates[i] = d.reaching(i)
	}
	for i, shard := range d.Shards {
		t := &d.reached.shards[i]
		peers := peersMean(rates, i)
		if len(t.samples) < 4*enough || rates[i] < busy {
			continue
		}
		f := report.Finding{Code: "hot_shard", Severity: report.Warning, Subject: shard.Name, Evidence: evidence{"commands_per_second": rates[i]}}
		if len(rates) > 1 && rates[i] >= lopsided*peers {
			f.Evidence["peers_per_second"] = peers
			f.Summary = fmt.Sprintf("It takes %.0f commands a second, and its peers %.0f each.", rates[i], peers)
			f.Severity = severity(1 - lopsided*peers/rates[i])
		}
		if l := shard.Load; l != nil && l.P99Seconds != nil && *l.P99Seconds >= max(slowSeconds, wideGap**l.P50Seconds) {
			f.Evidence["p50_seconds"] = *l.P50Seconds
			f.Evidence["p99_seconds"] = *l.P99Seconds
			f.Summary += fmt.Sprintf(" Its p99 is %v ms, and its p50 only %v.", rounded(1000**l.P99Seconds), rounded(1000**l.P50Seconds))
		}
		f.Summary = strings.TrimSpace(f.Summary)
		if f.Summary != "" {
			found = append(found, d.blameShard(f, t))
		}
	}
	return worst(found, func(a, b report.Finding) int {
		return cmp.Compare(b.Evidence["commands_per_second"], a.Evidence["commands_per_second"])
	})
}

func (d *diagnosis) blameShard(f report.Finding, t *tally) report.Finding {
	slots := groupBy(t.samples, func(s *sample) (int, bool) { return s.slot, true })
	busiest := slots[0].load / t.load
	f.Evidence["share_of_busiest_slot"] = busiest
	f.Blame = d.blameKeys(t)
	for _, s := range slots[:min(len(slots), mostBlamed)] {
		if s.load >= 0.05*t.load && keysOf(s.samples)[0].load < s.load/2 {
			f.Blame = append(f.Blame, report.Culprit{Name: fmt.Sprint("slot ", s.by), Share: rounded(s.load / t.load)})
		}
	}
	slices.SortStableFunc(f.Blame, func(a, b report.Culprit) int { return cmp.Compare(b.Share, a.Share) })
	switch _, uneven := f.Evidence["peers_per_second"]; {
	case !uneven:
		f.Fix.Advice = "Most commands are quick and a few wait long, which points to slow commands or stalls, not to their number. Look in its SLOWLOG. More shards won't cure that."
	case busiest >= 1.0/3:
		f.Fix.Advice = fmt.Sprintf("More shards won't help: slot %d alone has %s of its load, and a slot can't be divided. Relieve that slot's keys.", slots[0].by, percent(busiest))
		if busiest < 0.9 {
			f.Fix.Advice += " Its neighbours can be moved out of its way."
			f.Fix.Command = rebalance
		}
	default:
		f.Fix.Advice = fmt.Sprintf("Its load is spread over slots, the busiest with %s, so moving some of them, or adding shards, would help.", percent(busiest))
		f.Fix.Command = rebalance
	}
	return f
}

func tagOf(key string) (tag string, ok bool) {
	_, rest, _ := strings.Cut(key, "{")
	tag, _, ok = strings.Cut(rest, "}")
	return tag, ok && tag != ""
}

func (d *diagnosis) hotTags() (found []report.Finding) {
	all := &d.reached.all
	for _, g := range groupBy(all.samples, func(s *sample) (string, bool) { return tagOf(s.name) }) {
		if g.load < dominant*all.load || !d.matters(&g.tally) {
			break
		}
		keys := keysOf(g.samples)
		share := g.load / d.reached.shards[d.ShardOf(g.latest().slot)].load
		// For a redacted key, the tag may come from the rule's glob and not from the real name.
		if len(keys) < manyKeys || keys[0].load >= g.load/2 || g.samples[0].isRedacted() && g.samples[0].slot != slot.Of([]byte(g.by)) {
			continue
		}
		found = append(found, report.Finding{
			Code: "hot_tag", Severity: severity(share), Subject: show.Key("{"+g.by+"}", ""),
			Summary:  fmt.Sprintf("This hash tag holds %d keys or more in slot %d, with %s of all commands.", len(keys), g.samples[0].slot, percent(g.load/all.load)),
			Evidence: evidence{"keys_seen": float64(len(keys)), "slot": float64(g.samples[0].slot), "commands_per_second": d.rate(g.load), "share": g.load / all.load},
			Blame:    blameFamilies(g.samples, g.load, func(t *tally) float64 { return t.load }),
			Fix:      report.Fix{Advice: tagAdvice(&g.tally)},
		})
	}
	return first(found)
}

func tagAdvice(t *tally) string {
	var together float64
	for _, s := range t.samples {
		if s.together {
			together += s.weight
		}
	}
	if together >= t.load/4 {
		return "Scripts or commands use its keys together, so they must keep one tag. Spread the work over several such sets of keys, " +
			"each with a tag of its own: several queues, for example."
	}
	return "Use a finer tag, around only the keys that one transaction or script needs together: a user's or an order's ID, for example."
}

func blameFamilies(samples []*sample, total float64, weigh func(*tally) float64) (blamed []report.Culprit) {
	for _, f := range familiesOf(samples) {
		if share := weigh(f.tally) / total; share >= 0.05 {
			blamed = append(blamed, report.Culprit{Name: f.shown(), Share: rounded(min(share, 1))})
		}
	}
	slices.SortStableFunc(blamed, func(a, b report.Culprit) int { return cmp.Compare(b.Share, a.Share) })
	return blamed[:min(len(blamed), mostBlamed)]
}

// Storage is what a shard holds.
type Storage struct {
	Bytes, Keys float64
	// Picked is the sizes of keys picked at random, if it holds far more than its peers.
	Picked []Stored

	lopsided bool
	doubted  bool // it looked lopsided once, and isn't reported until a second survey agrees
}

// weigh returns the bytes that a picked key stands for.
func (s *Storage) weigh(key Stored) float64 {
	return float64(key.Bytes) * s.Keys / float64(len(s.Picked))
}

// explained reports whether keys like those picked account for much of the shard.
func (s *Storage) explained() bool {
	var bytes float64
	for _, key := range s.Picked {
		bytes += s.weigh(key)
	}
	return bytes >= s.Bytes/3
}

// Stored is one key.
type Stored struct {
	Key   string
	Bytes int
}

// lopsidedAt reports whether one of some shards holds far more bytes than the rest.
func lopsidedAt(bytes []float64, i int) bool {
	return len(bytes) > 1 && bytes[i] >= math.Max(lopsided*peersMean(bytes, i), peersMean(bytes, i)+leastExcess)
}

func (d *diagnosis) storageSkews() (found []report.Finding) {
	var bytes []float64
	for _, shard := range d.Shards {
		if shard.Storage == nil {
			return nil
		}
		bytes = append(bytes, shard.Storage.Bytes)
	}
	for i, shard := range d.Shards {
		if !lopsidedAt(bytes, i) || shard.Storage.doubted {
			continue
		}
		f := report.Finding{
			Code: "storage_skew", Severity: report.Warning, Subject: shard.Name,
			Summary:  fmt.Sprintf("It holds %.0f MB, and its peers %.0f each.", bytes[i]/(1<<20), peersMean(bytes, i)/(1<<20)),
			Evidence: evidence{"bytes": bytes[i], "peers_bytes": peersMean(bytes, i), "keys": shard.Storage.Keys},
		}
		found = append(found, d.blameStorage(f, shard.Storage))
	}
	return first(found)
}

func (d *diagnosis) blameStorage(f report.Finding, storage *Storage) report.Finding {
	var picked tally
	names := newRedactor(d.Settings)
	for _, stored := range storage.Picked {
		s := &sample{keyID: idOf(0, []byte(stored.Key)), spec: command.Unknown, slot: slot.Of([]byte(stored.Key))}
		s.weight = storage.weigh(stored)
		s.noteLongKey([]byte(stored.Key), d.Settings)
		names.redact(s)
		picked.add(s)
	}
	total := max(picked.load, storage.Bytes)
	f.Blame = blameFamilies(picked.samples, total, func(t *tally) float64 { return t.load })
	switch slots := groupBy(picked.samples, func(s *sample) (int, bool) { return s.slot, true }); {
	case len(storage.Picked) == 0 && storage.Keys > 0:
		f.Fix.Advice = "Its keys couldn't be sampled: it was too slow, or heatsink's user lacks +randomkey or +memory|usage. Look with redis-cli --memkeys."
	case !storage.explained():
		f.Fix.Advice = "Keys picked at random don't account for it. Look for a few very large ones with redis-cli --memkeys, and break them up. If there are none, look in CLIENT LIST for large buffers."
	case slots[0].load >= total/3:
		f.Blame = append(f.Blame, report.Culprit{Name: fmt.Sprint("slot ", slots[0].by), Share: rounded(slots[0].load / total)})
		f.Fix.Advice = "One slot holds much of it, and a slot can't be divided. Use a finer hash tag, or break up its largest keys."
	default:
		f.Fix.Advice = "It is spread over slots, so move some of them to other shards."
	}
	return f
}
