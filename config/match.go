package config

// One matcher applies the rules, for every caller: for each field, the first matching rule
// that sets it wins. It allocates nothing.

import (
	"slices"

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

// decide applies all the rules to a key.
func (c *Config) decide(key []byte) decision {
	return c.decideBy(func(*rule) bool { return true }, key)
}

// decideBy matches the key only with the rules that matter.
func (c *Config) decideBy(matters func(*rule) bool, key []byte) decision {
	d := c.undecided()
	for i := range c.rules {
		if r := &c.rules[i]; matters(r) && glob.Match(r.match, key) {
			d.apply(r)
		}
	}
	d.settle()
	return d
}

func (c *Config) undecided() decision {
	return decision{Policy: Policy{Observe: c.observe, Threshold: c.Hotkey.Threshold}}
}

// apply takes the next rule that matches.
func (d *decision) apply(r *rule) {
	for _, f := range r.fields {
		if d.by[f] == nil && d.take(f, r) {
			d.by[f] = r
		}
	}
}

// settle follows the last rule, and has the fields agree with each other.
func (d *decision) settle() {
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
func (c *Config) PolicyFor(key []byte) Policy { return c.decide(key).Policy }
