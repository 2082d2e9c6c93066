package config

import "github.com/heatsink/heatsink/internal/show"

// ShowKey returns key as text for people: escaped, cut if long, and reduced to a
// glob and a hash if a rule redacts it.
func (c *Config) ShowKey(key string) string {
	if policy, decided := c.resolve([]byte(key)); policy.redact {
		return show.Key(key, decided["redact"].match)
	}
	return show.Key(key, "")
}

// Redacted returns a way to find the glob that stands for a key, if a rule redacts it.
func (c *Config) Redacted() func(key []byte) (glob string) {
	d := c.deciding("redact")
	return func(key []byte) string {
		if r := d.of(key); r.policy.redact {
			return r.match
		}
		return ""
	}
}
