package bench

import (
	_ "embed" // for the template
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"text/template"
	"time"
)

//go:embed plot.svg.tmpl
var plotTemplate string

// Plot is latency over time, on a log scale, with a surge shaded.
type Plot struct {
	Title, Surge    string
	From, To, Lasts time.Duration // of the surge, and of the whole
	Lines           []Line
}

// Line is latencies at even steps in time.
type Line struct {
	Name, Colour string
	Latencies    []time.Duration
}

// The plotting area, and the decades that it spans.
const (
	plotLeft, plotWidth, plotBottom, decadeHeight = 70, 660, 290, 44
	plotFloor                                     = 10 * time.Microsecond
)

// Draw writes an SVG.
func (p Plot) Draw(to io.Writer) error {
	x := func(at time.Duration) int { return plotLeft + int(plotWidth*at/p.Lasts) }
	y := func(latency time.Duration) int {
		return plotBottom - int(decadeHeight*min(max(math.Log10(float64(latency)/float64(plotFloor)), 0), 5))
	}
	return template.Must(template.New("").Funcs(template.FuncMap{
		"x": x, "y": y,
		"minus": func(a, b int) int { return a - b },
		"peak":  slices.Max[[]time.Duration],
		"decades": func() (decades []time.Duration) {
			for d := plotFloor; d <= time.Second; d *= 10 {
				decades = append(decades, d)
			}
			return decades
		},
		"seconds": func() (seconds []time.Duration) {
			for s := time.Duration(0); s <= p.Lasts; s += time.Second {
				seconds = append(seconds, s)
			}
			return seconds
		},
		"points": func(latencies []time.Duration) string {
			var points strings.Builder
			for i, latency := range latencies {
				fmt.Fprintf(&points, "%d,%d ", x(p.Lasts*time.Duration(2*i+1)/time.Duration(2*len(latencies))), y(latency))
			}
			return points.String()
		},
	}).Parse(plotTemplate)).Execute(to, p)
}
