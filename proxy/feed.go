package proxy

import (
	"bytes"
	"errors"
	"slices"
	"strings"

	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/upstream"
)

// feed is one of a listener's connections. The listener's lock guards it.
type feed struct {
	listener *listener
	stream   *upstream.Stream
	scanner  resp.Scanner

	counts     subscriptions
	monitoring bool
	pending    *exchange
	lost       bool
	closing    bool
}

// exchange is a command on a feed. There is one at a time.
type exchange struct {
	// confirmedAs is set for a command that is answered once for each of its names,
	// or if it has none, for each subscription that it ends.
	confirmedAs string
	names       int
	quiet       bool // the client isn't to see the replies

	monitors  bool
	elsewhere int // shard channels on other feeds
	done      chan []byte
}

func (f *feed) busy() bool { return f.monitoring || f.counts.any() }

func (f *feed) replaceable() bool {
	f.listener.mu.Lock()
	defer f.listener.mu.Unlock()
	return f.lost && !f.busy()
}

func (f *feed) close() {
	f.listener.mu.Lock()
	f.closing = true
	f.listener.mu.Unlock()
	f.stream.Close()
}

// exchange sends a command, and returns once the client has the replies, or with
// the error that it is still to get.
func (f *feed) exchange(frame []byte, e exchange) (failure *upstream.Reply) {
	l := f.listener
	l.mu.Lock()
	if e.names == 0 {
		e.names = max(f.counts[kindOf(e.confirmedAs)], 1)
	}
	e.monitors = resp.Is(resp.Parse(frame).Args[0], "monitor")
	e.elsewhere, e.done = l.countShardChannels()-f.counts[shardChannels], make(chan []byte, 1)
	f.pending = &e
	l.mu.Unlock()

	defer f.stream.LoseAfterTimeout().Stop()
	f.stream.Write(frame)
	select {
	case refusal := <-e.done:
		if refusal == nil {
			return nil
		}
		return &upstream.Reply{Frame: refusal}
	case <-f.stream.Ending():
		l.client.hangUp()
		return new(f.stream.Failure())
	}
}

// Read implements upstream.Listener.
func (f *feed) Read(data []byte) (used int, err error) {
	defer f.listener.client.keepPace(f.needed)
	f.listener.mu.Lock()
	defer f.listener.mu.Unlock()
	for {
		length, err := f.scanner.Next(data[used:], 1)
		if length == 0 {
			return used, err
		}
		if err := f.take(data[used:][:length]); err != nil {
			return used, err
		}
		used += length
	}
}

func (f *feed) needed() bool {
	f.listener.mu.Lock()
	defer f.listener.mu.Unlock()
	return f.pending != nil || f.closing
}

var errUnasked = errors.New("a subscription was ended by Redis, as when its slot moves")

func (f *feed) take(frame []byte) error {
	l, e := f.listener, f.pending
	var kind string
	first, rest := resp.Cut(resp.Elements(frame))
	if len(first) > 0 && first[0] == '$' {
		kind = string(resp.Text(first))
	}
	switch {
	case kind == "smessage", (kind == "message" || kind == "pmessage") && f == l.main:
		l.client.outbox.message(frame)
	case kind == "message" || kind == "pmessage":
		if kind == "pmessage" {
			_, rest = resp.Cut(rest)
		}
		// Until main has confirmed something, a RESP2 client isn't expecting messages.
		if channel, _ := resp.Cut(rest); l.main.busy() && mayBeKeyspace(resp.Text(channel), false) {
			l.client.outbox.message(frame)
		}
	case f.monitoring && frame[0] == '+' && '0' <= frame[1] && frame[1] <= '9':
		if l.main.monitoring {
			l.client.outbox.message(frame)
		}
	case e == nil, strings.HasSuffix(kind, "subscribe") && kind != e.confirmedAs:
		return errUnasked
	case resp.IsError(frame):
		f.finish(bytes.Clone(frame))
	default:
		f.monitoring = f.monitoring || e.monitors
		if kind != "" && kind == e.confirmedAs {
			frame, e.names = f.confirm(frame, rest), e.names-1
		}
		if !e.quiet {
			l.client.outbox.message(frame)
		}
		if kind != e.confirmedAs || kind == "" || e.names == 0 {
			f.finish(nil)
		}
	}
	return nil
}

// confirm notes the count that ends a confirmation, and returns it as the client
// is to see it.
func (f *feed) confirm(frame, nameAndCount []byte) []byte {
	f.listener.client.hearsMessages.Store(true)
	name, last := resp.Cut(nameAndCount)
	f.listener.confirmed(f.pending.confirmedAs, name)
	count, _ := resp.Int(last)
	switch kind := kindOf(f.pending.confirmedAs); kind {
	case shardChannels:
		f.counts[kind] = int(count)
		return resp.AppendInt(slices.Clone(frame[:len(frame)-len(last)]), count+int64(f.pending.elsewhere))
	case channels: // Redis counts these two together
		f.counts[kind] = int(count) - f.counts[patterns]
	case patterns:
		f.counts[kind] = int(count) - f.counts[channels]
	}
	return frame
}

func (f *feed) finish(refusal []byte) {
	f.pending.done <- refusal
	f.pending = nil
}

// Lost implements upstream.Listener.
func (f *feed) Lost() {
	f.listener.mu.Lock()
	defer f.listener.mu.Unlock()
	if f.lost = true; f.busy() {
		f.listener.client.hangUp()
	}
}
