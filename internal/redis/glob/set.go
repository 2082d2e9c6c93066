package glob

import (
	"slices"
	"strings"
)

// Set finds which of many patterns match a key, without trying them all. Each is filed under the plain text
// that it begins with, or that it ends with, so only those with a wildcard at both ends are always tried.
type Set struct {
	patterns   []string
	beginnings trie
	endings    trie // read backwards
}

// trie is the patterns that are filed under some text, and a branch for each byte that others go on with.
type trie struct {
	filed    []int
	bytes    []byte
	branches []*trie
}

// NewSet files each pattern under whichever of its ends fewer others share.
func NewSet(patterns []string) *Set {
	everyKey := len(patterns) + 1
	sameBeginning := map[string]int{"": everyKey}
	sameEnding := map[string]int{"": everyKey}
	for _, pattern := range patterns {
		sameBeginning[beginning(pattern)]++
		sameEnding[ending(pattern)]++
	}
	s := &Set{patterns: patterns}
	for i, pattern := range patterns {
		if first, last := beginning(pattern), ending(pattern); sameBeginning[first] <= sameEnding[last] {
			s.beginnings.file([]byte(first), i)
		} else {
			backwards := []byte(last)
			slices.Reverse(backwards)
			s.endings.file(backwards, i)
		}
	}
	return s
}

func beginning(pattern string) string { return pattern[:strings.IndexAny(pattern+"*", `*?[\`)] }

func ending(pattern string) string {
	if strings.Contains(pattern, "[") { // a class that isn't closed runs to the end
		return ""
	}
	return pattern[strings.LastIndexAny(pattern, `*?\`)+1:]
}

func (t *trie) file(text []byte, pattern int) {
	for _, b := range text {
		if t.branch(b) == nil {
			t.bytes = append(t.bytes, b)
			t.branches = append(t.branches, new(trie))
		}
		t = t.branch(b)
	}
	t.filed = append(t.filed, pattern)
}

func (t *trie) branch(b byte) *trie {
	if i := slices.Index(t.bytes, b); i >= 0 {
		return t.branches[i]
	}
	return nil
}

// AppendMatches appends the indexes of the patterns that match key, in order.
func (s *Set) AppendMatches(dst []int, key []byte) []int {
	start := len(dst)
	dst = s.search(dst, &s.beginnings, key, 0, 1)
	dst = s.search(dst, &s.endings, key, len(key)-1, -1)
	if len(dst)-start > 1 {
		slices.Sort(dst[start:])
	}
	return dst
}

// search follows key through a trie, from one of its ends, and tries the patterns on the way.
func (s *Set) search(dst []int, t *trie, key []byte, at, step int) []int {
	for ; t != nil; at += step {
		for _, i := range t.filed {
			if Match(s.patterns[i], key) {
				dst = append(dst, i)
			}
		}
		if at < 0 || at == len(key) {
			break
		}
		t = t.branch(key[at])
	}
	return dst
}
