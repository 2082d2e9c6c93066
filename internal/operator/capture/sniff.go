package capture

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
)

// enoughLines is how many lines to read, none of them from MONITOR, before deciding that none will be.
const enoughLines = 50

// Snapshots, append-only files and tables can pass for lists of keys, and the report would then
// print their values as keys. So they are recognised and refused.
var (
	snapshot    = regexp.MustCompile(`^(REDIS\d{4}|VALKEY\d{3})`)
	rawRESP     = regexp.MustCompile(`^(#TS:\d+\r?\n)?\*\d+\r?\n\$\d+\r?\n`)
	tableHeader = regexp.MustCompile(`^[A-Za-z_ ]+([,;][A-Za-z_ ]+)+$`)
)

var (
	cliError  = regexp.MustCompile(`^(?:\(error\) |-)?(ERR|NOAUTH|NOPERM|WRONGPASS|DENIED|LOADING|BUSY|Could not connect|Error):? `)
	quotedKey = regexp.MustCompile(`^"(?:[^"\\]|\\.)*"$`)
)

// isCLIMessage reports whether a line is redis-cli's own output, such as OK or a warning, and not traffic.
func isCLIMessage(text []byte) bool {
	return string(text) == "OK" || string(text) == "+OK" ||
		bytes.HasPrefix(text, []byte("Warning: ")) || bytes.HasPrefix(text, []byte("AUTH failed: "))
}

// sniff decides the format of in, which is decoded from source. It looks at all that has
// already arrived, but waits for no more than it needs, since a pipe may be slow.
func sniff(in, source *bufio.Reader) (Format, error) {
	for {
		_, err := in.Peek(in.Buffered() + 1)
		if err == nil && source.Buffered() > 0 {
			continue
		}
		head, _ := in.Peek(in.Buffered())
		ended := err != nil && !errors.Is(err, bufio.ErrBufferFull)
		if ended && !errors.Is(err, io.EOF) && len(head) == 0 {
			return "", err
		}
		if format, refusal := decide(head, ended); format != "" || refusal != nil {
			return format, refusal
		}
	}
}

// decide returns neither a format nor a refusal if it needs to see more.
func decide(head []byte, ended bool) (Format, error) {
	if snapshot.Match(head) {
		return "", notCapture("it is an RDB snapshot, which has data but no traffic")
	}
	if rawRESP.Match(head) {
		return "", notCapture("it is an append-only file or raw RESP, which has no times or clients")
	}
	var lines [][]byte
	for raw := range bytes.Lines(head) {
		if _, _, ok := readPrefix(raw); ok {
			return Monitor, nil
		}
		text := bytes.TrimSpace(raw)
		whole := ended || raw[len(raw)-1] == '\n'
		if whole && len(text) > 0 && !isCLIMessage(text) && len(lines) < enoughLines {
			lines = append(lines, text)
		}
	}
	if len(lines) > 0 {
		if found := cliError.FindSubmatch(lines[0]); found != nil {
			return "", fmt.Errorf("it is an error from redis-cli (%s); run redis-cli MONITOR alone to see it", found[1])
		}
	}
	switch {
	case !ended && len(head) < bufferSize && len(lines) < enoughLines:
		return "", nil
	case isBinary(head):
		return "", notCapture("it is binary; if it is compressed, but not by gzip, unpack it into a pipe; if it is UTF-16, save it with a byte-order mark")
	case bytes.Count(head, []byte("\r")) > 1 && !bytes.Contains(head, []byte("\n")):
		return "", errors.New(`its lines end in CR alone; pipe it through tr '\r' '\n'`)
	case len(lines) == 0 && ended:
		return "", errors.New("it is empty: it has no commands and no keys")
	case len(lines) == 0:
		return "", notCapture("no line ends in its first megabyte")
	case tableHeader.Match(lines[0]):
		return "", notCapture("it is a table with a header; cut out the column of keys")
	case !areKeys(lines):
		return "", notCapture("its lines have several words or fields, like prose or a log; if they are keys, put each in double quotes")
	}
	for _, delimiter := range ",;|" {
		if column := keyColumn(lines, delimiter); column > 0 {
			return "", notCapture(fmt.Sprintf("it is a table; pipe it through cut -d'%c' -f%d if that column has the keys, or if whole lines are keys, put each in double quotes", delimiter, column))
		}
	}
	return KeyList, nil
}

func notCapture(reason string) error {
	return errors.New("it isn't the output of MONITOR or a list of keys: " + reason)
}

// isBinary reports whether over 2% of head is control characters. Fewer are allowed, since a list may have
// a few binary keys.
func isBinary(head []byte) bool {
	controls := 0
	for _, b := range head {
		if b < ' ' && b != '\n' && b != '\r' && b != '\t' {
			controls++
		}
	}
	return controls > len(head)/50
}

func areKeys(lines [][]byte) bool {
	keys := 0
	for _, text := range lines {
		if quotedKey.Match(trimIndex(text)) || !bytes.ContainsAny(text, " \"\t\r") {
			keys++
		}
	}
	return 3*keys >= 2*len(lines)
}

// keyColumn returns the likeliest column to hold the keys, counting from 1, or 0 if the lines aren't a table. A table's
// lines have as many fields each, and a column of numbers. With two columns that must be the first, since many a key ends in a number.
func keyColumn(lines [][]byte, delimiter rune) (column int) {
	var rows [][]string
	first := strings.Split(string(lines[0]), string(delimiter))
	for _, text := range lines {
		if row := strings.Split(string(text), string(delimiter)); len(row) == len(first) && text[0] != '"' {
			rows = append(rows, row)
		}
	}
	if len(first) < 2 || 10*len(rows) < 9*len(lines) {
		return 0
	}
	isTable := false
	longest := 0
	column = 2 // if all are numbers, the first is probably the time
	for i := range first {
		numbers, length := 0, 0
		for _, row := range rows {
			length += len(row[i])
			if _, err := strconv.ParseFloat(row[i], 64); err == nil {
				numbers++
			}
		}
		isNumeric := 10*numbers >= 9*len(rows)
		isTable = isTable || isNumeric && (i == 0 || len(first) > 2)
		if !isNumeric && length > longest {
			longest = length
			column = i + 1
		}
	}
	if !isTable {
		return 0
	}
	return column
}
