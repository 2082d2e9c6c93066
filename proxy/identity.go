package proxy

import (
	"maps"
	"slices"

	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/slot"
	"github.com/heatsink/heatsink/internal/redis/upstream"
)

// identify has Redis check AUTH, HELLO or SELECT, and then moves the client to the
// connections of its new identity.
func (c *client) identify(spec *command.Spec, cmd resp.Command) {
	c.Barrier()
	reply := c.tryIdentity(spec, cmd)
	if !resp.IsError(reply.Frame) {
		reply.Frame = c.identified(spec, cmd, reply.Frame)
	}
	c.Pass(reply)
}

// tryIdentity runs the command where it changes nothing for other clients.
func (c *client) tryIdentity(spec *command.Spec, cmd resp.Command) upstream.Reply {
	redis := c.Redis
	current := c.Session.Identity()
	change := current.After(spec, cmd.Args)
	if change.SignsIn {
		return redis.Ask(upstream.Identity{}, cmd.Frame) // the old password may no longer work
	}
	// SELECT 5 can't change a connection that is in database 5 already, so it
	// needn't cost a new one. Nor can HELLO 3 one that speaks RESP3.
	if c.admitted && len(cmd.Args) <= 2 && !redis.Cluster() {
		reply := c.Session.Try(change.Identity, &upstream.Request{Frame: cmd.Frame, Slot: slot.None})
		if !reply.Failed || resp.HasError(reply.Frame, resp.Refused) {
			return reply
		}
	}
	return redis.Ask(current, cmd.Frame)
}

// identified follows a command that Redis has accepted, and returns the client's reply.
func (c *client) identified(spec *command.Spec, cmd resp.Command, reply []byte) []byte {
	change := c.Session.Identity().After(spec, cmd.Args)
	if change.Identity != c.Session.Identity() {
		if failure := c.become(change.Identity, cmd); failure != nil {
			c.HangUp() // its connections no longer agree
			return failure
		}
	}
	c.setAuthError(nil)
	if change.Name != nil {
		c.listing.SetName(change.Name)
	}
	return resp.WithInt(reply, "id", int64(c.ID()))
}

// become runs cmd on the connections that hold the client's state, and switches.
func (c *client) become(next upstream.Identity, cmd resp.Command) (failure []byte) {
	var replies []upstream.Reply
	if c.Session.Pinned() {
		private := c.Session.Private()
		replies = private.RunOnEach(slices.Collect(maps.Keys(private.Connections())), cmd.Frame)
	}
	if c.subscriber != nil {
		replies = append(replies, c.subscriber.Identify(cmd)...)
	}
	if failed := upstream.FirstError(replies); failed != nil {
		return failed.Frame
	}
	if err := c.Session.Become(next); err != nil {
		return resp.Refusal(err.Error())
	}
	c.transaction.ForgetGrant()
	return nil
}
