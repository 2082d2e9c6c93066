package frontier

import (
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"

	"github.com/heatsink/heatsink/internal/base/geohash"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

const (
	// finest is the longest hash. Its cell is about 150 m across, which names a block and not a person.
	finest = 7
	// Past maxCells, all are made coarser. Of the searches, maxSearches are kept at random.
	maxCells, maxSearches = 1 << 20, 2000
	metresPerDegree       = 111_195
)

var metresPer = map[string]float64{"m": 1, "km": 1000, "mi": 1609.34, "ft": 0.3048}

// Positions counts commands by where they are on the map, in bounded memory.
type Positions struct {
	precision int
	counts    map[string]int // by hash

	areas              []geohash.Box
	searches, unplaced int
}

// NewPositions returns one with none.
func NewPositions() *Positions { return &Positions{precision: finest, counts: map[string]int{}} }

// Add takes any command. name is in lower case.
func (p *Positions) Add(name string, args [][]byte) {
	switch {
	case name == "geoadd" && len(args) >= 5:
		members := args[2+(len(args)-2)%3:] // after its options, of which there are at most two
		for member := range slices.Chunk(members, 3) {
			p.count(member[0], member[1])
		}
	case (name == "georadius" || name == "georadius_ro") && len(args) >= 6:
		radius := metres(args[4], args[5])
		p.search(args[2], args[3], radius, radius)
	case name == "geosearch" && len(args) > 2:
		p.geosearch(args[2:])
	case name == "geosearchstore" && len(args) > 3:
		p.geosearch(args[3:])
	case strings.HasPrefix(name, "georadiusbymember"):
		p.unplaced++
	}
}

func (p *Positions) geosearch(options [][]byte) {
	after := func(word string, n int) [][]byte {
		i := slices.IndexFunc(options, func(arg []byte) bool { return resp.Is(arg, word) })
		if i < 0 || i+n >= len(options) {
			return nil
		}
		return options[i+1:]
	}
	centre := after("fromlonlat", 2)
	circle := after("byradius", 2)
	box := after("bybox", 3)
	switch {
	case centre != nil && circle != nil:
		radius := metres(circle[0], circle[1])
		p.search(centre[0], centre[1], radius, radius)
	case centre != nil && box != nil:
		p.search(centre[0], centre[1], metres(box[0], box[2])/2, metres(box[1], box[2])/2)
	default:
		p.unplaced++
	}
}

// number returns NaN for what isn't one.
func number(text []byte) float64 {
	x, err := strconv.ParseFloat(string(text), 64)
	if err != nil {
		return math.NaN()
	}
	return x
}

func metres(distance, unit []byte) float64 {
	return number(distance) * metresPer[strings.ToLower(string(unit))]
}

func (p *Positions) count(longitudeText, latitudeText []byte) (point geohash.Box, ok bool) {
	point = geohash.Box{Longitude: number(longitudeText), Latitude: number(latitudeText)}
	ok = math.Abs(point.Longitude) <= 180 && math.Abs(point.Latitude) <= 90
	if !ok {
		p.unplaced++
		return point, false
	}
	p.counts[geohash.Encode(point.Longitude, point.Latitude, p.precision)]++
	for len(p.counts) > maxCells {
		p.precision--
		p.counts = coarser(p.counts, p.precision)
	}
	return point, true
}

func coarser(counts map[string]int, precision int) map[string]int {
	sums := map[string]int{}
	for hash, n := range counts {
		sums[hash[:precision]] += n
	}
	return sums
}

// search counts one at its centre. It reaches so many metres to the east and to the north.
func (p *Positions) search(longitude, latitude []byte, east, north float64) {
	area, ok := p.count(longitude, latitude)
	if valid := east >= 0 && north >= 0; !ok || !valid {
		return
	}
	area.HalfHeight = min(north/metresPerDegree, 180)
	area.HalfWidth = min(east/metresPerDegree/math.Cos(area.Latitude*math.Pi/180), 180)
	p.searches++
	if len(p.areas) < maxSearches {
		p.areas = append(p.areas, area)
	} else if i := rand.N(p.searches); i < maxSearches {
		p.areas[i] = area
	}
}
