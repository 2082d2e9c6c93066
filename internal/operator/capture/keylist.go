package capture

import (
	"bytes"
	"errors"
	"io"
	"time"

	"github.com/heatsink/heatsink/internal/redis/command"
)

// AssumedRate is how many keys of a list are taken to be read each second.
const AssumedRate = 10_000

// listEpoch is the time given to the first key of a list, which has no times of its own. The findings look
// for keys that contain the current time or date, so it is far enough back that none will match by chance.
var listEpoch = time.Date(1800, time.June, 1, 0, 0, 0, 0, time.UTC)

// readListed reads a key, bare or in redis-cli's quotes, as a GET.
func (r *Reader) readListed() bool {
	c := &r.command
	text := trimIndex(bytes.TrimSpace(r.line.rest))
	if r.line.more || r.line.err != nil && !errors.Is(r.line.err, io.EOF) {
		return false // too long for a key, or only the start of one
	}
	c.write([]byte("GET"))
	c.end()
	switch {
	case text[0] == '"':
		r.line.rest = text[1:]
		closed := r.line.readQuoted(&c.Arguments)
		if !closed || len(r.line.rest) > 0 {
			return false
		}
	case mayHoldValue(text):
		return false
	default:
		c.write(text)
		c.end()
	}
	c.At = listEpoch.Add(time.Duration(r.listed) * (time.Second / AssumedRate))
	r.listed++
	return true
}

// trimIndex takes off the `12) ` that redis-cli puts before each element of a reply.
func trimIndex(text []byte) []byte {
	if _, rest, ok := number(text, 1, 9, `) "`); ok {
		return text[len(text)-len(rest)-1:]
	}
	return text
}

// mayHoldValue reports whether a bare line looks like a row, a record or a command.
func mayHoldValue(text []byte) bool {
	word, _, spaced := bytes.Cut(text, []byte(" "))
	return bytes.ContainsAny(text, "\"\t\r") || spaced && command.Lookup([][]byte{word}) != nil
}
