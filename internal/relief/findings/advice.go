package findings

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/relief/counter"
	"github.com/heatsink/heatsink/internal/report"
)

const (
	// tolerable is the max_stale that is suggested for a key that changes too often to cache without.
	tolerable = 100 * time.Millisecond
	// foldCommands is about how many commands Redis runs for one fold.
	foldCommands = 6
)

const narrowRedacted = " The name is redacted, so this rule matches every key that is redacted with it: narrow it before use."

// usage is how a key, or keys that take turns, are used, in commands a second.
type usage struct {
	all, cacheable, onMembers, writes, mergeable float64

	increments float64 // INCR and its kin, which can be salted too
	counting   float64 // HINCRBY, INCREX, and counting scripts with what they run
	expiries   float64 // what a limiter sends beside an increment, about the key's expiry
	inScripts  float64 // other scripts, and what they run

	variants, hosts, readers float64 // different reads, machines, and machines that read
	counters                 float64 // the hash's fields that are incremented, or 1
	readersWrites            float64
	repeats                  bool // most reads are the same as another
}

// aboutExpiry are the commands that go with a deferred increment.
var aboutExpiry = []command.Merge{command.Expiry, command.FirstExpiry, command.FirstStore, command.ReadTTL, command.ReadExists}

// deferrable is the commands of a counter's operations, each an increment and up to four others.
func (u usage) deferrable() float64 {
	return u.counting + u.increments + min(u.expiries, 4*(u.counting+u.increments))
}

func (d *diagnosis) usageOf(t *tally) (u usage) {
	variants := map[uint64]bool{}
	fields := map[uint64]bool{}
	hosts := map[string]bool{}
	readers := map[string]bool{}
	writes := map[string]float64{}
	reads := 0
	for _, s := range t.samples {
		rate := d.rate(s.weight)
		u.all += rate
		hosts[s.host] = true
		if s.spec.Is(command.Writes) {
			u.writes += rate
			writes[s.host] += rate
		}
		switch {
		case s.merge == command.Counting, s.script != nil && s.script.Counter != nil:
			u.counting += rate
			u.mergeable += rate
			continue
		case s.script != nil || s.spec.Is(command.Lua):
			u.inScripts += rate
			continue
		case s.relief.Has(command.ByCache):
			u.cacheable += rate
			variants[s.variant] = true
			readers[s.host] = true
			reads++
		case s.relief.Has(command.ByDeferring):
			u.increments += rate
		case s.merge.Increments():
			u.counting += rate
			fields[s.variant] = true
		}
		if slices.Contains(aboutExpiry, s.merge) {
			u.expiries += rate
		}
		if s.merge != command.NoMerge && !s.merge.Reads() {
			u.mergeable += rate
		}
		if s.relief.Has(command.BySplitting) {
			u.onMembers += rate
		}
	}
	for host := range readers {
		u.readersWrites += writes[host]
	}
	u.variants = float64(len(variants))
	u.counters = float64(max(len(fields), 1))
	u.hosts = float64(len(hosts))
	u.readers = float64(len(readers))
	u.repeats = 2*len(variants) <= reads
	return u
}

// advise picks the rule that suits how a key is used. Each host is taken to have a sidecar.
func (d *diagnosis) advise(t *tally, glob string) report.Fix {
	u := d.usageOf(t)
	settings := d.Settings
	shards := min(len(d.Shards), d.Settings.Salt.MaxWidth)
	rule := func(fields ...string) string {
		return "rules:\n  - match: " + yamlString(glob) + "\n    " + strings.Join(fields, "\n    ") + "\n"
	}
	// A reply is fetched again at four fifths of its lifetime, and after each write; twice after the sidecar's own.
	fetches := func(perSecond float64) float64 { return u.variants * (u.readers*perSecond + 2*u.readersWrites) }
	fresh := fetches(1.25/settings.Cache.MaxAge.Seconds() + u.writes - u.readersWrites/max(u.readers, 1))
	stale := fetches(1.25 / tolerable.Seconds())
	folds := u.hosts * u.counters * foldCommands / settings.Buffer.Interval.Seconds()
	deferrable := u.deferrable()
	deferringPays := u.counters <= counter.MaxFields && deferrable/u.hosts/u.counters*settings.Buffer.Interval.Seconds() >= counter.MinOffered
	width := func(rate float64) string {
		if rate > float64((shards-1)*settings.Salt.RatePerPart) {
			return "auto"
		}
		return strconv.Itoa(shards) // since auto wouldn't go so wide
	}
	elsewhere := 1 - 1/float64(shards)

	switch {
	case glob == "":
		return report.Fix{Advice: "The key is the empty string, which is most likely a bug in the application."}
	case strings.Trim(glob, "*") == "" && !t.samples[0].isRedacted():
		return report.Fix{Advice: "A rule for it would match every key. Give its name a fixed prefix, with a separator such as a colon before the part that varies."}
	case u.inScripts >= u.all/2:
		return report.Fix{Advice: "Scripts use it. If one only counts, list it in scripts.counters. Identical calls that write nothing can share a reply: " +
			"redis_rate's do by default, and any under scripts: shared. Otherwise move its reads out of the script, or give the application several keys in its place."}
	case u.cacheable >= u.all/2 && u.repeats && fresh <= u.cacheable/2 && fresh-stale <= u.cacheable/5:
		return report.Fix{
			Advice: "Cache it, if its readers can be a moment behind. Exact reads, the default, save commands only where they meet in one sidecar.", Rule: rule("reads: cached"), SavesPerSecond: math.Round(u.cacheable - fresh),
			Price: "A write that doesn't go through the same sidecar shows a moment late, and at most cache.max_age.",
		}
	case u.cacheable >= u.all/2 && u.repeats && stale <= u.cacheable/2:
		return report.Fix{
			Advice: "It changes too often for the cache to follow each write, so let its readers be a little behind. A sidecar's own writes still void its cache.",
			Rule:   rule("reads: cached", "max_stale: "+tolerable.String()), SavesPerSecond: math.Round(u.cacheable - stale),
			Price: fmt.Sprintf("Others' writes show up to %v late.", tolerable),
		}
	case deferrable >= 0.9*u.all && deferringPays:
		fix := report.Fix{
			Advice: "Defer its increments, unless it makes IDs or enforces a limit.", Rule: rule("increments: deferred"), SavesPerSecond: math.Round(deferrable - folds),
			Price: fmt.Sprintf("Replies are estimates, and Redis is up to %v behind.", settings.Buffer.Interval),
		}
		if u.increments+u.onMembers < 0.9*u.all {
			fix.Advice = "It is used as a rate limiter is. Defer its increments, and its expiry goes with them, unless the limit must be exact."
			fix.Price += " A limit can be overshot."
		}
		if settings.Buffer.Journal == "" {
			fix.Rule = "buffer:\n  journal: /var/lib/heatsink\n" + fix.Rule
		}
		return fix
	case u.increments >= 0.9*u.all && shards > 1:
		return report.Fix{
			Advice: "Each host has too few of its increments to gain by deferring, so salt it, unless it makes IDs or enforces a limit.",
			Rule:   rule("salt: " + width(u.increments)), SavesPerSecond: math.Round(u.increments * elsewhere),
			Price: "Replies are estimates, and a client that bypasses heatsink sees the key up to salt.fold_interval behind.",
		}
	case u.onMembers >= 0.9*u.all && shards > 1:
		return report.Fix{
			Advice: "Its commands are about single members, so split it over the shards.", Rule: rule("split: " + width(u.onMembers)), SavesPerSecond: math.Round(u.onMembers * elsewhere),
			Price: "Every client must use a sidecar with this rule. Reads of the whole key aren't snapshots, and cost more.",
		}
	case u.onMembers >= 0.9*u.all:
		return report.Fix{Advice: "Its commands are about single members, so on a Cluster a split rule would spread it."}
	case u.mergeable >= u.all/3:
		return report.Fix{Advice: "By default its like writes are merged, with exact replies, where they meet in one sidecar. " +
			"If too few do, have the application batch them, or use several keys with a suffix and combine them when it reads."}
	}
	return report.Fix{Advice: "No rule helps with these commands. Have the application batch them, or use several keys with a suffix and combine them when it reads."}
}

// yamlString puts ? for a byte that YAML can't hold.
func yamlString(glob string) string {
	var text []rune
	for len(glob) > 0 {
		r, size := utf8.DecodeRuneInString(glob)
		if r == utf8.RuneError && size == 1 {
			r = '?'
		}
		text = append(text, r)
		glob = glob[size:]
	}
	return strconv.QuoteToASCII(string(text))
}

// advised completes a finding about one key, or about keys that take turns.
func (d *diagnosis) advised(f report.Finding, t *tally, glob string) report.Finding {
	latest := t.samples[len(t.samples)-1]
	fix := d.advise(t, glob)
	fix.SavesPerSecond = math.Round(fix.SavesPerSecond * d.mostReaching(t))
	if d.Handled != nil && d.Handled(latest.db, latest.real, t.reads < t.load/2) {
		f.Severity = report.Info
		fix = report.Fix{Advice: "heatsink is already relieving it."}
	}
	if shard := d.Shards[d.ShardOf(latest.slot)].Load; shard != nil && shard.Fails() {
		fix = report.Fix{Advice: "Its shard " + shard.Trouble.Summary + ". Mend that first: no rule helps with commands that fail."}
	}
	if fix.Rule != "" && latest.isRedacted() {
		fix.Advice += narrowRedacted
	}
	fix.Advice = strings.TrimSpace(fix.Advice + " " + f.Fix.Advice)
	f.Fix = fix
	return f
}

// mostReaching bounds the share of some commands that reach Redis. Live, merging may be saving many already.
func (d *diagnosis) mostReaching(t *tally) float64 {
	var reaching float64
	for _, shard := range groupBy(t.samples, func(s *sample) (int, bool) { return d.ShardOf(s.slot), true }) {
		reaching += min(d.rate(shard.load), d.reaching(shard.by))
	}
	return reaching / d.rate(t.load)
}
