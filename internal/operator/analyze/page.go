package analyze

import (
	"fmt"
	"math"
	"strconv"
	"strings"
)

const (
	pageWidth  = 100
	labelWidth = 10
)

// page is text that is being laid out.
type page struct{ strings.Builder }

func (p *page) line(format string, args ...any) { fmt.Fprintf(p, format+"\n", args...) }

// paragraph wraps text beside its label, if it has one.
func (p *page) paragraph(label, text string) {
	if text == "" {
		return
	}
	row := "   "
	if label != "" {
		row += fmt.Sprintf(" %-*s", labelWidth-1, label)
	}
	margin := len(row)
	for word := range strings.SplitSeq(text, " ") {
		if len(row) > margin && len(row)+len(word) >= pageWidth {
			p.line("%s", row)
			row = strings.Repeat(" ", margin)
		}
		row += " " + word
	}
	p.line("%s", row)
}

// figure formats a number below 100 to three significant digits, and a larger one as a whole number with
// commas.
func figure[N int | float64](n N) string {
	x := float64(n)
	if x < 100 {
		x, _ = strconv.ParseFloat(strconv.FormatFloat(x, 'g', 3, 64), 64)
		return plain(x)
	}
	digits := plain(math.Round(x))
	for i := len(digits) - 3; i > 0; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}

func plain(x float64) string { return strconv.FormatFloat(x, 'f', -1, 64) }

func percent(share float64) string { return fmt.Sprintf("%.1f%%", 100*share) }
