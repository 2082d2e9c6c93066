package top

import (
	"slices"
	"strings"

	"github.com/heatsink/heatsink/internal/report"
)

// notice is a sentence of the verdict. The live page says the same ones, and a test
// compares them.
type notice struct {
	mark  span
	words line
}

var (
	markGood = span{"✓ ", good}
	markInfo = span{"i ", accent}
	markWarn = span{"! ", warn}
	markBad  = span{"✕ ", bad}
)

func say(mark span, words string) notice { return notice{mark, line{{text: words}}} }

// notices returns what there is to say, the most pressing first.
func notices(o report.Overview) (all []notice) {
	switch down := where(o.Shards, func(s report.ShardLoad) bool { return !s.Reachable }); {
	case len(down) == 1:
		all = append(all, say(markBad, "Shard "+down[0].Shard+" is unreachable."))
	case len(down) > 1:
		all = append(all, say(markBad, count(len(down))+" shards are unreachable, among them "+down[0].Shard+"."))
	}
	if o.Journal == report.JournalFailing {
		all = append(all, say(markBad, "The journal can't be written; see the sidecar's log."))
	}
	if o.Draining {
		all = append(all, say(markWarn, "The sidecar is draining, and will stop."))
	}
	switch hot := where(o.Keys, isHot); {
	case len(hot) > 0:
		all = append(all, keyNotice(hot[0].HotKey))
		if i := slices.IndexFunc(hot, func(k report.TrackedKey) bool { return !k.Handled }); i > 0 {
			all = append(all, keyNotice(hot[i].HotKey))
		}
	case o.Fleet != nil && len(o.Fleet.HotKeys) > 0:
		key := o.Fleet.HotKeys[0]
		all = append(all, say(markInfo, "No key is hot in this sidecar, but "+key.Key+" is hot in sum at "+count(key.PerSecond)+" a second."))
	case o.Load.OfferedPerSecond > 0:
		all = append(all, say(markGood, "No key is hot."))
	default:
		all = append(all, say(markGood, "No key is hot, and no commands are arriving."))
	}
	if o.Lost > 0 {
		all = append(all, say(markBad, "Increments worth "+count(o.Lost)+" have been lost since the start."))
	}
	if o.Fleet != nil && o.Fleet.Problem != "" {
		all = append(all, say(markWarn, "The exchange with the fleet is failing, so this sidecar carries on alone."))
	}
	if o.Mode == "observe" {
		all = append(all, say(markInfo, "The mode is observe, so heatsink only reports what it would do."))
	}
	return all
}

func keyNotice(key report.HotKey) notice {
	mark, outcome := markWarn, "isn't handled yet."
	if key.Handled {
		mark, outcome = markGood, "is "+inWords(key.Actions)+"."
	} else if len(key.Withheld) > 0 {
		// The reason that matters is the one about most of the key's traffic.
		i := slices.IndexFunc(key.Withheld, func(w report.Withheld) bool {
			aboutReads := w.Action == report.Cached.String() || w.Action == report.Shared.String()
			return aboutReads == (key.ReadsPerSecond >= key.WritesPerSecond)
		})
		outcome = "isn't handled because " + key.Withheld[max(i, 0)].Because + "."
	}
	return notice{mark, line{
		{key.Key, strong}, {text: " on "}, {key.Shard, strong},
		{text: " is hot at " + count(key.ReadsPerSecond+key.WritesPerSecond) + " a second, and " + outcome},
	}}
}

func inWords(list []string) string {
	if last := len(list) - 1; last > 0 {
		return strings.Join(list[:last], ", ") + " and " + list[last]
	}
	return strings.Join(list, "")
}

func isHot(key report.TrackedKey) bool { return key.Hot }

func where[T report.TrackedKey | report.ShardLoad](all []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(all), func(item T) bool { return !keep(item) })
}
