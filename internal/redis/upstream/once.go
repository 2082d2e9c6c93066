package upstream

import (
	"context"
	"errors"
	"net"

	"github.com/redis/go-redis/v9"

	"github.com/heatsink/heatsink/internal/redis/resp"
)

// Once is Control for a script that mustn't be resent after a lost reply. Script.Run
// still follows a redirect or NOSCRIPT, which say that the script hasn't run.
func (r *Redis) Once(db int) redis.Scripter { return once{r.Control(db)} }

type once struct{ redis.UniversalClient }

func (o once) Eval(ctx context.Context, script string, keys []string, args ...any) *redis.Cmd {
	return o.run(ctx, "eval", script, keys, args)
}

func (o once) EvalSha(ctx context.Context, sha1 string, keys []string, args ...any) *redis.Cmd {
	return o.run(ctx, "evalsha", sha1, keys, args)
}

func (o once) run(ctx context.Context, command, script string, keys []string, args []any) *redis.Cmd {
	const firstKey = 3
	words := []any{command, script, len(keys)}
	for _, key := range keys {
		words = append(words, key)
	}
	cmd := redis.NewCmd(ctx, append(words, args...)...)
	cmd.SetFirstKeyPos(firstKey)
	_ = o.Process(ctx, unretried{cmd}) // cmd has the error
	return cmd
}

type unretried struct{ *redis.Cmd }

func (unretried) NoRetry() bool { return true }

// notRunErrors are the prefixes of errors, besides serverErrors, that Redis gives instead of running a
// script.
var notRunErrors = []string{"MOVED", "ASK", "TRYAGAIN", "NOAUTH", "WRONGPASS"}

// NeverRan reports whether err, from a script sent by Once, proves that it wrote nothing.
func NeverRan(err error) bool {
	if reply, answered := errors.AsType[redis.Error](err); answered {
		frame := resp.Error(reply.Error())
		return resp.HasError(frame, serverErrors...) || resp.HasError(frame, notRunErrors...)
	}
	failure, ok := errors.AsType[*net.OpError](err)
	return ok && failure.Op == "dial"
}
