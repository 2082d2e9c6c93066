package main

import (
	"os"
	"strings"

	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/internal/redis/upstream"
)

// redisFlags say where Redis is.
type redisFlags struct {
	Config string   `placeholder:"FILE" help:"A YAML file of settings and rules."`
	Redis  []string `placeholder:"URL" sep:"none" help:"Redis, or a seed of its Cluster; may be repeated. Default: redis://127.0.0.1:6379"`
}

func (f redisFlags) load(flags config.Flags) (*config.Config, error) {
	flags.Redis = list(f.Redis, "HEATSINK_REDIS")
	flags.Password = os.Getenv(passwordVariable)
	settings, err := config.Load(f.Config, flags)
	if err != nil {
		return nil, usageError{err}
	}
	return settings, nil
}

// openRedis connects to Redis, and fails at once if it can't be reached. The caller must Close the result.
func openRedis(c *console, settings *config.Config) (*upstream.Redis, error) {
	redis, err := upstream.Open(settings.Redis, c.log)
	if err != nil {
		return nil, err
	}
	if err := redis.Err(); err != nil {
		redis.Close()
		return nil, err
	}
	return redis, nil
}

// settingFlags are all the flags that override the file.
type settingFlags struct {
	Where   redisFlags `embed:""`
	Listen  string     `placeholder:"ADDR" help:"Where clients connect: host:port or unix:PATH. Default: 127.0.0.1:6380"`
	Admin   string     `placeholder:"ADDR" help:"Where metrics and hot keys are served, or off. Default: 127.0.0.1:9380"`
	Mode    string     `placeholder:"active|observe" help:"observe only reports what would be done."`
	Cache   []string   `placeholder:"GLOB" sep:"none" help:"Answer the reads of matching hot keys without asking Redis, so that others' writes show a moment late; may be repeated."`
	Salt    []string   `placeholder:"GLOB" sep:"none" help:"Spread the increments of matching hot keys over the shards; may be repeated."`
	Defer   []string   `placeholder:"GLOB" sep:"none" help:"Answer the increments of matching hot keys at once, and add them up on a timer; may be repeated."`
	Journal string     `placeholder:"DIR|none" help:"Where deferred increments are kept until Redis has them; none accepts that a crash loses one interval."`
	Fleet   string     `placeholder:"NAME" help:"Pool what is seen, and take overrides, with the sidecars that have this name."`
}

func (f settingFlags) load() (*config.Config, error) {
	return f.Where.load(config.Flags{
		Listen: f.Listen, Admin: f.Admin, Mode: f.Mode, Journal: f.Journal, Fleet: f.Fleet,
		Cache: list(f.Cache, "HEATSINK_CACHE"), Salt: list(f.Salt, "HEATSINK_SALT"), Defer: list(f.Defer, "HEATSINK_DEFER"),
	})
}

// list splits a value from the environment at its commas, since a variable can't
// be repeated. A flag can, so a comma in one is part of the glob or URL.
func list(values []string, variable string) []string {
	if len(values) != 1 || values[0] != os.Getenv(variable) {
		return values
	}
	values = strings.Split(values[0], ",")
	for i := range values {
		values[i] = strings.TrimSpace(values[i])
	}
	return values
}
