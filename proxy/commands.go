package proxy

import (
	"bytes"
	"context"
	"errors"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/redis/go-redis/v9"

	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/upstream"
)

const (
	maxLearned     = 1024
	maxCommandName = 64
	// relearnAfter lets a module be loaded, or Redis upgraded, under a running proxy.
	relearnAfter = time.Minute
)

// commands is the command table, extended by asking Redis about what it lacks.
type commands struct {
	redis   *upstream.Redis
	learned *lru.Cache[string, lesson]
}

type lesson struct {
	spec *command.Spec
	at   mono.Time
}

func newCommands(redis *upstream.Redis) *commands {
	learned, _ := lru.New[string, lesson](maxLearned) // fails only for a size below 1
	return &commands{redis: redis, learned: learned}
}

// lookup asks Redis only for a client that it would serve.
func (c *commands) lookup(args [][]byte, admitted bool) *command.Spec {
	if spec := command.Lookup(args); spec != nil {
		return spec
	}
	if len(args[0]) > maxCommandName || !admitted {
		return command.Unknown
	}
	spec := c.learn(string(bytes.ToLower(args[0])))
	if spec.Movable() {
		return c.findKeys(spec, args)
	}
	return spec
}

func (c *commands) findKeys(spec *command.Spec, args [][]byte) *command.Spec {
	ctx, cancel := context.WithTimeout(context.Background(), c.redis.Timeout()/2)
	defer cancel()
	words := make([]any, len(args)) // go-redis takes nothing more precise
	for i, arg := range args {
		words[i] = arg
	}
	keys, err := c.redis.Control(0).CommandGetKeys(ctx, words...).Result()
	if err != nil {
		return spec
	}
	return spec.WithKeys(keys)
}

func (c *commands) learn(name string) *command.Spec {
	if known, ok := c.learned.Get(name); ok && mono.Now().Sub(known.at) < relearnAfter {
		return known.spec
	}
	spec, err := c.ask(name)
	if _, answered := errors.AsType[redis.Error](err); err == nil || answered {
		c.learned.Add(name, lesson{spec, mono.Now()})
	}
	return spec
}

// ask returns a usable row even when it fails. It takes at most half of
// redis.timeout, since the command itself has yet to be sent.
func (c *commands) ask(name string) (*command.Spec, error) {
	ctx, cancel := context.WithTimeout(context.Background(), c.redis.Timeout()/2)
	defer cancel()
	query := redis.NewCommandsInfoCmd(ctx, "COMMAND", "INFO", name)
	err := c.redis.Control(0).Process(ctx, query)
	for _, info := range query.Val() {
		return command.Learned(name, int(info.Arity), int(info.FirstKeyPos), int(info.LastKeyPos), int(info.StepCount), info.Flags), nil
	}
	if err == nil || errors.Is(err, redis.Nil) { // there is no such command, as Redis will say
		return command.Unknown, nil
	}
	return command.Unknown, err
}
