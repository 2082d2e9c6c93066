package proxy

import (
	"time"

	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/upstream"
	"github.com/heatsink/heatsink/internal/report"
)

var (
	replyOK    = []byte("+OK\r\n")
	replyReset = []byte("+RESET\r\n")
)

// aboutConnection handles a command that would change or hold up a shared
// connection, or speak of it when it should speak of the client's.
func (c *client) aboutConnection(spec *command.Spec, cmd resp.Command) {
	if !spec.Accepts(len(cmd.Args)) && spec.Control != command.Exec {
		c.dispatch(spec, cmd) // for Redis to refuse
		return
	}
	switch spec.Control {
	case command.Blocking:
		c.block(spec, cmd.Clone())
	case command.Wait:
		c.wait(cmd.Clone())
	case command.Identify:
		c.identify(spec, cmd.Clone())
	case command.Local:
		c.askAbout(c.standIn(spec, cmd))
	case command.Multi:
		c.multi()
	case command.Exec:
		c.exec(spec, cmd)
	case command.Discard:
		c.discard(spec, cmd)
	case command.Watch:
		c.startWatching(spec, cmd)
	case command.Unwatch:
		c.unwatch(spec, cmd)
	case command.Subscription:
		c.listen().subscription(spec, cmd)
	case command.Monitor:
		c.listen().monitor(cmd)
	case command.Tracking:
		c.track(cmd)
	case command.ReplyMode:
		c.setReplyMode(cmd)
	case command.SetFlag:
		c.setFlag(cmd)
	case command.Tunnel:
		c.openTunnel(spec, cmd)
	case command.Declined:
		c.answer(report.Local, declined(cmd))
	case command.Reset:
		c.reset()
	case command.Quit:
		c.rehearse()
		c.answer(report.Local, replyOK)
		c.hangUp()
	case command.HTTP:
		c.proxy.warnings.http.warn(c.proxy.log, "hung up on a client that sent HTTP to the Redis port", "client", c.socket.RemoteAddr().String())
		c.hangUp()
	}
	c.publish()
}

func declined(cmd resp.Command) []byte {
	return resp.Error("ERR unknown subcommand '" + string(cmd.Args[1]) + "'. Try CLIENT HELP.")
}

// holdsState reports whether the client must see Redis as it is. WATCH and tracking
// work only on reads that reach it, and a message can outrun an invalidation.
func (c *client) holdsState() bool {
	return c.session.Pinned() || c.listener != nil && c.listener.subscribed()
}

// repin follows a change to what the private connections hold.
func (c *client) repin() {
	c.session.Pin(c.watch != nil || c.flagged || c.tracking.Load() != nil)
}

// keepStateAlive shows Redis that the client is active, on the connections that hold
// its state and may carry none of its commands.
func (c *client) keepStateAlive() {
	const every = 400 * time.Millisecond // Redis's timeout can be as low as a second
	now := mono.Now()
	if now.Sub(c.touchedAt) < every {
		return
	}
	if c.touchedAt = now; c.proxy.redis.Cluster() {
		c.session.Private().Touch()
	}
	if t := c.tracking.Load(); t != nil {
		for _, stream := range t.streams {
			stream.Touch()
		}
	}
}

func (c *client) reset() {
	c.rehearse()
	c.barrier()
	c.dropState()
	c.listing.edit(func(p *profile) { p.name = "" })
	c.outbox.silence(c.skipping > 0)
	if err := c.session.Become(upstream.Identity{}); err != nil {
		c.refuse(err.Error())
		c.hangUp()
		return
	}
	c.answer(report.Local, replyReset)
	c.checkAdmission()
}

// dropState closes every connection that the client has to itself.
func (c *client) dropState() {
	c.session.ClosePrivate()
	c.tracking.Swap(nil).close()
	c.written.close()
	if c.listener != nil {
		c.listener.close()
		c.hearsMessages.Store(false)
	}
	if c.tunnel != nil {
		c.tunnel.Close()
	}
	c.transaction, c.mayTransact, c.watch, c.flagged, c.listener, c.tunnel = nil, upstream.Leave{}, nil, false, nil, nil
}

var replyOnFrame = resp.Frame("CLIENT", "REPLY", "ON")

func (c *client) setReplyMode(cmd resp.Command) {
	off, skip := resp.Is(cmd.Args[2], "off"), resp.Is(cmd.Args[2], "skip")
	probe := cmd.Frame
	if off || skip {
		probe = replyOnFrame
	}
	reply := c.ask(probe)
	switch {
	case resp.IsError(reply.Frame):
	case !skip:
		c.skipping = 0
		c.outbox.silence(off)
	case c.skipping > 0 || !c.outbox.silent():
		c.skipping = 2 // this command and the next
		c.outbox.silence(true)
	}
	c.pass(reply)
}

func (c *client) skipped() {
	c.commit() // so that no run of replies spans the change
	if c.skipping--; c.skipping == 0 {
		c.outbox.silence(false)
	}
}

// setFlag runs a CLIENT subcommand such as NO-TOUCH, which holds for the life of
// its connection.
func (c *client) setFlag(cmd resp.Command) {
	c.barrier()
	c.session.Pin(true)
	reply := merge(command.AllAgree, c.session.Private().RunOnEach(c.proxy.redis.Shards(), cmd.Frame))
	c.flagged = c.flagged || !resp.IsError(reply.Frame)
	c.repin()
	c.pass(reply)
}

// openTunnel gives the connection over to replication or the script debugger.
func (c *client) openTunnel(spec *command.Spec, cmd resp.Command) {
	if c.proxy.redis.Cluster() {
		c.refuse(forOneNode(spec))
		return
	}
	c.barrier()
	if err := c.settleOwn(); err != nil {
		c.refuse(err.Error())
		return
	}
	stream, failure := c.proxy.redis.Listen(c.proxy.redis.AnyShard(), c.session.Identity(), (*tunnel)(c))
	if stream == nil {
		c.pass(failure)
		return
	}
	c.routes[report.Passed]++
	c.tunnel = stream
	stream.Write(cmd.Frame)
}

// tunnel is a client as the reader of its tunnel.
type tunnel client

func (t *tunnel) Read(data []byte) (int, error) {
	t.outbox.message(data)
	(*client)(t).keepPace(func() bool { return false })
	return len(data), nil
}

func (t *tunnel) Lost() { (*client)(t).hangUp() }

// keepPace holds up a stream's reader while the client is slow, unless it is needed.
func (c *client) keepPace(needed func() bool) {
	const recheck = 5 * time.Millisecond
	for c.outbox.Flush(); c.outbox.behind() && !c.leaving.Load() && !needed(); {
		time.Sleep(recheck)
	}
}
