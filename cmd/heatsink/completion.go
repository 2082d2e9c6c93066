package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/alecthomas/kong"
)

// completionScripts hold no list of commands. At each Tab they run the hidden subcommand __complete
// (completeCommand), and fall back to file names if it prints nothing.
var completionScripts = map[string]string{
	"bash": `_heatsink() {
  COMPREPLY=($(heatsink __complete -- "${COMP_WORDS[@]:1:COMP_CWORD-1}" "$2" 2>/dev/null | cut -f1))
}
complete -o default -F _heatsink heatsink
`,
	"zsh": `#compdef heatsink
_heatsink() {
  local -a offers=(${(f)"$(heatsink __complete -- "${(@)words[2,CURRENT-1]}" "$PREFIX" 2>/dev/null)"})
  offers=(${offers/$'\t'/:})
  _describe heatsink offers || _files
}
if [[ $funcstack[1] == _heatsink ]]; then _heatsink; else compdef _heatsink heatsink; fi
`,
	"fish": `function __heatsink_complete
    set -l word (commandline -ct)
    heatsink __complete -- (commandline -opc)[2..] "$word" 2>/dev/null | string match -e ''
    or __fish_complete_path "$word"
end
complete -c heatsink -f -a '(__heatsink_complete)'
`,
}

type completionCommand struct {
	Shell string `arg:"" enum:"bash,zsh,fish" help:"bash, zsh or fish."`
}

func (cmd *completionCommand) Run(c *console) error {
	_, err := fmt.Fprint(c.out, completionScripts[cmd.Shell])
	return err
}

// completeCommand prints the completions of the last of Words, one to a line: the completion, a tab and
// its help.
type completeCommand struct {
	Words []string `arg:"" sep:"none"`
}

func (cmd *completeCommand) Run(c *console, parsed *kong.Context) error {
	last := len(cmd.Words) - 1
	for _, completion := range completions(parsed.Model.Node, cmd.Words[:last], cmd.Words[last]) {
		if !strings.HasPrefix(completion, cmd.Words[last]) {
			continue
		}
		if _, err := fmt.Fprintln(c.out, completion); err != nil {
			return err
		}
	}
	return nil
}

func completions(node *kong.Node, before []string, partial string) (lines []string) {
	node, awaiting := resolveCommand(node, before)
	switch {
	case awaiting != nil:
		// A placeholder such as active|observe lists the values; FILE only describes them.
		if values := awaiting.PlaceHolder; values == strings.ToLower(values) && values != "" {
			lines = strings.Split(values, "|")
		}
	case strings.HasPrefix(partial, "-"):
		for _, flag := range flagsOf(node) {
			lines = append(lines, "--"+flag.Name+"\t"+flag.Help)
		}
	case len(node.Positional) > 0 && node.Positional[0].Enum != "":
		lines = node.Positional[0].EnumSlice()
	default:
		for _, child := range node.Children {
			if !child.Hidden {
				lines = append(lines, child.Name+"\t"+child.Help)
			}
		}
	}
	return lines
}

// resolveCommand returns the command that words name, and the flag whose value comes next, if any.
func resolveCommand(node *kong.Node, words []string) (_ *kong.Node, awaiting *kong.Flag) {
	for _, word := range words {
		if word == "=" { // bash makes three words of --flag=value
			continue
		}
		if awaiting != nil {
			awaiting = nil
			continue
		}
		for _, flag := range flagsOf(node) {
			if word == "--"+flag.Name && !flag.IsBool() {
				awaiting = flag
			}
		}
		if i := slices.IndexFunc(node.Children, func(child *kong.Node) bool { return child.Name == word }); i >= 0 {
			node = node.Children[i]
		}
	}
	return node, awaiting
}

func flagsOf(node *kong.Node) []*kong.Flag {
	const omitHidden = true
	return slices.Concat(node.AllFlags(omitHidden)...)
}
