package upstream

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/report"
)

// serverErrors are the prefixes of errors that are about the server's state, not about the command.
var serverErrors = []string{"LOADING", "BUSY ", "OOM ", "READONLY", "CLUSTERDOWN", "MASTERDOWN", "MISCONF", "NOREPLICAS"}

// Stats returns the counts of each shard.
func (r *Redis) Stats() []report.Shard {
	var stats []report.Shard
	for _, shard := range r.Shards() {
		stats = append(stats, report.Shard{
			Addr: shard.Addr, Generation: shard.generation, Reachable: shard.Reachable() && r.Err() == nil,
			Commands: shard.commands.Load(), Errors: shard.errors.Load(), Latency: shard.latency.Counts(),
			LastError: shard.lastFailure(), Silence: shard.silence(), RefusesOwnUser: shard.pings.refused.Load(),
		})
	}
	return stats
}

// Replicas counts those that are being checked.
func (r *Redis) Replicas() (counts report.Replicas) {
	for _, shard := range r.Shards() {
		known, usable := shard.replicaCounts()
		counts.Known += known
		counts.Usable += usable
	}
	return counts
}

// ConnectionFailures counts the connections that were lost or couldn't be made.
func (r *Redis) ConnectionFailures() uint64 { return r.failures.Load() }

// refuse answers requests that the shard's state keeps from being sent.
func (s *Shard) refuse(requests *queue, frame []byte) {
	s.errors.Add(uint64(requests.len))
	s.noteFailure(frame)
	requests.refuse(frame)
}

// noteFailure keeps only the kind of an error, since its text may quote a key.
func (s *Shard) noteFailure(reply []byte) {
	s.lastError.Store(int32(1 + slices.IndexFunc(serverErrors, func(prefix string) bool { return resp.HasError(reply, prefix) })))
}

func (s *Shard) lastFailure() string {
	if kind := s.lastError.Load(); kind > 0 {
		return strings.TrimSpace(serverErrors[kind-1])
	}
	return ""
}

// stopwatch measures the latency of the replies in one read. A request's deadline is its send time plus
// redis.timeout, so it needs no timestamp of its own. Requests sent together share a deadline, and are
// recorded in one step.
type stopwatch struct {
	deadline mono.Time
	count    int
}

func (c *conn) time(r *Request) {
	if r.deadline != c.stopwatch.deadline {
		c.recordTime()
	}
	if !r.Blocks && !r.abandoned {
		c.stopwatch = stopwatch{r.deadline, c.stopwatch.count + 1}
	}
}

func (c *conn) recordTime() {
	if w := &c.stopwatch; w.count > 0 {
		c.parent.shard.latency.Observe(mono.Now().Sub(w.deadline)+c.parent.redis.timeout, w.count)
		w.count = 0
	}
}

// counted adds what a go-redis client sends to its shard's count, since folds are load too.
func (r *Redis) counted(client *redis.Client) *redis.Client {
	client.AddHook(commandCounter{r, client.Options().Addr})
	return client
}

type commandCounter struct {
	redis *Redis
	addr  string
}

// add counts commands that ended in err, and returns that.
func (c commandCounter) add(commands int, err error) error {
	shards := c.redis.Shards()
	if i := slices.IndexFunc(shards, func(s *Shard) bool { return s.Addr == c.addr }); i >= 0 {
		shards[i].commands.Add(uint64(commands))
		if isShardsFault(err) {
			shards[i].errors.Add(uint64(commands))
		}
	}
	return err
}

func isShardsFault(err error) bool {
	if reply, answered := errors.AsType[redis.Error](err); answered {
		return resp.HasError(resp.Error(reply.Error()), serverErrors...)
	}
	return err != nil && !errors.Is(err, context.Canceled)
}

func (commandCounter) DialHook(next redis.DialHook) redis.DialHook { return next }

func (c commandCounter) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		return c.add(1, next(ctx, cmd))
	}
}

func (c commandCounter) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		return c.add(len(cmds), next(ctx, cmds))
	}
}
