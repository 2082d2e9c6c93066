package show

// Telling random text from names.
//
// A character carries some bits of surprise. Drawn at random from 64, it carries 6. In a
// name it carries fewer if it is the h after a t, and more if it is a z after a 7. Where
// a stretch of text is far more surprising as a name than as a random draw, it is random.

import (
	"math"
	"slices"
)

const (
	// convincing is how many bits more surprising a stretch must be as a name. Many
	// names have an odd stretch somewhere, so this is high.
	convincing = 20
	// A run of longRun characters or more that is judged whole needs only suggestive, since
	// a name of that length is far less surprising than a random draw.
	longRun, suggestive = 20, 0
)

// alphabet is what a generator of tokens draws from.
type alphabet struct {
	classes class
	bits    float64 // of each character
}

var (
	widest    = alphabet{alphanumeric | joiner, math.Log2(64)}
	alphabets = []alphabet{{lower | digit, math.Log2(36)}, {upper | digit, math.Log2(36)}, {alphanumeric, math.Log2(62)}, widest}
)

func (a alphabet) has(b byte) bool { return classOf(b)&a.classes != 0 }

// class is a set of kinds of character.
type class uint8

const (
	lower class = 1 << iota
	upper
	digit
	joiner // between a name's words, but also inside base64

	letter       = lower | upper
	alphanumeric = letter | digit
)

func classOf(b byte) class {
	switch {
	case 'a' <= b && b <= 'z':
		return lower
	case 'A' <= b && b <= 'Z':
		return upper
	case '0' <= b && b <= '9':
		return digit
	case b == '-' || b == '_' || b == '+' || b == '/':
		return joiner
	}
	return 0
}

// classAt returns no class for a place outside text.
func classAt(text string, i int) class {
	if i < 0 || i >= len(text) {
		return 0
	}
	return classOf(text[i])
}

// pairBits has the surprise of each letter from a to z, after the row's letter. It was
// counted over the distinct words in the comments of Go's standard library, and stops at 9
// so that abbreviations and other languages aren't too surprising.
var pairBits = [26]string{
	"95459759596353949342668869", // a
	"35673989368278479446389969", // b
	"39583873494489278563599979", // c
	"48751779279577489547468969", // d
	"47435568799453857335867589", // e
	"49763389299488369455498959", // f
	"48582754499564379347489978", // g
	"28972899399767389464599969", // h
	"56455559999542369544959795", // i
	"28852888586885358848288888", // j
	"56661668398665768636797869", // k
	"38852789398388379955579939", // l
	"25772989398659439958499989", // m
	"47443628496776578733668989", // n
	"75457669697442549345455789", // o
	"39783885498489349254599979", // p
	"88678877888687778666188887", // q
	"37652769396656379544577959", // r
	"59493794397568548942497959", // s
	"39682784299679479445598959", // t
	"44564569499342649433999898", // u
	"38881889299979489879889979", // v
	"28673974398674369447898789", // w
	"49473876399757629672779779", // x
	"56564877399543528634696997", // y
	"39971997399697569977797965", // z
}

// surprise returns the bits that the character at i carries in a name.
func surprise(text string, i int) float64 {
	earlier := classAt(text, i-2)
	before := classAt(text, i-1)
	this := classAt(text, i)
	switch {
	case this == joiner:
		return 5
	case this == digit && before&letter != 0:
		return 8
	case this == digit:
		return 3.5
	case before == digit:
		return 9.5
	case before&letter == 0:
		return 5
	case before == lower && this == upper && earlier == lower:
		return 7 // the next word in camelCase
	case before == lower && this == upper:
		return 11 // the same, after a word of only one or two letters
	}
	const toLower = 'a' - 'A'
	bits := float64(pairBits[text[i-1]|toLower-'a'][text[i]|toLower-'a'] - '0')
	switch {
	case before == upper && this == lower && earlier == upper:
		return bits + 4 // a word after an acronym
	case before == upper && this == upper && earlier != upper:
		return bits + 3 // an acronym
	case before == upper && this == upper:
		return bits + 0.5
	}
	return bits
}

// evidence returns how many bits more surprising a part of text is as a name than as a draw from a.
func (a alphabet) evidence(text string, s span) (bits float64) {
	for i := s.start; i < s.end; i++ {
		bits += surprise(text, i) - a.bits
	}
	return bits
}

// random finds the parts of text that seem to be drawn from a.
func (a alphabet) random(text string) []span {
	stretches := slices.DeleteFunc(a.randomStretches(text), func(s span) bool { return s.len() < shortestSecret })
	// A long run may be a name joined to a secret. So the whole run counts as random only if no shorter
	// stretch within it does.
	runs := slices.DeleteFunc(a.randomRuns(text), func(run span) bool { return slices.ContainsFunc(stretches, run.overlaps) })
	return append(stretches, runs...)
}

// randomRuns finds the long runs of a's characters that seem random from end to end.
func (a alphabet) randomRuns(text string) (found []span) {
	for run := range runsOf(text, longRun, a.has) {
		if run == run.wholeWords(text) && a.evidence(text, run) >= suggestive && a.explains(run.of(text)) {
			found = append(found, widen(text, run))
		}
	}
	return found
}

// randomStretches finds random text that is joined to a name, as after sk_live_.
func (a alphabet) randomStretches(text string) (found []span) {
	var stretch span
	var evidence, most float64 // in bits: from the stretch's start to here, and to its end
	for i := range len(text) + 1 {
		drawn := classAt(text, i)&a.classes != 0
		if drawn {
			evidence += surprise(text, i) - a.bits
		}
		if evidence > most {
			most = evidence
			stretch.end = i + 1
		}
		if drawn && evidence > max(0, most-convincing) {
			continue
		}
		if most >= convincing && a.explains(stretch.of(text)) {
			found = append(found, widen(text, stretch))
		}
		stretch = span{i + 1, i + 1}
		evidence = 0
		most = 0
	}
	return found
}

// explains reports whether a is a plausible alphabet for the text. This keeps geohashes or codes that are
// joined by _ or /, and are nearly all in one case, from being taken for base64.
func (a alphabet) explains(stretch string) bool {
	return a.classes&joiner == 0 || isMixedCase(stretch)
}

func isMixedCase(stretch string) bool {
	var counts [joiner + 1]int
	for i := range len(stretch) {
		counts[classOf(stretch[i])]++
	}
	return min(counts[lower], counts[upper]) >= max(2, len(stretch)/16)
}

// widen takes in the rest of a stretch's words, since a token's ends may be pronounceable
// by chance. What may be base64 also takes in its neighbours, until the rest is plainly a name.
func widen(text string, s span) span {
	s = s.wholeWords(text)
	if !isMixedCase(s.of(text)) {
		return s
	}
	run := s.within(text, widest.classes)
	for s.start > run.start {
		word := span{s.start - 1, s.start - 1}.wholeWords(text)
		if isName(text, word) && isName(text, span{run.start, word.end}) {
			break
		}
		s.start = word.start
	}
	for s.end < run.end {
		word := span{s.end + 1, s.end + 1}.wholeWords(text)
		if isName(text, word) && isName(text, span{word.start, run.end}) {
			break
		}
		s.end = word.end
	}
	return s
}

// isName reports whether a part of text is likelier a name than a part of the token beside it.
func isName(text string, s span) bool {
	const shortest = 3
	return s.len() >= shortest && widest.evidence(text, s) <= -float64(s.len())/2
}
