package doctor

import (
	"slices"
	"strings"

	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/internal/redis/glob"
)

// rules holds the globs of the configured rules, by the feature that they turn on. The mode is ignored, so
// that a configuration can be checked in observe mode before it is made active.
type rules struct{ deferred, salted, saltAuto, split, splitAuto, pinned, replicated, leased, acked []string }

func (r rules) needFolds() bool { return len(r.deferred)+len(r.salted) > 0 }

// aclPattern returns the ACL key pattern that covers a glob. Redis refuses any pattern after ~*, so if
// some rule matches every key, ~* is returned for all of them.
func (r rules) aclPattern(pattern string) string {
	if slices.Contains(slices.Concat(r.deferred, r.salted, r.split, r.pinned, r.leased), "*") {
		return "~*"
	}
	return "~" + strings.ReplaceAll(pattern, " ", "?") // an ACL can't hold a space
}

func rulesOf(settings *config.Config) rules {
	return rules{
		deferred:   settings.Globs(func(p config.Policy) bool { return p.Increments == config.IncrementsDeferred }),
		salted:     settings.Globs(func(p config.Policy) bool { return p.Salt != 0 }),
		saltAuto:   settings.Globs(func(p config.Policy) bool { return p.Salt == config.SaltAuto }),
		split:      settings.Globs(func(p config.Policy) bool { return p.Split != 0 }),
		splitAuto:  settings.Globs(func(p config.Policy) bool { return p.Split == config.SaltAuto }),
		pinned:     settings.Globs(func(p config.Policy) bool { return p.Pin }),
		replicated: settings.Globs(func(p config.Policy) bool { return p.FromReplicas }),
		leased:     settings.Globs(func(p config.Policy) bool { return p.Lease > 0 }),
		acked:      settings.Globs(func(p config.Policy) bool { return p.Acks != 0 }),
	}
}

func (s *survey) showGlobs(globs []string) string {
	var shown []string
	for _, pattern := range globs {
		shown = append(shown, s.settings.ShowGlob(pattern))
	}
	return strings.Join(shown, ", ")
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
		size++
		if b == '\\' {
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
