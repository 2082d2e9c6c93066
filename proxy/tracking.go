package proxy

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/slot"
	"github.com/heatsink/heatsink/internal/redis/upstream"
)

// tracking is a client's own CLIENT TRACKING, which is on for its private
// connection to every shard. It never changes once the client has it.
type tracking struct {
	// optWord is the argument of CLIENT CACHING that the mode takes, if any. On a
	// Cluster every key is tracked anyway: the shard of the next command isn't known
	// in time, and a needless invalidation is harmless.
	optWord string

	// Under REDIRECT, Redis sends the news to streams, and they pass it to target.
	target  *client
	streams map[*upstream.Shard]*upstream.Stream
}

// takes, and close, may be called on nil.
func (t *tracking) takes(word []byte) bool {
	return t != nil && t.optWord != "" && resp.Is(word, t.optWord)
}

func (t *tracking) close() {
	if t != nil {
		for _, stream := range t.streams {
			stream.Close()
		}
	}
}

func (t *tracking) redirectID() int64 {
	if t.target == nil {
		return 0
	}
	return int64(t.target.id())
}

func (c *client) track(cmd resp.Command) {
	c.barrier()
	shards, previous := c.needEveryShard(), c.tracking.Load()
	next := &tracking{}
	frames, failure := c.planTracking(next, cmd, shards)
	if failure != nil {
		next.close()
		c.pass(*failure)
		return
	}
	// News may come as soon as the first shard has agreed.
	c.tracking.Store(cmp.Or(previous, next))
	c.session.Pin(true)
	private := c.session.Private()
	c.await(c.callFor(slot.None), func() upstream.Reply {
		replies := upstream.SideBySide(shards, func(shard *upstream.Shard) (reply upstream.Reply) {
			for _, frame := range frames[shard] {
				if reply = private.RunOn(shard, &upstream.Request{Frame: frame, Slot: slot.None}); resp.IsError(reply.Frame) {
					break
				}
			}
			return reply
		})
		switch failed := firstError(replies); {
		case failed != nil:
			if !resp.IsError(merge(command.AllUntilOne, replies).Frame) {
				c.hangUp() // its shards no longer agree
			}
			previous, next = next, previous
		case resp.Is(cmd.Args[2], "off"):
			next.close()
			next = nil
		}
		c.tracking.Store(next)
		previous.close()
		c.repin()
		return merge(command.AllAgree, replies)
	})
}

// planTracking fills in t, and returns the commands for each shard.
func (c *client) planTracking(t *tracking, cmd resp.Command, shards []*upstream.Shard) (map[*upstream.Shard][][]byte, *upstream.Reply) {
	var redirects []int // positions of IDs
	opt := 0
	for i := 3; i < len(cmd.Args); i++ {
		switch arg := cmd.Args[i]; {
		case resp.Is(arg, "prefix"):
			i++
		case resp.Is(arg, "optin"):
			opt, t.optWord = i, "yes"
		case resp.Is(arg, "optout"):
			opt, t.optWord = i, "no"
		case resp.Is(arg, "redirect") && i+1 < len(cmd.Args):
			i++
			if _, ok := resp.ParseInt(cmd.Args[i]); ok {
				redirects, t.target = append(redirects, i), c.proxy.client(cmd.Args[i])
			}
		}
	}
	frames := map[*upstream.Shard][][]byte{}
	t.streams = map[*upstream.Shard]*upstream.Stream{}
	for _, shard := range shards {
		id := nobody
		if t.target != nil {
			identity := c.session.Identity()
			identity.RESP3 = true // so it needs no subscription
			stream, failure := c.proxy.redis.Listen(shard, identity, &redirector{from: c, to: t.target})
			if stream == nil {
				return nil, &failure
			}
			t.streams[shard], id = stream, strconv.AppendInt(nil, stream.ID(), 10)
		}
		args := slices.Clone(cmd.Args)
		for _, i := range redirects {
			args[i] = id
		}
		if frames[shard] = [][]byte{resp.AppendCommand(nil, args...)}; opt > 0 && c.proxy.redis.Cluster() {
			frames[shard] = append(frames[shard], resp.AppendCommand(nil, slices.Delete(args, opt, opt+1)...))
		}
	}
	return frames, nil
}

// withRedirect puts heatsink's ID in the reply to GETREDIR or TRACKINGINFO.
func (c *client) withRedirect(reply []byte) []byte {
	t := c.tracking.Load()
	if t == nil {
		return reply
	}
	if _, isNumber := resp.Int(reply); isNumber {
		return resp.AppendInt(nil, t.redirectID())
	}
	return resp.WithInt(reply, "redirect", t.redirectID())
}

// privateWatcher is a client as the upstream.Watcher of its private connections.
type privateWatcher client

func (*privateWatcher) Connected(string) {}

func (w *privateWatcher) Pushed(frame []byte) {
	if w.tracking.Load() != nil {
		w.outbox.invalidation(frame)
	}
}

// Disconnected passes the loss on: a client learns that its WATCH or its tracking
// has ended only by losing its connection.
func (w *privateWatcher) Disconnected() { (*client)(w).hangUp() }

// redirector passes one shard's invalidations to the client that REDIRECT named.
type redirector struct {
	from, to *client
	scanner  resp.Scanner
}

var (
	invalidationAsMessage = []byte("*3\r\n$7\r\nmessage\r\n$20\r\n__redis__:invalidate\r\n")
	redirectBroken        = []byte(">2\r\n$21\r\ntracking-redir-broken\r\n")
)

func (r *redirector) Read(data []byte) (used int, err error) {
	defer r.to.outbox.Flush()
	for {
		length, err := r.scanner.Next(data[used:], 1)
		if length == 0 {
			return used, err
		}
		r.pass(data[used:][:length])
		used += length
	}
}

func (r *redirector) pass(push []byte) {
	switch _, keys := resp.Cut(resp.Elements(push)); {
	case r.to.leaving.Load():
		if r.from.listing.profile.Load().resp3 {
			r.from.outbox.invalidation(resp.AppendInt(slices.Clone(redirectBroken), int64(r.to.id())))
		}
	case r.to.listing.profile.Load().resp3:
		r.to.outbox.message(push)
	case r.to.hearsMessages.Load():
		r.to.outbox.message(slices.Concat(invalidationAsMessage, keys))
	}
}

func (r *redirector) Lost() {
	r.from.hangUp()
	r.to.hangUp()
}
