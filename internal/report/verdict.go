package report

import (
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Notice is one sentence of the verdict, the summary at the top of the live page and of heatsink top.
type Notice struct {
	Tone Tone `json:"tone"`
	// Spans make up the sentence when their texts are joined with nothing between them.
	Spans []Span `json:"spans"`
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

// keyNotices describes the hottest key and the hottest that isn't handled, or says that none is hot.
func keyNotices(o Overview) []Notice {
	hot := OnlyHot(o.Keys)
	switch {
	case len(hot) > 0:
		notices := []Notice{keyNotice(hot[0].HotKey)}
		if i := slices.IndexFunc(hot, func(k TrackedKey) bool { return !k.Handled }); i > 0 {
			notices = append(notices, keyNotice(hot[i].HotKey))
		}
		return notices
	case o.Fleet != nil && len(o.Fleet.HotKeys) > 0:
		key := o.Fleet.HotKeys[0]
		rate := text(" is hot in sum at " + Count(key.PerSecond) + " a second.")
		return []Notice{notice(ToneInfo, text("No key is hot in this sidecar, but "), name(key.Key), rate)}
	case o.Load.OfferedPerSecond > 0:
		return []Notice{notice(ToneGood, text("No key is hot."))}
	}
	return []Notice{notice(ToneGood, text("No key is hot, and no commands are arriving."))}
}

func keyNotice(key HotKey) Notice {
	tone := ToneWarn
	outcome := "isn't handled yet."
	if key.Handled {
		tone = ToneGood
		outcome = "is " + joinWithAnd(key.Actions) + "."
	} else if len(key.Withheld) > 0 {
		outcome = "isn't handled because " + mainReason(key) + "."
	}
	rate := Count(key.ReadsPerSecond + key.WritesPerSecond)
	return notice(tone, name(key.Key), text(" on "), name(key.Shard), text(" is hot at "+rate+" a second, and "+outcome))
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

// Count formats a number for people: 0.4, 12 or 48,000.
func Count[N int | uint64 | float64](number N) string {
	n := float64(number)
	if n < 1 {
		return strconv.FormatFloat(math.Round(10*n)/10, 'f', -1, 64)
	}
	text := strconv.FormatFloat(math.Round(n), 'f', 0, 64)
	for i := len(text) - 3; i > 0; i -= 3 {
		text = text[:i] + "," + text[i:]
	}
	return text
}
