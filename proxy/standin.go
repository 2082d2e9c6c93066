package proxy

import (
	"math"
	"slices"
	"strconv"

	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/slot"
	"github.com/heatsink/heatsink/internal/redis/upstream"
)

// standIn is how heatsink answers for itself without granting anything. Redis gets
// a harmless form of the command, and so checks the client's rights and the syntax.
type standIn struct {
	frame []byte
	// finish does the real work, and makes the client's reply from one that isn't
	// an error. It may be nil.
	finish func(reply []byte) []byte
}

// nobody is an ID that no connection to Redis will reach.
var nobody = []byte(strconv.FormatInt(math.MaxInt64, 10))

func (s standIn) apply(reply []byte) []byte {
	if s.finish == nil || resp.IsError(reply) {
		return reply
	}
	return s.finish(reply)
}

// ask sends a keyless command after the client's earlier ones, and waits.
func (c *client) ask(frame []byte) upstream.Reply {
	c.barrier()
	return c.session.Do(&upstream.Request{Frame: frame, Slot: slot.None})
}

func (c *client) askAbout(s standIn) {
	reply := c.ask(s.frame)
	c.pass(reply.With(s.apply(reply.Frame)))
}

func (c *client) standIn(spec *command.Spec, cmd resp.Command) standIn {
	switch spec.Name {
	case "client|id":
		return standIn{cmd.Frame, func([]byte) []byte { return resp.AppendInt(nil, int64(c.id())) }}
	case "client|getname":
		return standIn{cmd.Frame, c.getName}
	case "client|setname", "client|setinfo":
		return c.setLabel(cmd)
	case "client|capa": // the only one so far asks for redirects to Redis's own address
		return standIn{frame: resp.Frame("CLIENT", "CAPA", "none")}
	case "client|info":
		return standIn{cmd.Frame, func([]byte) []byte { return c.list([]*client{c}, spec) }}
	case "client|list":
		return c.listClients(spec, cmd)
	case "client|kill":
		return c.killClients(cmd)
	case "client|unblock":
		return c.unblockClient(cmd)
	case "client|getredir", "client|trackinginfo":
		return standIn{cmd.Frame, c.withRedirect}
	}
	if !c.proxy.redis.Cluster() {
		return standIn{frame: cmd.Frame}
	}
	return c.asOneNode(spec, cmd)
}

func (c *client) getName(null []byte) []byte {
	if name := c.listing.profile.Load().name; name != "" {
		return resp.AppendBulk(nil, name)
	}
	return null
}

// setLabel sends the empty label, which sets none, unless Redis would refuse the real one.
func (c *client) setLabel(cmd resp.Command) standIn {
	last := len(cmd.Args) - 1
	label := cmd.Args[last]
	if slices.ContainsFunc(label, func(b byte) bool { return b < '!' || b > '~' }) {
		return standIn{frame: cmd.Frame}
	}
	return standIn{withArg(cmd, last, nil).Frame, func(ok []byte) []byte {
		c.listing.edit(func(p *profile) {
			switch field := cmd.Args[last-1]; {
			case resp.Is(field, "setname"):
				p.name = clip(label)
			case resp.Is(field, "lib-name"):
				p.libName = clip(label)
			case resp.Is(field, "lib-ver"):
				p.libVersion = clip(label)
			}
		})
		return ok
	}}
}

func withArg(cmd resp.Command, i int, arg []byte) resp.Command {
	args := slices.Clone(cmd.Args)
	args[i] = arg
	return resp.Build(args...)
}
