package capture

import (
	"bufio"
	"encoding/hex"
	"errors"
	"strings"
)

// line is a cursor in one line, which comes in pieces if it is longer than the buffer.
type line struct {
	in   *bufio.Reader
	rest []byte // of this piece
	more bool   // another piece follows
	err  error
}

// next skips to the start of the next line, if there is one.
func (l *line) next() bool {
	for l.more {
		l.fill()
	}
	if l.err != nil {
		return false
	}
	l.fill()
	return len(l.rest) > 0
}

func (l *line) fill() {
	l.rest, l.err = l.in.ReadSlice('\n')
	l.more = l.err != nil && errors.Is(l.err, bufio.ErrBufferFull)
	if l.more {
		l.err = nil
	}
}

// readByte consumes the next byte. At the end of the line it returns a newline, however often it is
// called.
func (l *line) readByte() byte {
	for len(l.rest) == 0 {
		if !l.more {
			return '\n'
		}
		l.fill()
	}
	b := l.rest[0]
	l.rest = l.rest[1:]
	return b
}

// readNonBlank is like readByte, but skips spaces, tabs and carriage returns.
func (l *line) readNonBlank() byte {
	for {
		b := l.readByte()
		if b != ' ' && b != '\t' && b != '\r' {
			return b
		}
	}
}

// readQuoted reads an argument as Redis escapes it, from just after its opening quote.
func (l *line) readQuoted(into *Arguments) bool {
	for {
		plain := 0
		for plain < len(l.rest) && l.rest[plain] != '"' && l.rest[plain] != '\\' {
			plain++
		}
		into.write(l.rest[:plain])
		l.rest = l.rest[plain:]
		b := l.readByte()
		switch b {
		case '"':
			into.end()
			return true
		case '\n':
			return false
		case '\\':
			valid := l.readEscape(into)
			if !valid {
				return false
			}
		default: // the first byte of a new piece
			into.write([]byte{b})
		}
	}
}

// readEscape reads what follows a backslash.
func (l *line) readEscape(into *Arguments) bool {
	const letters, meanings = `\"nrtab`, "\\\"\n\r\t\a\b"
	var meant [1]byte
	b := l.readByte()
	if b == 'x' {
		digits := []byte{l.readByte(), l.readByte()}
		if _, err := hex.Decode(meant[:], digits); err != nil {
			return false
		}
	} else if i := strings.IndexByte(letters, b); i >= 0 {
		meant[0] = meanings[i]
	} else {
		return false
	}
	into.write(meant[:])
	return true
}
