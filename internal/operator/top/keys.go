package top

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/heatsink/heatsink/internal/report"
)

func hotKeys(keys []report.TrackedKey, width int) table {
	// Keys that are only being counted are left out, unless none is hot.
	const candidates = 3
	shown := report.OnlyHot(keys)
	if len(shown) == 0 {
		shown = keys[:min(len(keys), candidates)]
	}
	var rows []row
	for _, key := range shown {
		rows = append(rows, keyRow(key, min(max((width-86)/3, 8), 30)))
	}
	return layOut([]column{
		{heading: "KEY"},
		{heading: "SHARD", drop: 3},
		{heading: "READS/S", right: true},
		{heading: "WRITES/S", right: true},
		{heading: "SENT/S", right: true, drop: 4},
		{heading: "SAVED", right: true},
		{heading: "BYTES/S", right: true, drop: 1},
		{heading: "TREND", drop: 2},
		{heading: "ACTIONS"},
	}, rows, width)
}

func keyRow(key report.TrackedKey, trendWidth int) row {
	name := line{{text: key.Key}}
	actions := slices.Clone(key.Actions)
	tone := good
	if key.DB != 0 {
		name = append(name, span{report.InDB(key.DB), faint})
	}
	if i := slices.IndexFunc(actions, hasParts); i >= 0 && key.MovingTo > 0 {
		actions[i] += fmt.Sprintf(" x%d → %d", key.Width, key.MovingTo)
	} else if i >= 0 && key.Width > 1 {
		actions[i] += fmt.Sprintf(" x%d", key.Width)
	}
	if i := slices.Index(actions, report.Paced); i >= 0 {
		actions[i] += " " + duration(&key.PacingSeconds)
	}
	saved := report.Percent(key.SavedPerSecond / max(key.PerSecond(), 1))
	switch {
	case !key.Hot:
		actions = []string{"not hot"}
		tone = faint
	case key.Quiet:
		actions = []string{"quiet"}
		tone = faint
	case !key.Handled:
		actions = slices.Insert(actions, 0, "not handled")
		tone = warn
	}
	return row{notes: keyNotes(&key.HotKey), cells: []line{
		name, {{key.Shard, faint}},
		{{text: report.Count(key.ReadsPerSecond)}}, {{text: report.Count(key.WritesPerSecond)}},
		{{text: report.Count(key.SentPerSecond)}}, {{text: saved}}, {{text: report.Bytes(key.BytesPerSecond)}},
		{{sparkline(key.History, peak(key.History), trendWidth), tone}}, {{strings.Join(actions, ", "), tone}},
	}}
}

func hasParts(action string) bool { return action == report.Salted.String() || action == "split" }

// keyNotes say why a key isn't handled, who uses it and what to do. A key that is handled needs none of that.
func keyNotes(key *report.HotKey) (notes []line) {
	for _, w := range key.Withheld {
		notes = append(notes, line{{"not " + w.Action + ": " + w.Because, faint}})
	}
	if !key.Unhandled() {
		return notes
	}
	var facts []string
	if key.HotByBytes {
		facts = append(facts, "hot by its bytes")
	}
	if key.Purpose != "" {
		facts = append(facts, "looks like "+key.Purpose)
	}
	for _, c := range key.Commands[:min(len(key.Commands), 2)] {
		facts = append(facts, c.Name+" "+report.Percent(c.Share))
	}
	for _, c := range key.Clients[:min(len(key.Clients), 2)] {
		who := strings.Join(strings.Fields(c.Name+" "+c.Library+" "+c.User+"@"+c.Address), " ")
		facts = append(facts, who+" "+report.Percent(c.Share))
	}
	if facts != nil {
		notes = append(notes, line{{strings.Join(facts, " · "), faint}})
	}
	if key.Next != "" {
		notes = append(notes, line{{"next: ", faint}, {text: key.Next}})
	}
	return notes
}

// pastSurges has those that have ended.
func pastSurges(incidents []report.Incident, width int) table {
	var rows []row
	for _, surge := range incidents {
		if surge.End == nil {
			continue
		}
		outcome := span{"not handled", warn}
		if surge.Handled {
			outcome = span{strings.Join(surge.Actions, ", "), good}
		}
		rows = append(rows, row{cells: []line{
			{{text: surge.Key}, {report.InDB(surge.DB), faint}}, {{text: surge.Start.Format(time.TimeOnly)}}, {{text: surge.End.Sub(surge.Start).String()}},
			{{text: report.Count(surge.PeakPerSecond)}}, {{text: report.Percent(float64(surge.Saved) / float64(max(surge.Commands, 1)))}}, {outcome},
		}})
	}
	return layOut([]column{
		{heading: "PAST SURGE"},
		{heading: "BEGAN, UTC"},
		{heading: "LASTED", right: true, drop: 1},
		{heading: "PEAK/S", right: true},
		{heading: "SAVED", right: true, drop: 2},
		{heading: "ACTIONS"},
	}, rows, width)
}
