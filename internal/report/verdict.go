package report

import (
	"cmp"
	"slices"
	"strings"
	"time"
)

// Notice is one sentence of the verdict, the summary at the top of the live page and of heatsink top.
type Notice struct {
	Tone Tone `json:"tone"`
	// Spans make up the sentence when their texts are joined with nothing between them.
	Spans []Span `json:"spans"`
	// Finding is the index among the overview's of one that says more, or nil.
	Finding *int `json:"finding,omitempty"`
}

// Span is a piece of a sentence.
type Span struct {
	Text string `json:"text"`
	// Name is set if Text is a key or a shard, which a display may want to highlight.
	Name bool `json:"name,omitempty"`
}

// Tone says whether a notice is good or bad news.
type Tone string

// The tones.
const (
	ToneGood Tone = "good"
	ToneInfo Tone = "info"
	ToneWarn Tone = "warn"
	ToneBad  Tone = "bad"
)

func notice(tone Tone, spans ...Span) Notice { return Notice{Tone: tone, Spans: spans} }

func text(s string) Span { return Span{Text: s} }

func name(s string) Span { return Span{Text: s, Name: true} }

// Verdict sums up an overview in one or more notices, the most urgent first. It ignores o.Verdict.
func Verdict(o Overview) []Notice {
	all := shardNotices(o.Shards)
	if o.Trouble != nil {
		all = append(all, notice(ToneBad, text("Redis "+o.Trouble.Summary+"."+began(o.Trouble))))
	}
	redisAils := len(all) > 0
	if o.Journal == JournalFailing {
		all = append(all, notice(ToneBad, text("The journal can't be written; see the sidecar's log.")))
	}
	if o.Draining {
		all = append(all, notice(ToneWarn, text("The sidecar is draining, and will stop.")))
	}
	for _, n := range keyNotices(o) {
		if redisAils && n.Tone == ToneGood { // nothing is well until that is mended
			n.Tone = ToneInfo
		}
		all = append(all, n)
	}
	if o.Lost > 0 {
		all = append(all, notice(ToneBad, text("Increments worth "+Count(o.Lost)+" have been lost since the start.")))
	}
	if o.Fleet != nil && o.Fleet.Problem != "" {
		all = append(all, notice(ToneWarn, text("The exchange with the fleet is failing, so this sidecar carries on alone.")))
	}
	switch {
	case o.ActiveRules == 1:
		all = append(all, notice(ToneWarn, text("The mode is observe, but a rule says mode: active, so heatsink acts on its keys.")))
	case o.ActiveRules > 1:
		all = append(all, notice(ToneWarn, text("The mode is observe, but "+Count(o.ActiveRules)+" rules say mode: active, so heatsink acts on their keys.")))
	case o.Mode == "observe":
		all = append(all, notice(ToneInfo, text("The mode is observe, so heatsink only reports what it would do.")))
	}
	if would := o.Load.WouldSavePerSecond; would > 0 {
		all = append(all, notice(ToneInfo, text("Active mode would save about "+Count(would)+" commands a second, or "+Percent(would/max(o.Load.OfferedPerSecond, would))+".")))
	}
	return all
}

// shardNotices has one for the shards that are unreachable, and one for those with other trouble.
func shardNotices(shards []ShardLoad) (notices []Notice) {
	down := slices.DeleteFunc(slices.Clone(shards), func(s ShardLoad) bool { return s.Reachable })
	switch len(down) {
	case 0:
	case 1:
		notices = append(notices, notice(ToneBad, text("Shard "), name(down[0].Shard), text(" is unreachable."+began(down[0].Trouble))))
	default:
		notices = append(notices, notice(ToneBad, text(Count(len(down))+" shards are unreachable, among them "), name(down[0].Shard), text("."+began(down[0].Trouble))))
	}
	ailing := slices.DeleteFunc(slices.Clone(shards), func(s ShardLoad) bool { return !s.Reachable || s.Trouble == nil })
	if len(ailing) == 0 {
		return notices
	}
	first := ailing[0]
	others := ""
	if len(ailing) > 1 {
		others = " In all, " + Count(len(ailing)) + " shards are failing or slow."
	}
	return append(notices, notice(ToneBad, text("Shard "), name(first.Shard), text(" "+first.Trouble.Summary+"."+began(first.Trouble)+others)))
}

// began may be given nil, since an older sidecar doesn't say.
func began(trouble *Trouble) string {
	if trouble == nil {
		return ""
	}
	return " That began by " + trouble.Since.Format(time.TimeOnly) + " UTC."
}

// keyNotices describes the unhandled key that sends most and the busiest that is handled, or else the last surge.
func keyNotices(o Overview) (notices []Notice) {
	unhandled := slices.DeleteFunc(slices.Clone(o.Keys), func(k TrackedKey) bool { return !k.Unhandled() })
	if len(unhandled) > 0 {
		n := keyNotice(unhandled[0].HotKey, o.Findings)
		if len(unhandled) > 1 {
			n.Spans = append(n.Spans, text(" In all, "+Count(len(unhandled))+" hot keys aren't handled."))
		}
		notices = append(notices, n)
	}
	if i := slices.IndexFunc(o.Keys, func(k TrackedKey) bool { return k.Busy() && k.Handled }); i >= 0 {
		notices = append(notices, keyNotice(o.Keys[i].HotKey, nil))
	}
	if notices == nil {
		notices = append([]Notice{calmNotice(o)}, lastSurge(o.Incidents)...)
	}
	// Load may be badly uneven with no one key to blame.
	if i := slices.IndexFunc(o.Findings, func(f Finding) bool { return f.Severity == Critical }); i >= 0 && len(unhandled) == 0 {
		n := notice(ToneWarn, text("There is a critical finding, "+o.Findings[i].Code+", about "), name(o.Findings[i].Subject), text("."))
		n.Finding = &i
		notices = slices.Insert(notices, 0, n)
	}
	return notices
}

func calmNotice(o Overview) Notice {
	switch {
	case o.Fleet != nil && len(o.Fleet.HotKeys) > 0:
		key := o.Fleet.HotKeys[0]
		rate := text(InDB(key.DB) + " is hot in sum at " + Count(key.PerSecond) + " a second.")
		return notice(ToneInfo, text("No key is hot in this sidecar, but "), name(key.Key), rate)
	case len(OnlyHot(o.Keys)) > 0:
		return notice(ToneGood, text("The hot keys are quiet."))
	case o.Load.OfferedPerSecond > 0:
		return notice(ToneGood, text("No key is hot."))
	}
	return notice(ToneGood, text("No key is hot, and no commands are arriving."))
}

// lastSurge describes the incident that ended last, if there is any.
func lastSurge(incidents []Incident) []Notice {
	ended := slices.DeleteFunc(slices.Clone(incidents), func(i Incident) bool { return i.End == nil })
	if len(ended) == 0 {
		return nil
	}
	last := slices.MaxFunc(ended, func(a, b Incident) int { return cmp.Or(a.End.Compare(*b.End), cmp.Compare(a.Commands, b.Commands)) })
	outcome := "wasn't handled."
	if last.Handled {
		outcome = "was " + treatment(last.Actions, float64(last.Saved), float64(last.Commands))
	}
	surge := InDB(last.DB) + " was hot until " + last.End.Format(time.TimeOnly) + " UTC, at up to " + Count(last.PeakPerSecond) + " a second, and "
	return []Notice{notice(ToneInfo, name(last.Key), text(surge+outcome))}
}

func keyNotice(key HotKey, findings []Finding) Notice {
	tone := ToneWarn
	outcome := "isn't handled yet."
	switch {
	case key.Handled && slices.Contains(key.Actions, Limited.String()):
		outcome = "is limited: " + Percent(1-(key.SentPerSecond+key.SavedPerSecond)/key.PerSecond()) + " is refused."
	case key.Handled:
		tone = ToneGood
		outcome = "is " + treatment(key.Actions, key.SavedPerSecond, key.PerSecond())
	case len(key.Withheld) > 0:
		outcome = "isn't handled because " + mainReason(key) + "."
	case key.SavedPerSecond > 0:
		outcome = "isn't handled: only " + Percent(key.SavedPerSecond/key.PerSecond()) + " is saved."
	}
	rate := Count(key.PerSecond()) + " a second"
	if key.HotByBytes {
		rate = Bytes(key.BytesPerSecond) + " a second, in " + Count(key.PerSecond()) + " requests"
	}
	n := notice(tone, name(key.Key), text(InDB(key.DB)+" on "), name(key.Shard), text(" is hot at "+rate+", and "+outcome))
	if i := slices.IndexFunc(findings, func(f Finding) bool { return f.Subject == key.Key && f.DB == key.DB }); i >= 0 {
		n.Finding = &i
	}
	return n
}

// treatment ends a sentence about a key that is handled. One that is spread, or spared large replies, may save no commands.
func treatment(actions []string, saved, offered float64) string {
	done := cmp.Or(joinWithAnd(actions), "relieved")
	if saved <= offered/20 {
		return done + "."
	}
	return done + ": " + Percent(saved/offered) + " saved."
}

// mainReason picks, from the reasons in key.Withheld, one about reads if the key is mostly
// read and one about writes if it is mostly written. Failing that, it takes the first.
func mainReason(key HotKey) string {
	mostlyRead := key.ReadsPerSecond >= key.WritesPerSecond
	for _, w := range key.Withheld {
		aboutReads := w.Action == Cached.String() || w.Action == Shared.String()
		if aboutReads == mostlyRead {
			return w.Because
		}
	}
	return key.Withheld[0].Because
}

func joinWithAnd(list []string) string {
	if last := len(list) - 1; last > 0 {
		return strings.Join(list[:last], ", ") + " and " + list[last]
	}
	return strings.Join(list, "")
}

// OnlyHot leaves out the keys that are being counted but aren't hot.
func OnlyHot(keys []TrackedKey) []TrackedKey {
	return slices.DeleteFunc(slices.Clone(keys), func(k TrackedKey) bool { return !k.Hot })
}
