package doctor

import (
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/internal/glob"
)

// rules are the globs of those that ask something of Redis. The mode is ignored,
// so that a configuration can be proved while it only observes.
type rules struct{ deferred, salted, auto, pinned []string }

func (r rules) fold() bool { return len(r.deferred)+len(r.salted) > 0 }

// aclPattern returns the right to a glob's keys. Redis refuses any pattern after ~*,
// so if one rule needs that, it is the only one to be advised.
func (r rules) aclPattern(pattern string) string {
	if slices.Contains(slices.Concat(r.deferred, r.salted, r.pinned), "*") {
		return "~*"
	}
	return "~" + strings.ReplaceAll(pattern, " ", "?") // an ACL can't hold a space
}

// readRules takes them from the printed configuration, which has the flags' too.
func readRules(settings *config.Config) (found rules, err error) {
	var printed struct {
		Rules []struct{ Match, Increments, Salt, Pin string }
	}
	if err := yaml.Unmarshal([]byte(settings.String()), &printed); err != nil {
		return found, fmt.Errorf("listing the rules: %w", err)
	}
	for _, rule := range printed.Rules {
		noteIf := func(applies bool, globs *[]string) {
			if applies {
				*globs = append(*globs, rule.Match)
			}
		}
		noteIf(rule.Increments == "deferred", &found.deferred)
		noteIf(rule.Salt != "" && rule.Salt != "off", &found.salted)
		noteIf(rule.Salt == "auto", &found.auto)
		noteIf(rule.Pin == "true", &found.pinned)
	}
	return found, nil
}

// keyMatching makes up a key that pattern matches.
func keyMatching(pattern string) string {
	var key strings.Builder
	for pattern != "" {
		size := tokenSize(pattern)
		if pattern[0] == '*' {
			key.WriteString("doctor")
		} else {
			key.WriteByte(byteMatching(pattern[:size]))
		}
		pattern = pattern[size:]
	}
	return key.String()
}

// tokenSize measures the byte, escape or class that a glob begins with.
func tokenSize(pattern string) (size int) {
	for size < len(pattern) {
		b := pattern[size]
		if size++; b == '\\' {
			size++
		}
		if pattern[0] != '[' || b == ']' {
			break
		}
	}
	return min(size, len(pattern))
}

func byteMatching(token string) byte {
	for i := range 256 {
		if b := 'a' + byte(i); glob.Match(token, []byte{b}) {
			return b
		}
	}
	return 'a' // the class is empty, so no key matches
}
