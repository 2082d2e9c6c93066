package proxy

import (
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/upstream"
)

// identify has Redis check AUTH, HELLO or SELECT, and then moves the client to the
// connections of its new identity.
func (c *client) identify(spec *command.Spec, cmd resp.Command) {
	c.Barrier()
	reply := c.tryIdentity(spec, cmd)
	if resp.HasError(reply.Frame, "WRONGPASS") {
		c.proxy.wrongPasswords.Add(1)
	}
	if !resp.IsError(reply.Frame) {
		reply.Frame = c.identified(spec, cmd, reply.Frame)
	}
	c.Pass(reply)
}

// tryIdentity runs the command where it changes nothing for other clients.
func (c *client) tryIdentity(spec *command.Spec, cmd resp.Command) upstream.Reply {
	current := c.Session.Identity()
	change := current.After(spec, cmd.Args)
	if change.SignsIn {
		return c.Session.SignIn(change)
	}
	// SELECT 5 can't change a connection that is in database 5 already, so it
	// needn't cost a new one. Nor can HELLO 3 one that speaks RESP3.
	if c.admitted {
		reply := c.Session.Try(change.Identity, change.Frame)
		if !reply.Failed || resp.HasError(reply.Frame, resp.Refused) {
			return reply
		}
		// The handshake's own SELECT was refused, as this one would be.
		if spec.Name == "select" && resp.HasError(reply.Frame, "ERR DB index", "ERR SELECT") {
			return upstream.Reply{Frame: reply.Frame}
		}
	}
	return c.Redis.Ask(current, cmd.Frame)
}

// identified follows a command that Redis has accepted, and returns the client's reply.
func (c *client) identified(spec *command.Spec, cmd resp.Command, reply []byte) []byte {
	change := c.Session.Identity().After(spec, cmd.Args)
	if change.SignsIn || change.Identity != c.Session.Identity() {
		if failure := c.become(change.Identity, cmd); failure != nil {
			c.HangUp() // its connections no longer agree
			return failure.Frame
		}
	}
	if change.SignsIn {
		c.tracking.Renew(change.Identity.Credentials)
	}
	c.setAuthError(nil)
	if change.Name != nil {
		c.listing.SetName(change.Name)
	}
	return resp.WithInt(reply, "id", int64(c.ID()))
}

// become switches identity, and runs cmd on the connections that the client keeps. So a fresh token
// renews those, even if the user is the same.
func (c *client) become(next upstream.Identity, cmd resp.Command) (failure *upstream.Reply) {
	if failure := c.Session.Become(next); failure != nil {
		return failure
	}
	replies := c.Session.RunOnPrivate(cmd.Frame)
	if c.subscriber != nil {
		replies = append(replies, c.subscriber.Identify(cmd)...)
	}
	return upstream.FirstError(replies)
}

// signInAgain follows Redis's closing the connections of the client's user. The client goes on if a new
// connection with its password would, and is otherwise closed as it would have been directly.
func (c *client) signInAgain() {
	if !c.MayRoute() {
		return
	}
	c.Barrier()
	switch failure := c.Session.SignInAgain(); {
	case failure == nil:
		c.setAuthError(nil)
	case failure.Failed: // Redis is away, or full
		c.setAuthError(failure.Frame)
	default:
		c.HangUp()
	}
}
