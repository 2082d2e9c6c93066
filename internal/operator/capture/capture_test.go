package capture

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"unicode/utf16"
)

const (
	stamp = "1700000000.000250 "
	get   = stamp + `[0 10.0.0.7:50312] "GET" "k"` + "\n"
	got   = `0 10.0.0.7 ["GET" "k"]`
)

func each(t *testing.T, in io.Reader, visit func(*Command)) Tally {
	t.Helper()
	r, err := NewReader(in)
	for err == nil {
		var c *Command
		if c, err = r.Next(); err == nil {
			visit(c)
		}
	}
	if !errors.Is(err, io.EOF) {
		t.Fatal(err)
	}
	return r.Tally
}

func zipped(text string) string {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, _ = io.WriteString(w, text)
	_ = w.Close()
	return packed.String()
}

// inUTF16 encodes text behind a byte order mark.
func inUTF16(order binary.AppendByteOrder, text string) string {
	var encoded []byte
	for _, unit := range utf16.Encode([]rune("\uFEFF" + text)) {
		encoded = order.AppendUint16(encoded, unit)
	}
	return string(encoded)
}

func TestEveryFormOfCaptureIsRead(t *testing.T) {
	listed := func(keys ...string) (want []string) {
		for _, key := range keys {
			want = append(want, fmt.Sprintf(`0  ["GET" %q]`, key))
		}
		return want
	}
	for name, c := range map[string]struct {
		text       string
		want       []string
		bad, first int
	}{
		"chatter":            {text: "Warning: Using a password may not be safe.\nOK\n\n" + get, want: []string{got}},
		"from a socket":      {text: "+OK\r\n+" + get, want: []string{got}},
		"from Windows":       {text: "\uFEFF" + strings.ReplaceAll(get+get, "\n", "\r\n"), want: []string{got, got}},
		"gzipped twice":      {text: zipped(get) + zipped(get), want: []string{got, got}},
		"from PowerShell":    {text: inUTF16(binary.LittleEndian, "OK\r\n"+strings.ReplaceAll(get, "\n", "\r\n")), want: []string{got}},
		"UTF-16, gzipped":    {text: zipped(inUTF16(binary.BigEndian, "é\n😀\n")), want: listed("é", "😀")},
		"binary keys":        {text: "caf\xe9\n\xff\xfe\x80\n", want: listed("caf\xe9", "\xff\xfe\x80")},
		"shorter than a BOM": {text: "\xef", want: listed("\xef")},
		"no last end":        {text: strings.TrimSpace(get), want: []string{got}},
		"escapes": {
			text: stamp + `[12 [::1]:6] "set" "\x00\xFf \"\\\n\r\t\a\b] " ""`,
			want: []string{`12 ::1 ["set" "\x00\xff \"\\\n\r\t\a\b] " ""]`},
		},
		"other clients": {
			text: stamp + `[0 unix:/a b:1/r.sock] "PING"` + "\n" + stamp + `[0 lua] "PING"`,
			want: []string{`0 unix ["PING"]`, `0 script ["PING"]`},
		},
		"cut first line":  {text: get[25:] + get, want: []string{got}, bad: 1, first: 1},
		"cut first time":  {text: get[3:] + get, want: []string{got}, bad: 1, first: 1},
		"cut last line":   {text: "OK\n" + get + get[:len(get)-2], want: []string{got}, bad: 1, first: 3},
		"bad escapes":     {text: get + stamp + `[0 lua] "\xg0"` + "\n" + stamp + `[0 lua] "a\` + "\n" + get, want: []string{got, got}, bad: 2, first: 2},
		"keys":            {text: "a\r\n\nOK\nb\\n\ncity:New York\né", want: listed("a", "OK", `b\n`, "city:New York", "é")},
		"quoted keys":     {text: ` 9) "a b c"` + "\n" + `"\x00"` + "\n", want: listed("a b c", "\x00")},
		"keys and values": {text: "a\nb\nSET c secret\nd\te\nf\ng\n", want: listed("a", "b", "f", "g"), bad: 2, first: 3},
	} {
		var read []string
		tally := each(t, iotest.OneByteReader(strings.NewReader(c.text)), func(c *Command) {
			who := string(c.Host())
			if c.InScript {
				who += "script"
			}
			read = append(read, fmt.Sprintf("%d %s %q", c.DB, who, c.Args))
		})
		if !slices.Equal(read, c.want) || tally.Unreadable != c.bad || tally.FirstUnreadable != c.first {
			t.Errorf("%s: read %q, %+v; want %q", name, read, tally, c.want)
		}
	}
}

func TestWhatIsNotACaptureIsRefusedWithoutRepeatingIt(t *testing.T) {
	for text, reason := range map[string]string{
		"":                                    "empty",
		"a\rsecret\r":                         "CR alone",
		"OK\n\n":                              "empty",
		"REDIS0010\xfa\tsecret":               "RDB",
		zipped("VALKEY080secret"):             "RDB",
		"*2\r\n$3\r\nGET\r\n$6\r\nsecret\r\n": "append-only",
		"\x7fELF\x02\x01\x00\x00secret":       "binary",
		"\x28\xb5\x2f\xfd\x00secret":          "not by gzip",
		"\xff\xfeO\x00K\x00":                  "empty",
		"s\x00e\x00c\x00\n\x00":               "binary", // UTF-16 without a byte order mark
		"1:M 26 Dec 2026 * Ready, secret\n":   "prose or a log",
		"SET a secret\nSET b secret\n":        "prose or a log",
		`{"a":"secret"}`:                      "prose or a log",
		"key,value\na,secret\n":               "table",
		"0,secret:star,9,200,4,get,0\n1,secret:b,8,20,4,get,0\n": "cut -d',' -f2",
		"1700000000.5;secret\n1700000001;secret\n":               "cut -d';' -f2",
		"secret|12|40\n":                         "cut -d'|' -f1",
		"Warning: x\nNOAUTH secret required.\n":  "redis-cli (NOAUTH)",
		"(error) ERR unknown command 'secret'\n": "redis-cli (ERR)",
		strings.Repeat("secret", bufferSize/5):   "no line ends",
	} {
		_, err := NewReader(strings.NewReader(text))
		if err == nil || !strings.Contains(err.Error(), reason) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%.40q: got %v, want %q", text, err, reason)
		}
	}
}

func TestKeysWithCommasAreNotTakenForATable(t *testing.T) {
	for _, text := range []string{"geo:40.7,-74.0\ngeo:51.5,-0.1\n", "tags:a,b,c\ntags:d,e,f\n", "\"1,2,3\"\n\"4,5,6\"\n", "ids:1,2,3\nuser:7\n"} {
		if tally := each(t, strings.NewReader(text), func(*Command) {}); tally.Format != KeyList || tally.Unreadable > 0 {
			t.Errorf("%q: %+v", text, tally)
		}
	}
}

func TestMonitorIsFoundBehindALongPreamble(t *testing.T) {
	const lines = 1000
	tally := each(t, strings.NewReader(strings.Repeat("a line of a login banner\n", lines)+get), func(*Command) {})
	if tally.Format != Monitor || tally.Unreadable != lines {
		t.Errorf("%+v", tally)
	}
}

func TestALongValueIsKnownWhereverTheBufferCutsIt(t *testing.T) {
	const escapes = bufferSize / 5
	var text strings.Builder
	for shift := range 7 {
		last := "a"
		if shift == 6 {
			last = "b"
		}
		fmt.Fprintf(&text, `%s[0 h:1] "SET" "k"%s "%s%s" "NX"`+"\n", stamp, strings.Repeat(" ", shift), strings.Repeat(`\xffv\"`, escapes), last)
	}
	var values []string
	each(t, strings.NewReader(text.String()), func(c *Command) {
		if len(c.Args) != 4 || string(c.Args[3]) != "NX" || string(c.Host()) != "h" || c.SizeOf(c.Args[2]) != 3*escapes+1 || len(c.Args[2]) > 2*maxArg {
			t.Fatalf("read %.20q from %q", c.Args, c.Client)
		}
		values = append(values, string(c.Args[2]))
	})
	if len(values) != 7 || len(slices.Compact(values)) != 2 {
		t.Errorf("want six values alike and then another, got %d", len(values))
	}
}

func TestAHugeCommandIsCountedButNotKept(t *testing.T) {
	for arg, n := range map[string]int{"": 2 * maxArgs, strings.Repeat("k", maxArg+1): maxKept/maxArg + 100} {
		var kept, sizes []int
		each(t, strings.NewReader(stamp+`[0 lua] "DEL"`+strings.Repeat(` "`+arg+`"`, n)+"\n"+get), func(c *Command) {
			kept, sizes = append(kept, len(c.Args)), append(sizes, c.Size)
		})
		if len(kept) != 2 || kept[0] >= n || kept[1] != 2 || sizes[0] < n*(len(arg)+framingBytes) {
			t.Errorf("of %d arguments, kept %v, with sizes %v", n, kept, sizes)
		}
	}
}

func TestACutGzipGivesItsWholeLines(t *testing.T) {
	var keys strings.Builder
	for i := range 2000 {
		fmt.Fprintf(&keys, "key:%d:end\n", i*7919)
	}
	packed, read := zipped(keys.String()), 0
	tally := each(t, strings.NewReader(packed[:len(packed)/2]), func(c *Command) {
		if read++; !bytes.HasSuffix(c.Args[1], []byte(":end")) {
			t.Errorf("read %q", c.Args[1])
		}
	})
	if !tally.Damaged || read < 500 {
		t.Errorf("read %d, %+v", read, tally)
	}
}

func TestAFailedReadIsNotTheEnd(t *testing.T) {
	r, err := NewReader(io.MultiReader(strings.NewReader(get), iotest.ErrReader(io.ErrClosedPipe)))
	for err == nil {
		_, err = r.Next()
	}
	if !errors.Is(err, io.ErrClosedPipe) {
		t.Error(err)
	}
}
