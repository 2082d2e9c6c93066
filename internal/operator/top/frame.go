package top

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/heatsink/heatsink/internal/report"
)

// frame returns at most room.height lines, none wider than room.width.
func (v view) frame(area size) []line {
	lines := []line{v.status(), nil}
	for _, n := range v.verdict() {
		lines = append(lines, wrapIndented(n.mark, n.words, area.width)...)
	}
	if v.latest != nil {
		lines = append(lines, saving(v.latest.Load, area.width)...)
		lines = append(lines, replicaAndLimitLines(v.latest.Load, v.latest.Replicas)...)

		// The findings may have a third of what is left, the fleet a third of the rest, and the
		// shards half of what then remains. Each also gets whatever those above it don't need,
		// and past surges what is left over.
		findings := briefFindings(v.latest.Findings, area.width)
		fleet := fleetTable(v.latest.Fleet, area.width)
		aboveFindings := area.height - len(findings.fit((area.height-len(lines))/3))
		height := aboveFindings - len(fleet.fit((aboveFindings-len(lines))/3))
		keys := hotKeys(v.latest.Keys, area.width)
		shards := shardLoads(v.latest.Shards, area.width)
		lines = append(lines, keys.fit(height-len(lines)-len(shards.fit((height-len(lines))/2)))...)
		lines = append(lines, shards.fit(height-len(lines))...)
		lines = append(lines, fleet.fit(aboveFindings-len(lines))...)
		lines = append(lines, findings.fit(area.height-len(lines))...)
		lines = append(lines, pastSurges(v.latest.Incidents, area.width).fit(area.height-len(lines))...)
	}
	lines = lines[:min(len(lines), area.height)]
	for i := range lines {
		lines[i] = lines[i].truncate(area.width)
	}
	return lines
}

// inFull is a frame of any height, with all that is known of each finding.
func (v view) inFull(width int) []line {
	rest := *v.latest
	findings := fullFindings(rest.Findings, width)
	rest.Findings = nil
	v.latest = &rest
	return append(v.frame(size{width, unlimited}), findings...)
}

func (v view) status() line {
	facts := []string{v.addr}
	if o := v.latest; o != nil {
		clients := report.Count(o.Clients) + " clients"
		if o.Clients == 1 {
			clients = "1 client"
		}
		facts = append(facts, o.Mode+" mode", clients, report.Count(o.HotKeys)+" hot")
		if o.Pending > 0 {
			facts = append(facts, report.Count(o.Pending)+" pending")
		}
		if o.Journal != report.JournalOff {
			facts = append(facts, "journal "+string(o.Journal))
		}
		facts = append(facts, o.Version)
	}
	return line{{"heatsink ", strong}, {strings.Join(facts, " · "), faint}}
}

func (v view) verdict() []notice {
	switch {
	case v.problem != nil:
		retrying := "Trying again every second."
		if v.latest != nil {
			retrying += " The figures below are from " + v.latest.at.Format(time.DateTime) + "."
		}
		problem := v.problem.Error()
		return []notice{{markBad, line{{strings.ToUpper(problem[:1]) + problem[1:] + ".", bad}}}, plainNotice(markInfo, retrying)}
	case v.latest == nil:
		return []notice{plainNotice(markInfo, "Waiting for the sidecar…")}
	}
	return notices(v.latest.Overview)
}

func saving(load report.Load, width int) []line {
	const labelWidth, longestHistory = 22, 60
	share := "-"
	if load.OfferedPerSecond > 0 {
		share = report.Percent(load.SavedPerSecond / load.OfferedPerSecond)
	}
	top := max(peak(load.OfferedHistory), peak(load.SentHistory))
	history := func(label string, rate float64, rates []float64, color style) line {
		return line{
			{fmt.Sprintf("%-8s", label), faint}, {text: fmt.Sprintf("%10s/s  ", report.Count(rate))},
			{sparkline(rates, top, min(max(width-labelWidth, 0), longestHistory)), color},
		}
	}
	return []line{
		nil,
		{{"SAVED   ", faint}, {fmt.Sprintf("%12s  ", share), strong}, {report.Count(load.SavedTotal) + " commands since the start", faint}},
		history("OFFERED", load.OfferedPerSecond, load.OfferedHistory, accent),
		history("SENT", load.SentPerSecond, load.SentHistory, plain),
	}
}

// replicaAndLimitLines shows the reads sent to replicas and the commands refused by a rate limit. Neither
// reaches a primary, but neither counts as saved.
func replicaAndLimitLines(load report.Load, replicas report.Replicas) (lines []line) {
	add := func(label string, rate float64, note string) {
		lines = append(lines, line{{fmt.Sprintf("%-8s", label), faint}, {text: fmt.Sprintf("%10s/s  ", report.Count(rate))}, {note, faint}})
	}
	if rate := load.Routes[report.Replica.String()]; rate > 0 || replicas.Known > 0 {
		add("REPLICAS", rate, report.Count(replicas.Usable)+" of "+report.Count(replicas.Known)+" usable; "+report.Count(replicas.Fallbacks)+" fell back since the start")
	}
	if rate := load.Routes[report.Limited.String()]; rate > 0 {
		add("LIMITED", rate, "refused, being past a rule's limit")
	}
	return lines
}

func shardLoads(shards []report.ShardLoad, width int) table {
	shards = slices.Clone(shards)
	slices.SortStableFunc(shards, func(a, b report.ShardLoad) int { return cmp.Compare(rank(b), rank(a)) })
	var rows []row
	for _, shard := range shards {
		rows = append(rows, shardRow(shard, min(max(width-68, 11), 30)))
	}
	return layOut([]column{
		{heading: "SHARD"},
		{heading: "SHARE", right: true},
		{drop: 1},
		{heading: "COMMANDS/S", right: true, drop: 2},
		{heading: "P50", right: true, width: 7, drop: 3},
		{heading: "P99", right: true, width: 7},
		{heading: "ERRORS/S", right: true},
	}, rows, width)
}

// rank orders shards for display, highest first: unreachable ones, then those with errors, then by share
// of the load. Shares are rounded to whole percents, so that nearly equal shards don't swap places every
// second.
func rank(shard report.ShardLoad) int {
	rank := scale(shard.Share, 100)
	if shard.ErrorsPerSecond > 0 {
		rank += 200
	}
	if !shard.Reachable {
		rank += 1000
	}
	return rank
}

func shardRow(shard report.ShardLoad, barWidth int) row {
	failures := span{text: report.Count(shard.ErrorsPerSecond)}
	if shard.ErrorsPerSecond > 0 {
		failures.style = bad
	}
	r := row{cells: []line{
		{{text: shard.Shard}}, {{text: report.Percent(shard.Share)}}, bar(shard.Share, barWidth), {{text: report.Count(shard.CommandsPerSecond)}},
		{{text: duration(shard.P50Seconds)}}, {{text: duration(shard.P99Seconds)}}, {failures},
	}}
	if !shard.Reachable {
		r.notes = []line{{{"unreachable", bad}}}
	} else if shard.PacingSeconds > 0 {
		r.notes = []line{{{"hot keys paced, up to " + duration(&shard.PacingSeconds), faint}}}
	}
	return r
}
