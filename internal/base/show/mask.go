package show

import (
	"crypto/sha256"
	"encoding/hex"
	"regexp"
	"strings"

	"github.com/heatsink/heatsink/internal/redis/glob"
)

const (
	// Elision comes between a secret's first characters and its hash.
	Elision = "...#"
	// Lookahead is how many bytes it can take to recognise a secret: the length of a UUID.
	Lookahead = 36

	// leadBytes is how much of a secret is shown.
	leadBytes = 4
	// hashBytes makes a hash too short to be taken for a secret itself.
	hashBytes = 6
	// maxSearched bounds the work on a huge key.
	maxSearched = 4096
)

// Mask replaces each secret in text with its first few characters and a hash, such as
// sess:Xk3f...#9c1185a5c5e9. Masking that again changes nothing. The result isn't escaped.
func Mask(text string) string {
	if len(text) > maxSearched {
		return MaskFirst(text, maxSearched) + Elision + Hash(text)
	}
	return MaskFirst(text, len(text))
}

// MaskFirst masks the first n bytes of text, and drops the rest. To know a secret that
// begins just before the cut, it needs Lookahead bytes more.
func MaskFirst(text string, n int) string {
	text = text[:min(len(text), n+Lookahead)]
	n = min(n, len(text))
	var masked strings.Builder
	done := 0
	for _, secret := range secretsIn(text) {
		if secret.start >= n {
			break
		}
		masked.WriteString(text[done:secret.start])
		masked.WriteString(lead(secret.of(text)) + Elision + Hash(secret.of(text)))
		done = min(secret.end, n)
	}
	return masked.String() + text[done:n]
}

// lead returns a secret's first few letters and digits. With no separator among them, a masked secret is one word.
func lead(secret string) string {
	n := 0
	for n < leadBytes && classAt(secret, n)&alphanumeric != 0 {
		n++
	}
	return secret[:n]
}

// Hash tells secrets apart, and is the same in every process. Unlike a fast hash, it can't be run backwards.
func Hash(secret string) string {
	sum := sha256.Sum256([]byte(secret))
	return hex.EncodeToString(sum[:hashBytes])
}

var elided = regexp.MustCompile(regexp.QuoteMeta(Elision) + `[0-9a-f]{12}`)

// Glob returns a pattern that matches what masked was made from, with a star for each hash.
func Glob(masked string) string { return elided.ReplaceAllLiteralString(glob.Quote(masked), "*") }

// MaskGlob returns a pattern that matches all that this one does, with a star for most of each secret.
func MaskGlob(pattern string) string { return elided.ReplaceAllLiteralString(Mask(pattern), "*") }
