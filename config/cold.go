package config

// Some fields apply to cold keys too, so every command asks about them. The functions here look only
// at the rules that can change their answer, and find those by an index. They are nil if no rule asks for the feature.

import (
	"slices"
	"time"

	"github.com/heatsink/heatsink/internal/redis/glob"
)

// setting returns the rules that set any of fields.
func (c *Config) setting(fields ...field) []rule {
	return slices.DeleteFunc(slices.Clone(c.rules), func(r rule) bool {
		return !slices.ContainsFunc(fields, func(f field) bool { return slices.Contains(r.fields, f) })
	})
}

func (c *Config) anyRule(wanted func(Policy) bool) bool { return len(c.Globs(wanted)) > 0 }

// lookUp returns a way to find what the rules that set fields decide for a key, which is zero if none matches.
func lookUp[T bool | int | string | time.Duration](c *Config, answer func(decision) T, fields ...field) func(key []byte) T {
	rules := c.setting(fields...)
	var globs []string
	for _, r := range rules {
		globs = append(globs, r.match)
	}
	index := glob.NewSet(globs)
	return func(key []byte) (none T) {
		matches := index.AppendMatches(make([]int, 0, 16), key)
		if len(matches) == 0 {
			return none
		}
		d := c.undecided()
		for _, i := range matches {
			d.apply(&rules[i])
		}
		d.settle()
		return answer(d)
	}
}

// Pinned returns a test for pinned keys.
func (c *Config) Pinned() func(key []byte) bool {
	if !c.anyRule(func(p Policy) bool { return p.Pin }) {
		return nil
	}
	return lookUp(c, func(d decision) bool { return d.Pin }, fieldPin)
}

// Splittable returns a test for the keys that a rule lets be split.
func (c *Config) Splittable() func(key []byte) bool {
	if !c.anyRule(func(p Policy) bool { return p.Split != 0 }) {
		return nil
	}
	return lookUp(c, func(d decision) bool { return d.Split != 0 }, fieldSplit, fieldAcks)
}

// Limited returns a way to find the glob of the limit that is in force for a key, or "".
func (c *Config) Limited() func(key []byte) (glob string) {
	if !c.anyRule(func(p Policy) bool { return p.Limit.Rate > 0 }) {
		return nil
	}
	return lookUp(c, func(d decision) string {
		if d.by[fieldLimitRate] == nil || d.Observe {
			return ""
		}
		return d.by[fieldLimitRate].match
	}, fieldLimitRate, fieldMode)
}

// maxLeasedName bounds the name of a key that has a lease, since that is kept until the lease ends.
const maxLeasedName = 4096

// Leased returns a way to find a key's lease, which is 0 if it has none in force.
func (c *Config) Leased() func(key []byte) time.Duration {
	if !c.anyRule(func(p Policy) bool { return p.Lease > 0 }) {
		return nil
	}
	leaseOf := lookUp(c, func(d decision) time.Duration {
		if d.Observe {
			return 0
		}
		return d.Lease
	}, fieldLease, fieldMode)
	return func(key []byte) time.Duration {
		if len(key) > maxLeasedName {
			return 0
		}
		return leaseOf(key)
	}
}

// Acked returns a way to find a key's acks, which is 0 if it has none in force.
func (c *Config) Acked() func(key []byte) int {
	if !c.anyRule(func(p Policy) bool { return p.Acks != 0 }) {
		return nil
	}
	return lookUp(c, func(d decision) int {
		if d.Observe {
			return 0
		}
		return d.Acks
	}, fieldAcks, fieldMode)
}

// RateLimits returns the limit of the first rule with each glob.
func (c *Config) RateLimits() map[string]RateLimit {
	limits := map[string]RateLimit{}
	for _, r := range slices.Backward(c.setting(fieldLimitRate)) {
		limits[r.match] = r.policy.Limit
	}
	return limits
}

// Replicated returns a way to find how stale a replica may be for a key, which is 0 if the key
// mustn't be read from one.
func (c *Config) Replicated() func(key []byte) time.Duration {
	if !c.anyRule(func(p Policy) bool { return p.FromReplicas }) {
		return nil
	}
	return lookUp(c, func(d decision) time.Duration {
		if !d.FromReplicas {
			return 0
		}
		return d.MaxStale
	}, fieldReadFrom, fieldMode, fieldMaxStale, fieldReads, fieldSalt, fieldIncrements, fieldAcks)
}
