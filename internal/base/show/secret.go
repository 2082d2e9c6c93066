package show

// Finding what looks like a session ID, a token, an API key or a UUID.

import (
	"cmp"
	"iter"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// shortestSecret is longer than an H3 cell, at 15 characters, and a geohash, at 12.
const shortestSecret = 16

// span is a part of a text, by its bytes.
type span struct{ start, end int }

func (s span) len() int { return s.end - s.start }

func (s span) of(text string) string { return text[s.start:s.end] }

func (s span) overlaps(other span) bool { return s.start < other.end && other.start < s.end }

// within returns s with all the characters of some classes that adjoin it.
func (s span) within(text string, classes class) span {
	for classAt(text, s.start-1)&classes != 0 {
		s.start--
	}
	for classAt(text, s.end)&classes != 0 {
		s.end++
	}
	return s
}

func (s span) wholeWords(text string) span { return s.within(text, alphanumeric) }

// runsOf yields each unbroken run of wanted bytes that has at least the shortest length.
func runsOf(text string, shortest int, wanted func(byte) bool) iter.Seq[span] {
	return func(yield func(span) bool) {
		start := 0
		for i := range len(text) + 1 {
			if i < len(text) && wanted(text[i]) {
				continue
			}
			if i-start >= shortest && !yield(span{start, i}) {
				return
			}
			start = i + 1
		}
	}
}

// hasRoomForToken is a quick test that lets most keys skip the search.
func hasRoomForToken(text string) bool {
	for range runsOf(text, shortestSecret, widest.has) {
		return true
	}
	return false
}

// secretsIn returns the secrets in order. They don't overlap.
func secretsIn(text string) (secrets []span) {
	if len(text) < shortestSecret {
		return nil
	}
	found := binary(text)
	if hasRoomForToken(text) {
		found = slices.Concat(found, formatted(text), hexadecimal(text))
		for _, a := range alphabets {
			found = append(found, a.random(text)...)
		}
	}
	slices.SortFunc(found, func(a, b span) int { return cmp.Compare(a.start, b.start) })
	for _, s := range found {
		if last := len(secrets) - 1; last >= 0 && s.start <= secrets[last].end {
			secrets[last].end = max(secrets[last].end, s.end)
		} else {
			secrets = append(secrets, s)
		}
	}
	return secrets
}

// formats are those whose parts are too short or too regular to be found by their randomness.
var formats = regexp.MustCompile(strings.Join([]string{
	`[[:xdigit:]]{8}(?:[-_][[:xdigit:]]{4}){3}[-_][[:xdigit:]]{12}`, // a UUID
	`eyJ[\w-]{10,}(?:\.[\w-]+)*`,                                    // a JWT, or other JSON in base64
	`A[KS]IA[A-Z0-9]{16}`,                                           // an AWS access key
}, "|"))

func formatted(text string) (found []span) {
	for _, at := range formats.FindAllStringIndex(text, -1) {
		found = append(found, span{at[0], at[1]})
	}
	return found
}

func isHex(b byte) bool { return strings.IndexByte("0123456789abcdefABCDEF", b) >= 0 }

// hexadecimal leaves out decimal numbers. It also leaves out a short run that is only a part of
// a word, as in zone8928308280fffff, where the e isn't a digit.
func hexadecimal(text string) (found []span) {
	const surelyHex = 24
	for run := range runsOf(text, shortestSecret, isHex) {
		isDecimal := strings.Trim(run.of(text), "0123456789") == ""
		if !isDecimal && (run.len() >= surelyHex || run == run.wholeWords(text)) {
			found = append(found, run)
		}
	}
	return found
}

// javaString begins a string that Java has serialized, as Spring does with keys. Two bytes of length follow.
const javaString = "\xac\xed\x00\x05t"

// binary finds raw random bytes, from the colon before them to the one after. Text in any
// script isn't binary. Nor is a small integer or an odd separator, which has few different bytes.
func binary(text string) []span {
	const fewestDifferent = 4
	from := 0
	if strings.HasPrefix(text, javaString) {
		from = len(javaString) + 2
	}
	if utf8.ValidString(text[from:]) && !strings.ContainsFunc(text[from:], unicode.IsControl) {
		return nil
	}
	first := len(text)
	last := 0
	different := map[byte]bool{}
	for i := from; i < len(text); i++ {
		if b := text[i]; b != 0 && (b < ' ' || b > '~') {
			first = min(first, i)
			last = i
			different[b] = true
		}
	}
	if len(different) < fewestDifferent {
		return nil
	}
	start := from + strings.LastIndexByte(text[from:first], ':') + 1
	tail, _, _ := strings.Cut(text[last:], ":")
	return []span{{start, last + len(tail)}}
}
