package findings

import (
	"slices"
	"strings"

	"github.com/heatsink/heatsink/internal/base/show"
)

const (
	separators = ":/|{}#=,._ "
	// maxWords is how many words a key is cut into. The last takes the rest.
	maxWords = 8
	// A place with this many different words holds names, such as alice and bob, rather than kinds of key,
	// such as user and post. The first place usually is the kind, so it needs more.
	manyWords, manyFirstWords = 16, 64
	wildcard                  = "\x00" // stands for any word, in a shape
)

// wordsOf cuts a key into words and the separators between them. A "place" is an index in the result, so
// words are at even places.
func wordsOf(key string) (pieces []string) {
	start := 0
	for i := 0; i < len(key) && len(pieces) < 2*(maxWords-1); i++ {
		if strings.HasPrefix(key[i:], show.Elision) { // a masked secret is one word
			i += len(show.Elision) - 1
			continue
		}
		// A hyphen within a date, a UUID or a negative number separates nothing.
		if strings.IndexByte(separators, key[i]) >= 0 || key[i] == '-' && !hasDigit(key[start:i]) && strings.Trim(key[start:i], "abcdefABCDEF") != "" {
			pieces = append(pieces, key[start:i], key[i:i+1])
			start = i + 1
		}
	}
	return append(pieces, key[start:])
}

func hasDigit(word string) bool {
	return strings.ContainsFunc(word, func(r rune) bool { return '0' <= r && r <= '9' })
}

// shapeOf puts a wildcard for each word that is surely an ID.
func shapeOf(pieces []string) []string {
	shape := slices.Clone(pieces)
	for i := 0; i < len(shape); i += 2 {
		if hasDigit(shape[i]) {
			shape[i] = wildcard
		}
	}
	return shape
}

// family is the keys that fit one pattern, such as user:*:feed.
type family struct {
	*tally
	shape []string
	words [][]string // of each sample
}

// familiesOf returns the families, busiest first.
func familiesOf(samples []*sample) (families []*family) {
	byShape := map[string][]string{}
	shapeFor := make(map[string]string, len(samples))
	for _, s := range samples {
		if _, known := shapeFor[s.name]; !known {
			shape := shapeOf(wordsOf(s.name))
			id := strings.Join(shape, "")
			byShape[id] = shape
			shapeFor[s.name] = id
		}
	}
	for place := 2 * (maxWords - 1); place >= 0; place -= 2 {
		generalize(byShape, place)
	}
	for _, g := range groupBy(samples, func(s *sample) (string, bool) { return strings.Join(byShape[shapeFor[s.name]], ""), true }) {
		f := &family{tally: &g.tally, shape: byShape[shapeFor[g.samples[0].name]]}
		if len(f.samples) >= enough {
			for _, s := range f.samples {
				f.words = append(f.words, wordsOf(s.name))
			}
		}
		families = append(families, f)
	}
	return families
}

// generalize puts a wildcard in one place of the shapes that differ only there, if they are many.
func generalize(byShape map[string][]string, place int) {
	siblings := map[string][][]string{}
	for _, shape := range byShape {
		if place < len(shape) {
			rest := strings.Join(shape[:place], "") + wildcard + strings.Join(shape[place+1:], "")
			siblings[rest] = append(siblings[rest], shape)
		}
	}
	for _, shapes := range siblings {
		words := map[string]bool{}
		for _, shape := range shapes {
			words[shape[place]] = true
		}
		if len(words) >= manyFirstWords || place > 0 && (len(words) >= manyWords || words[wildcard]) {
			for _, shape := range shapes {
				shape[place] = wildcard
			}
		}
	}
}

// places returns where the family has a wildcard, if it is large enough to study.
func (f *family) places() (places []int) {
	for i, word := range f.shape {
		if word == wildcard && f.words != nil && f.fits(i) {
			places = append(places, i)
		}
	}
	return places
}

// fits reports whether every key of the family has a word at place. One may not, if its name contains the
// wildcard's own byte.
func (f *family) fits(place int) bool {
	return !slices.ContainsFunc(f.words, func(words []string) bool { return place >= len(words) })
}

// by groups the family by its word in one place.
func (f *family) by(place int) []*group[string] {
	i := -1
	return groupBy(f.samples, func(*sample) (string, bool) { i++; return f.words[i][place], true })
}

// pattern has a star for each word that varies, and for those in the given places.
func (f *family) pattern(quote func(string) string, places ...int) string {
	first := f.samples[0]
	if first.isRedacted() {
		return first.glob
	}
	pieces := wordsOf(first.studied())
	for i := range pieces {
		varies := func(words []string) bool { return i >= len(words) || words[i] != pieces[i] }
		if i < len(f.shape) && f.shape[i] == wildcard && (f.words == nil || slices.Contains(places, i) || slices.ContainsFunc(f.words, varies)) {
			pieces[i] = "*"
		} else {
			pieces[i] = quote(pieces[i])
		}
	}
	if first.isCut() && pieces[len(pieces)-1] != "*" {
		pieces = append(pieces, "*")
	}
	return strings.Join(pieces, "")
}

func (f *family) shown(places ...int) string {
	return show.Key(f.pattern(func(text string) string { return text }, places...), "")
}

func (f *family) glob(places ...int) string { return f.pattern(show.Glob, places...) }

func (d *diagnosis) explain(t *tally) {
	for _, s := range t.samples {
		d.explained[s.keyID] = true
	}
}
