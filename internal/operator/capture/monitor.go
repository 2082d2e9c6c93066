package capture

import (
	"bytes"
	"time"
)

// A line of MONITOR is one of:
//
//	1700000000.123456 [0 10.0.0.7:50312] "SET" "k\x00" "v"
//	1700000000.123456 [0 [::1]:50312] "GET" "k"
//	1700000000.123456 [0 unix:/run/redis.sock] "GET" "k"
//	1700000000.123456 [0 lua] "GET" "k"

const (
	secondsDigits = 10
	maxClient     = 256
)

type linePrefix struct {
	at     time.Time
	db     int
	client []byte
}

// readPrefix parses the time, database and client that begin a line of MONITOR. rest starts at the
// command's opening quote.
func readPrefix(text []byte) (h linePrefix, rest []byte, ok bool) {
	if len(text) > 0 && (text[0] == '+' || text[0] == ' ' || text[0] == '\t') {
		text = bytes.TrimLeft(text, "+ \t") // the plus is there if the capture came straight from a socket
	}
	seconds, text, hasSeconds := number(text, 1, secondsDigits, ".")
	micros, text, hasMicros := number(text, 6, 6, " [")
	db, text, hasDB := number(text, 1, 9, " ")
	quote := bytes.IndexByte(text, '"')
	if !hasSeconds || !hasMicros || !hasDB || quote < 0 || quote > maxClient {
		return h, nil, false
	}
	client, ok := bytes.CutSuffix(text[:quote], []byte("] "))
	return linePrefix{time.Unix(seconds, 1000*micros), int(db), client}, text[quote:], ok
}

// number parses a decimal of minDigits to maxDigits digits, which must be followed by then. rest is what
// comes after both.
func number(text []byte, minDigits, maxDigits int, then string) (n int64, rest []byte, ok bool) {
	digits := 0
	for ; digits < min(len(text), maxDigits) && '0' <= text[digits] && text[digits] <= '9'; digits++ {
		n = 10*n + int64(text[digits]-'0')
	}
	rest, ok = bytes.CutPrefix(text[digits:], []byte(then))
	return n, rest, ok && digits >= minDigits
}

func (r *Reader) readMonitored() bool {
	h, rest, ok := readPrefix(r.line.rest)
	// A capture may begin in the middle of a line. If that cut off the first digits of the time, the capture
	// would seem decades long, so such a line counts as unreadable.
	if !ok || r.Lines == 1 && bytes.IndexByte(r.line.rest, '.') < secondsDigits {
		return false
	}
	c := &r.command
	c.At = h.at
	c.DB = h.db
	c.Client = c.Client[:0]
	c.InScript = string(h.client) == "lua"
	if !c.InScript {
		c.Client = append(c.Client, h.client...) // copied, since reading more of a long line overwrites the buffer
	}
	r.line.rest = rest
	for {
		b := r.line.readNonBlank()
		if b == '\n' {
			return true
		}
		if b != '"' {
			return false
		}
		closed := r.line.readQuoted(&c.Arguments)
		if !closed {
			return false
		}
	}
}
