// Package capture reads the output of MONITOR, or a list of keys, in fixed memory.
//
// A capture holds values, so no error here repeats any of its text.
package capture

import (
	"bufio"
	"bytes"
	"compress/flate"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// bufferSize is also the most that is looked at to decide the format.
const bufferSize = 1 << 20

// Format is a kind of capture.
type Format string

// The formats.
const (
	Monitor Format = "monitor"
	KeyList Format = "keys"
)

// Command is one line. Its bytes are valid until the next is read.
type Command struct {
	At time.Time
	DB int
	// Client is as MONITOR names it. It is empty in a script, and in a list of keys.
	Client   []byte
	InScript bool
	Arguments
}

// Host is the client's address without its port, or "unix".
func (c *Command) Host() []byte {
	if bytes.HasPrefix(c.Client, []byte("unix:")) {
		return c.Client[:len("unix")]
	}
	if colon := bytes.LastIndexByte(c.Client, ':'); colon >= 0 {
		return bytes.Trim(c.Client[:colon], "[]")
	}
	return c.Client
}

// Tally counts the lines read so far, and the faults found in them.
type Tally struct {
	Format          Format `json:"format"`
	Lines           int    `json:"lines"`
	Unreadable      int    `json:"unreadable_lines"`
	FirstUnreadable int    `json:"first_unreadable_line,omitempty"`
	// Damaged is set if a gzip stream was cut short or is corrupt.
	Damaged bool `json:"damaged_gzip,omitempty"`
}

// Reader gives a capture's commands in order.
type Reader struct {
	Tally
	line    line
	gzipped bool
	command Command
	listed  int // how many keys of a list have been read
}

// NewReader reads enough of in to know its format, or says why it isn't a capture.
func NewReader(in io.Reader) (*Reader, error) {
	r := new(Reader)
	buffered := bufio.NewReaderSize(&stickyErrorReader{in: in}, bufferSize)
	var raw io.Reader = buffered
	if magic, _ := buffered.Peek(2); string(magic) == "\x1f\x8b" {
		unzipped, err := gzip.NewReader(buffered)
		if err != nil {
			return nil, fmt.Errorf("unpacking it: %w", err)
		}
		r.gzipped = true
		raw = unzipped
	}
	// A byte order mark selects UTF-8 or UTF-16. Without one the bytes pass unchanged, since keys are binary.
	text := bufio.NewReaderSize(transform.NewReader(raw, unicode.BOMOverride(transform.Nop)), bufferSize)
	var err error
	r.Format, err = sniff(text, buffered)
	if err != nil {
		return nil, err
	}
	r.line.in = text
	return r, nil
}

// Next returns the next command, passing over lines that have none, and io.EOF at the end.
func (r *Reader) Next() (*Command, error) {
	for r.line.next() {
		r.Lines++
		if r.isIgnorable() {
			continue
		}
		r.command.reset()
		ok := r.parseLine()
		if ok {
			return &r.command, nil
		}
		r.Unreadable++
		if r.Unreadable == 1 {
			r.FirstUnreadable = r.Lines
		}
	}
	if r.gzipped && isDamage(r.line.err) {
		r.Damaged = true
		return nil, io.EOF
	}
	return nil, r.line.err
}

// parseLine reads the current line into r.command, and reports whether it could.
func (r *Reader) parseLine() bool {
	if r.Format == Monitor {
		return r.readMonitored()
	}
	return r.readListed()
}

// isIgnorable reports whether the current line is blank, or a message from redis-cli. After the first key
// of a list nothing counts as a message, since a key may be named OK.
func (r *Reader) isIgnorable() bool {
	text := bytes.TrimSpace(r.line.rest)
	return !r.line.more && (len(text) == 0 || r.listed == 0 && isCLIMessage(text))
}

func isDamage(err error) bool {
	_, corrupt := errors.AsType[flate.CorruptInputError](err)
	return corrupt || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, gzip.ErrChecksum) || errors.Is(err, gzip.ErrHeader)
}

// stickyErrorReader returns its first error from every later Read. A bufio.Reader returns an error only
// once, so one that a Peek received would otherwise be lost.
type stickyErrorReader struct {
	in  io.Reader
	err error
}

func (s *stickyErrorReader) Read(p []byte) (n int, _ error) {
	if s.err == nil {
		n, s.err = s.in.Read(p)
	}
	return n, s.err
}
