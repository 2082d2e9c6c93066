// Package catalog is the command table, extended by asking Redis about what it lacks.
package catalog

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

// Catalog is safe for concurrent use.
type Catalog struct {
	redis   *upstream.Redis
	learned *lru.Cache[string, cachedSpec]
}

type cachedSpec struct {
	spec *command.Spec
	at   mono.Time
}

// New returns a Catalog that has learned nothing.
func New(redis *upstream.Redis) *Catalog {
	learned, _ := lru.New[string, cachedSpec](maxLearned) // fails only for a size below 1
	return &Catalog{redis: redis, learned: learned}
}

// Lookup returns the row for a command. It asks Redis only on behalf of a client that is admitted.
func (c *Catalog) Lookup(args [][]byte, admitted bool) *command.Spec {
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

func (c *Catalog) findKeys(spec *command.Spec, args [][]byte) *command.Spec {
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

func (c *Catalog) learn(name string) *command.Spec {
	if known, ok := c.learned.Get(name); ok && mono.Now().Sub(known.at) < relearnAfter {
		return known.spec
	}
	spec, err := c.ask(name)
	if _, answered := errors.AsType[redis.Error](err); err == nil || answered {
		c.learned.Add(name, cachedSpec{spec, mono.Now()})
	}
	return spec
}

// ask returns a usable row even when it fails. It takes at most half of
// redis.timeout, since the command itself has yet to be sent.
func (c *Catalog) ask(name string) (*command.Spec, error) {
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
