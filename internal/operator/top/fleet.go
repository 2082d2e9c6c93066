package top

import (
	"fmt"
	"time"

	"github.com/heatsink/heatsink/internal/report"
)

// fleetTable lists the overrides before the keys, since they explain the rest of the frame.
func fleetTable(fleet *report.Fleet, width int) table {
	if fleet == nil {
		return table{}
	}
	sidecars := report.Count(fleet.Sidecars) + " sidecars"
	if fleet.Sidecars == 1 {
		sidecars = "1 sidecar"
	}
	t := table{heading: line{{"FLEET ", faint}, {fleet.Name, strong}, {" · " + sidecars, faint}}}
	if fleet.Problem != "" {
		t.rows = append(t.rows, wrapIndented(span{"exchange failing: ", warn}, line{{text: fleet.Problem}}, width))
	}
	add := func(words line, undone, reason string) {
		lines := words.wrap(width)
		if reason != "" {
			lines = append(lines, wrapIndented(span{"  └ ", faint}, line{{undone + ": ", warn}, {reason, faint}}, width)...)
		}
		t.rows = append(t.rows, lines)
	}
	for _, o := range fleet.Overrides {
		add(line{{text: "override "}, {o.Rule, strong}, {text: " until " + o.Until.UTC().Format(time.DateTime) + " UTC"}}, "refused", o.Refused)
	}
	for _, key := range fleet.HotKeys {
		name := line{{key.Key, strong}}.truncateMiddle(max(width/2, 1))
		if key.DB != 0 {
			name = append(name, span{fmt.Sprintf(" db %d", key.DB), faint})
		}
		add(append(name, span{text: " is hot in sum at " + report.Count(key.PerSecond) + "/s"}), "withheld", key.Withheld)
	}
	if len(fleet.HotKeys) == 0 {
		t.rows = append(t.rows, []line{{{"No key is known to be hot in sum.", faint}}})
	}
	return t
}
