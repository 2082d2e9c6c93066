package config

import (
	"regexp"
	"slices"
	"strings"

	"github.com/heatsink/heatsink/internal/base/show"
)

// redactMode is a rule's redact field.
type redactMode uint8

const (
	redactSecrets redactMode = iota // auto
	redactAll                       // true
	redactNothing                   // false
)

func redaction(at *redactMode) value {
	return scalar[redactMode]{at, "auto, true or false", func(s string) (redactMode, bool) {
		var all bool
		err := boolean(&all).set([]string{s})
		switch {
		case err != nil:
			return redactSecrets, s == "auto"
		case all:
			return redactAll, true
		}
		return redactNothing, true
	}, func(mode redactMode) string { return [...]string{"auto", "true", "false"}[mode] }}
}

// Redaction is how much of a key's name is hidden. The zero value hides what looks like a secret.
type Redaction struct {
	// Glob stands for the whole name, under redact: true.
	Glob string
	// Off is set under redact: false.
	Off bool
}

// RedactionOf returns a key's Redaction.
func (c *Config) RedactionOf(key []byte) Redaction {
	d := c.decideBy(func(r *rule) bool { return slices.Contains(r.fields, fieldRedact) }, key)
	if d.redact == redactAll {
		return Redaction{Glob: show.MaskGlob(d.by[fieldRedact].match)}
	}
	return Redaction{Off: d.redact == redactNothing}
}

// ShowKey returns key as text for people: redacted as the rules say, escaped, and cut if long.
func (c *Config) ShowKey(key string) string {
	r := c.RedactionOf([]byte(key))
	if r == (Redaction{}) {
		key = show.Mask(key)
	}
	return show.Key(key, r.Glob)
}

// ShowGlob returns a glob that matches all that this one does, and spells out no secret.
func (c *Config) ShowGlob(glob string) string {
	if c.RedactionOf([]byte(glob)).Off {
		return glob
	}
	return show.MaskGlob(glob)
}

var (
	// Redis repeats the arguments of a command that it doesn't know, values and all.
	echoedArguments = regexp.MustCompile(`, with args beginning with:.*`)
	// Otherwise it puts a key between single quotes. The key may have some of its own.
	quoted = regexp.MustCompile(`\B'.*'`)
)

// ShowError returns the text of an error, which may quote Redis, with any key in it redacted.
func (c *Config) ShowError(text string) string {
	text = echoedArguments.ReplaceAllLiteralString(text, "")
	return quoted.ReplaceAllStringFunc(text, func(quote string) string {
		return "'" + c.showQuoted(quote[1:len(quote)-1]) + "'"
	})
}

// showQuoted redacts a key that Redis has quoted. It may be one of heatsink's own keys, which end with a
// colon and the user's key, so the rules are tried on each suffix that follows a colon.
func (c *Config) showQuoted(name string) string {
	rest := name
	more := true
	for more {
		if c.RedactionOf([]byte(rest)) != (Redaction{}) {
			return show.Mask(strings.TrimSuffix(name, rest)) + c.ShowKey(rest)
		}
		_, rest, more = strings.Cut(rest, ":")
	}
	return show.Mask(name)
}
