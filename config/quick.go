package config

// Ways to apply the rules that are cheap enough for every command.

import (
	"slices"
	"time"

	"github.com/heatsink/heatsink/internal/redis/glob"
)

// deciding is the rules that set one field, in order.
type deciding []struct {
	glob.Pattern
	*rule
}

func (c *Config) deciding(field string) (d deciding) {
	for i := range c.rules {
		if r := &c.rules[i]; slices.Contains(r.sets, field) {
			d = append(d, deciding{{glob.Compile(r.match), r}}...)
		}
	}
	return d
}

var noRule = &rule{}

// of returns the rule that decides the field for a key, or else noRule.
func (d deciding) of(key []byte) *rule {
	for i := range d {
		if d[i].Match(key) {
			return d[i].rule
		}
	}
	return noRule
}

// quickTest returns a test of one field that no other conflicts with, or nil if no key passes.
func (c *Config) quickTest(field string, wanted func(Policy) bool) func(key []byte) bool {
	if len(c.Globs(wanted)) == 0 {
		return nil
	}
	d := c.deciding(field)
	return func(key []byte) bool { return wanted(d.of(key).policy) }
}

// Pinned returns a test for pinned keys, or nil if no rule pins any.
func (c *Config) Pinned() func(key []byte) bool {
	return c.quickTest("pin", func(p Policy) bool { return p.Pin })
}

// Splittable is Pinned for the keys that a rule lets be split.
func (c *Config) Splittable() func(key []byte) bool {
	return c.quickTest("split", func(p Policy) bool { return p.Split != 0 })
}

func (c *Config) observed() func(key []byte) bool {
	d := c.deciding("mode")
	return func(key []byte) bool {
		if r := d.of(key); r != noRule {
			return r.policy.Observe
		}
		return c.observe
	}
}

// Limited returns a way to find the glob of the limit that is in force for a key, or nil if no rule has one.
func (c *Config) Limited() func(key []byte) (glob string) {
	d, observed := c.deciding("limit.rate"), c.observed()
	if d == nil {
		return nil
	}
	return func(key []byte) string {
		if r := d.of(key); r != noRule && !observed(key) {
			return r.match
		}
		return ""
	}
}

// RateLimits returns the limit of the first rule with each glob.
func (c *Config) RateLimits() map[string]RateLimit {
	limits := map[string]RateLimit{}
	for _, r := range slices.Backward(c.deciding("limit.rate")) {
		limits[r.match] = r.policy.Limit
	}
	return limits
}

// Replicated returns a way to find how stale a replica may be for a key, which is 0 if it mustn't
// be read from one. It returns nil if no rule reads from replicas.
func (c *Config) Replicated() func(key []byte) time.Duration {
	replicas := c.quickTest("read_from", func(p Policy) bool { return p.FromReplicas })
	if replicas == nil {
		return nil
	}
	stale, salt, increments, observed := c.deciding("max_stale"), c.deciding("salt"), c.deciding("increments"), c.observed()
	reads := c.deciding("reads")
	return func(key []byte) time.Duration {
		if !replicas(key) || observed(key) {
			return 0
		}
		if r := reads.of(key); r != noRule && r.policy.Reads == ReadsShared {
			return 0
		}
		// A replica knows nothing of increments that haven't been folded.
		if salt.of(key).policy.Salt != 0 || increments.of(key).policy.Increments == IncrementsDeferred {
			return 0
		}
		return stale.of(key).policy.MaxStale
	}
}
