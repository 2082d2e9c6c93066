package findings

import (
	"cmp"
	"fmt"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/heatsink/heatsink/internal/report"
)

// A burst is burstWrites or more of one value within burstLength, after a lull with none.
const (
	burstWrites = 8
	burstLength = 2 * time.Second
	lull        = 200 * time.Millisecond
	// burstMemory is how long the last burst counts, since a key may expire only every few minutes.
	burstMemory = 15 * time.Minute
)

// burstTracker follows the writes that replace one key's value.
type burstTracker struct {
	value                   uint64 // a hash
	run                     int
	began, last             time.Time
	bursts, burstWritesSeen int // how many bursts, and how many writes in all of them
	lastBurst               time.Time
}

// NoteWrite must be called for every write to a key that the detector is counting, since sampling would
// miss a burst.
func (s *Sampler) NoteWrite(c *Command) {
	value := c.Spec.Value(c.Args)
	if value == nil {
		return
	}
	id := idOf(c.DB, c.Key)
	hash := xxhash.Sum64(value)
	s.mu.Lock()
	defer s.mu.Unlock()
	w := s.writes[id]
	if w == nil {
		if len(s.writes) >= maxNoted {
			evictOne(s.writes)
		}
		w = new(burstTracker)
		s.writes[id] = w
	}
	switch {
	case c.At.Sub(w.last) >= lull:
		*w = w.closed()
		w.value = hash
		w.run = 1
		w.began = c.At
	case c.At.Sub(w.began) > burstLength:
		w.run = 0
	case hash == w.value:
		w.run++
	}
	w.last = c.At
}

// closed returns w with its latest run of writes counted, if that was a burst.
func (w burstTracker) closed() burstTracker {
	if w.last.Sub(w.lastBurst) > burstMemory {
		w.bursts = 0
		w.burstWritesSeen = 0
	}
	if w.run >= burstWrites {
		w.bursts++
		w.burstWritesSeen += w.run
		w.lastBurst = w.last
	}
	return w
}

func (d *diagnosis) stampedes() (found []report.Finding) {
	for _, k := range d.keys {
		w := d.writes[k.keyID].closed()
		if w.bursts < 2 || d.To.Sub(w.lastBurst) > burstMemory || k.reads < k.load/2 || k.purpose().mustBeExact() {
			continue
		}
		each := float64(w.burstWritesSeen) / float64(w.bursts)
		found = append(found, report.Finding{
			Code: "stampede", Severity: report.Warning, Subject: d.shown(k), DB: k.db,
			Summary:  fmt.Sprintf("%d times, about %.0f readers missed this key together, and each wrote the same value back.", w.bursts, each),
			Evidence: evidence{"bursts": float64(w.bursts), "writes_per_burst": each, "reads_per_second": d.rate(k.reads)},
			Fix:      d.againstStampede(k),
		})
	}
	return worst(found, func(a, b report.Finding) int {
		return cmp.Compare(b.Evidence["writes_per_burst"], a.Evidence["writes_per_burst"])
	})
}

func (d *diagnosis) againstStampede(k key) report.Fix {
	const otherwise = "Or refresh it before it expires, from one job."
	latest := k.latest()
	if policy := d.Settings.PolicyFor([]byte(latest.real)); policy.Lease > 0 && !policy.Observe {
		return report.Fix{Advice: fmt.Sprintf("It has a lease of %v, but readers still miss together. Lengthen that if a refill takes over two thirds of it, "+
			"and see that every reader's sidecar has the rule. A read that other commands follow on its connection doesn't wait. ", policy.Lease) + otherwise}
	}
	fix := report.Fix{
		Advice: "Give it a lease, so that one reader refills it while the others wait. Make that three times as long as a slow refill. " + otherwise,
		Rule:   ruleFor(k.glob(), "lease: 2s"),
		Price:  "After a miss, readers wait for the refill, and for up to the lease if none comes.",
	}
	if latest.isRedacted() {
		fix.Advice += narrowRedacted
	}
	return fix
}
