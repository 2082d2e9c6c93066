package proxy

import (
	"bytes"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/slot"
	"github.com/heatsink/heatsink/internal/redis/upstream"
	"github.com/heatsink/heatsink/internal/report"
)

// The kinds of subscription.
const (
	channels = iota
	patterns
	shardChannels
)

// subscriptions counts each kind.
type subscriptions [3]int

func (s subscriptions) any() bool { return s != subscriptions{} }

// keyspacePrefixes begin the channels on which each shard tells only of itself.
var keyspacePrefixes = []string{"__keyspace@", "__keyevent@"}

// listener is a client's connections for Pub/Sub and MONITOR: a feed for each shard
// that it needs. They carry none of its ordinary commands.
//
//  1. Channels and patterns are subscribed to on one feed, main, since a Cluster
//     takes each message to every shard.
//  2. A command that can match keyspace events is also mirrored on all other feeds,
//     which pass on only such events. It goes whole, so that all refuse it or none.
//  3. A shard channel is on the feed of its slot's owner.
//  4. If a feed that is in use is lost, so is the client's connection. That is how
//     a driver learns that it may have missed messages.
type listener struct {
	client     *client
	feeds      map[*upstream.Shard]*feed
	totals     subscriptions
	monitoring bool

	mu   sync.Mutex // guards the feeds' state, and orders what they pass on
	main *feed
}

func (c *client) listen() *listener {
	if c.barrier(); c.listener == nil {
		c.listener = &listener{client: c, feeds: map[*upstream.Shard]*feed{}}
	}
	return c.listener
}

func (l *listener) close() {
	for shard, f := range l.feeds {
		f.close()
		delete(l.feeds, shard)
	}
}

func (l *listener) subscribed() bool { return l.totals.any() }

func (l *listener) needsEveryShard() bool {
	return l.monitoring || l.totals[channels]+l.totals[patterns] > 0
}

// captures reports whether Redis would refuse the command, or answer it in another
// way, for being a monitor's or a RESP2 subscriber's.
func (l *listener) captures(spec *command.Spec, cmd resp.Command) bool {
	switch spec.Control {
	case command.Subscription, command.Reset, command.Quit, command.HTTP:
		if spec.Accepts(len(cmd.Args)) {
			return false
		}
	}
	return l.monitoring || l.subscribed() && !l.client.session.Identity().RESP3
}

// pass sends a captured command where Redis knows of that state.
func (l *listener) pass(spec *command.Spec, cmd resp.Command) {
	if l.monitoring && spec.Control == command.Monitor && spec.Accepts(len(cmd.Args)) {
		return // Redis ignores a second one
	}
	l.client.barrier()
	// There is one: a feed stays busy, even when lost, until this goroutine says otherwise.
	failure := l.busyFeeds()[0].exchange(cmd.Frame, exchange{quiet: l.client.outbox.silent()})
	// A shard looks at the slot first. Its owner would have said this.
	if failure != nil && resp.HasError(failure.Frame, "MOVED", "ASK", "CROSSSLOT") {
		failure.Frame = resp.Error("ERR Can't execute '" + spec.Name +
			"': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET are allowed in this context")
		if l.monitoring {
			failure.Frame = resp.Error("ERR Replica can't interact with the keyspace")
		}
	}
	l.conclude(failure)
}

// busyFeeds returns those that are in use, main first.
func (l *listener) busyFeeds() (busy []*feed) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, f := range l.feeds {
		if f.busy() && f == l.main {
			busy = slices.Insert(busy, 0, f)
		} else if f.busy() {
			busy = append(busy, f)
		}
	}
	return busy
}

// identify repeats AUTH, HELLO or SELECT on the feeds that can't simply be closed.
func (l *listener) identify(cmd resp.Command) (failures []upstream.Reply) {
	busy := l.busyFeeds()
	for shard, f := range l.feeds {
		if !slices.Contains(busy, f) {
			f.close()
			delete(l.feeds, shard)
		} else if failure := f.exchange(cmd.Frame, exchange{quiet: true}); failure != nil {
			failures = append(failures, *failure)
		}
	}
	return failures
}

// conclude ends a command. Unless it failed, its feed has answered it.
func (l *listener) conclude(failure *upstream.Reply) {
	if failure == nil {
		l.client.routes[report.Passed]++
	} else {
		l.client.pass(*failure)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.totals = (subscriptions{}); l.main != nil {
		l.totals = l.main.counts
	}
	l.totals[shardChannels] = l.countShardChannels()
	l.client.hearsMessages.Store(l.subscribed())
}

// countShardChannels needs the lock, and is for the client's goroutine.
func (l *listener) countShardChannels() (n int) {
	for _, f := range l.feeds {
		n += f.counts[shardChannels]
	}
	return n
}

func (l *listener) feedOf(shard *upstream.Shard) (*feed, *upstream.Reply) {
	if f := l.feeds[shard]; f != nil && !f.replaceable() {
		return f, nil
	}
	f := &feed{listener: l}
	stream, failure := l.client.proxy.redis.Listen(shard, l.client.session.Identity(), f)
	if stream == nil {
		return nil, &failure
	}
	f.stream, l.feeds[shard] = stream, f
	return f, nil
}

// onAll sends cmd on main, and first on the other shards if it is mirrored.
func (l *listener) onAll(cmd resp.Command, e exchange, mirrored bool) *upstream.Reply {
	main := l.main
	if main == nil || !slices.Contains(l.busyFeeds(), main) {
		var failure *upstream.Reply
		if main, failure = l.feedOf(l.client.proxy.redis.AnyShard()); failure != nil {
			return failure
		}
		l.mu.Lock()
		l.main = main
		l.mu.Unlock()
	}
	if mirrored && l.client.proxy.redis.Cluster() {
		if failure := l.mirror(cmd, e.confirmedAs); failure != nil {
			return failure
		}
	}
	return main.exchange(cmd.Frame, e)
}

func (l *listener) mirror(cmd resp.Command, confirmedAs string) *upstream.Reply {
	busy := l.busyFeeds()
	shards := slices.DeleteFunc(slices.Collect(maps.Keys(l.feeds)), func(s *upstream.Shard) bool { return !slices.Contains(busy, l.feeds[s]) })
	if !unsubscribes(confirmedAs) {
		shards = l.client.needEveryShard()
	}
	for _, shard := range shards {
		f, failure := l.feedOf(shard)
		if failure == nil && f != l.main {
			failure = f.exchange(cmd.Frame, exchange{confirmedAs: confirmedAs, names: len(cmd.Args) - 1, quiet: true})
		}
		if failure != nil {
			if failure.Failed && len(l.busyFeeds()) > 0 {
				l.client.hangUp() // its shards may no longer agree
			}
			return failure
		}
	}
	return nil
}

func (l *listener) monitor(cmd resp.Command) {
	failure := l.onAll(cmd, exchange{}, true)
	l.monitoring = failure == nil
	l.conclude(failure)
}

func (l *listener) subscription(spec *command.Spec, cmd resp.Command) {
	names := cmd.Args[1:]
	e := exchange{confirmedAs: spec.Name, names: len(names)}
	if kindOf(spec.Name) == shardChannels && l.client.proxy.redis.Cluster() {
		l.conclude(l.byShard(cmd, e))
		return
	}
	mirrored := unsubscribes(spec.Name) ||
		slices.ContainsFunc(names, func(name []byte) bool { return mayBeKeyspace(name, kindOf(spec.Name) == patterns) })
	l.conclude(l.onAll(cmd, e, mirrored))
}

// confirmed hears of each name that Redis confirms, before the client does. From then on
// no command is merged whose keyspace event the client could miss.
func (l *listener) confirmed(as string, name []byte) {
	kind := kindOf(as)
	if !unsubscribes(as) && kind != shardChannels && mayBeKeyspace(resp.Text(name), kind == patterns) {
		l.client.proxy.redis.NoteSubscription()
	}
}

func unsubscribes(name string) bool { return strings.HasSuffix(name, "unsubscribe") }

func mayBeKeyspace(name []byte, isPattern bool) bool {
	wild := bytes.IndexAny(name, `*?[\`)
	return slices.ContainsFunc(keyspacePrefixes, func(prefix string) bool {
		return strings.HasPrefix(string(name), prefix) || isPattern && wild >= 0 && strings.HasPrefix(prefix, string(name[:wild]))
	})
}

// byShard takes SSUBSCRIBE or SUNSUBSCRIBE to the owners of its channels.
func (l *listener) byShard(cmd resp.Command, e exchange) *upstream.Reply {
	if e.names == 0 && l.totals[shardChannels] == 0 {
		return l.onAll(cmd, e, false)
	}
	if e.names == 0 {
		for _, f := range l.busyFeeds() {
			if f.counts[shardChannels] == 0 {
				continue
			}
			if failure := f.exchange(cmd.Frame, e); failure != nil {
				return failure
			}
		}
	}
	e.names = 1
	for _, name := range cmd.Args[1:] {
		if failure := l.onOwner(slot.Of(name), resp.AppendCommand(nil, cmd.Args[0], name), e); failure != nil {
			return failure
		}
	}
	return nil
}

func (l *listener) onOwner(keySlot int, frame []byte, e exchange) (failure *upstream.Reply) {
	const tries = 3
	redis := l.client.proxy.redis
	for range tries {
		owner := redis.Owner(keySlot)
		var f *feed
		if f, failure = l.feedOf(owner); failure != nil {
			return failure
		}
		if failure = f.exchange(frame, e); failure == nil || !redis.Moved(failure.Frame, keySlot, owner) {
			return failure
		}
	}
	return &upstream.Reply{Frame: resp.Error("TRYAGAIN heatsink: the channel's slot is moving")}
}

func kindOf(confirmedAs string) int {
	switch confirmedAs {
	case "psubscribe", "punsubscribe":
		return patterns
	case "ssubscribe", "sunsubscribe":
		return shardChannels
	}
	return channels
}
