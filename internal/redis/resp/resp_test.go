package resp

import (
	"errors"
	"flag"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil { // the command line can still change it
		panic(err)
	}
	m.Run()
}

// parseCut parses input as if it arrived step bytes at a time.
func parseCut(input string, step int) (commands [][]string, frames string, err error) {
	var parser Parser
	for start, end := 0, 0; end < len(input); {
		end = min(end+step, len(input))
		for {
			command, length, err := parser.Next([]byte(input[start:end]))
			if err != nil {
				return commands, frames, err
			}
			if start += length; length == 0 {
				break
			}
			if len(command.Args) > 0 {
				var args []string
				for _, arg := range command.Args {
					args = append(args, string(arg))
				}
				commands, frames = append(commands, args), frames+string(command.Frame)
			}
		}
	}
	return commands, frames, nil
}

func TestCommandsParseTheSameHoweverTheyAreCut(t *testing.T) {
	const input = "*2\r\n$3\r\nGET\r\n$0\r\n\r\n*0\r\n\r\nSET \"a\\x00\\n\" 'it\\'s'\n*1\r\n$4\r\n\r\n\r\n??PING\r\n"
	want := [][]string{{"GET", ""}, {"SET", "a\x00\n", "it's"}, {"\r\n\r\n"}, {"PING"}}
	var wantFrames []byte
	for _, args := range want {
		wantFrames = AppendCommand(wantFrames, args...)
	}
	for step := 1; step <= len(input); step++ {
		if got, frames, err := parseCut(input, step); err != nil || !reflect.DeepEqual(got, want) || frames != string(wantFrames) {
			t.Fatalf("in steps of %d: got %q as %q, %v", step, got, frames, err)
		}
	}
}

func TestAnyInputGivesWellFormedFramesOrAProtocolError(t *testing.T) {
	pieces := rapid.SampledFrom([]string{"*", "$", "1", "2", "-", "\r", "\n", "\r\n", "*1\r\n", "$1\r\n", "a", " ", `"`, "'", `\`})
	rapid.Check(t, func(t *rapid.T) {
		input := strings.Join(rapid.SliceOf(pieces).Draw(t, "pieces"), "")
		whole, frames, wholeErr := parseCut(input, len(input))
		cut, _, cutErr := parseCut(input, 1)
		again, _, againErr := parseCut(frames, len(frames))
		if !reflect.DeepEqual(whole, cut) || !errors.Is(wholeErr, cutErr) || !reflect.DeepEqual(whole, again) || againErr != nil {
			t.Fatalf("whole %q %v; cut %q %v; again %q %v", whole, wholeErr, cut, cutErr, again, againErr)
		}
	})
}

func TestEndlessLinesAreRefused(t *testing.T) {
	endless := strings.Repeat("1", maxLine+1)
	for input, want := range map[string]ProtocolError{
		endless: "too big inline request", "*" + endless: "too big mbulk count string", "*1\r\n$" + endless: "too big bulk count string",
	} {
		if _, _, err := parseCut(input, 4096); !errors.Is(err, want) {
			t.Errorf("%.10q: got %v, want %v", input, err, want)
		}
	}
}

func TestADeclaredSizeCostsNoMemory(t *testing.T) {
	input := []byte("*16000000\r\n$500000000\r\nabc")
	if allocations := testing.AllocsPerRun(10, func() { _, _, _ = new(Parser).Next(input) }); allocations > 1 {
		t.Errorf("made %v allocations", allocations)
	}
}

func TestRepliesEndInTheRightPlaceHoweverTheyAreCut(t *testing.T) {
	for _, reply := range []string{
		"+OK\r\n", "-ERR x\r\n", ":-1\r\n", "$-1\r\n", "*-1\r\n", "$0\r\n\r\n", "$4\r\n\r\n\r\n\r\n", "*0\r\n", "_\r\n", ",1.5\r\n", "#t\r\n", "(12\r\n",
		"!3\r\nERR\r\n", "=5\r\ntxt:a\r\n", "%1\r\n+k\r\n*2\r\n:1\r\n~1\r\n_\r\n", "|1\r\n+a\r\n+b\r\n:1\r\n", ">2\r\n+a\r\n_\r\n",
	} {
		var scanner Scanner
		stream := []byte(reply + "+next\r\n")
		for end := range len(reply) {
			if length, err := scanner.Next(stream[:end], 1); length != 0 || err != nil {
				t.Fatalf("%q cut at %d: got %d, %v", reply, end, length, err)
			}
		}
		if length, err := scanner.Next(stream, 1); length != len(reply) || err != nil {
			t.Errorf("%q: got %d, %v", reply, length, err)
		}
	}
	if _, err := new(Scanner).Next([]byte("HTTP/1.1 400 Bad Request\r\n"), 1); err == nil {
		t.Error("a web server passed for Redis")
	}
}

func TestParseIntIsAsStrictAsRedis(t *testing.T) {
	good := []string{"0", "7", "-7", "9223372036854775807", "-9223372036854775808"}
	for _, text := range append(good, "", "-", "+1", "01", "-0", "1.0", " 1", "9223372036854775808", "-9223372036854775809", "18446744073709551617") {
		if n, ok := ParseInt([]byte(text)); ok != slices.Contains(good, text) || ok && strconv.FormatInt(n, 10) != text {
			t.Errorf("ParseInt(%q) = %d, %v", text, n, ok)
		}
	}
}

func FuzzParser(f *testing.F) {
	f.Add("*2\r\n$3\r\nGET\r\n$0\r\n\r\n*0\r\nSET \"a\\x00\" 'it\\'s'\n", uint8(3))
	f.Add("%1\r\n+a\r\n>2\r\n$-1\r\n|1\r\n:1\r\n_\r\n=5\r\ntxt:x\r\n", uint8(1))
	f.Fuzz(func(t *testing.T, input string, step uint8) {
		whole, frames, wholeErr := parseCut(input, len(input))
		cut, _, cutErr := parseCut(input, 1+int(step))
		again, _, againErr := parseCut(frames, len(frames))
		// Only how long a line has grown without an end can depend on the cuts.
		if len(input) <= maxLine && (!reflect.DeepEqual(whole, cut) || !errors.Is(wholeErr, cutErr)) || !reflect.DeepEqual(whole, again) || againErr != nil {
			t.Fatalf("whole %q %v; cut %q %v; again %q %v", whole, wholeErr, cut, cutErr, again, againErr)
		}

		var atOnce, byParts Scanner
		want, wantErr := atOnce.Next([]byte(input), 1)
		got, err := byParts.Next([]byte(input[:min(int(step), len(input))]), 1)
		if got == 0 && err == nil {
			got, err = byParts.Next([]byte(input), 1)
		}
		if got != want || !errors.Is(err, wantErr) || got > len(input) {
			t.Fatalf("as a reply it ends at %d (%v), and when cut at %d (%v)", want, wantErr, got, err)
		}
	})
}
