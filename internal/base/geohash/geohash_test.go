package geohash

import (
	"math"
	"testing"
)

func TestAHashNamesTheCellAroundItsPoint(t *testing.T) {
	for hash, point := range map[string][2]float64{"sqc8b49": {13.361389, 38.115556}, "dr5ru": {-73.984, 40.7549}, "r3gx2f": {151.2073, -33.8679}} {
		cell, ok := Decode(hash)
		inside := math.Abs(cell.Longitude-point[0]) <= cell.HalfWidth && math.Abs(cell.Latitude-point[1]) <= cell.HalfHeight
		if got := Encode(point[0], point[1], len(hash)); got != hash || !ok || !inside {
			t.Errorf("%s: got %s and %+v", hash, got, cell)
		}
	}
}
