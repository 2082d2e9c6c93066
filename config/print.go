package config

import (
	"fmt"
	"slices"
	"strings"
)

// String returns every setting as a configuration file, with passwords masked.
func (c *Config) String() string {
	var file strings.Builder
	var open []string
	for _, s := range c.settings() {
		path := strings.Split(s.name, ".")
		depth := len(path) - 1
		for i, section := range path[:depth] {
			if i >= len(open) || open[i] != section {
				open = append(open[:i], section)
				fmt.Fprintf(&file, "%*s%s:\n", 2*i, "", section)
			}
		}
		fmt.Fprintf(&file, "%*s%s: %v\n", 2*depth, "", path[depth], s.value)
		if s.name == "scripts.declared_keys_only" {
			file.WriteString(c.Scripts.countersText())
		}
	}
	return file.String() + c.rulesText()
}

func (c *Config) rulesText() string {
	if len(c.rules) == 0 {
		return "rules: []\n"
	}
	text := []byte("rules:\n")
	for _, r := range c.rules {
		text = fmt.Appendf(text, "  - match: %q\n", r.match)
		for _, s := range r.policy.settings() {
			switch {
			case s.name == "limit.rate" && r.policy.Limit.Rate > 0:
				text = fmt.Appendf(text, "    limit: {rate: %v, per: %v}\n", s.value, r.policy.settings().find("limit.per"))
			case slices.Contains(r.sets, s.name) && s.name != "limit.per":
				text = fmt.Appendf(text, "    %s: %v\n", s.name, s.value)
			}
		}
	}
	return string(text)
}

// Explain lists each field of key's policy, with the rule that decided it.
func (c *Config) Explain(key string) string {
	d := c.decide([]byte(key))
	var text strings.Builder
	fmt.Fprintf(&text, "%-11s %s\n", "key:", c.ShowKey(key))
	for f, s := range d.settings() {
		reason := "no rule"
		if r := d.by[f]; r != nil {
			reason = fmt.Sprintf("rule %q (%s)", c.ShowGlob(r.match), r.origin)
		}
		if field(f) == fieldReadFrom && d.noReplicas != "" {
			reason += " says replicas, but " + d.noReplicas
		}
		fmt.Fprintf(&text, "%-11s %-9v %s\n", s.name+":", s.value, reason)
	}
	return text.String()
}
