package proxy

import (
	"fmt"

	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/sock"
	"github.com/heatsink/heatsink/internal/report"
)

// A command that doesn't fit in memory is dropped as it arrives, and then answered with an error. Closing the
// connection would reset it while the client is still writing, and the client would never learn why.

// awaitRest readies the socket for the rest of a command. If that doesn't fit, it begins to skip the
// command, and returns how much it has dropped.
func (c *client) awaitRest(start []byte) (dropped int, err error) {
	overhead := int64(c.parser.Arguments() * argumentOverhead)
	if !c.Socket.Starved() && overhead <= c.Redis.Memory.Largest()/2 {
		c.Socket.Expect(c.parser.Known())
		return 0, nil
	}
	dropped, c.skipper = c.parser.Abandon()
	if dropped == 0 {
		return len(start), sock.ErrNoRoom
	}
	skipped, err := c.skip(start[dropped:])
	return dropped + skipped, err
}

// skip drops more of a command, and answers it at its end. Later commands wait for the next batch.
func (c *client) skip(data []byte) (used int, err error) {
	used, err = c.skipper.Skip(data)
	if err == nil && c.skipper.Done() {
		c.Latest = command.Unknown
		c.serial++
		c.transaction.Reject(c.tooLarge("the command"))
		c.Socket.Nudge()
	}
	return used, err
}

// tooLarge counts and logs a refusal, and returns the client's error.
func (c *client) tooLarge(what string) error {
	p := c.proxy
	p.dropped[report.LimitClientMemory].Add(1)
	p.warnings.memory.warn(p.log, "refused a command that doesn't fit in memory",
		"client", c.Socket.RemoteAddr().String(), "limits.client_memory", p.redis.Memory.Limit())
	return fmt.Errorf("%s doesn't fit in %s", what, p.redis.Memory.Setting())
}
