package top

import (
	"fmt"
	"slices"
	"strings"

	"github.com/heatsink/heatsink/internal/report"
)

const findingsHeading = "FINDINGS, last 30 seconds"

func markOf(severity report.Severity) span {
	switch severity {
	case report.Critical:
		return markBad
	case report.Warning:
		return markWarn
	default:
		return markInfo
	}
}

// briefFindings gives each finding one line, which frame truncates to the terminal's width.
func briefFindings(findings []report.Finding, width int) table {
	t := table{heading: line{{findingsHeading + " (--once gives fixes)", faint}}}
	for _, f := range findings {
		subject := line{{f.Subject, strong}, {report.InDB(f.DB), faint}}.truncateMiddle(max(width/3, 1))
		t.rows = append(t.rows, []line{slices.Concat(line{markOf(f.Severity), {text: f.Code + " "}}, subject, line{{text: "  " + f.Summary}})})
	}
	return t
}

// fullFindings shows each finding in full. Everything is wrapped to width, except the YAML of a suggested
// rule.
func fullFindings(findings []report.Finding, width int) (lines []line) {
	if len(findings) > 0 {
		lines = []line{nil, {{findingsHeading, faint}}}
	}
	for i, f := range findings {
		if i > 0 {
			lines = append(lines, nil)
		}
		lines = append(lines, fullFinding(f, width)...)
	}
	return lines
}

func fullFinding(f report.Finding, width int) []line {
	mark := markOf(f.Severity)
	lines := wrapIndented(mark, line{{string(f.Severity), mark.style}, {text: " " + f.Code + " "}, {f.Subject, strong}, {report.InDB(f.DB), faint}}, width)
	lines = append(lines, labelled("", f.Summary, width)...)
	for _, culprit := range f.Blame {
		name := culprit.Name + report.InDB(culprit.DB)
		if p := culprit.Place; p != nil {
			name += fmt.Sprintf(" at %.3f, %.3f", p.Latitude, p.Longitude)
		}
		lines = append(lines, labelled(fmt.Sprintf("%5s  ", report.Percent(culprit.Share)), name, width)...)
	}
	lines = append(lines, fullFix("Fix:   ", f.Fix, width)...)
	if f.Fix.Otherwise != nil {
		lines = append(lines, nil)
		lines = append(lines, fullFix("Or:    ", *f.Fix.Otherwise, width)...)
	}
	return lines
}

func fullFix(label string, fix report.Fix, width int) []line {
	lines := labelled(label, fix.Advice, width)
	if fix.Command != "" {
		lines = append(lines, line{{"  Run:   ", faint}, {fix.Command, accent}})
	}
	if fix.SavesPerSecond > 0 {
		lines = append(lines, labelled("Saves: ", "about "+report.Count(fix.SavesPerSecond)+" commands a second at the shard.", width)...)
	}
	if fix.Price != "" {
		lines = append(lines, labelled("Price: ", fix.Price, width)...)
	}
	if fix.Rule != "" {
		lines = append(lines, nil)
	}
	// A rule that was indented, wrapped or clipped couldn't be pasted.
	for text := range strings.Lines(fix.Rule) {
		lines = append(lines, line{{strings.TrimSuffix(text, "\n"), accent}})
	}
	return lines
}

func labelled(label, text string, width int) []line {
	return wrapIndented(span{"  " + label, faint}, line{{text: text}}, width)
}
