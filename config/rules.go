package config

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/heatsink/heatsink/internal/redis/glob"
)

// Reads says how a hot key's reads are served.
type Reads uint8

// The values of a rule's reads field.
const (
	ReadsShared Reads = iota // exact: concurrent reads share one round trip
	ReadsCached              // no round trip, so others' writes show a moment late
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

	FromReplicas bool
	Limit        RateLimit

	redact redactMode
}

// RateLimit is how many commands a second may reach Redis. A Rate of 0 is no limit.
type RateLimit struct {
	Rate     int
	PerFleet bool
}

// FavouredThreshold is the threshold of a key that is hot in the fleet's sum. Below it,
// keeping the key cached would cost Redis about as much as reading it.
const FavouredThreshold = 4

// RelievesTrickle reports whether p saves Redis anything on a key that each sidecar sees only
// a few times a second. Such commands seldom meet, so sharing and merging save nothing, and
// deferring would cost more folds than it saved.
func (p Policy) RelievesTrickle() bool {
	return p.Increments != IncrementsDeferred && (p.Reads == ReadsCached || p.Salt != 0 || p.Split != 0)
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

// ChoosesIncrements reports whether a rule says how key's increments are sent. Such a
// rule holds even where it costs keyspace events; the default doesn't.
func (c *Config) ChoosesIncrements(key []byte) bool {
	policy, decided := c.resolve(key)
	return policy.Salt != 0 || decided["increments"] != nil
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
			if decided[field] != nil || field == "limit.per" && cmp.Or(decided["limit.rate"], r) != r {
				continue
			}
			tried := policy
			err := tried.settings().find(field).set([]string{r.policy.settings().find(field).String()})
			if err == nil && !tried.conflicts() { // of two that conflict, the earlier wins
				policy, decided[field] = tried, r
			}
		}
	}
	if decided["reads"] == nil && policy.MaxStale > 0 { // whoever allows staleness wants the cache
		policy.Reads = ReadsCached
		decided["reads"] = decided["max_stale"]
	}
	return policy, decided
}

// problem says what is wrong with a rule whose fields are each valid, if anything is.
func (r *rule) problem() string {
	switch p := r.policy; {
	case r.match == "":
		return `a rule needs a glob, such as match: "views:*"`
	case p.conflicts():
		return fmt.Sprintf("salt and increments: %v can't be in one rule; keep one", p.settings().find("increments"))
	case p.FromReplicas && p.MaxStale == 0:
		return "read_from: replicas needs max_stale in the same rule, to say how far behind a replica may be"
	case p.Limit.Rate == 0 && slices.Contains(r.sets, "limit.per"):
		return "a limit needs a rate"
	}
	return ""
}

// conflicts reports whether p both salts increments and sends them another way.
func (p *Policy) conflicts() bool { return p.Salt != 0 && p.Increments != IncrementsMerged }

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

// RulesHash is the same for configurations whose mode and rules are.
func (c *Config) RulesHash() string {
	return fmt.Sprintf("%08x", uint32(xxhash.Sum64String(fmt.Sprint(c.observe, c.rulesText()))))
}
