package config

import (
	"fmt"
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"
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

// ScriptCalls says how the calls of scripts on a hot key are sent.
type ScriptCalls uint8

// The values of a rule's scripts field.
const (
	ScriptsKnown  ScriptCalls = iota // only those of known scripts are merged or shared
	ScriptsShared                    // identical calls of any script share a reply, if they write nothing
	ScriptsDirect
)

// SaltAuto is the Salt or Split of a key whose width follows its rate.
const SaltAuto = -1

// AcksAll is the Acks of a key whose writes wait for every replica.
const AcksAll = -1

// The values of a rule's pace field, besides a duration.
const (
	PaceAuto time.Duration = 0
	PaceOff  time.Duration = -1
)

// MaxLease is the longest that a rule's lease may be. What a lease stores depends on it.
const MaxLease = time.Minute

// Policy is what the rules say of one key.
type Policy struct {
	Observe    bool
	Threshold  int
	Pin        bool
	Reads      Reads
	MaxStale   time.Duration
	Increments Increments
	// IncrementsChosen is set if a rule says how increments are sent. Unlike the default, such a
	// rule holds even where it costs keyspace events.
	IncrementsChosen bool
	// WritesDirect turns off the merging of other writes. WritesChosen is like IncrementsChosen.
	WritesDirect, WritesChosen bool
	Scripts                    ScriptCalls
	Salt, Split                int // 0 for off, SaltAuto, or a width

	Pace  time.Duration // PaceAuto, PaceOff, or a fixed gap between round trips
	Lease time.Duration // the longest that readers wait for a missing key, or 0
	Acks  int           // the replicas that must have a write before it is answered: 0, AcksAll, or so many

	FromReplicas bool
	Limit        RateLimit

	redact redactMode
}

// RateLimit is how many commands a second may reach Redis. A Rate of 0 is no limit.
type RateLimit struct {
	Rate     int
	PerFleet bool
}

// FavouredThreshold is the lower threshold, in commands a second, for a key that is hot across the fleet
// as a whole. Below it, refreshing a cached reply would cost Redis about as much as the reads that it
// saves.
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

	// Set by compiled.
	fields []field
}

// problem says what is wrong with a rule whose fields are each valid, if anything is.
func (r *rule) problem() string {
	switch p := r.policy; {
	case r.match == "":
		return `a rule needs a glob, such as match: "views:*"`
	case conflict(p.Salt, p.Increments):
		return fmt.Sprintf("salt and increments: %v can't be in one rule; keep one", p.settings().find("increments"))
	case p.FromReplicas && p.MaxStale == 0:
		return "read_from: replicas needs max_stale in the same rule, to say how far behind a replica may be"
	case p.Limit.Rate == 0 && slices.Contains(r.sets, "limit.per"):
		return "a limit needs a rate"
	}
	return ""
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

// ActiveRules counts the rules that say mode: active although the mode is observe.
func (c *Config) ActiveRules() (count int) {
	for _, r := range c.setting(fieldMode) {
		if c.observe && !r.policy.Observe {
			count++
		}
	}
	return count
}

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
