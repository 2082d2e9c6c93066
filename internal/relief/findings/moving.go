package findings

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/heatsink/heatsink/internal/report"
)

func (d *diagnosis) movingHotspots() (found []report.Finding) {
	for _, f := range d.families {
		if f.load < hotShare*d.all.load || !d.matters(f.tally) {
			break
		}
		var moving []int
		for _, place := range f.places() {
			if f.advances(place) || f.namesNow(place) {
				moving = append(moving, place)
			}
		}
		// Keys such as visits:<date>:<user> hold the time but are no hotspot. Require that most commands
		// go to the same key as the one before.
		keys := keysOf(f.samples)
		if moving == nil || f.repeats(func(i int) string { return f.samples[i].name }) < 0.5 {
			continue
		}
		d.explain(f.tally)
		share := f.load / (f.load + (d.all.load-f.load)/float64(len(d.Shards)))
		finding := report.Finding{
			Code: "moving_hotspot", Severity: severity(share), Subject: f.shown(moving...),
			Summary:  fmt.Sprintf("The name holds the time or a sequence number, so the newest key takes all %.0f commands a second, and the hot shard moves with it.", d.rate(f.load)),
			Evidence: evidence{"commands_per_second": d.rate(f.load), "share_of_shard": share, "keys_seen": float64(len(keys))},
			Fix:      report.Fix{Advice: "A compound key cures it for good: add something that varies among writers, such as a user's ID modulo 16, and combine them when reading."},
		}
		exact := f.purpose().mustBeExact()
		if exact { // so a second key would break it
			finding.Fix.Advice = ""
		}
		// For a rule to help, each key must last long enough to be detected.
		if exact || d.To.Sub(f.latest().since)/time.Duration(len(keys)) >= time.Second/2 {
			finding = d.advised(finding, f.tally, f.glob(moving...))
		}
		found = append(found, finding)
	}
	return first(found)
}

// repeats returns the share of samples that have the same text as the one before.
func (f *family) repeats(text func(i int) string) float64 {
	same := 0
	for i := 1; i < len(f.samples); i++ {
		if text(i) == text(i-1) {
			same++
		}
	}
	return float64(same) / float64(len(f.samples)-1)
}

// advances reports whether the word in a place counts up, and each value is busy while it lasts.
func (f *family) advances(place int) bool {
	var values []string
	seen := map[string]bool{}
	for _, words := range f.words {
		if !seen[words[place]] {
			values = append(values, words[place])
			seen[words[place]] = true
		}
	}
	rises := 0
	for i := 1; i < len(values); i++ {
		if cmp.Or(cmp.Compare(len(values[i]), len(values[i-1])), cmp.Compare(values[i], values[i-1])) > 0 {
			rises++
		}
	}
	const leastEach = 4 * busy // commands
	return len(values) >= 3 && 10*rises >= 8*(len(values)-1) && f.load/float64(len(values)) >= leastEach &&
		f.repeats(func(i int) string { return f.words[i][place] }) >= 0.7
}

var dateLayouts = []string{time.DateOnly, "20060102", "2006010215", "200601021504", "20060102150405", "2006-01-02T15", "2006-01-02-15", "2006-01-02-15-04"}

// namesNow reports whether the word in a place is the time of the commands, which may be too few to see it change.
func (f *family) namesNow(place int) bool {
	const near = 38 * time.Hour // a day, and any time zone
	isNow := func(i int) bool {
		word := f.words[i][place]
		at := f.samples[i].at
		if n, err := strconv.ParseFloat(word, 64); err == nil { // in ms, seconds or minutes
			if slices.ContainsFunc([]float64{0.001, 1, 60}, func(unit float64) bool { return math.Abs(n*unit-float64(at.Unix())) <= time.Hour.Seconds() }) {
				return true
			}
		}
		return slices.ContainsFunc(dateLayouts, func(layout string) bool {
			date, err := time.Parse(layout, word)
			return err == nil && at.Sub(date).Abs() <= near
		})
	}
	return isNow(0) && isNow(len(f.samples)/2) && isNow(len(f.samples)-1)
}
