package glob

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestASetFindsWhatTryingEachPatternWould(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	text := func(alphabet string) []byte {
		letters := make([]byte, random.IntN(6))
		for i := range letters {
			letters[i] = alphabet[random.IntN(len(alphabet))]
		}
		return letters
	}
	for range 500 {
		var patterns []string
		for range random.IntN(40) {
			patterns = append(patterns, string(text(`aaabbb**?[]^-\`)))
		}
		set := NewSet(patterns)
		for range 100 {
			key := text(`aaabbb*]\`)
			var want []int
			for i, pattern := range patterns {
				if Match(pattern, key) {
					want = append(want, i)
				}
			}
			if got := set.AppendMatches(nil, key); !slices.Equal(got, want) {
				t.Fatalf("%q matches %v of %q, not %v", key, want, patterns, got)
			}
		}
	}
}

func TestASetFilesPatternsWhereTheyDiffer(t *testing.T) {
	var patterns []string
	for i := range 100 {
		patterns = append(patterns, fmt.Sprintf("shop:user:*:f%d", i), fmt.Sprintf("t%d:*:session", i), fmt.Sprintf("*:g%d", i))
	}
	var check func(node *trie)
	check = func(node *trie) {
		if len(node.filed) > 1 {
			t.Errorf("%d patterns are filed together, such as %s", len(node.filed), patterns[node.filed[0]])
		}
		for _, branch := range node.branches {
			check(branch)
		}
	}
	set := NewSet(patterns)
	check(&set.beginnings)
	check(&set.endings)
}
