package resp

import (
	"bytes"
	"encoding/hex"
	"strings"
)

const spaces = " \t\r\n\v\f"

// inline parses a command typed as one line, with redis-cli's quoting.
func (p *Parser) inline(data []byte) (Command, int, error) {
	line, _, complete := bytes.Cut(data, []byte("\n"))
	if !complete {
		return Command{}, 0, tooLong(data, "too big inline request")
	}
	p.args = p.args[:0]
	rest := bytes.TrimSuffix(line, []byte("\r"))
	for {
		rest = bytes.TrimLeft(rest, spaces)
		if len(rest) == 0 {
			return p.rebuild(), len(line) + 1, nil
		}
		word, after, ok := cutWord(rest)
		if !ok {
			return Command{}, 0, ProtocolError("unbalanced quotes in request")
		}
		p.args = append(p.args, word)
		rest = after
	}
}

// cutWord splits off the first word. A quote may open anywhere in it, but must
// close at its end.
func cutWord(text []byte) (word, rest []byte, ok bool) {
	end := bytes.IndexAny(text, " \t\r\"'")
	if end < 0 {
		return text, nil, true
	}
	quote := text[end]
	if quote != '"' && quote != '\'' {
		return text[:end], text[end:], true
	}
	word = bytes.Clone(text[:end])
	rest = text[end+1:]
	for len(rest) > 0 {
		if rest[0] == quote {
			rest = rest[1:]
			return word, rest, len(rest) == 0 || strings.IndexByte(spaces, rest[0]) >= 0
		}
		b, width := unescape(rest, quote)
		word = append(word, b)
		rest = rest[width:]
	}
	return nil, nil, false
}

// unescape reads one byte of quoted text.
func unescape(text []byte, quote byte) (b byte, width int) {
	if text[0] != '\\' || len(text) == 1 || quote == '\'' && text[1] != '\'' {
		return text[0], 1
	}
	if text[1] == 'x' && len(text) >= 4 {
		var decoded [1]byte
		if _, err := hex.Decode(decoded[:], text[2:4]); err == nil {
			return decoded[0], 4
		}
	}
	if i := strings.IndexByte("nrtba", text[1]); i >= 0 {
		return "\n\r\t\b\a"[i], 2
	}
	return text[1], 2
}
