package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Overridden returns c with a rule ahead of its own. Each field is written NAME=VALUE.
func (c *Config) Overridden(glob string, fields []string) (*Config, error) {
	r := rule{origin: "heatsink fleet set", match: glob}
	all := r.policy.settings()
	for _, field := range fields {
		name, text, assigns := strings.Cut(field, "=")
		switch {
		case name == "split":
			return nil, errors.New("split can't be steered, since every sidecar must have that rule before any key is split")
		case !assigns || all.find(name) == nil:
			names := slices.DeleteFunc(all.names(), func(name string) bool { return name == "split" })
			return nil, fmt.Errorf("expected FIELD=VALUE, with %s for a field, not %s", oneOf(names), quoteSafely(field))
		}
		if err := all.find(name).set([]string{text}); err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		r.sets = append(r.sets, name)
	}
	if problem := r.problem(); problem != "" {
		return nil, errors.New(problem)
	}
	next := new(*c)
	next.rules = slices.Insert(slices.Clone(c.rules), 0, r.compiled())
	if glob == "*" && slices.Contains(r.sets, "mode") {
		next.observe = r.policy.Observe
	}
	return next, next.check()
}
