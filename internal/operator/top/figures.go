package top

import (
	"fmt"
	"math"
	"strings"
)

// sparks are the levels of a sparkline. The full block is left out, since it would touch the sparkline in
// the row above.
const sparks = "▁▂▃▄▅▆▇"

// scale maps a share from 0 to 1 onto a whole number from 0 to steps. Anything outside that range is
// clamped.
func scale(share float64, steps int) int {
	if share > 0 { // false for NaN too
		return int(math.Round(min(share, 1) * float64(steps)))
	}
	return 0
}

// sparkline draws the end of history, a second in each column, with top as full height.
func sparkline(history []float64, top float64, width int) string {
	levels := []rune(sparks)
	drawn := []rune(spaces(width - len(history)).text)
	for _, rate := range history[max(len(history)-width, 0):] {
		drawn = append(drawn, levels[scale(rate/top, len(levels)-1)])
	}
	return string(drawn)
}

func peak(history []float64) (top float64) {
	for _, rate := range history {
		top = max(top, rate)
	}
	return top
}

func bar(share float64, width int) line {
	filled := scale(share, width)
	return line{{strings.Repeat("━", filled), accent}, {strings.Repeat("·", width-filled), faint}}
}

func duration(seconds *float64) string {
	switch {
	case seconds == nil:
		return "-"
	case *seconds < 0.01:
		return fmt.Sprintf("%.2f ms", *seconds*1e3)
	case *seconds < 1:
		return fmt.Sprintf("%.0f ms", *seconds*1e3)
	}
	return fmt.Sprintf("%.1f s", *seconds)
}
