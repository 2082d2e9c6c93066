package clientlist

import (
	"cmp"
	"fmt"
	"net"
	"strings"
	"sync/atomic"

	"github.com/heatsink/heatsink/internal/base/show"
	"github.com/heatsink/heatsink/internal/pipeline"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/report"
	"github.com/heatsink/heatsink/proxy/internal/pubsub"
)

// maxLabel bounds what is kept of a client's name, or its library's.
const maxLabel = 4096

// Client is a connection, with what other clients may read of it. Only its own goroutine changes that.
type Client struct {
	*pipeline.Conn
	registry    *Registry
	connectedAt int64 // by the registry's clock, as is activeAt
	activeAt    atomic.Int64
	latest      atomic.Pointer[command.Spec]
	profile     atomic.Pointer[profile]
	caller      *report.Client // nil until it is asked for, and after a change
}

// profile never changes once published.
type profile struct {
	name, libName, libVersion string
	Status
}

// Status is a client's identity and connection state.
type Status struct {
	User          string
	DB            int
	RESP3         bool
	Subscriptions pubsub.Counts

	Monitoring, InMulti, Tracking bool
	RedirectID                    int64
}

var newcomer = &profile{}

// Registry returns the one that lists the client.
func (c *Client) Registry() *Registry { return c.registry }

// NoteActivity notes the client's latest command.
func (c *Client) NoteActivity(spec *command.Spec) {
	now := c.registry.now.Load()
	if c.activeAt.Load() != now || c.latest.Load() != spec { // spare the stores
		c.activeAt.Store(now)
		c.latest.Store(spec)
	}
}

// Status returns what SetStatus last said. Any goroutine may ask.
func (c *Client) Status() Status { return c.profile.Load().Status }

// SetStatus follows each command that may have changed it.
func (c *Client) SetStatus(status Status) { c.edit(func(p *profile) { p.Status = status }) }

// SetName sets the client's name, or clears it.
func (c *Client) SetName(name []byte) { c.edit(func(p *profile) { p.name = clip(name) }) }

func (c *Client) edit(change func(*profile)) {
	p := *c.profile.Load()
	change(&p)
	c.profile.Store(&p)
	c.caller = nil
}

// Caller says who the client is, in text that is fit to show. Only its own goroutine may ask.
func (c *Client) Caller() report.Client {
	if c.caller == nil {
		p := c.profile.Load()
		remote, _ := c.addresses()
		c.caller = &report.Client{
			Name: show.Label(p.name), Library: show.Label(strings.TrimSpace(p.libName + " " + p.libVersion)),
			User: show.Label(p.user()), Address: strings.ToValidUTF8(remote, "?"),
		}
	}
	return *c.caller
}

func clip(label []byte) string { return string(label[:min(len(label), maxLabel)]) }

func (s Status) user() string { return cmp.Or(s.User, "default") }

// addresses returns the two ends of the connection, as Redis writes them.
func (c *Client) addresses() (remote, local string) {
	if path, isUnix := c.Socket.LocalAddr().(*net.UnixAddr); isUnix {
		return path.Name + ":0", path.Name + ":0"
	}
	return c.Socket.RemoteAddr().String(), c.Socket.LocalAddr().String()
}

func (c *Client) flags(s Status) (flags string) {
	for _, flag := range []struct {
		letter string
		on     bool
	}{{"O", s.Monitoring}, {"P", s.Subscriptions.Any()}, {"x", s.InMulti}, {"b", c.Suspension() != nil}, {"t", s.Tracking}} {
		if flag.on {
			flags += flag.letter
		}
	}
	return cmp.Or(flags, "N")
}

// appendLine appends the client's line of CLIENT LIST. It has every field of
// Redis 7.0's, since drivers insist on them; those that mean nothing here are 0.
func (c *Client) appendLine(lines []byte) []byte {
	p := c.profile.Load()
	multi := -1
	if p.InMulti {
		multi = 0
	}
	redirect := int64(-1)
	if p.Tracking {
		redirect = p.RedirectID
	}
	protocol := 2
	if p.RESP3 {
		protocol = 3
	}
	latest := "NULL"
	if spec := c.latest.Load(); spec != nil && spec != command.Unknown {
		latest = spec.Name
	}
	remote, local := c.addresses()
	age := c.registry.secondsSince(c.connectedAt)
	idle := c.registry.secondsSince(c.activeAt.Load())
	memory := c.Holds()
	return fmt.Appendf(lines, "id=%d addr=%s laddr=%s fd=0 name=%s age=%d idle=%d flags=%s db=%d sub=%d psub=%d ssub=%d multi=%d "+
		"qbuf=0 qbuf-free=0 argv-mem=0 multi-mem=0 rbs=0 rbp=0 obl=0 oll=0 omem=%d tot-mem=%d events=r cmd=%s user=%s redir=%d resp=%d lib-name=%s lib-ver=%s\n",
		c.ID(), remote, local, p.name, age, idle, c.flags(p.Status), p.DB,
		p.Subscriptions[pubsub.Channels], p.Subscriptions[pubsub.Patterns], p.Subscriptions[pubsub.ShardChannels], multi,
		memory, memory, latest, p.user(), redirect, protocol, p.libName, p.libVersion)
}
