// Package resp finds the frames of the Redis protocol in a stream of bytes. It
// decodes no more than a proxy needs: frames travel on as they came.
package resp

import (
	"bytes"
	"math"
	"slices"
)

// The first three limits are Redis's defaults.
const (
	maxLine    = 64 << 10
	maxBulk    = 512 << 20
	maxCommand = 1 << 30
	maxArgs    = 16 << 20

	// Redis's limits before AUTH.
	maxUnauthenticatedBulk = 16 << 10
	maxUnauthenticatedArgs = 10
)

// ProtocolError is a malformed frame, in Redis's words. Nothing can follow it.
type ProtocolError string

func (e ProtocolError) Error() string { return "Protocol error: " + string(e) }

// Command is one request. It is valid until the next call to its Parser, though a
// large Frame lasts as long as the bytes that it came from.
type Command struct {
	// Frame is a well-formed array of bulk strings, whatever the client sent.
	Frame []byte
	// Args is empty for a blank line or an empty array, which get no reply.
	Args [][]byte
}

// Build returns the command that has args.
func Build(args ...[]byte) Command { return Parse(AppendCommand(nil, args...)) }

// Parse returns the command at the start of frames that are known to be whole.
func Parse(frames []byte) Command {
	var p Parser
	command, _, _ := p.Next(frames)
	return command
}

// AppendArgs appends the arguments of a command that has been parsed before.
func AppendArgs(args [][]byte, frame []byte) [][]byte {
	for rest := Elements(frame); len(rest) > 0; {
		header := bytes.IndexByte(rest, '\n') + 1
		length, _ := ParseInt(rest[1 : header-2])
		end := header + int(length)
		args = append(args, rest[header:end:end])
		rest = rest[end+2:]
	}
	return args
}

// Clone returns a command that outlives its Parser.
func (c Command) Clone() Command { return Parse(bytes.Clone(c.Frame)) }

// Is reports whether an argument is word, in any case.
func Is(arg []byte, word string) bool { return bytes.EqualFold(arg, []byte(word)) }

// Parser reads commands. It remembers how far it got in an incomplete one, so a
// command costs the same however it is cut, and it allocates for bytes that have
// arrived, never for a declared size.
type Parser struct {
	// Stranger is set while the client has yet to authenticate.
	Stranger bool

	irregular bool // a line didn't end in CRLF
	pos       int  // of the next byte to look at; 0 between commands
	missing   int  // arguments yet to come
	known     int  // the end of the latest argument that has been declared
	spans     []span
	args      [][]byte
	rebuilt   []byte
}

type span struct{ start, end int32 }

// keptArgs bounds what an idle Parser holds on to after a large command.
const keptArgs = 1024

// Next parses the command at the start of data, and returns its length. If that
// is 0, call again with the same bytes and more.
func (p *Parser) Next(data []byte) (Command, int, error) {
	if p.pos == 0 {
		if len(data) == 0 {
			p.release()
			return Command{}, 0, nil
		}
		if data[0] != '*' {
			return p.inline(data)
		}
		length := p.parseSmall(data)
		if length > 0 {
			return Command{Frame: data[:length], Args: p.args}, length, nil
		}
		if complete, err := p.header(data); !complete {
			return Command{}, 0, err
		}
	}
	for ; p.missing > 0; p.missing-- {
		if complete, err := p.argument(data); !complete {
			return Command{}, 0, err
		}
	}

	p.args = p.args[:0]
	for _, s := range p.spans {
		p.args = append(p.args, data[s.start:s.end:s.end])
	}
	length := p.pos
	p.pos = 0
	if p.irregular {
		return p.rebuild(), length, nil
	}
	return Command{Frame: data[:length], Args: p.args}, length, nil
}

// parseSmall is the fast path, for a command that is small, well formed and complete. It returns 0 for any
// other.
func (p *Parser) parseSmall(data []byte) (length int) {
	count, pos := smallSize(data)
	if pos == 0 || count > maxUnauthenticatedArgs {
		return 0
	}
	p.args = slices.Grow(p.args[:0], count)
	for range count {
		size, width := smallSize(data[pos:])
		start := pos + width
		end := start + size
		if width == 0 || data[pos] != '$' || len(data) < end+2 || data[end] != '\r' || data[end+1] != '\n' {
			return 0
		}
		p.args = append(p.args, data[start:end:end])
		pos = end + 2
	}
	return pos
}

// smallSize reads a header such as "$12\r\n" whose size is from 1 to 9999. width is the header's length,
// or 0 if data doesn't begin with one.
func smallSize(data []byte) (size, width int) {
	for i := 1; i < min(len(data)-1, len("$9999\r")); i++ {
		if data[i] == '\r' && data[i+1] == '\n' && size > 0 {
			return size, i + 2
		}
		digit := data[i] - '0'
		size = size*10 + int(digit)
		if digit > 9 || size == 0 {
			break
		}
	}
	return 0, 0
}

// Arguments returns how many of an incomplete command's have arrived.
func (p *Parser) Arguments() int {
	if p.pos == 0 {
		return 0
	}
	return len(p.spans)
}

// Known returns the least that an incomplete command's length can be.
func (p *Parser) Known() int {
	if p.pos == 0 {
		return 0
	}
	return p.known
}

// Abandon gives up on an incomplete command. It returns how much of it to drop, and what drops the rest.
// The length is 0 if the command hasn't declared its arguments, so that its end can't be found.
func (p *Parser) Abandon() (length int, rest Skipper) {
	length = p.pos
	rest = Skipper{missing: p.missing}
	*p = Parser{Stranger: p.Stranger}
	return length, rest
}

func (p *Parser) header(data []byte) (complete bool, err error) {
	p.known = 0
	p.spans = p.spans[:0]
	p.irregular = false
	line, complete := p.line(data)
	if !complete {
		return false, tooLong(data, "too big mbulk count string")
	}
	count, ok := ParseInt(line[1:])
	if !ok || count > maxArgs {
		return false, ProtocolError("invalid multibulk length")
	}
	if p.Stranger && count > maxUnauthenticatedArgs {
		return false, ProtocolError("unauthenticated multibulk length")
	}
	p.pos = len(line) + 2
	p.missing = int(max(count, 0))
	return true, nil
}

func (p *Parser) argument(data []byte) (complete bool, err error) {
	rest := data[p.pos:]
	line, complete := p.line(rest)
	if !complete {
		return false, tooLong(rest, "too big bulk count string")
	}
	if rest[0] != '$' {
		return false, ProtocolError("expected '$', got '" + string(rest[:1]) + "'")
	}
	size, ok := ParseInt(line[1:])
	if !ok || size < 0 || size > maxBulk {
		return false, ProtocolError("invalid bulk length")
	}
	if p.Stranger && size > maxUnauthenticatedBulk {
		return false, ProtocolError("unauthenticated bulk length")
	}
	start := p.pos + len(line) + 2
	end := start + int(size)
	if end > maxCommand {
		return false, ProtocolError("too big request")
	}
	if len(data) < end+2 {
		p.known = end + 2
		return false, nil
	}
	p.irregular = p.irregular || data[end] != '\r' || data[end+1] != '\n'
	p.spans = append(p.spans, span{int32(start), int32(end)})
	p.pos = end + 2
	return true, nil
}

// line returns data up to its first CR. Like Redis, it accepts any byte in place of the LF.
func (p *Parser) line(data []byte) (line []byte, complete bool) {
	end := bytes.IndexByte(data, '\r')
	if end < 0 || end+1 == len(data) {
		return nil, false
	}
	p.irregular = p.irregular || data[end+1] != '\n'
	return data[:end], true
}

func tooLong(unterminated []byte, err ProtocolError) error {
	if len(unterminated) > maxLine {
		return err
	}
	return nil
}

// rebuild frames the arguments afresh, so that a server that is stricter than we
// are never has cause to close a connection that other clients share.
func (p *Parser) rebuild() Command {
	if cap(p.rebuilt) > keptArgs { // the caller may have kept it
		p.rebuilt = nil
	}
	p.rebuilt = AppendCommand(p.rebuilt[:0], p.args...)
	return Command{Frame: p.rebuilt, Args: p.args}
}

// release lets go of the caller's buffer, and of what a large command grew.
func (p *Parser) release() {
	if cap(p.args) > keptArgs || cap(p.rebuilt) > keptArgs {
		*p = Parser{Stranger: p.Stranger}
	}
	clear(p.args[:cap(p.args)])
}

// ParseInt reads an integer as strictly as Redis does: no sign but a minus, no
// leading zero, no "-0" and no space.
func ParseInt(text []byte) (n int64, ok bool) {
	digits := text
	negative := len(text) > 0 && text[0] == '-'
	if negative {
		digits = text[1:]
	}
	const maxDigits = 19 // so the sum below can't overflow
	if len(digits) == 0 || len(digits) > maxDigits || digits[0] == '0' && len(text) > 1 {
		return 0, false
	}
	var magnitude uint64
	for _, digit := range digits {
		digit -= '0'
		if digit > 9 {
			return 0, false
		}
		magnitude = magnitude*10 + uint64(digit)
	}
	if negative {
		return int64(-magnitude), magnitude <= -math.MinInt64
	}
	return int64(magnitude), magnitude <= math.MaxInt64
}
