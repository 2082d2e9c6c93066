package proxy

import (
	"bytes"
	"slices"
	"strings"

	"github.com/heatsink/heatsink/internal/command"
	"github.com/heatsink/heatsink/internal/report"
	"github.com/heatsink/heatsink/internal/resp"
	"github.com/heatsink/heatsink/internal/upstream"
)

// maxClientName bounds what CLIENT SETNAME keeps.
const maxClientName = 4096

var (
	replyOK      = []byte("+OK\r\n")
	replyReset   = []byte("+RESET\r\n")
	replyBadName = resp.Error("ERR Client names cannot contain spaces, newlines or special characters.")
)

// aboutConnection handles a command that would change a shared connection, or
// speak of it when it should speak of the client's.
func (c *client) aboutConnection(spec *command.Spec, cmd resp.Command) error {
	if !spec.Accepts(len(cmd.Args)) {
		c.rejectArity(spec)
		return nil
	}
	switch spec.Kind {
	case command.HTTP:
		c.proxy.log.Warn("hung up on a client that sent HTTP to the Redis port", "client", c.socket.RemoteAddr().String())
		return errHangUp
	case command.Quit:
		c.answer(report.Local, replyOK)
		return errHangUp
	case command.Identify:
		c.identify(spec, cmd)
	case command.Reset:
		c.barrier()
		c.transaction, c.name = nil, nil
		c.become(upstream.Identity{}, report.Local, replyReset)
		c.checkAdmission()
	case command.Multi:
		c.multi()
	case command.Exec:
		c.exec()
	case command.Discard:
		c.discard()
	case command.SetName:
		c.answer(report.Local, c.setName(cmd.Args[2]))
	case command.GetName:
		c.answer(report.Local, c.getName())
	case command.SetInfo:
		c.answer(report.Local, replyOK)
	case command.ClientID:
		c.answer(report.Local, resp.AppendInt(nil, int64(c.session.ID())))
	default:
		c.refuse(needsOwnConnection(spec))
	}
	return nil
}

func needsOwnConnection(spec *command.Spec) string {
	what := spec.Title()
	if strings.HasPrefix(spec.Name, "xread") {
		what += " with BLOCK"
	} else if spec.Name == "client" {
		what = "this CLIENT subcommand"
	}
	return what + " needs a connection of its own, which this version doesn't give; connect to Redis directly for it"
}

// identify runs AUTH, HELLO or SELECT on a new connection, so that Redis itself
// checks it, and then moves the client to the connections of its new identity.
func (c *client) identify(spec *command.Spec, cmd resp.Command) {
	c.barrier()
	current := c.session.Identity()
	next, name, authenticates := identityAfter(current, spec, cmd.Args)
	if authenticates {
		current = upstream.Identity{} // the old password may no longer work
	}
	reply := c.proxy.redis.Ask(current, bytes.Clone(cmd.Frame))
	if resp.IsError(reply.Frame) {
		c.answer(report.Passed, reply.Frame)
		return
	}
	if name != nil {
		c.setName(name)
	}
	c.setBarred(nil)
	c.become(next, report.Passed, reply.Frame)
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
			if bytes.EqualFold(options[0], []byte("auth")) && len(options) >= 3 {
				signIn(options[1], options[2])
				options = options[1:]
			} else {
				name = options[1]
			}
		}
	}
	return identity, name, authenticates
}

func (c *client) become(identity upstream.Identity, route report.Route, reply []byte) {
	if err := c.session.Become(identity); err != nil {
		c.refuse(err.Error())
		return
	}
	c.mayTransact = upstream.Leave{}
	c.answer(route, reply)
}

func (c *client) setName(name []byte) (reply []byte) {
	switch {
	case slices.ContainsFunc(name, func(b byte) bool { return b < '!' || b > '~' }):
		return replyBadName
	case len(name) > maxClientName:
		return resp.Refusal("the client's name is longer than 4096 bytes")
	}
	c.name = bytes.Clone(name)
	return replyOK
}

func (c *client) getName() (reply []byte) {
	switch {
	case len(c.name) > 0:
		return resp.AppendBulk(nil, c.name)
	case c.session.Identity().RESP3:
		return []byte("_\r\n")
	}
	return []byte("$-1\r\n")
}
