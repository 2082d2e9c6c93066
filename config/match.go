package config

// One matcher applies the rules, for every caller: for each field, the first matching rule
// that sets it wins. It allocates nothing.

import (
	"slices"
	"time"

	"github.com/heatsink/heatsink/internal/redis/glob"
)

// field is one that a rule can set. The order is that of Policy.settings.
type field uint8

const (
	fieldMode field = iota
	fieldThreshold
	fieldPin
	fieldReads
	fieldMaxStale
	fieldIncrements
	fieldWrites
	fieldScripts
	fieldPace
	fieldLease
	fieldAcks
	fieldSalt
	fieldSplit
	fieldReadFrom
	fieldLimitRate
	fieldLimitPer
	fieldRedact
	fieldCount
)

var fieldNames = new(Policy).settings().names()

// compiled returns the rule ready for matching, once all of it has been read.
func (r rule) compiled() rule {
	r.pattern = glob.Compile(r.match)
	for f, name := range fieldNames {
		if slices.Contains(r.sets, name) {
			r.fields = append(r.fields, field(f))
		}
	}
	return r
}

// decision is a key's policy, and the rule that decided each field, if any did.
type decision struct {
	Policy
	by [fieldCount]*rule
	// noReplicas says why a rule's read_from: replicas doesn't apply, if it doesn't.
	noReplicas string
	// againstAcks is a rule that acks has overridden, or nil.
	againstAcks *rule
}

// decide applies rules, which are all of c's or some of them, to a key.
func (c *Config) decide(rules []rule, key []byte) (d decision) {
	d.Observe = c.observe
	d.Threshold = c.Hotkey.Threshold
	for i := range rules {
		r := &rules[i]
		if !r.pattern.Match(key) {
			continue
		}
		for _, f := range r.fields {
			if d.by[f] == nil && d.take(f, r) {
				d.by[f] = r
			}
		}
	}

	if d.Acks != 0 {
		d.keepWritesWhole()
	}
	if d.by[fieldReads] == nil && d.MaxStale > 0 { // whoever allows staleness wants the cache
		d.Reads = ReadsCached
		d.by[fieldReads] = d.by[fieldMaxStale]
	}
	d.IncrementsChosen = d.Salt != 0 || d.by[fieldIncrements] != nil
	d.WritesChosen = d.by[fieldWrites] != nil
	if d.WritesChosen && !d.IncrementsChosen { // increments are writes too
		d.IncrementsChosen = true
		d.by[fieldIncrements] = d.by[fieldWrites]
		if d.WritesDirect {
			d.Increments = IncrementsDirect
		}
	}
	if d.FromReplicas {
		d.noReplicas = d.againstReplicas()
		d.FromReplicas = d.noReplicas == ""
	}
	return d
}

// take copies a field from a rule, unless it conflicts with what an earlier rule has decided.
func (d *decision) take(f field, r *rule) (taken bool) {
	from := &r.policy
	switch f {
	case fieldMode:
		d.Observe = from.Observe
	case fieldThreshold:
		d.Threshold = from.Threshold
	case fieldPin:
		d.Pin = from.Pin
	case fieldReads:
		d.Reads = from.Reads
	case fieldMaxStale:
		d.MaxStale = from.MaxStale
	case fieldIncrements:
		if conflict(d.Salt, from.Increments) {
			return false
		}
		d.Increments = from.Increments
	case fieldWrites:
		d.WritesDirect = from.WritesDirect
	case fieldScripts:
		d.Scripts = from.Scripts
	case fieldPace:
		d.Pace = from.Pace
	case fieldLease:
		d.Lease = from.Lease
	case fieldAcks:
		d.Acks = from.Acks
	case fieldSalt:
		if conflict(from.Salt, d.Increments) {
			return false
		}
		d.Salt = from.Salt
	case fieldSplit:
		d.Split = from.Split
	case fieldReadFrom:
		d.FromReplicas = from.FromReplicas
	case fieldLimitRate:
		d.Limit.Rate = from.Limit.Rate
	case fieldLimitPer:
		if d.by[fieldLimitRate] != r { // a limit comes whole from one rule
			return false
		}
		d.Limit.PerFleet = from.Limit.PerFleet
	case fieldRedact:
		d.redact = from.redact
	}
	return true
}

// conflict reports whether increments would be both salted and sent in another way.
func conflict(salt int, increments Increments) bool {
	return salt != 0 && increments != IncrementsMerged
}

// keepWritesWhole drops whatever would answer a write before its key has it, or send it to another key.
func (d *decision) keepWritesWhole() {
	drop := func(f field) {
		d.againstAcks = d.by[f]
		d.by[f] = nil
	}
	if d.Increments == IncrementsDeferred {
		d.Increments = IncrementsMerged
		drop(fieldIncrements)
	}
	if d.Salt != 0 {
		d.Salt = 0
		drop(fieldSalt)
	}
	if d.Split != 0 {
		d.Split = 0
		drop(fieldSplit)
	}
}

func (d *decision) againstReplicas() (because string) {
	switch {
	case d.Observe:
		return "the mode is observe"
	case d.MaxStale == 0:
		return "max_stale is 0"
	case d.Reads == ReadsShared:
		return "reads: shared asks for exact answers"
	case d.Salt != 0 || d.Increments == IncrementsDeferred:
		return "a replica lacks the increments that haven't been folded"
	}
	return ""
}

// PolicyFor applies the rules to key.
func (c *Config) PolicyFor(key []byte) Policy { return c.decide(c.rules, key).Policy }

// Some fields apply to cold keys too, so every command asks about them. The functions below
// go through only the rules that can change their answer, and are nil if no rule asks for
// the feature.

// setting returns the rules that set any of fields.
func (c *Config) setting(fields ...field) []rule {
	return slices.DeleteFunc(slices.Clone(c.rules), func(r rule) bool {
		return !slices.ContainsFunc(fields, func(f field) bool { return slices.Contains(r.fields, f) })
	})
}

func (c *Config) anyRule(wanted func(Policy) bool) bool { return len(c.Globs(wanted)) > 0 }

// Pinned returns a test for pinned keys.
func (c *Config) Pinned() func(key []byte) bool {
	if !c.anyRule(func(p Policy) bool { return p.Pin }) {
		return nil
	}
	rules := c.setting(fieldPin)
	return func(key []byte) bool { return c.decide(rules, key).Pin }
}

// Splittable returns a test for the keys that a rule lets be split.
func (c *Config) Splittable() func(key []byte) bool {
	if !c.anyRule(func(p Policy) bool { return p.Split != 0 }) {
		return nil
	}
	rules := c.setting(fieldSplit, fieldAcks)
	return func(key []byte) bool { return c.decide(rules, key).Split != 0 }
}

// Limited returns a way to find the glob of the limit that is in force for a key, or "".
func (c *Config) Limited() func(key []byte) (glob string) {
	if !c.anyRule(func(p Policy) bool { return p.Limit.Rate > 0 }) {
		return nil
	}
	rules := c.setting(fieldLimitRate, fieldMode)
	return func(key []byte) string {
		d := c.decide(rules, key)
		if d.by[fieldLimitRate] == nil || d.Observe {
			return ""
		}
		return d.by[fieldLimitRate].match
	}
}

// maxLeasedName bounds the name of a key that has a lease, since that is kept until the lease ends.
const maxLeasedName = 4096

// Leased returns a way to find a key's lease, which is 0 if it has none in force.
func (c *Config) Leased() func(key []byte) time.Duration {
	if !c.anyRule(func(p Policy) bool { return p.Lease > 0 }) {
		return nil
	}
	rules := c.setting(fieldLease, fieldMode)
	return func(key []byte) time.Duration {
		d := c.decide(rules, key)
		if d.Observe || len(key) > maxLeasedName {
			return 0
		}
		return d.Lease
	}
}

// Acked returns a way to find a key's acks, which is 0 if it has none in force.
func (c *Config) Acked() func(key []byte) int {
	if !c.anyRule(func(p Policy) bool { return p.Acks != 0 }) {
		return nil
	}
	rules := c.setting(fieldAcks, fieldMode)
	return func(key []byte) int {
		d := c.decide(rules, key)
		if d.Observe {
			return 0
		}
		return d.Acks
	}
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
	rules := c.setting(fieldReadFrom, fieldMode, fieldMaxStale, fieldReads, fieldSalt, fieldIncrements, fieldAcks)
	return func(key []byte) time.Duration {
		d := c.decide(rules, key)
		if !d.FromReplicas {
			return 0
		}
		return d.MaxStale
	}
}
