// Package bench is the benchmarks' instruments: load at a fixed arrival rate, a server
// that does no work, CPU clocks, and tables and a plot for the results.
//
// A machine's speed drifts. So a benchmark measures every contestant in each of several
// turns, takes ratios within a turn, and reports medians over the turns.
package bench

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"text/tabwriter"
)

// Quantile returns the value below which a share q of the samples lie.
func Quantile[T ~int64 | ~float64](samples []T, q float64) T {
	sorted, rank := slices.Sorted(slices.Values(samples)), q*float64(len(samples)-1)
	below, above := sorted[int(rank)], sorted[int(math.Ceil(rank))]
	return below + T(float64(above-below)*(rank-math.Floor(rank)))
}

// Table collects a sample from each turn in each cell. Rows and columns appear in the
// order first used.
type Table struct {
	Title string

	rows, columns []string
	samples       map[cell][]float64
}

type cell struct{ row, column string }

// Add puts a sample in a cell.
func (t *Table) Add(row, column string, sample float64) {
	if t.samples == nil {
		t.samples = map[cell][]float64{}
	}
	if !slices.Contains(t.rows, row) {
		t.rows = append(t.rows, row)
	}
	if !slices.Contains(t.columns, column) {
		t.columns = append(t.columns, column)
	}
	t.samples[cell{row, column}] = append(t.samples[cell{row, column}], sample)
}

// Print writes Markdown, with each cell's median and, in brackets, its quartiles.
func (t *Table) Print(to io.Writer) {
	w := tabwriter.NewWriter(to, 0, 0, 1, ' ', 0)
	line := func(cells []string) { fmt.Fprintf(w, "| %s\t|\n", strings.Join(cells, "\t| ")) }
	fmt.Fprintln(w)
	line(append([]string{t.Title}, t.columns...))
	line(slices.Repeat([]string{"---"}, 1+len(t.columns)))
	for _, row := range t.rows {
		cells := []string{row}
		for _, column := range t.columns {
			cells = append(cells, summary(t.samples[cell{row, column}]))
		}
		line(cells)
	}
	fmt.Fprintln(w)
	_ = w.Flush() // as with any printing
}

func summary(samples []float64) string {
	if len(samples) == 0 {
		return ""
	}
	low, median, high := figure(Quantile(samples, 0.25)), figure(Quantile(samples, 0.5)), figure(Quantile(samples, 0.75))
	if low == high {
		return median
	}
	return fmt.Sprintf("%s (%s–%s)", median, low, high)
}

func figure(x float64) string {
	if math.Abs(x) >= 1000 {
		return fmt.Sprintf("%.0f", x)
	}
	return fmt.Sprintf("%.3g", x)
}
