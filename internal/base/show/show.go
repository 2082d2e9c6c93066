// Package show turns keys, which are any bytes, into text that is safe in JSON,
// a label, a terminal or a log. Mask takes the secrets out of a key, and Key escapes it.
// Most callers want config's ShowKey, which does both as the rules say.
package show

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/cespare/xxhash/v2"
)

// maxKeyBytes is how much of a long key is shown.
const maxKeyBytes = 128

// Key escapes key as redis-cli does, but leaves readable what is valid UTF-8 and can be seen. A long key is cut and ends with a hash of
// the whole, so that it stays unique. If redactAs isn't empty, it stands in for
// the key's text.
func Key(key, redactAs string) string {
	switch {
	case redactAs != "":
		return fmt.Sprintf("%s#%016x", escape(redactAs), xxhash.Sum64String(key))
	case key == "": // which would be invisible, and to Prometheus no label at all
		return `""`
	case len(key) > maxKeyBytes:
		return fmt.Sprintf("%s...#%016x", escape(key[:maxKeyBytes]), xxhash.Sum64String(key))
	}
	return escape(key)
}

// Label is Key for a name that a client gives itself. It is masked, and may be empty.
func Label(name string) string {
	if name == "" {
		return ""
	}
	return Key(Mask(name), "")
}

// Unescape undoes Key, for a key that was neither cut nor redacted.
func Unescape(shown string) string {
	key, err := strconv.Unquote(`"` + shown + `"`)
	if err != nil { // Key didn't write it
		return shown
	}
	return key
}

// hashSuffix is how Key ends a key that is cut or redacted.
var hashSuffix = regexp.MustCompile(`(\.\.\.)?#[0-9a-f]{16}$`)

// Again masks what Key gave in another process, which may not have masked it.
func Again(shown string) string {
	if shown == Key("", "") {
		return shown
	}
	suffix := hashSuffix.FindString(shown)
	key := Unescape(strings.TrimSuffix(shown, suffix))
	if strings.HasPrefix(suffix, Elision) { // its last bytes may be too little of a secret to tell
		return escape(MaskFirst(key, maxKeyBytes-Lookahead)) + suffix
	}
	return escape(Mask(key)) + suffix
}

func escape(key string) string {
	const special, letters = "\\\"\n\r\t\a\b", `\"nrtab`
	var text strings.Builder
	for key != "" {
		r, size := utf8.DecodeRuneInString(key)
		switch i := strings.IndexByte(special, key[0]); {
		case i >= 0:
			text.WriteString(`\` + letters[i:i+1])
		case Visible(r):
			text.WriteRune(r)
		default:
			size = 1
			fmt.Fprintf(&text, `\x%02x`, key[0])
		}
		key = key[size:]
	}
	return text.String()
}

// Visible reports whether a rune can be shown as it is. That rules out those that would hide, or turn the text around them.
func Visible(r rune) bool {
	return r != utf8.RuneError && unicode.IsPrint(r) && !unicode.In(r, unicode.Other_Default_Ignorable_Code_Point, unicode.Variation_Selector)
}
