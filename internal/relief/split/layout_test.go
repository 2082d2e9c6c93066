package split

import (
	"slices"
	"strconv"
	"strings"
	"testing"
)

func TestMembersSpreadEvenlyAtEveryWidth(t *testing.T) {
	const members = 32_740
	// A cell at resolution 9: 15 digits of three bits, of which the last six are unused, and all ones.
	h3 := func(n int) uint64 {
		id := uint64(0x0892a10000000000) | 1<<18 - 1
		for shift := 18; n > 0; n, shift = n/7, shift+3 {
			id |= uint64(n%7) << shift
		}
		return id
	}
	for name, member := range map[string]func(n int) string{
		"H3 in hexadecimal": func(n int) string { return strconv.FormatUint(h3(n), 16) },
		"H3 in decimal":     func(n int) string { return strconv.FormatUint(h3(n), 10) },
		"sequential":        strconv.Itoa,
	} {
		worst := 0.0
		for width := 2; width <= 32; width++ {
			sizes := make([]int, width)
			for n := range members {
				sizes[partOf([]byte(member(n)), width)]++
			}
			worst = max(worst, float64(slices.Max(sizes)*width)/members)
		}
		if t.Logf("%s: the fullest part has %.3f × the mean", name, worst); worst > 1.15 {
			t.Fail()
		}
	}
}

func TestAMarkerThatMakesNoSenseIsRefused(t *testing.T) {
	good := layout{Format: format, ID: "a", Type: "set", Parts: group{"b", []int{7, 16383}}}.marker()
	if _, err := parseMarker(good); err != nil {
		t.Fatal(err)
	}
	for _, change := range [][2]string{{`"format":1`, `"format":2`}, {"16383", "16384"}, {"7,16383", ""}, {`"set"`, `"list"`}, {`"b"`, `"b:0:open:other"`}, {"}}", "}"}} {
		if _, err := parseMarker(strings.Replace(good, change[0], change[1], 1)); err == nil {
			t.Errorf("it was taken with %s for %s", change[1], change[0])
		}
	}
}
