package report

import (
	"fmt"
	"math"
	"strconv"
)

// Count formats a number for people: 0.4, 12 or 48,000.
func Count[N int | uint64 | float64](number N) string {
	n := float64(number)
	if n < 1 {
		return strconv.FormatFloat(math.Round(10*n)/10, 'f', -1, 64)
	}
	text := strconv.FormatFloat(math.Round(n), 'f', 0, 64)
	for i := len(text) - 3; i > 0; i -= 3 {
		text = text[:i] + "," + text[i:]
	}
	return text
}

// Percent formats a share from 0 to 1.
func Percent(share float64) string { return fmt.Sprintf("%.0f%%", math.Round(100*min(share, 1))) }

// Bytes formats a size: 12 B, 408 kB or 1.9 MB.
func Bytes(n float64) string {
	switch {
	case n < 1e3:
		return fmt.Sprintf("%.0f B", n)
	case n < 1e6:
		return fmt.Sprintf("%.0f kB", n/1e3)
	}
	return fmt.Sprintf("%.1f MB", n/1e6)
}

// Counted puts a number before a noun whose plural ends in s.
func Counted(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return Count(n) + " " + noun + "s"
}
