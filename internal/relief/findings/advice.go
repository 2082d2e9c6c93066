package findings

// The rules that could relieve a key form a ladder, from those that change no reply to those that change most.

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/internal/base/show"
	"github.com/heatsink/heatsink/internal/relief/counter"
	"github.com/heatsink/heatsink/internal/report"
)

// tolerable is the max_stale that is suggested for a key that changes too often to cache without.
const tolerable = 100 * time.Millisecond

// MendFirst is the advice for a key whose commands get errors.
const MendFirst = "Mend that first: no rule helps with commands that fail."

const narrowRedacted = " The name is redacted, so this rule matches every key that is redacted with it: narrow it before use."

// gaps are those that are suggested for pace.
var gaps = []time.Duration{2 * time.Millisecond, 5 * time.Millisecond, 10 * time.Millisecond, 20 * time.Millisecond}

// ladder finds the rules for a key, or for keys that take turns. Each host is taken to have a sidecar.
type ladder struct {
	*diagnosis
	usage
	tally   *tally
	glob    string
	purpose Purpose
	policy  config.Policy
}

// advise returns the cheapest fix that works, with the next as its Otherwise if that saves more.
func (d *diagnosis) advise(t *tally, glob string) report.Fix {
	latest := t.latest()
	l := ladder{d, d.usageOf(t), t, glob, t.purpose(), d.Settings.PolicyFor([]byte(latest.real))}
	switch {
	case glob == "":
		return report.Fix{Advice: "The key is the empty string, which is most likely a bug in the application."}
	case latest.live.Failure != "":
		return report.Fix{Advice: latest.live.Failure + ". " + MendFirst}
	case latest.live.WouldSave >= 0.5:
		return report.Fix{Advice: "Set mode: active, which relieves it with no further rule.", SavesPerSecond: math.Round(latest.live.WouldSave * l.offered)}
	case strings.Trim(glob, "*") == "" && !latest.isRedacted():
		return report.Fix{Advice: "A rule for it would match every key. Give its name a fixed prefix, with a separator such as a colon before the part that varies."}
	}
	var fix *report.Fix
	for _, rung := range []func() *report.Fix{l.pacing, l.caching, l.deferring, l.salting, l.splitting} {
		switch next := rung(); {
		case next == nil:
		case fix == nil:
			fix = next
		case fix.Otherwise == nil && next.SavesPerSecond > fix.SavesPerSecond:
			fix.Otherwise = next
		}
	}
	if fix == nil {
		return report.Fix{Advice: l.purpose.NextStep(l.policy, len(d.Shards))}
	}
	if l.policy.Observe {
		fix.Advice += " The rule acts once the mode is active."
	}
	return *fix
}

// fix is a rule that would leave so many commands a second. It is nil if that is too small a gain.
func (l *ladder) fix(left float64, advice, price string, fields ...string) *report.Fix {
	saves := l.atShard - left
	if saves < l.atShard/3 {
		return nil
	}
	return &report.Fix{Advice: advice, Rule: ruleFor(l.glob, fields...), SavesPerSecond: math.Round(saves), Price: price}
}

func (l *ladder) pacing() *report.Fix {
	if l.policy.Pace != config.PaceAuto || l.tally.latest().live.Unmergeable || l.purpose.role == queue {
		return nil
	}
	var gap time.Duration
	left := 0.5
	for _, longer := range gaps {
		if share := l.leftByPacing(l.tally, longer); share <= left && left > 0.25 {
			gap = longer
			left = share
		}
	}
	if gap == 0 {
		return nil
	}
	return l.fix(left*l.offered, "Pace it, so that its commands meet and share a round trip. Every reply stays exact.",
		fmt.Sprintf("Each command waits up to %v.", gap), "pace: "+gap.String())
}

func (l *ladder) caching() *report.Fix {
	if l.purpose.mustBeExact() || !l.repeats || l.policy.MaxStale > 0 || l.tally.latest().live.Uncacheable {
		return nil
	}
	// A reply is fetched again at four fifths of its lifetime, and after each write; twice after the sidecar's own.
	left := func(fetches, ownWrites float64) float64 {
		return l.offered - l.cacheable + l.variants*(l.readers*fetches+2*ownWrites)
	}
	own := l.readersWrites + l.readersSlides
	fresh := left(1.25/l.Settings.Cache.MaxAge.Seconds()+l.writing-own/max(l.readers, 1), own)
	stale := left(1.25/tolerable.Seconds(), l.readersWrites)
	if fresh-stale <= l.cacheable/5 && l.policy.Reads == config.ReadsCached { // so writes aren't what is wrong
		return nil
	}
	if fresh-stale <= l.cacheable/5 {
		return l.fix(fresh, "Cache it, if its readers can be a moment behind. Exact reads, the default, save commands only where they meet in one sidecar.",
			"A write that doesn't go through the same sidecar shows a moment late, and at most cache.max_age.", "reads: cached")
	}
	price := fmt.Sprintf("Others' writes show up to %v late.", tolerable)
	if l.purpose.role == session {
		price += " So does a sign-out."
	}
	return l.fix(stale, "It changes too often for the cache to follow each write, so let its readers be a little behind. A sidecar's own writes still void its cache.",
		price, "reads: cached", "max_stale: "+tolerable.String())
}

func (l *ladder) deferring() *report.Fix {
	interval := l.Settings.Buffer.Interval
	deferrable := l.deferrable()
	pays := l.counters <= counter.MaxFields && deferrable/l.hosts/l.counters*interval.Seconds()*l.cost(l.tally.latest()) >= counter.MinOffered
	if l.purpose.role != statistic || l.policy.Increments == config.IncrementsDeferred || l.policy.Salt != 0 || deferrable < 0.9*l.offered || !pays {
		return nil
	}
	folds := l.hosts * l.counters * counter.FoldCost / interval.Seconds() / l.cost(l.tally.latest())
	fix := l.fix(l.offered-deferrable+folds, "Defer its increments, if nothing depends on their replies.",
		fmt.Sprintf("Replies are estimates, and Redis is up to %v behind.", interval), "increments: deferred")
	if fix != nil && l.Settings.Buffer.Journal == "" {
		fix.Rule = "buffer:\n  journal: /var/lib/heatsink\n" + fix.Rule
	}
	return fix
}

func (l *ladder) salting() *report.Fix {
	if l.purpose.role != statistic || l.policy.Salt != 0 || l.policy.Increments == config.IncrementsDeferred || l.increments < 0.9*l.offered {
		return nil
	}
	return l.spreading("salt", 1, "Salt it over the shards, if nothing depends on its replies.",
		"Replies are estimates, and a client that bypasses heatsink sees the key up to salt.fold_interval behind.")
}

func (l *ladder) splitting() *report.Fix {
	if l.purpose.mustBeExact() || l.policy.Split != 0 || l.onMembers < 0.9*l.offered || !l.spread {
		return nil
	}
	// Each round trip to a part has a MULTI, a GET and an EXEC besides, which the commands that meet in it share.
	const overhead, roundTrip = 3, 200 * time.Microsecond
	meeting := l.pipelined/max(l.offered-l.pipelined, 1) + l.offered/l.hosts*roundTrip.Seconds()
	cost := 1 + overhead/(1+meeting/float64(len(l.Shards)))
	return l.spreading("split", cost, "Its commands are about single members, so split it over the shards.",
		"Every client must use a sidecar with this rule. Reads of the whole key aren't snapshots, and cost more.")
}

// spreading is a rule that gives the key a part on each shard, where each of its commands costs so many.
func (l *ladder) spreading(field string, cost float64, advice, price string) *report.Fix {
	shards := min(len(l.Shards), l.Settings.Salt.MaxWidth)
	width := strconv.Itoa(shards)
	if l.offered > float64((shards-1)*l.Settings.Salt.RatePerPart) { // at which auto would go as wide
		width = "auto"
	}
	return l.fix(cost*l.atShard/float64(shards), advice, price, field+": "+width)
}

func ruleFor(glob string, fields ...string) string {
	return "rules:\n  - match: " + yamlString(glob) + "\n    " + strings.Join(fields, "\n    ") + "\n"
}

// yamlString escapes what a person couldn't see, and puts ? for a byte that YAML can't hold.
func yamlString(glob string) string {
	var text strings.Builder
	for i, r := range glob {
		switch {
		case r == utf8.RuneError && !strings.HasPrefix(glob[i:], string(r)):
			text.WriteByte('?')
		case r >= utf8.RuneSelf && show.Visible(r):
			text.WriteRune(r)
		default:
			quoted := strconv.QuoteToASCII(string(r))
			text.WriteString(quoted[1 : len(quoted)-1])
		}
	}
	return `"` + text.String() + `"`
}

// advised completes a finding about one key, or about keys that take turns.
func (d *diagnosis) advised(f report.Finding, t *tally, glob string) report.Finding {
	latest := t.latest()
	fix := d.advise(t, glob)
	if purpose := t.purpose(); purpose.role != unknown {
		f.Summary += " It looks like " + purpose.String() + "."
	}
	switch shard := d.Shards[d.ShardOf(latest.slot)].Load; {
	case latest.live.Handled:
		f.Severity = report.Info
		fix = report.Fix{Advice: "heatsink is already relieving it."}
	case shard != nil && shard.Fails():
		fix = report.Fix{Advice: "Its shard " + shard.Trouble.Summary + ". " + MendFirst}
	}
	if fix.Rule != "" && latest.isRedacted() {
		fix.Advice += narrowRedacted
	}
	fix.Advice = strings.TrimSpace(fix.Advice + " " + f.Fix.Advice)
	fix.Command = f.Fix.Command
	f.Fix = fix
	return f
}
