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
	c.barrier()
	reply := c.tryIdentity(spec, cmd)
	if !resp.IsError(reply.Frame) {
		reply.Frame = c.identified(spec, cmd, reply.Frame)
	}
	c.pass(reply)
}

func (c *client) tryIdentity(spec *command.Spec, cmd resp.Command) upstream.Reply {
	redis, current := c.proxy.redis, c.session.Identity()
	next, _, authenticates := identityAfter(current, spec, cmd.Args)
	if authenticates {
		return redis.Ask(upstream.Identity{}, cmd.Frame) // the old password may no longer work
	}
	// SELECT 5 can't change a connection that is in database 5 already, so it
	// needn't cost a new one. Nor can HELLO 3 one that speaks RESP3.
	if c.admitted && len(cmd.Args) <= 2 && !redis.Cluster() {
		reply := c.session.Try(next, &upstream.Request{Frame: cmd.Frame, Slot: slot.None})
		if !reply.Failed || resp.HasError(reply.Frame, resp.Refused) {
			return reply
		}
	}
	return redis.Ask(current, cmd.Frame)
}

// identified follows a command that Redis has accepted, and returns the client's reply.
func (c *client) identified(spec *command.Spec, cmd resp.Command, reply []byte) []byte {
	next, name, _ := identityAfter(c.session.Identity(), spec, cmd.Args)
	if next != c.session.Identity() {
		if failure := c.become(next, cmd); failure != nil {
			c.hangUp() // its connections no longer agree
			return failure
		}
	}
	c.setBarred(nil)
	if name != nil {
		c.listing.edit(func(p *profile) { p.name = clip(name) })
	}
	return resp.WithInt(reply, "id", int64(c.id()))
}

// become runs cmd on the connections that hold the client's state, and switches.
func (c *client) become(next upstream.Identity, cmd resp.Command) (failure []byte) {
	var replies []upstream.Reply
	if c.session.Pinned() {
		private := c.session.Private()
		replies = private.RunOnEach(slices.Collect(maps.Keys(private.Connections())), cmd.Frame)
	}
	if c.listener != nil {
		replies = append(replies, c.listener.identify(cmd)...)
	}
	if failed := firstError(replies); failed != nil {
		return failed.Frame
	}
	if err := c.session.Become(next); err != nil {
		return resp.Refusal(err.Error())
	}
	c.mayTransact = upstream.Leave{}
	return nil
}

// identityAfter returns what a command makes of an identity if Redis accepts it,
// and the client's new name if it sets one.
func identityAfter(identity upstream.Identity, spec *command.Spec, args [][]byte) (next upstream.Identity, name []byte, authenticates bool) {
	signIn := func(username, password []byte) {
		identity.Credentials = upstream.Credentials{Username: string(username), Password: string(password), Given: true}
		authenticates = true
	}
	switch {
	case spec.Name == "select":
		db, _ := resp.ParseInt(args[1])
		identity.DB = int(db)
	case spec.Name == "auth" && len(args) == 2:
		signIn(nil, args[1])
	case spec.Name == "auth":
		signIn(args[1], args[2])
	case len(args) > 1: // HELLO
		identity.RESP3 = string(args[1]) == "3"
		for options := args[2:]; len(options) >= 2; options = options[2:] {
			if resp.Is(options[0], "auth") && len(options) >= 3 {
				signIn(options[1], options[2])
				options = options[1:]
			} else {
				name = options[1]
			}
		}
	}
	return identity, name, authenticates
}
