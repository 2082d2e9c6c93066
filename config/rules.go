package config

import (
	"slices"
	"time"

	"github.com/heatsink/heatsink/internal/glob"
	"github.com/heatsink/heatsink/internal/show"
)

// Reads says how a hot key's reads are served.
type Reads uint8

// The values of a rule's reads field.
const (
	ReadsCached Reads = iota
	ReadsShared
	ReadsDirect
)

// Increments says how a hot key's increments are sent.
type Increments uint8

// The values of a rule's increments field.
const (
	IncrementsMerged Increments = iota
	IncrementsDeferred
	IncrementsDirect
)

// SaltAuto is the Salt or Split of a key whose width follows its rate.
const SaltAuto = -1

// Policy is what the rules say of one key.
type Policy struct {
	Observe     bool
	Threshold   int
	Pin         bool
	Reads       Reads
	MaxStale    time.Duration
	Increments  Increments
	Salt, Split int // 0 for off, SaltAuto, or a width

	redact bool
}

type rule struct {
	origin string // a flag, or a file and line
	match  string
	sets   []string // the fields of policy that the rule sets
	policy Policy
}

// PolicyFor applies the rules to key: for each field, the first matching rule
// that sets it wins.
func (c *Config) PolicyFor(key []byte) Policy {
	policy, _ := c.resolve(key)
	return policy
}

// resolve also returns the rule that decided each field.
func (c *Config) resolve(key []byte) (Policy, map[string]*rule) {
	policy := Policy{Observe: c.observe, Threshold: c.Hotkey.Threshold}
	decided := map[string]*rule{}
	for i := range c.rules {
		r := &c.rules[i]
		if !glob.Match(r.match, key) {
			continue
		}
		for _, field := range r.sets {
			if decided[field] != nil {
				continue
			}
			tried := policy
			err := tried.settings().find(field).set([]string{r.policy.settings().find(field).String()})
			if err == nil && !tried.conflicts() { // of two that conflict, the earlier wins
				policy, decided[field] = tried, r
			}
		}
	}
	return policy, decided
}

// conflicts reports whether p both salts increments and sends them another way.
func (p *Policy) conflicts() bool { return p.Salt != 0 && p.Increments != IncrementsMerged }

// ShowKey returns key as text for people: escaped, cut if long, and reduced to a
// glob and a hash if a rule redacts it.
func (c *Config) ShowKey(key string) string {
	if policy, decided := c.resolve([]byte(key)); policy.redact {
		return show.Key(key, decided["redact"].match)
	}
	return show.Key(key, "")
}

// Redacted returns a quick way to find the glob that stands for a key, if a rule redacts it.
func (c *Config) Redacted() func(key []byte) (glob string) {
	redacts := c.quickTest("redact", func(p Policy) bool { return p.redact })
	return func(key []byte) string {
		if redacts == nil || !redacts(key) {
			return ""
		}
		i := slices.IndexFunc(c.rules, func(r rule) bool { return r.policy.redact && glob.Match(r.match, key) })
		return c.rules[i].match
	}
}

// Globs lists the rules for which wanted is true of the fields that they set.
func (c *Config) Globs(wanted func(Policy) bool) (globs []string) {
	for _, r := range c.rules {
		if wanted(r.policy) {
			globs = append(globs, r.match)
		}
	}
	return globs
}

// Observing reports whether the mode is observe, where no rule says otherwise.
func (c *Config) Observing() bool { return c.observe }

// LowestThreshold returns the least rate at which any key can turn hot.
func (c *Config) LowestThreshold() int {
	lowest := c.Hotkey.Threshold
	for _, r := range c.rules {
		if r.policy.Threshold > 0 {
			lowest = min(lowest, r.policy.Threshold)
		}
	}
	return lowest
}

// Pinned returns a test for pinned keys that is cheap enough for every command,
// or nil if no rule pins any.
func (c *Config) Pinned() func(key []byte) bool {
	return c.quickTest("pin", func(p Policy) bool { return p.Pin })
}

// Splittable is Pinned for the keys that a rule lets be split.
func (c *Config) Splittable() func(key []byte) bool {
	return c.quickTest("split", func(p Policy) bool { return p.Split != 0 })
}

// quickTest returns a test of one field that no other conflicts with, or nil if no key passes.
func (c *Config) quickTest(field string, wanted func(Policy) bool) func(key []byte) bool {
	type verdict struct {
		glob.Pattern
		passes bool
	}
	var deciding []verdict
	for _, r := range c.rules {
		if slices.Contains(r.sets, field) {
			deciding = append(deciding, verdict{glob.Compile(r.match), wanted(r.policy)})
		}
	}
	if !slices.ContainsFunc(deciding, func(v verdict) bool { return v.passes }) {
		return nil
	}
	return func(key []byte) bool {
		for i := range deciding {
			if deciding[i].Match(key) {
				return deciding[i].passes
			}
		}
		return false
	}
}
