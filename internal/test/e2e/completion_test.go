package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/heatsink/heatsink/internal/test/redistest"
)

func TestCompletionFollowsTheCommandLine(t *testing.T) {
	for line, want := range map[string]string{
		"co":                        "config completion",
		"_":                         "",
		"config ":                   "check print explain",
		"an":                        "analyze",
		"analyze - --sh":            "--shards",
		"config --config print ch":  "check",
		"config explain --l":        "--listen",
		"unsalt --all --dr":         "--dry-run",
		"serve --mode ":             "active observe",
		"serve --mode = o":          "observe",
		"serve --mode observe --jo": "--journal",
		"serve --journal ":          "",
		"completion ":               "bash zsh fish",
	} {
		stdout, stderr, status := heatsink(t, append([]string{"__complete", "--"}, strings.Split(line, " ")...)...)
		if got := firstWords(stdout); got != want || status != 0 {
			t.Errorf("after %q: offered %q, want %q\n%s", line, got, want, stderr)
		}
	}
}

func TestShellsCompleteWithTheirScripts(t *testing.T) {
	for shell, script := range map[string]string{
		"bash": `source <(heatsink completion bash)
			COMP_WORDS=(heatsink config ex) COMP_CWORD=2
			_heatsink heatsink ex config && echo "${COMPREPLY[@]}"`,
		"fish": `heatsink completion fish | source; complete -C 'heatsink config ex'`,
		// zsh completes only at a terminal, so these functions stand in for its own.
		"zsh": `compdef() { completer=$1 }; _describe() { print -l ${${(P)2}%%:*} }
			source <(heatsink completion zsh)
			words=(heatsink config ex) CURRENT=3 PREFIX=ex; $completer`,
	} {
		t.Run(shell, func(t *testing.T) {
			cmd := command(redistest.Program(t, shell), "HOME="+t.TempDir(), "PATH="+filepath.Dir(program)+":"+os.Getenv("PATH"))
			cmd.Args = append(cmd.Args, "-c", script)
			if output, err := cmd.CombinedOutput(); err != nil || firstWords(string(output)) != "explain" {
				t.Errorf("%v\n%s", err, output)
			}
		})
	}
}

func firstWords(text string) string {
	var words []string
	for line := range strings.Lines(text) {
		word, _, _ := strings.Cut(strings.TrimSpace(line), "\t")
		words = append(words, word)
	}
	return strings.Join(words, " ")
}
