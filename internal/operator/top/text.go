package top

import (
	"slices"
	"strings"
	"unicode"

	"golang.org/x/text/width"

	"github.com/heatsink/heatsink/internal/base/show"
)

// style is the parameter of an ANSI SGR escape code, which sets colour and weight.
type style string

const (
	plain  style = ""
	strong style = "1"
	faint  style = "2"
	bad    style = "1;31"
	good   style = "32"
	warn   style = "33"
	accent style = "36"
)

// span is text in one style.
type span struct {
	text  string
	style style
}

type line []span

// printable replaces each rune that might move the cursor by anything but its width.
// A sidecar escapes keys itself, but what answers may not be a sidecar.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if show.Visible(r) {
			return r
		}
		return '?'
	}, text)
}

// columnsOf is how many a rune takes, once it is printable.
func columnsOf(r rune) int {
	switch kind := width.LookupRune(r).Kind(); {
	case !show.Visible(r):
		return 1
	case unicode.In(r, unicode.Mn, unicode.Me):
		return 0
	case kind == width.EastAsianWide, kind == width.EastAsianFullwidth:
		return 2
	}
	return 1
}

// render turns lines into text, joined by between. Every frame goes through it, so that all text is made
// printable.
func render(lines []line, color bool, between string) string {
	rows := make([]string, len(lines))
	for i, l := range lines {
		var row strings.Builder
		for _, s := range l {
			if color && s.style != plain {
				row.WriteString("\x1b[" + string(s.style) + "m" + printable(s.text) + "\x1b[m")
			} else {
				row.WriteString(printable(s.text))
			}
		}
		rows[i] = strings.TrimRight(row.String(), " ")
	}
	return strings.Join(rows, between)
}

func spaces(n int) span { return span{text: strings.Repeat(" ", max(n, 0))} }

func (l line) width() (columns int) {
	for _, s := range l {
		for _, r := range s.text {
			columns += columnsOf(r)
		}
	}
	return columns
}

// cut splits l after so many columns, or one fewer if a wide rune lies across that point.
func (l line) cut(columns int) (before, after line) {
	for i, s := range l {
		for at, r := range s.text {
			columns -= columnsOf(r)
			if columns < 0 {
				return append(l[:i:i], span{s.text[:at], s.style}), append(line{{s.text[at:], s.style}}, l[i+1:]...)
			}
		}
	}
	return l, nil
}

// truncate shortens l at its end.
func (l line) truncate(width int) line {
	if l.width() <= width {
		return l
	}
	start, _ := l.cut(width - 1)
	return append(start, span{"…", faint})
}

// truncateMiddle shortens l in its middle, since keys tend to differ at their ends.
func (l line) truncateMiddle(width int) line {
	if l.width() <= width {
		return l
	}
	_, end := l.cut(l.width() - (width-1)/2)
	return slices.Concat(l.truncate(width-end.width()), end)
}

// wrap breaks l at spaces, or anywhere in a word that is longer than a line.
func (l line) wrap(width int) []line {
	var lines []line
	for l.width() > width {
		start, _ := l.cut(width + 1)
		columns := width
		at := 0
		for _, s := range start {
			for _, r := range s.text {
				at += columnsOf(r)
				if r == ' ' {
					columns = at
				}
			}
		}
		start, l = l.cut(max(columns, 2)) // which any rune fits
		start, _ = start.cut(width)       // without a space that hangs over the edge
		lines = append(lines, start)
	}
	return append(lines, l)
}

// wrapIndented wraps l with a hanging indent: prefix begins the first line, and spaces of the same width
// begin the others.
func wrapIndented(prefix span, l line, width int) []line {
	indent := line{prefix}.width()
	lines := l.wrap(max(width-indent, 1))
	for i := range lines {
		lines[i] = append(line{prefix}, lines[i]...)
		prefix = spaces(indent)
	}
	return lines
}
