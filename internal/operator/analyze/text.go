package analyze

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/heatsink/heatsink/internal/operator/frontier"
	"github.com/heatsink/heatsink/internal/relief/findings"
	"github.com/heatsink/heatsink/internal/report"
)

const barWidth = 30

// Text is the report for a person.
func (r *Report) Text() string {
	var p page
	p.summary(r.Capture)
	p.loads("Top keys", r.Keys)
	p.loads("Top patterns", r.Patterns)
	p.shards(r.Shards)
	p.line("\nFindings")
	if len(r.Findings) == 0 {
		p.line("  None.")
	}
	for _, f := range r.Findings {
		p.finding(f)
	}
	p.line("\nWhat one sidecar could absorb")
	p.line("  Reads that it could share or cache: %s (%s of the load)", figure(r.Absorbed.Reads), percent(r.Absorbed.ReadShare))
	p.line("  Increments that it could merge or defer: %s (%s of the load)", figure(r.Absorbed.Increments), percent(r.Absorbed.IncrementShare))
	p.line("  Other commands that it could merge: %s (%s of the load)", figure(r.Absorbed.Others), percent(r.Absorbed.OtherShare))
	if r.Capture.AssumedPerSecond == 0 {
		p.line("  Going by when they came, it would save %s by default, and up to %s while it paces an overloaded shard.", report.Counted(r.Saved.ByDefault, "command"), figure(r.Saved.Paced))
	}
	if r.Saved.Refills > 0 {
		p.line("  Leases would spare the application %s.", report.Counted(r.Saved.Refills, "refill"))
	}
	if r.Frontier != nil {
		p.frontier(r.Frontier)
	}
	return p.String()
}

func (p *page) summary(s Summary) {
	if s.AssumedPerSecond > 0 {
		p.line("Read %s. A list has no times, so each is taken as a GET, at an assumed %s a second.", report.Counted(s.Commands, "key"), figure(s.AssumedPerSecond))
	} else {
		rate := ""
		if s.Seconds > 0 {
			rate = ": " + figure(float64(s.Commands)/s.Seconds) + " a second"
		}
		p.line("Read %s over %s s%s.", report.Counted(s.Commands, "command"), figure(s.Seconds), rate)
		if s.KeyUses != s.Commands {
			p.line("Below, a command counts once for each of its keys, which makes %s.", figure(s.KeyUses))
		}
	}
	if s.Interrupted {
		p.line("Reading was interrupted.")
	}
	if s.Damaged {
		p.line("The gzip stream is cut short or damaged. This is what came before that.")
	}
	if s.Unreadable > 0 {
		p.line("%s couldn't be read; the first is line %d.", report.Counted(s.Unreadable, "line"), s.FirstUnreadable)
	}
	if s.Unknown > 0 {
		p.line("Left out: %s that heatsink doesn't know, such as a module's.", report.Counted(s.Unknown, "command"))
	}
	if s.Rewinds > 0 {
		p.line("Time goes back at %s. Each stretch is taken to follow the one before.", report.Counted(s.Rewinds, "line"))
	}
}

// loads prints a table of keys or patterns. The names go in the last column, since they may be long.
func (p *page) loads(title string, loads []findings.Load) {
	if len(loads) == 0 {
		return
	}
	const row = "  %10s  %6s  %6s  %s"
	p.line("\n%s", title)
	p.line(row, "a second", "share", "writes", "name")
	for _, l := range loads {
		p.line(row, figure(l.PerSecond), percent(l.Share), percent(l.Writes), l.Name+report.InDB(l.DB))
	}
}

func (p *page) shards(shards []findings.Load) {
	if len(shards) == 1 {
		p.line("\nTaken as one shard. --shards N shows how a Cluster would share the load.")
		return
	}
	busiest := math.SmallestNonzeroFloat64
	for _, s := range shards {
		busiest = max(busiest, s.Share)
	}
	p.line("\nShards")
	for _, s := range shards {
		bar := strings.Repeat("█", int(math.Round(s.Share/busiest*barWidth)))
		p.line("  %-17s  %-*s  %6s  %s a second", s.Name, barWidth, bar, percent(s.Share), figure(s.PerSecond))
	}
}

func (p *page) finding(f report.Finding) {
	p.line("\n  %s  %s  %s", strings.ToUpper(string(f.Severity)), f.Code, f.Subject+report.InDB(f.DB))
	p.paragraph("", f.Summary)
	var evidence []string
	for _, name := range slices.Sorted(maps.Keys(f.Evidence)) {
		evidence = append(evidence, name+"="+plain(f.Evidence[name]))
	}
	p.paragraph("Evidence:", strings.Join(evidence, " "))
	label := "Blame:"
	for _, c := range f.Blame {
		if c.Place != nil {
			c.Name += fmt.Sprintf(" at latitude %.3f, longitude %.3f", c.Place.Latitude, c.Place.Longitude)
		}
		p.line("    %-*s%s  %s", labelWidth, label, percent(c.Share), c.Name+report.InDB(c.DB))
		label = ""
	}
	p.fix("Advice:", f.Fix)
	if f.Fix.Otherwise != nil {
		p.line("")
		p.fix("Or:", *f.Fix.Otherwise)
	}
}

func (p *page) fix(label string, fix report.Fix) {
	p.paragraph(label, fix.Advice)
	if fix.Command != "" {
		p.line("    %-*s%s", labelWidth, "Run:", fix.Command)
	}
	if fix.SavesPerSecond > 0 {
		p.paragraph("Saves:", "about "+figure(fix.SavesPerSecond)+" commands a second")
	}
	p.paragraph("Price:", fix.Price)
	if fix.Rule != "" { // at the margin, so that it can be pasted as it is
		p.line("    For the configuration file:\n\n%s", strings.TrimSuffix(fix.Rule, "\n"))
	}
}

func (p *page) frontier(f *frontier.Frontier) {
	p.line("\nGeohash cells of at most %s commands a second", figure(f.Limit))
	if len(f.Cells) == 0 {
		p.line("  None: the capture has no GEOADD, and no search from a longitude and latitude.")
		return
	}
	const row = "  %-8s  %10s  %s"
	p.line(row, "cell", "a second", "width")
	for _, c := range f.Cells {
		width := ""
		if c.Width > 1 {
			width = "split: " + figure(c.Width)
		}
		p.line("%s", strings.TrimRight(fmt.Sprintf(row, c.Geohash, figure(c.PerSecond), width), " "))
	}
	p.line("  That is %s, of up to %d characters. The best single precision is %d.", report.Counted(len(f.Cells), "cell"), f.Finest, f.SinglePrecision)
	if f.Searches > 0 {
		p.line("  A search would touch %s cells on average, and %s at that precision.", figure(f.CellsPerSearch), figure(f.SingleCellsPerSearch))
	}
	if f.Unplaced > 0 {
		p.line("  Left out: %s whose position the capture doesn't show, such as a search from a member.", report.Counted(f.Unplaced, "command"))
	}
}
