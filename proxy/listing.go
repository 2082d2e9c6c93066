package proxy

import (
	"cmp"
	"fmt"
	"net"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/hotkey"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/upstream"
)

// maxLabel bounds what is kept of a client's name, or its library's.
const maxLabel = 4096

// listing is what other clients may read of a client, for CLIENT LIST and KILL.
type listing struct {
	connectedAt int64 // a tick
	activeAt    atomic.Int64
	latest      atomic.Pointer[command.Spec]
	profile     atomic.Pointer[profile]
}

// profile never changes once published.
type profile struct {
	name, libName, libVersion string
	user                      string
	db                        int
	resp3                     bool
	state                     state
	// everyShard is set if the client needs a connection to each, and lists those it has.
	everyShard []*upstream.Shard
}

type state struct {
	subscriptions                    subscriptions
	monitoring, transacting, tracked bool
	redirect                         int64
}

var newcomer = &profile{}

func (l *listing) init(tick int64) {
	l.connectedAt = tick
	l.activeAt.Store(tick)
	l.profile.Store(newcomer)
}

func (l *listing) note(spec *command.Spec, tick int64) {
	if l.activeAt.Load() != tick || l.latest.Load() != spec { // spare the stores
		l.activeAt.Store(tick)
		l.latest.Store(spec)
	}
}

// edit is for the client's own goroutine.
func (l *listing) edit(change func(*profile)) {
	p := *l.profile.Load()
	change(&p)
	l.profile.Store(&p)
}

func clip(label []byte) string { return string(label[:min(len(label), maxLabel)]) }

func (c *client) id() uint64 { return c.session.ID() }

// publish brings the client's profile up to date.
func (c *client) publish() {
	c.listing.edit(func(p *profile) {
		identity := c.session.Identity()
		p.user, p.db, p.resp3 = identity.Username, identity.DB, identity.RESP3
		p.state = state{transacting: c.transaction != nil}
		if t := c.tracking.Load(); t != nil {
			p.state.tracked, p.state.redirect = true, t.redirectID()
		}
		if l := c.listener; l != nil {
			p.state.subscriptions, p.state.monitoring = l.totals, l.monitoring
		}
		if !p.state.tracked && (c.listener == nil || !c.listener.needsEveryShard()) {
			p.everyShard = nil
		}
	})
}

// needEveryShard returns the shards, and has the client hung up on if they change.
func (c *client) needEveryShard() []*upstream.Shard {
	shards := c.proxy.redis.Shards()
	if c.listing.profile.Load().everyShard == nil {
		c.listing.edit(func(p *profile) { p.everyShard = shards })
	}
	return shards
}

func (c *client) secondsSince(tick int64) int64 {
	return (c.proxy.ticks.Load() - tick) / int64(time.Second/hotkey.TickInterval)
}

// addresses returns the two ends of the connection, as Redis writes them.
func (c *client) addresses() (remote, local string) {
	if path, isUnix := c.socket.LocalAddr().(*net.UnixAddr); isUnix {
		return path.Name + ":0", path.Name + ":0"
	}
	return c.socket.RemoteAddr().String(), c.socket.LocalAddr().String()
}

// appendListing appends the client's line of CLIENT LIST. It has every field of
// Redis 7.0's, since drivers insist on them; those that mean nothing here are 0.
func (c *client) appendListing(line []byte, latest *command.Spec) []byte {
	p := c.listing.profile.Load()
	s, flags, multi, redirect, protocol, name := p.state, "", -1, int64(-1), 2, "NULL"
	for i, on := range []bool{s.monitoring, s.subscriptions.any(), s.transacting, c.blocked.Load() != nil, s.tracked} {
		if on {
			flags += "OPxbt"[i : i+1]
		}
	}
	if s.transacting {
		multi = 0
	}
	if s.tracked {
		redirect = s.redirect
	}
	if p.resp3 {
		protocol = 3
	}
	if latest != nil && latest != command.Unknown {
		name = latest.Name
	}
	remote, local := c.addresses()
	held := c.share.used.Load()
	return fmt.Appendf(line, "id=%d addr=%s laddr=%s fd=0 name=%s age=%d idle=%d flags=%s db=%d sub=%d psub=%d ssub=%d multi=%d "+
		"qbuf=0 qbuf-free=0 argv-mem=0 multi-mem=0 rbs=0 rbp=0 obl=0 oll=0 omem=%d tot-mem=%d events=r cmd=%s user=%s redir=%d resp=%d lib-name=%s lib-ver=%s\n",
		c.id(), remote, local, p.name, c.secondsSince(c.listing.connectedAt), c.secondsSince(c.listing.activeAt.Load()), cmp.Or(flags, "N"), p.db,
		s.subscriptions[channels], s.subscriptions[patterns], s.subscriptions[shardChannels], multi,
		held, held, name, cmp.Or(p.user, "default"), redirect, protocol, p.libName, p.libVersion)
}
