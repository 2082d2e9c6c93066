package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"
)

// fileReader walks a file's YAML, and collects every problem with its line.
type fileReader struct {
	name     string
	problems []error
}

func (c *Config) readFile(name string, text []byte) error {
	f := &fileReader{name: name}
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	seen := false
	for {
		var document yaml.Node
		err := decoder.Decode(&document)
		switch {
		case errors.Is(err, io.EOF):
			return errors.Join(f.problems...)
		case err != nil && bytes.Contains(text, []byte("\n\t")):
			return fmt.Errorf("%s: %w (YAML is indented with spaces, not tabs)", name, err)
		case err != nil && bytes.Contains(text, []byte("${")):
			return fmt.Errorf("%s: %w (inside braces or brackets, a value with ${NAME} needs quotes)", name, err)
		case err != nil:
			return fmt.Errorf("%s: %w", name, err)
		case len(document.Content) == 0 || isNull(document.Content[0]):
		case seen:
			f.complain(document.Content[0], "a second YAML document; expected one")
		default:
			seen = true
			f.readSection(c, "", document.Content[0])
		}
	}
}

func (f *fileReader) complain(at *yaml.Node, problem string) {
	f.problems = append(f.problems, fmt.Errorf("%s: %s", f.place(at), problem))
}

func (f *fileReader) place(at *yaml.Node) string { return fmt.Sprintf("%s, line %d", f.name, at.Line) }

// readSection reads the top level, or the section whose name and dot are prefix.
func (f *fileReader) readSection(c *Config, prefix string, node *yaml.Node) {
	all := c.settings()
	names := all.within(prefix)
	switch prefix {
	case "":
		names = append(names, "rules")
	case "scripts.":
		names = append(names, "counters")
	}
	for field, content := range f.fields(node, prefix, names) {
		switch name := prefix + field; {
		case isNull(content): // as if it weren't there
		case name == "rules":
			f.readRules(c, content)
		case name == countersSetting:
			f.readCounters(&c.Scripts, content)
		case all.find(name) != nil:
			f.readSetting(name, all.find(name), content)
		default:
			f.readSection(c, name+".", content)
		}
	}
}

func (f *fileReader) readRules(c *Config, node *yaml.Node) {
	if node.Kind != yaml.SequenceNode {
		f.complain(node, `rules: expected a list, each entry starting with "- match:"`)
		return
	}
	for _, entry := range node.Content {
		r := rule{origin: f.place(entry)}
		before := len(f.problems)
		f.readRule(&r, "", entry)
		if len(f.problems) == before && r.problem() != "" {
			f.complain(entry, r.problem())
		}
		c.rules = append(c.rules, r.compiled())
	}
}

// readRule reads a rule, or the section of it whose name and dot are prefix.
func (f *fileReader) readRule(r *rule, prefix string, node *yaml.Node) {
	all := append(settings{{"match", text(&r.match)}}, r.policy.settings()...)
	for field, content := range f.fields(node, prefix, all.within(prefix)) {
		switch name := prefix + field; {
		case isNull(content): // a rule is there to differ from the default
			f.complain(content, name+": expected a value")
		case all.find(name) == nil:
			f.readRule(r, name+".", content)
		default:
			f.readValue(name, all.find(name), content)
			if name != "match" {
				r.sets = append(r.sets, name)
			}
		}
	}
}

// fields yields the fields of a mapping that are among names.
func (f *fileReader) fields(node *yaml.Node, prefix string, names []string) iter.Seq2[string, *yaml.Node] {
	return func(yield func(string, *yaml.Node) bool) {
		node = dealias(node)
		if node.Kind != yaml.MappingNode {
			f.complain(node, "expected fields written as NAME: VALUE, such as "+prefix+names[0])
			return
		}
		lines := map[string]int{}
		for pair := range slices.Chunk(node.Content, 2) {
			key := pair[0]
			content := dealias(pair[1])
			switch {
			case !slices.Contains(names, key.Value):
				f.complain(key, fmt.Sprintf("unknown field %s; expected %s", quoteSafely(prefix+key.Value), oneOf(names)))
			case lines[key.Value] != 0:
				f.complain(key, fmt.Sprintf("%s%s is already set on line %d", prefix, key.Value, lines[key.Value]))
			default:
				if !yield(key.Value, content) {
					return
				}
			}
			lines[key.Value] = key.Line
		}
	}
}

func (f *fileReader) readValue(name string, to value, node *yaml.Node) {
	texts, ok := f.texts(name, to, node)
	if !ok {
		return
	}
	if err := to.set(texts); err != nil {
		f.complain(node, name+": "+err.Error())
	}
}

// readSetting is readValue with variables. A rule has none, since a key's name may have ${ in it.
func (f *fileReader) readSetting(name string, to value, node *yaml.Node) {
	written, ok := f.texts(name, to, node)
	if !ok {
		return
	}
	var texts, hidden []string
	for _, text := range written {
		expanded, err := expand(text)
		if err != nil {
			f.complain(node, name+": "+err.Error())
			return
		}
		texts = append(texts, expanded)
		if expanded != text { // a variable may hold a secret
			hidden = append(hidden, strconv.Quote(expanded), "the value of "+quoteSafely(text))
		}
	}
	if err := to.set(texts); err != nil {
		f.complain(node, name+": "+strings.NewReplacer(hidden...).Replace(err.Error()))
	}
}

// texts returns those of a value, unless it has the wrong shape.
func (f *fileReader) texts(name string, to value, node *yaml.Node) (texts []string, ok bool) {
	items := []*yaml.Node{node}
	if node.Kind == yaml.SequenceNode {
		items = node.Content
	}
	for _, item := range items {
		item = dealias(item)
		if item.Kind != yaml.ScalarNode {
			f.complain(item, name+": expected a plain value; quote it if it has a colon or a brace")
			return nil, false
		}
		texts = append(texts, item.Value)
	}
	// An unquoted glob such as [ab] is a list to YAML, and mustn't pass for "ab".
	if _, takesList := to.(list); node.Kind == yaml.SequenceNode && !takesList {
		f.complain(node, name+": expected one value, not a list; quote it if it starts with [")
		return nil, false
	}
	return texts, true
}

func dealias(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

func isNull(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode && node.ShortTag() == "!!null" }
