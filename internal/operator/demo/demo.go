// Package demo drives the same surge at Redis without heatsink and with it, and
// prints what each shard had to do.
package demo

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/internal/operator/sidecar"
	"github.com/heatsink/heatsink/internal/redis/glob"
	"github.com/heatsink/heatsink/internal/redis/upstream"
	"github.com/heatsink/heatsink/internal/relief/salt"
)

// Options are the demo's flags and streams.
type Options struct {
	RedisURL string // empty for in-process shards
	Duration time.Duration
	Stay     bool
	Out      io.Writer
	Progress io.Writer // a terminal, or nil
}

// environment is what the scenarios share: the options, the connection to Redis and the sidecars'
// settings.
type environment struct {
	Options
	prefix   string // of every key, heatsink's own included
	settings *config.Config
	redis    *upstream.Redis
}

// discardLog keeps the sidecars' logs out of the demo, whose checks find any failure.
var discardLog = slog.New(slog.DiscardHandler)

// Run runs every scenario, and fails if a count comes out wrong.
func Run(ctx context.Context, options Options) (err error) {
	s := &environment{Options: options}
	where := "three in-process shards (miniredis)"
	if s.RedisURL == "" {
		shards, err := startShards(3)
		if err != nil {
			return err
		}
		defer shards.close()
		s.RedisURL = "redis://" + shards[0].Addr()
	} else {
		s.prefix = "heatsink-demo:" + strings.ToLower(rand.Text()[:8]) + ":"
		where = "your Redis, under the prefix " + s.prefix
	}
	if err := s.open(); err != nil {
		return err
	}
	defer s.redis.Close()
	defer func() { err = errors.Join(err, s.cleanUp(context.WithoutCancel(ctx))) }()

	fmt.Fprintf(s.Out, "The same surge, without heatsink and with it, on %s.\n", where)
	fmt.Fprintln(s.Out, "Bars are the commands that each shard ran, by its own count, those inside scripts included.")
	for _, scenario := range scenarios {
		if err := scenario.wrapError(ctx, s.runScenario(ctx, scenario)); err != nil {
			return err
		}
	}
	if err := splitting.wrapError(ctx, s.runSplitting(ctx)); err != nil {
		return err
	}
	if err := stampede.wrapError(ctx, s.runStampede(ctx)); err != nil {
		return err
	}
	if s.Stay {
		return s.stay(ctx)
	}
	return nil
}

func (sc scenario) wrapError(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return errors.New("the demo was interrupted")
	} else if err != nil {
		return fmt.Errorf("%s: %w", strings.ToLower(sc.title), err)
	}
	return nil
}

// configure returns the settings of a sidecar for the demo's Redis, with the formatted YAML appended.
func (s *environment) configure(format string, args ...any) (*config.Config, error) {
	text := fmt.Appendf(nil, "redis: {key_prefix: %q}", s.prefix+"heatsink:")
	return config.Parse("the demo's configuration", fmt.Appendf(text, format, args...),
		config.Flags{Listen: "127.0.0.1:0", Admin: "127.0.0.1:0", Journal: "none", Redis: []string{s.RedisURL}})
}

// open connects to Redis and builds the sidecars' settings. salt: auto does nothing on a single shard, so
// there the width is fixed at 3.
func (s *environment) open() error {
	parse := func(width string) (*config.Config, error) {
		keys := glob.Quote(s.prefix)
		return s.configure(`
salt: {rate_per_part: 100}
rules:
  - {match: %q, reads: cached}
  - {match: %q, increments: deferred}
  - {match: %q, lease: 2s}
  - {match: %q, salt: %s}`, keys+"profile:*", keys+"views:*", keys+"page:*", keys+"likes:*", width)
	}
	var err error
	s.settings, err = parse("auto")
	if err != nil {
		return err
	}
	s.redis, err = upstream.Open(s.settings.Redis, discardLog)
	if err != nil {
		return err
	}
	err = s.redis.Err()
	if err == nil && len(s.redis.Shards()) == 1 {
		s.settings, err = parse("3")
	}
	if err != nil {
		s.redis.Close()
	}
	return err
}

// connect returns an ordinary go-redis client that has had only its address changed.
func (s *environment) connect(running *sidecar.Sidecar, connections int) (*redis.Client, error) {
	options, err := redis.ParseURL(s.settings.Redis.URLs[0])
	if err != nil {
		return nil, errors.New("--redis isn't a Redis URL") // the error would show the password
	}
	options.Network = "tcp"
	options.Addr = running.Addr
	options.PoolSize = connections
	return redis.NewClient(options), nil
}

func (s *environment) unsalt(ctx context.Context) error {
	return salt.Unsalter{Redis: s.redis, Settings: s.settings, Log: discardLog, Report: func(salt.Unsalted) {}}.All(ctx)
}

func (s *environment) cleanUp(ctx context.Context) error {
	if s.prefix == "" {
		return nil
	}
	err := s.redis.Scan(ctx, 0, glob.Quote(s.prefix)+"*", func(key string) error { return s.redis.Control(0).Del(ctx, key).Err() })
	if err != nil {
		return fmt.Errorf("removing the keys under %s: %w", s.prefix, err)
	}
	return nil
}
