package top

import (
	"slices"
	"strings"
	"unicode/utf8"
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

// span is text in one style. Each rune takes one column, since render replaces any that might not.
type span struct {
	text  string
	style style
}

type line []span

// glyphs are the only characters beyond ASCII that top prints.
const glyphs = sparks + "━·…✓✕└→"

// printable replaces each rune that might move the cursor by anything but one column.
// A sidecar escapes keys itself, but what answers may not be a sidecar.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if ' ' <= r && r <= '~' || strings.ContainsRune(glyphs, r) {
			return r
		}
		return '?'
	}, text)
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
		columns += utf8.RuneCountInString(s.text)
	}
	return columns
}

// cut splits l after so many columns.
func (l line) cut(columns int) (before, after line) {
	for i, s := range l {
		runes := []rune(s.text)
		if len(runes) > columns {
			return append(l[:i:i], span{string(runes[:columns]), s.style}), append(line{{string(runes[columns:]), s.style}}, l[i+1:]...)
		}
		columns -= len(runes)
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
				at++
				if r == ' ' {
					columns = at
				}
			}
		}
		start, l = l.cut(columns)
		start, _ = start.cut(width) // without a space that hangs over the edge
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
