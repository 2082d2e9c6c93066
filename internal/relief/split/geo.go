package split

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/heatsink/heatsink/internal/redis/resp"
)

// Redis's geometry.
const (
	earthRadius  = 6372797.560856 // in metres
	maxLongitude = 180
	maxLatitude  = 85.05112878
	cellsPerAxis = 1 << 26
)

var metresIn = map[string]float64{"m": 1, "km": 1000, "ft": 0.3048, "mi": 1609.34}

type position struct{ longitude, latitude float64 }

// positionOf returns the centre of the cell that a score names. Its bits alternate between the axes.
func positionOf(score []byte) position {
	value, _ := strconv.ParseFloat(string(score), 64) // Redis wrote it
	var column, row uint64
	for bit := range 32 {
		row |= uint64(value) >> (2 * bit) & 1 << bit
		column |= uint64(value) >> (2*bit + 1) & 1 << bit
	}
	centre := func(cell uint64, limit float64) float64 {
		// The conversion rounds where Redis does, on a CPU that could fuse the two operations.
		edge := func(cell uint64) float64 { return float64(float64(cell)/cellsPerAxis*(2*limit)) - limit }
		return min((edge(cell)+edge(cell+1))/2, limit)
	}
	return position{centre(column, maxLongitude), centre(row, maxLatitude)}
}

// metresTo is the haversine distance.
func (p position) metresTo(q position) float64 {
	const radians = math.Pi / 180
	u := math.Sin((q.latitude*radians - p.latitude*radians) / 2)
	v := math.Sin((q.longitude*radians - p.longitude*radians) / 2)
	return 2 * earthRadius * math.Asin(math.Sqrt(min(u*u+math.Cos(p.latitude*radians)*math.Cos(q.latitude*radians)*v*v, 1)))
}

func (p position) args() [][]byte {
	return [][]byte{strconv.AppendFloat(nil, p.longitude, 'g', -1, 64), strconv.AppendFloat(nil, p.latitude, 'g', -1, 64)}
}

func (g gather) distance() ([]byte, error) {
	reply, first, err := g.scoreOf(g.args[2])
	if err != nil {
		return nil, err
	}
	if first == nil || !resp.IsNull(reply) {
		return g.inProtocol(reply, false), nil
	}
	second, err := g.read(partOf(g.args[3], len(g.parts)), ask("ZSCORE", g.args[3]))
	if err != nil || resp.IsNull(second) {
		return g.inProtocol(replyNull, false), err
	}
	distance := positionOf(first).metresTo(positionOf(resp.Text(second)))
	if len(g.args) > 4 {
		distance /= metresIn[strings.ToLower(string(g.args[4]))] // Redis has accepted it
	}
	return resp.AppendBulk(nil, strconv.FormatFloat(distance, 'f', 4, 64)), nil
}

// search is a GEOSEARCH, or one of the GEORADIUS family.
type search struct {
	// centreAt is the argument that is the centre's longitude, or else its member.
	centreAt   int
	fromMember bool

	order                         int // 1 for nearest first, -1 for farthest, 0 for any
	count                         int64
	firstFound                    bool
	withDist, withHash, withCoord bool
}

// searchOptions says how many arguments follow each.
var searchOptions = map[string]int{
	"frommember": 1, "fromlonlat": 2, "byradius": 2, "bybox": 3, "count": 1,
	"any": 0, "asc": 0, "desc": 0, "withdist": 0, "withhash": 0, "withcoord": 0,
}

// parseSearch reads only what merging needs. The parts refuse whatever else is wrong.
func (g gather) parseSearch() (s search, ok bool) {
	const afterMember = 5
	s.count = endless
	if g.way.Options > 2 {
		s.centreAt = 2
		s.fromMember = g.way.Options == afterMember
	}
	for i := g.way.Options; i < len(g.args); i++ {
		option := strings.ToLower(string(g.args[i]))
		follow, known := searchOptions[option]
		if !known || i+follow >= len(g.args) {
			return s, false
		}
		switch option {
		case "frommember", "fromlonlat":
			if s.centreAt != 0 {
				return s, false
			}
			s.centreAt = i + 1
			s.fromMember = option == "frommember"
		case "count":
			s.count, _ = resp.ParseInt(g.args[i+1])
		case "any":
			s.firstFound = true
		case "asc":
			s.order = 1
		case "desc":
			s.order = -1
		case "withdist":
			s.withDist = true
		case "withhash":
			s.withHash = true
		case "withcoord":
			s.withCoord = true
		}
		i += follow
	}
	if s.count != endless && !s.firstFound {
		s.order = cmp.Or(s.order, 1)
	}
	return s, s.centreAt != 0
}

// place is a member that a search has found.
type place struct {
	fields [][]byte
	metres float64
}

func (g gather) search() ([]byte, error) {
	s, ok := g.parseSearch()
	if !ok {
		return g.askForError()
	}
	q := append(forParts(g.args), []byte("WITHHASH"))
	if s.fromMember {
		member := q[s.centreAt]
		score, err := g.read(partOf(member, len(g.parts)), ask("ZSCORE", member))
		if err != nil {
			return nil, err
		}
		if resp.IsNull(score) {
			return g.askForError()
		}
		q = slices.Replace(q, s.centreAt, s.centreAt+1, positionOf(resp.Text(score)).args()...)
		if g.way.Options == 2 {
			q[s.centreAt-1] = []byte("FROMLONLAT")
		} else {
			q[0] = []byte("GEORADIUS_RO")
		}
	}
	replies, err := g.readAll(q)
	if err != nil {
		return nil, err
	}
	var centre position // the parts have accepted both numbers
	centre.longitude, _ = strconv.ParseFloat(string(q[s.centreAt]), 64)
	centre.latitude, _ = strconv.ParseFloat(string(q[s.centreAt+1]), 64)
	return g.listPlaces(s, s.merge(centre, replies)), nil
}

// merge orders by the distance from each member's hash, since Redis rounds the one that it reports.
func (s search) merge(centre position, replies [][]byte) (places []place) {
	hashAt := 1
	if s.withDist {
		hashAt++
	}
	for _, reply := range replies {
		for found := range resp.All(resp.Elements(reply)) {
			p := place{fields: elements(found)}
			p.metres = centre.metresTo(positionOf(resp.Text(p.fields[hashAt])))
			if !s.withHash {
				p.fields = slices.Delete(p.fields, hashAt, hashAt+1)
			}
			places = append(places, p)
		}
	}
	slices.SortStableFunc(places, func(a, b place) int { return s.order * cmp.Compare(a.metres, b.metres) })
	return places[:min(s.count, int64(len(places)))]
}

func (g gather) listPlaces(s search, places []place) []byte {
	found := make([][]byte, len(places))
	for i, p := range places {
		if last := len(p.fields) - 1; s.withCoord {
			p.fields[last] = g.inProtocol(p.fields[last], true)
		}
		found[i] = p.fields[0]
		if len(p.fields) > 1 {
			found[i] = array(p.fields)
		}
	}
	return array(found)
}
