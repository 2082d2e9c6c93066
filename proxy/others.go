package proxy

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/slot"
	"github.com/heatsink/heatsink/internal/redis/upstream"
)

// filter picks among heatsink's clients.
type filter func(*client) bool

// filterFor reads one condition of CLIENT LIST or KILL. It returns nil for one that
// heatsink doesn't know.
func filterFor(name, value []byte) filter {
	switch text := string(value); strings.ToLower(string(name)) {
	case "id":
		return func(c *client) bool { return strconv.FormatUint(c.id(), 10) == text }
	case "addr":
		return func(c *client) bool { remote, _ := c.addresses(); return remote == text }
	case "laddr":
		return func(c *client) bool { _, local := c.addresses(); return local == text }
	case "user":
		return func(c *client) bool { return cmp.Or(c.listing.profile.Load().user, "default") == text }
	case "type":
		wantsSubscribers := resp.Is(value, "pubsub")
		return func(c *client) bool { return c.listing.profile.Load().state.subscriptions.any() == wantsSubscribers }
	case "maxage":
		seconds, _ := resp.ParseInt(value) // Redis checks it
		return func(c *client) bool { return c.secondsSince(c.listing.connectedAt) >= seconds }
	}
	return nil
}

// aboutReplication reports whether a condition picks connections that only Redis has.
func aboutReplication(name, value []byte) bool {
	return resp.Is(name, "type") && (resp.Is(value, "master") || resp.Is(value, "primary") || resp.Is(value, "replica") || resp.Is(value, "slave"))
}

func (p *Proxy) clientsWhere(filters ...filter) []*client {
	found := slices.DeleteFunc(p.allClients(), func(c *client) bool {
		return c.leaving.Load() || slices.ContainsFunc(filters, func(f filter) bool { return !f(c) })
	})
	slices.SortFunc(found, func(a, b *client) int { return cmp.Compare(a.id(), b.id()) })
	return found
}

var replySyntax = resp.Error("ERR syntax error")

func always(reply []byte) func([]byte) []byte { return func([]byte) []byte { return reply } }

func (c *client) listClients(spec *command.Spec, cmd resp.Command) standIn {
	options := cmd.Args[2:]
	probe, wanted := cmd.Frame, filter(func(*client) bool { return true })
	switch {
	case len(options) == 0:
		probe = resp.Frame("CLIENT", "LIST", "ID", string(nobody)) // the real list can be long
	case len(options) == 2 && aboutReplication(options[0], options[1]):
		return standIn{frame: cmd.Frame}
	case len(options) == 2:
		wanted = filterFor(options[0], options[1])
	case resp.Is(options[0], "id"):
		wanted = func(other *client) bool {
			return slices.ContainsFunc(options[1:], func(id []byte) bool { return filterFor(options[0], id)(other) })
		}
	default:
		wanted = nil
	}
	if wanted == nil {
		return standIn{probe, always(replySyntax)}
	}
	return standIn{probe, func([]byte) []byte { return c.list(c.proxy.clientsWhere(wanted), spec) }}
}

func (c *client) list(clients []*client, current *command.Spec) []byte {
	c.listing.note(current, c.proxy.ticks.Load())
	var lines []byte
	for _, other := range clients {
		lines = other.appendListing(lines, other.listing.latest.Load())
	}
	return resp.AppendVerbatim(nil, lines, c.session.Identity().RESP3)
}

var killNobodyFrame = resp.Frame("CLIENT", "KILL", "ID", string(nobody))

func (c *client) killClients(cmd resp.Command) standIn {
	options := cmd.Args[2:]
	if len(options) == 1 {
		return standIn{killNobodyFrame, func([]byte) []byte {
			if c.kill(filterFor([]byte("addr"), options[0])) == 0 {
				return resp.Error("ERR No such client")
			}
			return replyOK
		}}
	}
	var filters []filter
	probe, skipMe := [][]byte{cmd.Args[0], cmd.Args[1]}, true
	for option := range slices.Chunk(options, 2) {
		if len(option) < 2 {
			return standIn{killNobodyFrame, always(replySyntax)}
		}
		name, value := option[0], option[1]
		switch f := filterFor(name, value); {
		case aboutReplication(name, value):
			return standIn{frame: cmd.Frame}
		case resp.Is(name, "skipme"):
			skipMe = resp.Is(value, "yes")
		case f == nil:
			return standIn{killNobodyFrame, always(replySyntax)}
		default:
			filters = append(filters, f)
		}
		if id, ok := resp.ParseInt(value); !resp.Is(name, "id") || !ok || id < 1 {
			probe = append(probe, name, value)
		}
	}
	filters = append(filters, func(other *client) bool { return other != c || !skipMe })
	return standIn{resp.AppendCommand(nil, append(probe, []byte("ID"), nobody)...), func([]byte) []byte {
		return resp.AppendInt(nil, int64(c.kill(filters...)))
	}}
}

func (c *client) kill(filters ...filter) (killed int) {
	victims := c.proxy.clientsWhere(filters...)
	for _, victim := range victims {
		if victim == c {
			c.hangUp()
		} else {
			victim.drop()
		}
	}
	return len(victims)
}

// unblockClient has Redis unblock the connections on which the other client waits.
func (c *client) unblockClient(cmd resp.Command) standIn {
	if _, ok := resp.ParseInt(cmd.Args[2]); !ok {
		return standIn{frame: cmd.Frame}
	}
	return standIn{withArg(cmd, 2, nobody).Frame, func(reply []byte) []byte {
		other := c.proxy.client(cmd.Args[2])
		if other == nil {
			return reply
		}
		for shard, id := range other.blocked.Load().connections() {
			theirs := withArg(cmd, 2, strconv.AppendInt(nil, id, 10))
			answer := c.session.Pool().RunOn(shard, &upstream.Request{Frame: theirs.Frame, Slot: slot.None, Writes: true}).Frame
			if unblocked, _ := resp.Int(answer); unblocked > 0 {
				reply = answer
			}
		}
		return reply
	}}
}
