package hotkey

import "math"

const (
	sketchRows  = 2
	sketchWidth = 8192
	// A bucket with count n yields to another key with probability decayBase^-n.
	decayBase = 1.08
)

// decayOdds holds those probabilities as fractions of 2^32. Past its end they
// round to nothing.
var decayOdds = func() (odds [256]uint32) {
	for n := range odds {
		odds[n] = uint32(math.MaxUint32 * math.Pow(decayBase, -float64(n)))
	}
	return odds
}()

// sketch is a HeavyKeeper (Gong and others, USENIX ATC 2018). Each bucket counts
// one key. Other keys that land on it wear the count down, quickly if it is small
// and hardly at all if it is large, so heavy hitters keep their buckets and are
// almost never overcounted.
type sketch [sketchRows][sketchWidth]bucket

type bucket struct{ fingerprint, count uint32 }

func (s *sketch) bucket(row int, hash uint64) *bucket {
	return &s[row][hash>>(16*row)%sketchWidth]
}

func fingerprint(hash uint64) uint32 { return uint32(hash >> 32) }

// add counts n samples of a key, and returns its estimate.
func (s *sketch) add(hash uint64, n uint32, random func() uint32) (estimate uint32) {
	for row := range sketchRows {
		b := s.bucket(row, hash)
		if b.fingerprint != fingerprint(hash) {
			if int(b.count) < len(decayOdds) && random() <= decayOdds[b.count] {
				b.count -= min(n, b.count)
			}
			if b.count > 0 {
				continue
			}
			b.fingerprint = fingerprint(hash)
		}
		b.count += n
		estimate = max(estimate, b.count)
	}
	return estimate
}

// forget frees a key's buckets, once it is counted exactly.
func (s *sketch) forget(hash uint64) {
	for row := range sketchRows {
		if b := s.bucket(row, hash); b.fingerprint == fingerprint(hash) {
			b.count = 0
		}
	}
}

// halve ages every count.
func (s *sketch) halve() {
	for row := range s {
		for i := range s[row] {
			s[row][i].count /= 2
		}
	}
}
