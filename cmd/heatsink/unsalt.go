package main

import (
	"errors"
	"fmt"

	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/internal/base/show"
	"github.com/heatsink/heatsink/internal/relief/salt"
	"github.com/heatsink/heatsink/internal/relief/split"
)

type unsaltCommand struct {
	Where  redisFlags `embed:""`
	DryRun bool       `help:"Only list what would be unsalted."`
	All    bool       `help:"Every salted or split key, and whatever a crash left behind."`
	Keys   []string   `arg:"" optional:"" name:"key" sep:"none" help:"The keys to unsalt, in any database."`
}

func (cmd *unsaltCommand) Run(c *console) error {
	if cmd.All == (len(cmd.Keys) > 0) {
		return usageError{errors.New("unsalt needs either keys or --all")}
	}
	settings, err := cmd.Where.load(config.Flags{Journal: "none"}) // nothing is deferred here
	if err != nil {
		return err
	}
	c.log = show.Errors(c.log, settings.ShowError)
	redis, err := openRedis(c, settings)
	if err != nil {
		return err
	}
	defer redis.Close()

	verb := "unsalted"
	count := 0
	if cmd.DryRun {
		verb = "would unsalt"
	}
	unsalter := salt.Unsalter{Redis: redis, Settings: settings, Log: c.log, DryRun: cmd.DryRun, Report: func(found salt.Unsalted) {
		count++
		fmt.Fprintf(c.out, "%s %s (database %d, parts: %d, orphans: %d)\n", verb, settings.ShowKey(found.Key), found.DB, found.Parts, found.Orphans)
	}}
	splits := split.New(redis, settings, c.log, nil)
	defer splits.Close()
	releaser := split.Releaser{Keys: splits, DryRun: cmd.DryRun, Report: func(found split.Released) {
		count++
		fmt.Fprintf(c.out, "%s %s (database %d, members: %d, parts: %d, orphans: %d)\n", verb, settings.ShowKey(found.Key), found.DB, found.Members, found.Parts, found.Orphans)
		if found.Lost > 0 {
			c.log.Warn("Redis had lost some of the key's parts, with their members", "key", settings.ShowKey(found.Key), "lost", found.Lost)
		}
	}, Progress: func(found split.Released, copied uint64) {
		c.log.Info("releasing", "key", settings.ShowKey(found.Key), "copied", copied, "members", found.Members)
	}}
	if cmd.All {
		err = errors.Join(unsalter.All(c.ctx), releaser.All(c.ctx))
		if err == nil && count == 0 {
			fmt.Fprintf(c.out, "no key is salted or split under the prefix %q\n", settings.Redis.KeyPrefix)
		}
	}
	for _, key := range cmd.Keys {
		before := count
		failure := errors.Join(unsalter.Key(c.ctx, key), releaser.Key(c.ctx, key))
		err = errors.Join(err, failure)
		if failure == nil && count == before {
			fmt.Fprintf(c.out, "%s isn't salted or split\n", settings.ShowKey(key))
		}
	}
	if err != nil {
		return errors.New(settings.ShowError(err.Error()))
	}
	return nil
}
