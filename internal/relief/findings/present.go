package findings

// A live finding is about the present. The window is long, for the sake of slow traffic, so where a rate has
// changed within it, only the samples since then count, and each weighs more.

import (
	"math"
	"slices"
	"time"
)

const (
	step = 100 * time.Millisecond
	// A rise must have lasted leastRise, and a fall leastFall.
	leastRise, leastFall = time.Second, 2 * time.Second
	// A change counts if it is by leastFactor, and chance would explain it once in e^leastEvidence tries.
	leastFactor   = 1.5
	leastEvidence = 15
)

// narrow weighs some samples, which all count from one moment, by their present rate.
func (d *diagnosis) narrow(t *tally) {
	if len(t.samples) < enough {
		return
	}
	window := d.To.Sub(t.latest().since)
	// recent has the load of the last so many steps, in units of the heaviest sample.
	recent := make([]float64, window/step+2)
	unit := 0.0
	for _, s := range t.samples {
		recent[min(max(d.To.Sub(s.at), 0), window)/step+1] += s.weight
		unit = max(unit, s.weight)
	}
	for i := 1; i < len(recent); i++ {
		recent[i] = recent[i-1] + recent[i]/unit
	}
	steps := len(recent) - 1
	for change := lastChange(recent); change > 0; change = lastChange(recent[:change+1]) {
		steps = change
	}
	if steps == len(recent)-1 {
		return
	}
	present := time.Duration(steps) * step
	for _, s := range t.samples {
		s.since = d.To.Add(-present)
		s.weight *= float64(window) / float64(present)
		if !s.at.After(s.since) {
			s.weight = 0
		}
	}
}

// lastChange returns how many steps ago a rate most likely changed, or 0 if it didn't. Arrivals are taken to be Poisson.
func lastChange(recent []float64) (ago int) {
	likelihood := func(count float64, steps int) float64 {
		if count <= 0 {
			return 0
		}
		return count * math.Log(count/float64(steps))
	}
	all := len(recent) - 1
	best := float64(leastEvidence)
	for steps := int(leastRise / step); steps < all-1; steps++ {
		earlier := recent[all] - recent[steps]
		now := recent[steps] / float64(steps)
		before := earlier / float64(all-steps)
		changed := now >= leastFactor*before || before >= leastFactor*now && steps >= int(leastFall/step)
		evidence := likelihood(recent[steps], steps) + likelihood(earlier, all-steps) - likelihood(recent[all], all)
		if changed && evidence > best {
			ago = steps
			best = evidence
		}
	}
	return ago
}

// narrowFamilies comes first, since a family's keys may each be too rare to show a change.
func (d *diagnosis) narrowFamilies() {
	for _, f := range d.families {
		d.narrow(f.tally)
	}
	d.regroup()
}

// narrowKeys leaves out those that take turns, whose family's rate is steady.
func (d *diagnosis) narrowKeys() {
	for _, k := range d.keys {
		if !d.explained[k.keyID] {
			d.narrow(k.tally)
		}
	}
	d.regroup()
}

func (d *diagnosis) regroup() {
	d.group(slices.DeleteFunc(d.all.samples, func(s *sample) bool { return s.weight == 0 }))
}
