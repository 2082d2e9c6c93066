package frontier

import (
	"bytes"
	"encoding/csv"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/heatsink/heatsink/internal/base/geohash"
)

func (p *Positions) send(format string, args ...any) {
	words := bytes.Fields(fmt.Appendf(nil, format, args...))
	p.Add(strings.ToLower(string(words[0])), words)
}

type city struct {
	longitude, latitude float64
	commands            int
}

// cities has a command for each 5,000 people. HEATSINK_TEST_CITIES may name a CSV file with the columns geonameid,
// name, lat, lon, country and population.
func cities(t *testing.T) (all []city) {
	path := os.Getenv("HEATSINK_TEST_CITIES")
	if path == "" {
		random := rand.New(rand.NewPCG(1, 1))
		for i := range 3000 {
			all = append(all, city{20 * random.NormFloat64(), 30 + 5*random.NormFloat64(), 3 + 5000/(i+1)})
		}
		return all
	}
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	rows, err := csv.NewReader(bytes.NewReader(text)).ReadAll()
	if err != nil {
		t.Fatal(err)
	}
	for _, row := range rows[1:] {
		population, _ := strconv.Atoi(row[5])
		all = append(all, city{number([]byte(row[3])), number([]byte(row[2])), max(population/5000, 1)})
	}
	return all
}

func TestCellsCoverEveryCityOnceAndAreNoSmallerThanTheyMustBe(t *testing.T) {
	const limit, seconds = 200, 10
	p := NewPositions()
	load := map[string]float64{} // of every cell of every size
	all := cities(t)
	for _, c := range all {
		for range c.commands {
			p.send("GEOADD k %v %v m", c.longitude, c.latitude)
		}
		for precision := 1; precision <= finest; precision++ {
			load[geohash.Encode(c.longitude, c.latitude, precision)] += float64(c.commands)
		}
	}
	const kansas = "-100.5 38.9"
	p.send("GEOSEARCH k FROMLONLAT %s BYRADIUS 10 km", kansas)
	for precision := 1; precision <= finest; precision++ {
		load[geohash.Encode(-100.5, 38.9, precision)]++
	}
	f := p.Frontier(limit, seconds)

	listed := map[string]bool{}
	wide := 0
	for _, c := range f.Cells {
		listed[c.Geohash] = true
		parent := c.Geohash[:len(c.Geohash)-1]
		rate := load[c.Geohash] / seconds
		if c.PerSecond != hundredths(rate) || rate > float64(limit*max(c.Width, 1)) || parent != "" && load[parent]/seconds <= limit {
			t.Errorf("%+v has %v a second, and its parent %v", c, rate, load[parent]/seconds)
		}
		if c.Width > 0 {
			wide++
		}
	}
	for _, c := range all {
		covering := 0
		for precision := 1; precision <= finest; precision++ {
			if listed[geohash.Encode(c.longitude, c.latitude, precision)] {
				covering++
			}
		}
		if covering != 1 {
			t.Fatalf("%d cells cover %+v", covering, c)
		}
	}
	t.Logf("%d cities have %d cells, %d with a width. The search touches %v, and %v at precision %d", len(all), len(f.Cells), wide, f.CellsPerSearch, f.SingleCellsPerSearch, f.SinglePrecision)
	if wide == 0 || f.CellsPerSearch < 1 || f.CellsPerSearch > 4 || f.SingleCellsPerSearch < 1000 {
		t.Fail()
	}
}

func TestEveryCommandWithAPositionCounts(t *testing.T) {
	p := NewPositions()
	for _, command := range []string{
		"GEOADD k NX CH 1 1 a 1 1 b", "GEOADD k xx 1 1 a", "GEORADIUS k 1 1 5 KM", "GEORADIUS_RO k 1 1 5 mi",
		"GEOSEARCH k BYBOX 4 2 km FROMLONLAT 1 1", "GEOSEARCHSTORE to k FROMLONLAT 1 1 BYRADIUS 9 m",
		"GEOSEARCH k FROMMEMBER a BYRADIUS 9 m", "GEORADIUSBYMEMBER k a 1 m", "GEOADD k 181 0 a", "GEOADD k x y a", "GEOSEARCH k FROMLONLAT 1", "GEOADD k", "GET k",
	} {
		p.send("%s", command)
	}
	if f := p.Frontier(100, 1); !slices.Equal(f.Cells, []Cell{{Geohash: "s", PerSecond: 7}}) || f.Searches != 4 || f.Unplaced != 5 {
		t.Errorf("got %+v", f)
	}
}

func TestASearchAcrossTheDateLineTouchesBothSides(t *testing.T) {
	p := NewPositions()
	p.send("GEORADIUS k 179.99 20 10 km")
	if f := p.Frontier(100, 1); f.CellsPerSearch != 2 || f.SingleCellsPerSearch != 2 {
		t.Errorf("got %+v", f)
	}
}
