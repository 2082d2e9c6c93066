package findings

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/heatsink/heatsink/internal/base/geohash"
	"github.com/heatsink/heatsink/internal/base/show"
	"github.com/heatsink/heatsink/internal/report"
)

const (
	// manyCells is the fewest values from which geographic cells can be told from other IDs. The busiest
	// cell must have dense times the mean load.
	manyCells, dense = 20, 10
	kmPerDegree      = 111.2
)

// decodeGeohash returns a cell's centre, and its height in degrees.
func decodeGeohash(hash string) (centre report.Place, height float64, ok bool) {
	cell, ok := geohash.Decode(hash)
	round := func(degrees float64) float64 { return math.Round(1e4*degrees) / 1e4 }
	return report.Place{Latitude: round(cell.Latitude), Longitude: round(cell.Longitude)}, 2 * cell.HalfHeight, ok && 3 <= len(hash) && len(hash) <= 9
}

// parseH3 reads a cell's ID, in hexadecimal or decimal. After four bits of mode and three
// spare come four of resolution, seven of base cell, and 15 digits of three, all ones if unused.
func parseH3(word string) (id uint64, resolution int, ok bool) {
	base := 10
	if len(word) == 15 {
		base = 16
	}
	id, err := strconv.ParseUint(word, base, 64)
	resolution = int(id >> 52 & 15)
	unused := uint64(1)<<(3*(15-resolution)) - 1
	return id, resolution, err == nil && id>>56 == 8 && id>>45&127 < 122 && id&unused == unused
}

func (d *diagnosis) denseCells() (found []report.Finding) {
	for _, f := range d.families {
		if f.load < hotShare*d.all.load || !d.matters(f.tally) {
			break
		}
		for _, place := range f.places() {
			cells := f.by(place)
			if len(cells) < manyCells || len(cells[0].samples) < enough || cells[0].load < dense*(f.load-cells[0].load)/float64(len(cells)-1) {
				continue
			}
			if finding, ok := d.denseCell(f, cells); ok {
				found = append(found, finding)
				break
			}
		}
	}
	return first(found)
}

func (d *diagnosis) denseCell(f *family, cells []*group[string]) (finding report.Finding, ok bool) {
	top := cells[0]
	geohashes := 0
	lettered := 0
	h3s := 0
	for _, cell := range cells {
		if _, _, ok := parseH3(cell.by); ok {
			h3s++
		} else if _, _, ok := decodeGeohash(cell.by); ok && len(cell.by) == len(top.by) {
			geohashes++
			if strings.Trim(cell.by, geohash.Digits[:15]) != "" { // unlike a number, even in hexadecimal
				lettered++
			}
		}
	}
	share := d.shareOfShard(&top.tally)
	times := top.load * float64(len(cells)-1) / (f.load - top.load)
	finding = report.Finding{
		Code: "dense_cell", Severity: severity(share), Subject: f.shown(),
		Evidence: evidence{"cells_seen": float64(len(cells)), "commands_per_second": d.rate(top.load), "times_the_mean": times, "share_of_shard": share},
	}
	centre, height, isGeohash := decodeGeohash(top.by)
	_, resolution, isH3 := parseH3(top.by)
	var where string
	switch {
	case isH3 && 10*h3s >= 9*len(cells):
		where = fmt.Sprintf("H3 cell %s, at resolution %d,", top.by, resolution)
		finding.Evidence["resolution"] = float64(resolution)
		finding.Fix.Advice = fmt.Sprintf("Resolution %d cuts a cell into 7, but a wide search must then ask 7 times as many keys.", resolution+1)
	case isGeohash && 10*geohashes >= 9*len(cells) && 3*lettered >= geohashes:
		where = fmt.Sprintf("Geohash %s, %v km from north to south around latitude %v, longitude %v,", top.by, rounded(height*kmPerDegree), centre.Latitude, centre.Longitude)
		finding.Evidence["latitude"] = centre.Latitude
		finding.Evidence["longitude"] = centre.Longitude
		finding.Fix.Advice = fmt.Sprintf("A geohash of %d characters cuts a cell into 32, but a wide search must then ask up to 32 times as many keys.", len(top.by)+1)
	default:
		return finding, false
	}
	finding.Fix.Advice += " This sizes geohash cells by their load, from a capture:"
	finding.Fix.Command = fmt.Sprintf("heatsink analyze CAPTURE --frontier %.0f", max(rounded(d.rate(top.load)/dense), 1))
	finding.Summary = fmt.Sprintf("%s has %.0f times the mean load of the other %d cells seen.", where, times, len(cells)-1)
	for _, cell := range cells[:mostBlamed] {
		culprit := report.Culprit{Name: show.Key(cell.by, ""), Share: rounded(cell.load / f.load)}
		if centre, _, ok := decodeGeohash(cell.by); ok && !isH3 {
			culprit.Place = &centre
		}
		finding.Blame = append(finding.Blame, culprit)
	}
	if k := keysOf(top.samples)[0]; d.matters(k.tally) {
		d.explain(k.tally)
		finding = d.advised(finding, k.tally, k.glob())
	}
	return finding, true
}
