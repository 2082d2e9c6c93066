package upstream

import (
	"strings"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/internal/base/epoch"
	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/redis/acl"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/slot"
)

// Each command that reaches Redis can emit a keyspace event, so a command may be merged
// with others, or answered here, only if nobody would have heard its event. A shard's
// audience is the classes of event that somebody may be listening for.
//
//  1. CONFIG GET tells which classes the shard emits. Where that is refused, PUBSUB tells
//     whether anyone is subscribed to them. If both are, every class counts as heard.
//     For writes, its replicas are asked the same.
//  2. After its first answer, a shard is asked only while someone calls Unheard. Nobody waits for it.
//  3. An answer is void after maxAge, and after any change through this process that
//     bears on it. With no answer, every class counts as heard.

// Events is a set of classes of keyspace event.
type Events uint16

// The classes, in the order of eventFlags.
const (
	GenericEvents Events = 1 << iota // DEL, EXPIRE and their kin
	StringEvents
	ListEvents
	SetEvents
	HashEvents
	SortedSetEvents
	StreamEvents
	KeyMissEvents // a read of a key that doesn't exist

	allEvents = KeyMissEvents<<1 - 1
)

// eventFlags has the letter for each class in notify-keyspace-events.
const eventFlags = "g$lshztm"

// maxAskGap bounds the pause before a shard whose answer is void is asked again.
const maxAskGap = 125 * time.Millisecond

// inUseAfter is how many commands a shard has had before it counts as in use.
const inUseAfter = 20

// method is the command that an answer came from.
type method uint8

const (
	noMethod method = iota // both were refused
	byConfig
	byPubSub
)

// audience is a shard's answer. It never changes once published.
type audience struct {
	heard         Events
	method        method
	asked         acl.Grant
	subscriptions epoch.Stamp // of Redis.subscriptions
	ofReplicas    bool        // heard includes the listeners on the shard's replicas
}

// audienceState is what a Shard knows of its audience.
type audienceState struct {
	latest atomic.Pointer[audience] // or nil
	// askAfter is a mono.Time, and mono.Never while the shard is being asked.
	askAfter atomic.Int64

	// forWrites has the next answer include the replicas, which emit events for each write too.
	forWrites atomic.Bool

	// The rest belongs to the goroutine that is asking. These say when Redis last refused each command, or
	// are nil.
	configRefused, pubSubRefused, infoRefused *acl.Grant
	replicas                                  []*Replica
	silent                                    map[string]*acl.Grant // by address: when each replica last failed to answer
}

// Unheard reports whether it is known, from an answer younger than maxAge, that nobody
// listens for any of events on the owner of keySlot. It never waits, and usually costs a
// few atomic loads. Calling it is what keeps the answer fresh.
func (r *Redis) Unheard(keySlot int, events Events, now mono.Time, maxAge time.Duration) bool {
	shard := r.ShardFor(keySlot)
	a := shard.audience.latest.Load()
	forWrites := events&^KeyMissEvents != 0
	if forWrites && !shard.audience.forWrites.Load() { // load first: a store on every call would contend between cores
		shard.audience.forWrites.Store(true)
	}
	if a == nil || !r.stillValid(a) || forWrites && !a.ofReplicas {
		r.askAudienceSoon(shard, now, maxAge)
		return false
	}
	age := now.Sub(a.asked.At())
	if age >= maxAge*8/10 { // early, so that the next answer comes before this one lapses
		r.askAudienceSoon(shard, now, maxAge)
	}
	return age < maxAge && a.heard&events == 0
}

// EmitsKeyMisses reports whether the owner of keySlot has said that it emits an event for each read
// of a missing key, or has yet to be asked. Few do, so only CONFIG's word counts, and the usual
// answer doesn't look at the clock: the caller must call RefreshAudience within each maxAge.
func (r *Redis) EmitsKeyMisses(keySlot int, maxAge time.Duration) bool {
	a := r.ShardFor(keySlot).audience.latest.Load()
	if a != nil && (a.method != byConfig || a.heard&KeyMissEvents == 0) {
		return false
	}
	r.RefreshAudience(keySlot, maxAge)
	return true
}

// RefreshAudience has the owner of keySlot asked again, if that is due.
func (r *Redis) RefreshAudience(keySlot int, maxAge time.Duration) {
	r.Unheard(keySlot, 0, mono.Now(), maxAge)
}

// PrimeAudiences asks each shard that is in use for its first answer. Left until a key is hot, that
// would take a new connection to an overloaded shard, and no read could be shared meanwhile.
func (r *Redis) PrimeAudiences(maxAge time.Duration) {
	for _, shard := range r.Shards() {
		if shard.audience.latest.Load() == nil && shard.commands.Load() >= inUseAfter {
			r.askAudienceSoon(shard, mono.Now(), maxAge)
		}
	}
}

// WhyHeard says, for people, why Unheard has lately been false.
func (r *Redis) WhyHeard(keySlot int, events Events) string {
	switch a := r.ShardFor(keySlot).audience.latest.Load(); {
	case a == nil || a.heard&events == 0:
		return "Redis hasn't lately answered whether anyone listens for keyspace events"
	case a.method == byConfig:
		return "notify-keyspace-events is on for these commands, so a subscriber may expect an event for each"
	case a.method == byPubSub:
		return "a client is subscribed to keyspace events, or to a pattern that may match them, and may expect an event for each command"
	}
	return "heatsink can't tell whether anyone listens for keyspace events, since its user needs +config|get, or +pubsub|numpat +pubsub|channels"
}

// NoteSubscription records a subscription that can match keyspace events. Call it after Redis has
// confirmed the subscription, and before the client is told so.
func (r *Redis) NoteSubscription() { r.subscriptions.Bump() }

// stillValid reports whether this process has done nothing since that could change the answer. A CONFIG
// SET moves Redis.Everything, so it ends the grant.
func (r *Redis) stillValid(a *audience) bool {
	return a.asked.Current() && (a.method != byPubSub || r.subscriptions.Unchanged(a.subscriptions))
}

func (r *Redis) askAudienceSoon(shard *Shard, now mono.Time, maxAge time.Duration) {
	state := &shard.audience
	after := state.askAfter.Load()
	if now < mono.Time(after) {
		return
	}
	claimed := state.askAfter.CompareAndSwap(after, int64(mono.Never))
	if !claimed {
		return
	}
	r.goroutines.Go(func() {
		gap := min(maxAge/8, maxAskGap)
		a := r.askAudience(shard)
		if a != nil {
			state.latest.Store(a)
		}
		if a != nil && !a.ofReplicas && a.asked.Current() { // the first hot counter needs another answer, and mustn't wait for it
			gap = 0
		}
		state.askAfter.Store(int64(mono.Now().Add(gap)))
	})
}

// askAudience returns nil if the shard is in no state to answer.
func (r *Redis) askAudience(shard *Shard) *audience {
	state := &shard.audience
	a := &audience{heard: allEvents, asked: r.NewGrant(), subscriptions: r.subscriptions.Stamp()}
	a.ofReplicas = state.forWrites.Swap(false)
	for _, question := range []struct {
		method  method
		refused **acl.Grant
		ask     func(asker) (Events, *Reply)
	}{
		{byConfig, &state.configRefused, emittedEvents},
		{byPubSub, &state.pubSubRefused, subscribedEvents},
	} {
		if stillRefused(*question.refused) {
			continue
		}
		heard, failure := question.ask(r.ownAsker(shard))
		if failure == nil {
			a.heard = heard
			if a.ofReplicas {
				a.heard |= r.heardOnReplicas(shard, question.ask) &^ KeyMissEvents
			}
			a.method = question.method
			return a
		}
		if !lasting(*failure) {
			return nil
		}
		*question.refused = &a.asked
	}
	return a
}

// lasting reports whether a reply that gave no answer would be the same next time, unlike
// BUSY or a lost connection.
func lasting(reply Reply) bool {
	return reply.LockedOut() || !reply.Failed && !resp.HasError(reply.Frame, serverErrors...)
}

// asker runs a command on one server, as heatsink's own user.
type asker func(args ...string) Reply

func (r *Redis) ownAsker(shard *Shard) asker {
	return func(args ...string) Reply {
		return r.AdminPool(0).RunOn(shard, &Request{Frame: resp.Frame(args...), Slot: slot.None})
	}
}

// heardOnReplicas puts a question to a shard's replicas. It leaves out those that can't be
// listed or asked, as on many managed services, or nothing would ever be merged there.
func (r *Redis) heardOnReplicas(shard *Shard, question func(asker) (Events, *Reply)) (heard Events) {
	state := &shard.audience
	asked := r.NewGrant()
	if stillRefused(state.infoRefused) {
		return 0
	}
	info := r.ownAsker(shard)("INFO", "replication")
	if resp.IsError(info.Frame) {
		state.infoRefused = &asked
		return 0
	}
	state.replicas = r.keepReplicas(shard, state.replicas, replicaAddresses(infoFields(info.Frame)))
	silent := map[string]*acl.Grant{}
	for _, p := range state.replicas {
		since := state.silent[p.shard.Addr]
		if stillRefused(since) {
			silent[p.shard.Addr] = since
			continue
		}
		// Nothing is merged while the answer is late, so a slow replica is waited for. One that has
		// been silent before is probably out of reach, and gets only a moment.
		patience := r.Timeout() / 2
		if since != nil {
			patience = silentFor
		}
		events, failure := question(func(args ...string) Reply { return p.ask(patience, args...) })
		heard |= events
		if failure != nil {
			silent[p.shard.Addr] = &asked
		}
	}
	state.silent = silent
	return heard
}

func emittedEvents(ask asker) (emitted Events, failure *Reply) {
	const setting = "notify-keyspace-events"
	reply := ask("CONFIG", "GET", setting)
	flags := resp.Field(reply.Frame, setting)
	if flags == nil { // an error, or a service that hides the setting
		return 0, &reply
	}
	return eventsOf(string(resp.Text(flags))), nil
}

// eventsOf reads a value of notify-keyspace-events.
func eventsOf(flags string) (events Events) {
	if !strings.ContainsAny(flags, "KE") { // no channel to emit them on
		return 0
	}
	if strings.Contains(flags, "A") {
		events = allEvents &^ KeyMissEvents
	}
	for i, flag := range eventFlags {
		if strings.ContainsRune(flags, flag) {
			events |= 1 << i
		}
	}
	return events
}

// subscribedEvents asks PUBSUB which events have subscribers. Redis gives only the number of patterns, so
// any pattern counts for every class.
func subscribedEvents(ask asker) (subscribed Events, failure *Reply) {
	reply := ask("PUBSUB", "NUMPAT")
	patterns, answered := resp.Int(reply.Frame)
	if !answered {
		return 0, &reply
	}
	if patterns > 0 {
		return allEvents, nil
	}
	reply = ask("PUBSUB", "CHANNELS", "__key*@*__:*")
	if resp.IsError(reply.Frame) {
		return 0, &reply
	}
	for channel := range resp.All(resp.Elements(reply.Frame)) {
		if !hearsOnlyRedis(string(resp.Text(channel))) {
			return allEvents, nil
		}
	}
	return 0, nil
}

// hearsOnlyRedis reports whether a channel is for what Redis does of its own accord. Session
// stores commonly subscribe to those alone.
func hearsOnlyRedis(channel string) bool {
	_, event, _ := strings.Cut(channel, ":")
	return strings.HasPrefix(channel, "__keyevent@") && (event == "expired" || event == "evicted")
}
