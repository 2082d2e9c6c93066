package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/internal/operator/rebalance"
)

const defaultPlan = "heatsink-rebalance.json"

type rebalanceCommand struct {
	Where   redisFlags    `embed:""`
	Capture []string      `placeholder:"FILE" sep:"none" env:"-" help:"Take the load from the output of MONITOR, not from the servers. Repeat it for each primary."`
	Measure time.Duration `default:"10s" env:"-" help:"For how long the servers measure the load."`
	Isolate []string      `placeholder:"KEY" sep:"none" env:"-" help:"Give this key, or this {tag}, a shard to itself. May be repeated."`
	Plan    string        `placeholder:"FILE" env:"-" help:"Where the plan is saved, or is read from if it exists. With --apply or --undo, the default is heatsink-rebalance.json."`
	Apply   bool          `xor:"direction" env:"-" help:"Move the slots, or carry on doing so."`
	Undo    bool          `xor:"direction" env:"-" help:"Move the saved plan's slots back."`
}

func (cmd *rebalanceCommand) Run(c *console) error {
	if cmd.Apply || cmd.Undo {
		cmd.Plan = cmp.Or(cmd.Plan, defaultPlan)
	}
	plan, err := cmd.savedPlan()
	if err != nil {
		return usageError{err}
	}
	settings, err := cmd.Where.load(config.Flags{Journal: "none", Fleet: "any"}) // no rule matters here
	if err != nil {
		return err
	}
	redis, err := openRedis(c, settings)
	if err != nil {
		return err
	}
	defer redis.Close()
	cluster, err := rebalance.Open(c.ctx, redis)
	if err == nil {
		defer cluster.Close()
		err = cmd.run(c, cluster, plan)
	}
	if err != nil {
		return errors.New(settings.ShowError(err.Error()))
	}
	return nil
}

// savedPlan returns nil if a new one is to be made.
func (cmd *rebalanceCommand) savedPlan() (*rebalance.Plan, error) {
	plan, err := rebalance.ReadPlan(cmd.Plan)
	switch {
	case errors.Is(err, fs.ErrNotExist) && cmd.Undo:
		return nil, fmt.Errorf("there is no plan in %s to undo; name it with --plan", cmd.Plan)
	case errors.Is(err, fs.ErrNotExist):
		return nil, nil
	case err == nil && len(cmd.Capture)+len(cmd.Isolate) > 0:
		return nil, fmt.Errorf("%s already has a plan; leave out --capture and --isolate to carry on with it, or name a new file with --plan", cmd.Plan)
	case err == nil && cmd.Undo:
		return plan.Reversed(), nil
	}
	return plan, err
}

func (cmd *rebalanceCommand) run(c *console, cluster *rebalance.Cluster, plan *rebalance.Plan) (err error) {
	if plan == nil {
		plan, err = cmd.newPlan(c, cluster)
	} else {
		fmt.Fprintf(c.out, "This is the plan in %s. For a new one, remove that or name another.\n\n", cmd.Plan)
	}
	if err != nil {
		return err
	}
	remaining, err := cluster.Remaining(plan)
	if err != nil {
		return err
	}
	fmt.Fprint(c.out, plan.Text())
	switch {
	case len(plan.Moves) == 0:
		return nil
	case cmd.Apply || cmd.Undo:
		return cmd.move(c, cluster, plan)
	case remaining < len(plan.Moves):
		fmt.Fprintf(c.out, "Of its moves, %d are made and %d remain. Add --apply or --undo.\n", len(plan.Moves)-remaining, remaining)
	case cmd.Plan != "":
		fmt.Fprintf(c.out, "Nothing has changed. To move the slots, run it with --plan %s --apply, and no --capture or --isolate.\n", cmd.Plan)
	default:
		fmt.Fprintln(c.out, "Nothing has changed. Add --apply to move the slots.")
	}
	return nil
}

func (cmd *rebalanceCommand) newPlan(c *console, cluster *rebalance.Cluster) (*rebalance.Plan, error) {
	load, err := cmd.load(c, cluster)
	if err != nil {
		return nil, err
	}
	plan, err := cluster.Plan(load, cmd.Isolate)
	if err != nil || cmd.Plan == "" || len(plan.Moves) == 0 {
		return plan, err
	}
	return plan, plan.Save(cmd.Plan)
}

func (cmd *rebalanceCommand) load(c *console, cluster *rebalance.Cluster) (*rebalance.Load, error) {
	load := new(rebalance.Load)
	for _, path := range cmd.Capture {
		file, err := os.Open(path)
		if err != nil {
			return nil, errors.New(maskPasswords(err.Error())) // it may be a URL, given by mistake
		}
		err = load.AddCapture(file)
		file.Close()
		if err != nil {
			return nil, fmt.Errorf("reading %s: %w", path, err)
		}
	}
	if len(cmd.Capture) > 0 {
		return load, nil
	}
	c.log.Info("measuring the load", "for", cmd.Measure)
	measured, err := cluster.Measure(c.ctx, cmd.Measure)
	if errors.Is(err, rebalance.ErrNoSlotStats) && len(cmd.Isolate) > 0 {
		c.log.Warn("with no --capture the load is unknown, so slots that must leave are shared out by their number")
		return load, nil
	}
	return measured, err
}

func (cmd *rebalanceCommand) move(c *console, cluster *rebalance.Cluster, plan *rebalance.Plan) error {
	howTo := fmt.Sprintf("run heatsink rebalance on this Cluster with --plan %s, and --apply to finish the plan or --undo to go back", cmd.Plan)
	fmt.Fprintf(c.out, "\nIf this stops, %s.\n", howTo) // now, since it may be killed
	err := cluster.Apply(c.ctx, plan, c.out)
	if errors.Is(err, rebalance.ErrUnfinished) {
		return fmt.Errorf("%w\n%s", err, howTo)
	}
	if err == nil {
		fmt.Fprintln(c.out, "Done: every slot is in place.")
	}
	return err
}
