package main

import (
	"errors"
	"os"
	"time"

	"golang.org/x/term"

	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/internal/operator/demo"
)

type demoCommand struct {
	Redis    string        `placeholder:"URL" help:"Use this Redis, under a prefix that is cleaned up, in place of three in-process shards."`
	Duration time.Duration `default:"10s" help:"About how long the surges last in all."`
	Stay     bool          `help:"Then keep a sidecar running under a gentle surge, to see on its page or with top."`
}

func (cmd *demoCommand) Run(c *console) error {
	if cmd.Duration < time.Second || cmd.Duration > 10*time.Minute {
		return usageError{errors.New("--duration: expected a duration from 1s to 10m")}
	}
	options := demo.Options{Duration: cmd.Duration, Stay: cmd.Stay, Out: c.out}
	if cmd.Redis != "" {
		settings, err := redisFlags{Redis: []string{cmd.Redis}}.load(config.Flags{})
		if err != nil {
			return err
		}
		options.RedisURL = settings.Redis.URLs[0]
	}
	if term.IsTerminal(int(os.Stderr.Fd())) {
		options.Progress = os.Stderr
	}
	return demo.Run(c.ctx, options)
}
