package main

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/internal/relief/fleet"
)

const longestOverride = 7 * 24 * time.Hour

type fleetCommand struct {
	Where redisFlags `embed:""`
	Fleet string     `placeholder:"NAME" help:"The fleet's name, if it isn't in the file."`

	Status fleetStatusCommand `cmd:"" help:"Show the sidecars, the overrides, and the keys that are hot in sum."`
	Set    fleetSetCommand    `cmd:"" help:"Give every sidecar a rule, ahead of its own, for a while."`
	Clear  fleetClearCommand  `cmd:"" help:"End an override early, or all of them."`
}

// load reads the settings with the journal set to "none", so that an override that defers increments
// passes validation here. Each sidecar decides for itself whether it has the journal that such an override
// needs.
func (cmd *fleetCommand) load() (*config.Config, error) {
	settings, err := cmd.Where.load(config.Flags{Fleet: cmd.Fleet, Journal: "none"})
	if err == nil && settings.Fleet == "" {
		return nil, usageError{errors.New("which fleet? give --fleet NAME, or a --config file that has fleet")}
	}
	return settings, err
}

func withBoard(c *console, settings *config.Config, do func(fleet.Board) (missed int, err error)) error {
	redis, err := openRedis(c, settings)
	if err != nil {
		return err
	}
	defer redis.Close()
	missed, err := do(fleet.NewBoard(redis, settings))
	if err == nil && missed > 0 {
		c.log.Warn("some copies couldn't be written, so some sidecars may not hear of it; run this again when every shard is up", "copies", missed)
	}
	return err
}

type fleetSetCommand struct {
	Glob   string        `arg:"" help:"The keys that it is for."`
	Fields []string      `arg:"" name:"field=value" sep:"none" help:"Fields of a rule, such as max_stale=1s, limit.rate=2000 or mode=observe."`
	For    time.Duration `required:"" placeholder:"D" help:"How long it lasts, such as 30m."`
}

func (cmd *fleetSetCommand) Run(c *console, parent *fleetCommand) error {
	settings, err := parent.load()
	if err != nil {
		return err
	}
	if cmd.For <= 0 || cmd.For > longestOverride {
		return usageError{fmt.Errorf("--for: expected a duration of up to %v; a rule that should stay belongs in the file", longestOverride)}
	}
	if as := settings.RedactionOf([]byte(cmd.Glob)).Glob; as != "" && as != cmd.Glob {
		return usageError{fmt.Errorf("that glob would be stored in the clear, and a rule redacts what it names; use %q", as)}
	}
	overridden, err := settings.Overridden(cmd.Glob, cmd.Fields)
	if err != nil {
		return usageError{err}
	}
	if as := overridden.ShowGlob(cmd.Glob); as != cmd.Glob {
		return usageError{fmt.Errorf("that glob would be stored in the clear, and a part of it looks like a secret; use %q, or add redact=false if it is none", as)}
	}
	return withBoard(c, settings, func(board fleet.Board) (missed int, err error) {
		missed, err = board.Set(c.ctx, cmd.Glob, cmd.Fields, cmd.For)
		if err == nil {
			fmt.Fprintf(c.out, "set %s for %v; heatsink fleet status shows any sidecar that can't honour it\n", fleet.Override{Glob: []byte(cmd.Glob), Fields: cmd.Fields}, cmd.For)
		}
		return missed, err
	})
}

type fleetClearCommand struct {
	Glob string `arg:"" optional:"" help:"As it was given to set."`
}

func (cmd *fleetClearCommand) Run(c *console, parent *fleetCommand) error {
	settings, err := parent.load()
	if err != nil {
		return err
	}
	return withBoard(c, settings, func(board fleet.Board) (int, error) {
		cleared, missed, err := board.Clear(c.ctx, cmd.Glob)
		if err != nil {
			return 0, err
		}
		for _, o := range cleared {
			fmt.Fprintln(c.out, "cleared", o)
		}
		if cleared == nil {
			fmt.Fprintln(c.out, "no such override is in force")
		}
		return missed, nil
	})
}

type fleetStatusCommand struct{}

func (fleetStatusCommand) Run(c *console, parent *fleetCommand) error {
	settings, err := parent.load()
	if err != nil {
		return err
	}
	return withBoard(c, settings, func(board fleet.Board) (int, error) {
		status, err := board.Status(c.ctx, settings.Hotkey.Threshold)
		if err != nil {
			return 0, err
		}
		return 0, printStatus(tabwriter.NewWriter(c.out, 0, 0, 2, ' ', 0), settings.Fleet, status)
	})
}

func printStatus(w *tabwriter.Writer, name string, status fleet.Status) error {
	rules := map[string]bool{}
	refusals := map[string]int{}
	for _, m := range status.Members {
		rules[m.Rules] = true
		for _, refusal := range m.Refused {
			refusals[refusal]++
		}
	}
	var agreement string
	switch {
	case len(rules) == 1:
		agreement = ", with the same rules"
	case len(rules) > 1:
		agreement = fmt.Sprintf(", whose rules DIFFER: there are %d sets", len(rules))
	}
	fmt.Fprintf(w, "Sidecars in %s: %d%s\n", name, len(status.Members), agreement)
	slices.SortFunc(status.Members, func(a, b fleet.Member) int { return cmp.Or(cmp.Compare(a.Rules, b.Rules), cmp.Compare(a.Host, b.Host)) })
	for _, m := range status.Members {
		fmt.Fprintf(w, "  %s\t%s\t%s\trules %s\n", m.Host, m.ID, m.Version, m.Rules)
	}
	fmt.Fprintf(w, "\nOverrides: %d\n", len(status.Overrides))
	for _, o := range status.Overrides {
		fmt.Fprintf(w, "  %s\tfor another %v\n", o, (time.Duration(o.Until-status.Now) * time.Microsecond).Round(time.Second))
	}
	for _, refusal := range slices.Sorted(maps.Keys(refusals)) {
		fmt.Fprintf(w, "  NOT honoured by %d: %s\n", refusals[refusal], refusal)
	}
	fmt.Fprintf(w, "\nKeys that are hot in sum: %d\n", len(status.HotKeys))
	for _, key := range status.HotKeys {
		fmt.Fprintf(w, "  %s\tdatabase %d\tabout %.0f a second\n", key.Name, key.DB, key.PerSecond)
	}
	return w.Flush()
}
