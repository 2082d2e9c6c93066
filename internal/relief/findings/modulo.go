package findings

import (
	"fmt"
	"maps"
	"math/bits"
	"slices"
	"strconv"

	"github.com/heatsink/heatsink/internal/report"
)

const (
	// maxModulus bounds the numbers that are taken for buckets.
	maxModulus = 1024
	// A place with more than fewestIDs different numbers may hold small IDs rather than buckets.
	fewestIDs = 32
)

// buckets is a place in a family's keys that holds small numbers.
type buckets struct {
	place   int
	of      []uint64 // the bucket of each sample
	reached []uint64 // the buckets that occur, in order
	loads   map[uint64]float64
}

func (f *family) bucketsAt(place int) (b buckets, ok bool) {
	b = buckets{place: place, loads: map[uint64]float64{}}
	for i, words := range f.words {
		n, err := strconv.ParseUint(words[place], 10, 64)
		if err != nil || n >= maxModulus {
			return b, false
		}
		b.of = append(b.of, n)
		b.loads[n] += f.samples[i].weight
	}
	b.reached = slices.Sorted(maps.Keys(b.loads))
	return b, true
}

func (b buckets) highest() uint64 { return b.reached[len(b.reached)-1] }

func (d *diagnosis) moduloSkews() (found []report.Finding) {
	for _, f := range d.families {
		if f.load < hotShare*d.all.load || !d.matters(f.tally) {
			break
		}
		var all []buckets
		for _, place := range f.places() {
			if b, ok := f.bucketsAt(place); ok {
				all = append(all, b)
			}
		}
		for i, b := range all {
			if finding, ok := f.unreached(b); ok {
				found = append(found, finding)
				continue
			}
			for _, other := range all[i+1:] {
				if finding, ok := f.emptyPairs(b, other); ok {
					found = append(found, finding)
				}
			}
		}
	}
	return first(found)
}

// unreached looks for buckets that no ID falls in.
func (f *family) unreached(b buckets) (finding report.Finding, ok bool) {
	n, stride, cause := f.modulusFromIDs(b)
	if n == 0 {
		n = b.modulusFromGaps()
		cause = "The gaps are regular, as when the IDs' low bits are all the same."
	}
	if n == 0 || 2*uint64(len(b.reached)) > n {
		return finding, false
	}
	better := n | 1
	for stride != 0 && gcd(better, stride) != 1 {
		better += 2
	}
	return report.Finding{
		Code: "modulo_skew", Severity: report.Warning, Subject: f.shown(b.place),
		Summary:  fmt.Sprintf("IDs modulo %d reach only %d of the %d buckets. %s", n, len(b.reached), n, cause),
		Evidence: evidence{"modulus": float64(n), "buckets_reached": float64(len(b.reached))},
		Fix:      report.Fix{Advice: fmt.Sprintf("Hash the ID before taking the remainder, or use a modulus that has no factor in common with the step between IDs, such as %d. IDs with fixed low bits may reach only as many buckets as the odd part of the modulus.", better)},
	}, true
}

// modulusFromIDs finds n such that the bucket is another word of the key modulo n, or returns 0.
// The IDs are all a multiple of stride apart.
func (f *family) modulusFromIDs(b buckets) (n, stride uint64, cause string) {
	for _, place := range f.places() {
		distinct := map[uint64]bool{}
		divisor := uint64(0)
		varying := uint64(0)
		h3 := true
		var firstID, stride uint64
		for i, words := range f.words {
			id, _, isH3 := parseH3(words[place])
			if !isH3 {
				id, _ = strconv.ParseUint(words[place], 10, 64)
			}
			if id < b.of[i] {
				divisor = 1
				break
			}
			if i == 0 {
				firstID = id
			}
			distinct[id] = true
			divisor = gcd(divisor, id-b.of[i])
			varying |= id ^ firstID
			h3 = h3 && isH3
			stride = gcd(stride, max(id, firstID)-min(id, firstID))
		}
		if len(b.reached) == 1 && isLabel(b.highest(), firstID, h3, bits.TrailingZeros64(varying)) {
			continue
		}
		// The modulus must divide every ID minus its bucket. Take the smallest that does, since a larger
		// one would have produced larger buckets.
		for n := b.highest() + 1; n <= min(divisor, maxModulus); n++ {
			if n < 2 || divisor%n != 0 || len(distinct) < max(manyKeys, 5*int(n)) {
				continue
			}
			if fixed := bits.TrailingZeros64(varying); h3 {
				return n, stride, fmt.Sprintf("These H3 IDs all end in the same %d bits, since the digits past their resolution are ones.", fixed)
			} else if fixed > 0 {
				return n, stride, fmt.Sprintf("These IDs all end in the same %d bits.", fixed)
			}
			return n, stride, "These IDs share a factor with the modulus."
		}
	}
	return 0, 0, ""
}

// isLabel reports whether a number that is the same in every key is more likely a version, a database or
// an H3 resolution than a remainder. A constant 0 or 1 proves little: every odd ID is 1 modulo 2, and
// every timestamp in whole minutes is 0 modulo many numbers.
func isLabel(number, id uint64, h3 bool, fixedBits int) bool {
	const beyondRoundTimes = 11 // a day in milliseconds ends in ten zeros
	return number == 0 && fixedBits < beyondRoundTimes || number == 1 || h3 && number == id>>52&15
}

// modulusFromGaps returns 0 unless the buckets are evenly loaded, and a power of two apart from first to last.
func (b buckets) modulusFromGaps() uint64 {
	const fewest, widest = 3, 16
	if len(b.reached) < fewest {
		return 0
	}
	step := b.reached[1] - b.reached[0]
	loads := slices.Collect(maps.Values(b.loads))
	for i, n := range b.reached {
		if n != b.reached[0]+uint64(i)*step {
			return 0
		}
	}
	if bits.OnesCount64(step) != 1 || step > widest || b.reached[0] >= step || slices.Max(loads) > 2*slices.Min(loads) {
		return 0
	}
	return step * uint64(len(b.reached))
}

// emptyPairs looks for two remainders of one ID, which must agree modulo a factor that their moduli share.
func (f *family) emptyPairs(a, b buckets) (finding report.Finding, ok bool) {
	m := a.highest() + 1
	n := b.highest() + 1
	shared := gcd(m, n)
	pairs := map[[2]uint64]bool{}
	for i := range a.of {
		if a.of[i]%shared != b.of[i]%shared {
			return finding, false
		}
		pairs[[2]uint64{a.of[i], b.of[i]}] = true
	}
	// One number twice, or a bucket beside the small ID that it is taken from, is no pair of buckets.
	if m == n || shared == min(m, n) && max(m, n) > fewestIDs {
		return finding, false
	}
	if shared == 1 || len(a.reached) != int(m) || len(b.reached) != int(n) || len(pairs) < 4 {
		return finding, false
	}
	return report.Finding{
		Code: "modulo_skew", Severity: report.Warning, Subject: f.shown(a.place, b.place),
		Summary:  fmt.Sprintf("The moduli %d and %d share the factor %d, so only %d of their %d pairs of buckets can be reached.", m, n, shared, m*n/shared, m*n),
		Evidence: evidence{"modulus": float64(m), "second_modulus": float64(n), "buckets": float64(m * n), "buckets_reached": float64(len(pairs))},
		Fix:      report.Fix{Advice: "Use moduli with no common factor, or take each remainder from a different hash of the ID."},
	}, true
}

func gcd(a, b uint64) uint64 {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}
