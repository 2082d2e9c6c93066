package config

import (
	"fmt"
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
	}
	if len(c.rules) == 0 {
		return file.String() + "rules: []\n"
	}
	file.WriteString("rules:\n")
	for _, r := range c.rules {
		fmt.Fprintf(&file, "  - match: %q\n", r.match)
		for _, field := range r.sets {
			fmt.Fprintf(&file, "    %s: %v\n", field, r.policy.settings().find(field))
		}
	}
	return file.String()
}

// Explain lists each field of key's policy, with the rule that decided it.
func (c *Config) Explain(key string) string {
	policy, decided := c.resolve([]byte(key))
	var text strings.Builder
	fmt.Fprintf(&text, "%-11s %s\n", "key:", c.ShowKey(key))
	for _, s := range policy.settings() {
		reason := "no rule"
		if r := decided[s.name]; r != nil {
			reason = fmt.Sprintf("rule %q (%s)", r.match, r.origin)
		}
		fmt.Fprintf(&text, "%-11s %-9v %s\n", s.name+":", s.value, reason)
	}
	return text.String()
}
