package top

import (
	"slices"

	"github.com/heatsink/heatsink/internal/report"
)

const gap = 2

// column is a column of a table. The first holds names, which are shortened to fit.
type column struct {
	heading string
	right   bool
	width   int // the minimum, so that changing numbers don't shift other columns
	drop    int // the order in which columns are dropped from a narrow table, from 1; 0 for never
}

// row is a cell for each column, and notes to go beneath them.
type row struct {
	cells []line
	notes []line
}

// table is laid out, but not yet fitted to a height.
type table struct {
	heading line
	rows    [][]line
}

// fitColumns sets each column's width so that the table fits in width. It shortens the names to
// legibleName, then drops columns in their drop order by setting their width to 0, and then shortens the
// names further.
func fitColumns(columns []column, rows []row, width int) {
	const legibleName, narrowestName = 20, 10
	excess := -gap - width
	for i := range columns {
		c := &columns[i]
		c.width = max(c.width, len(c.heading))
		for _, r := range rows {
			c.width = max(c.width, r.cells[i].width())
		}
		excess += gap + c.width
	}
	names := &columns[0]
	for turn := 1; excess > max(names.width-legibleName, 0); turn++ {
		i := slices.IndexFunc(columns, func(c column) bool { return c.drop == turn })
		if i < 0 {
			break
		}
		excess -= gap + columns[i].width
		columns[i].width = 0
	}
	names.width = min(names.width, max(names.width-excess, narrowestName))
}

func layOut(columns []column, rows []row, width int) table {
	fitColumns(columns, rows, width)
	join := func(cells []line) (joined line) {
		edge := 0
		for i, c := range columns {
			if c.width == 0 {
				continue
			}
			cell := cells[i].truncateMiddle(c.width)
			start := edge
			if c.right {
				start += c.width - cell.width()
			}
			joined = slices.Concat(joined, line{spaces(start - joined.width())}, cell)
			edge += c.width + gap
		}
		return joined
	}
	var headings []line
	for _, c := range columns {
		headings = append(headings, line{{c.heading, faint}})
	}
	t := table{heading: join(headings)}
	for _, r := range rows {
		lines := []line{join(r.cells)}
		for _, note := range r.notes {
			lines = append(lines, wrapIndented(span{"  └ ", faint}, note, width)...)
		}
		t.rows = append(t.rows, lines)
	}
	return t
}

// fit returns a blank line, the heading, and as many whole rows as fit in height. If any are left out, the
// last line says how many.
func (t table) fit(height int) []line {
	const fewest = 3 // the blank line, the heading, and a row or the count
	if len(t.rows) == 0 || height < fewest {
		return nil
	}
	lines := []line{nil, t.heading}
	for i, r := range t.rows {
		left := len(t.rows) - i
		if len(lines)+len(r)+min(left-1, 1) > height {
			return append(lines, line{{"… and " + report.Count(left) + " more", faint}})
		}
		lines = append(lines, r...)
	}
	return lines
}
