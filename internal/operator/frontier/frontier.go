// Package frontier sizes geohash cells by their load: small in a city, and large in farmland.
//
// It begins with the 32 cells of one character, and divides each that is over a limit into its 32. The cells that are
// left undivided are the frontier. No one of them is within another, so each position has exactly one.
package frontier

import (
	"maps"
	"math"
	"slices"
	"sort"
	"strings"

	"github.com/heatsink/heatsink/internal/base/geohash"
)

// Frontier is the cells for some positions.
type Frontier struct {
	Limit int `json:"limit"`
	// Cells are those that have any load, in order.
	Cells []Cell `json:"cells"`
	// Finest is the length of a hash that isn't divided further.
	Finest int `json:"finest_precision"`
	// SinglePrecision is the least at which all cells keep to the limit, or else Finest.
	SinglePrecision int `json:"single_precision"`

	Searches int `json:"searches"`
	// These are the mean number of cells that a search's bounding box touches, empty ones included.
	CellsPerSearch       float64 `json:"cells_per_search"`
	SingleCellsPerSearch float64 `json:"cells_per_search_at_single_precision"`
	// Unplaced is the commands that show no position.
	Unplaced int `json:"unplaced_commands"`

	divided map[string]bool
}

// Cell is one of a Frontier.
type Cell struct {
	Geohash   string  `json:"geohash"`
	PerSecond float64 `json:"commands_per_second"`
	// Width is how many parts to split it into, if it is over the limit and can't be divided.
	Width int `json:"width,omitempty"`
}

// shortest is the least time that rates are taken over, in seconds.
const shortest = 0.1

// Frontier returns cells with at most limit commands a second, given how long the positions took to come.
func (p *Positions) Frontier(limit int, seconds float64) *Frontier {
	f := &Frontier{Limit: limit, Cells: []Cell{}, Finest: p.precision, Searches: p.searches, Unplaced: p.unplaced, divided: map[string]bool{}}
	rate := func(hashes []string) float64 {
		commands := 0
		for _, hash := range hashes {
			commands += p.counts[hash]
		}
		return float64(commands) / max(seconds, shortest)
	}
	f.divide("", slices.Sorted(maps.Keys(p.counts)), rate)
	for _, area := range p.areas {
		f.CellsPerSearch += float64(f.touched("", geohash.World, area)) / float64(len(p.areas))
		f.SingleCellsPerSearch += touchedAt(f.SinglePrecision, area) / float64(len(p.areas))
	}
	f.CellsPerSearch = hundredths(f.CellsPerSearch)
	f.SingleCellsPerSearch = hundredths(f.SingleCellsPerSearch)
	return f
}

func hundredths(x float64) float64 { return math.Round(100*x) / 100 }

// divide takes a cell, and the finest hashes within it in order.
func (f *Frontier) divide(parent string, hashes []string, rate func([]string) float64) {
	f.divided[parent] = true
	f.SinglePrecision = max(f.SinglePrecision, len(parent)+1)
	for len(hashes) > 0 {
		child := hashes[0][:len(parent)+1]
		end := sort.Search(len(hashes), func(i int) bool { return !strings.HasPrefix(hashes[i], child) })
		within := hashes[:end]
		hashes = hashes[end:]
		switch load := rate(within); {
		case load <= float64(f.Limit):
			f.Cells = append(f.Cells, Cell{Geohash: child, PerSecond: hundredths(load)})
		case len(child) == f.Finest:
			f.Cells = append(f.Cells, Cell{child, hundredths(load), int(math.Ceil(load / float64(f.Limit)))})
		default:
			f.divide(child, within, rate)
		}
	}
}

// touched counts the undivided cells within one that an area meets.
func (f *Frontier) touched(hash string, cell, area geohash.Box) (cells int) {
	if !f.divided[hash] {
		return 1
	}
	for digit := range geohash.Digits {
		if child := cell.Child(digit); child.Overlaps(area) {
			cells += f.touched(hash+geohash.Digits[digit:digit+1], child, area)
		}
	}
	return cells
}

// touchedAt counts the cells of one precision that an area meets.
func touchedAt(precision int, area geohash.Box) float64 {
	cell, _ := geohash.Decode(strings.Repeat("0", precision))
	spanned := func(from, to, size float64) float64 { return max(math.Ceil(to/size)-math.Floor(from/size), 1) }
	columns := spanned(area.Longitude-area.HalfWidth, area.Longitude+area.HalfWidth, 2*cell.HalfWidth)
	rows := spanned(max(area.Latitude-area.HalfHeight, -90), min(area.Latitude+area.HalfHeight, 90), 2*cell.HalfHeight)
	return min(columns, 180/cell.HalfWidth) * rows
}
