// Package geohash names the cells of a map, each of which has 32 within it.
package geohash

import (
	"math"
	"strings"
)

// Digits are those of a hash, each of which picks one of a cell's 32.
const Digits = "0123456789bcdefghjkmnpqrstuvwxyz"

// Box is an area, by its centre and by how far it reaches each way, in degrees.
type Box struct{ Longitude, Latitude, HalfWidth, HalfHeight float64 }

// World is the cell of the empty hash.
var World = Box{HalfWidth: 180, HalfHeight: 90}

// half returns the western or southern half of a cell for a bit of 0, and otherwise the other. The bits of a hash halve
// longitude and latitude in turn.
func (b Box) half(bit int) Box {
	side := float64(2*bit - 1)
	if b.HalfWidth > b.HalfHeight {
		b.HalfWidth /= 2
		b.Longitude += side * b.HalfWidth
	} else {
		b.HalfHeight /= 2
		b.Latitude += side * b.HalfHeight
	}
	return b
}

// Child returns one of a cell's 32.
func (b Box) Child(digit int) Box {
	for bit := 4; bit >= 0; bit-- {
		b = b.half(digit >> bit & 1)
	}
	return b
}

// Overlaps reports whether two boxes meet, also across the 180th meridian.
func (b Box) Overlaps(other Box) bool {
	across := math.Abs(math.Remainder(b.Longitude-other.Longitude, 360))
	return across < b.HalfWidth+other.HalfWidth && math.Abs(b.Latitude-other.Latitude) < b.HalfHeight+other.HalfHeight
}

// Decode returns a hash's cell.
func Decode(hash string) (cell Box, ok bool) {
	cell = World
	for _, c := range hash {
		digit := strings.IndexRune(Digits, c)
		if digit < 0 {
			return Box{}, false
		}
		cell = cell.Child(digit)
	}
	return cell, true
}

// Encode returns the hash of so many digits whose cell holds a point.
func Encode(longitude, latitude float64, precision int) string {
	hash := make([]byte, precision)
	cell := World
	for i := range hash {
		digit := 0
		for range 5 {
			bit := 0
			if cell.HalfWidth > cell.HalfHeight && longitude >= cell.Longitude || cell.HalfWidth <= cell.HalfHeight && latitude >= cell.Latitude {
				bit = 1
			}
			cell = cell.half(bit)
			digit = 2*digit + bit
		}
		hash[i] = Digits[digit]
	}
	return string(hash)
}
