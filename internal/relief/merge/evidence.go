package merge

// heatsink evaluates no ACL. A run that is sent under its members' own command's name is its own proof of
// their rights. Anything else needs a grant: Redis's recent acceptance of that command, from that
// identity, on that key.
//
// A sum also needs Redis to have shown a value that no sum can overflow, since the last write that
// could have replaced it. A write that could wake a blocked client needs it to have just shown that the key
// wasn't empty, since Redis serves such clients after each command. Without those, a command goes alone,
// and its reply is the next evidence.

import (
	"bytes"
	"maps"
	"time"

	"github.com/heatsink/heatsink/buffer"
	"github.com/heatsink/heatsink/internal/base/epoch"
	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/redis/acl"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/upstream"
)

const (
	// maxRights and maxFields bound what is remembered of one key, and maxField a field's name.
	maxRights, maxFields, maxField = 1024, 256, 1024
	// maxReply bounds one that merged transactions may each get a copy of.
	maxReply = 64 << 10
	// maxExample bounds a script's call and reply that are kept.
	maxExample = 4 << 10
	// retryDeniedAfter spaces out the tries at a command that Redis has refused, since each lands in its ACL LOG.
	retryDeniedAfter = time.Minute
	// occupiedFor is how long a key that wasn't empty is taken to stay so.
	occupiedFor = 100 * time.Millisecond
	// goodWhile is far longer than a batch takes to reach Redis.
	goodWhile = time.Second
	// maxExactFloat leaves room for any sum below 2^53, where Lua and sorted sets stop being exact.
	maxExactFloat = 1 << 52
)

// evidence is guarded by its Key's lock.
type evidence struct {
	rights  map[rightID]*right
	value   shown            // of a counter
	fields  map[string]shown // of a hash or a sorted set
	sweptAt mono.Time

	occupiedUntil mono.Time // the list or sorted set was there before the latest write, so nobody was blocked on it
	awaitedUntil  mono.Time // a client of this sidecar has lately sent a blocking call for it
	expiresAt     mono.Time // at the soonest, by a counting script's latest reply
	decrementedAt mono.Time // a count may have turned negative since
}

type rightID struct {
	identity *upstream.Pool
	spec     *command.Spec
}

// right is what Redis has lately said to one command of one identity.
type right struct {
	grant   acl.Grant
	nextTry mono.Time  // until when one try at renewing it is under way
	denied  *acl.Grant // of a try that was refused, or nil
	// A counting script's latest call and its reply, or the reply to TIME.
	call, reply []byte
}

// shown is a number that Redis gave, and the Replaces clock before it was asked.
type shown struct {
	known bool
	value int64
	asOf  epoch.Stamp
}

// moment is when a command was sent.
type moment struct {
	grant    acl.Grant
	replaces epoch.Stamp
}

func (k *Key) now() moment {
	return moment{grant: k.merger.redis.NewGrant(), replaces: k.options.Replaces.Stamp()}
}

// right needs the lock. Past maxRights it returns one that isn't kept, and so never holds.
func (k *Key) right(identity *upstream.Pool, spec *command.Spec) *right {
	id := rightID{identity, spec}
	if r := k.rights[id]; r != nil {
		return r
	}
	if k.rights == nil {
		k.rights = map[rightID]*right{}
	}
	if len(k.rights) >= maxRights {
		k.sweep()
	}
	if len(k.rights) >= maxRights {
		return &right{nextTry: mono.Never}
	}
	k.rights[id] = new(right)
	return k.rights[id]
}

// sweep makes room, at most once in each MaxAge. It needs the lock.
func (k *Key) sweep() {
	now := mono.Now()
	if now.Sub(k.sweptAt) < k.options.MaxAge {
		return
	}
	k.sweptAt = now
	maps.DeleteFunc(k.rights, func(_ rightID, r *right) bool { return !r.grant.Holds(now, k.options.MaxAge) })
	if len(k.fields) >= maxFields {
		clear(k.fields)
	}
}

// isFresh reports whether the grant holds, and isn't yet due for renewal.
func (r *right) isFresh(now mono.Time, maxAge time.Duration) bool {
	return r.grant.Holds(now, maxAge*7/10)
}

// claimRenewal reports whether it is time for one command to renew the grant, which is then the caller's errand.
func (r *right) claimRenewal(now mono.Time, maxAge time.Duration) bool {
	refusedLately := r.denied != nil && now.Sub(r.denied.At()) < retryDeniedAfter && !r.denied.Superseded()
	if r.isFresh(now, maxAge) || refusedLately || now < r.nextTry {
		return false
	}
	r.nextTry = now.Add(maxAge / 8)
	return true
}

// allows reports whether the grant holds and the caller needn't renew it, by sending its command as it is.
func (r *right) allows(now mono.Time, maxAge time.Duration) bool {
	return r.grant.Holds(now, maxAge) && !r.claimRenewal(now, maxAge)
}

// Allows reports whether a command may be answered without Redis, as far as rights go. If not, the caller must
// submit it Alone, which renews the grant.
func (k *Key) Allows(identity *upstream.Pool, spec *command.Spec, now mono.Time) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.right(identity, spec).allows(now, k.options.MaxAge)
}

// Example returns the reply that Redis last gave to a call of a counting script that differed at most in its amount, or nil.
func (k *Key) Example(identity *upstream.Pool, spec *command.Spec, args [][]byte) []byte {
	k.mu.Lock()
	r := k.right(identity, spec)
	call, reply := r.call, r.reply
	k.mu.Unlock()
	if call == nil || !sameButAmount(spec.Counter, resp.Parse(call).Args, args) {
		return nil
	}
	return reply
}

// granted is for a command that Redis must not refuse, since that would undo others.
func (k *Key) granted(identity *upstream.Pool, spec *command.Spec, now mono.Time) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.right(identity, spec).grant.Holds(now, k.options.MaxAge)
}

// NoteBlockingCall must come before a command such as BLPOP is sent for the key.
func (k *Key) NoteBlockingCall() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.awaitedUntil = mono.Now().Add(k.options.MaxAge)
}

// mayJoin reports whether a command may wait in a batch. If not, it goes alone.
func (k *Key) mayJoin(identity *upstream.Pool, c *Command, now mono.Time) bool {
	if c.How.Reads() {
		return true
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.askedAt = now
	if c.By < 0 && c.How.Adds() {
		k.decrementedAt = now
	}
	if c.mayWakeWaiters() && (now >= k.occupiedUntil || now < k.awaitedUntil) {
		k.vacantAt = now
		k.noteTrial(1, 0)
		return false
	}
	if c.How.Adds() && !k.mayAdd(identity, c, now) {
		return false
	}
	k.joinedAt = now
	return true
}

func (k *Key) staysOccupied(until mono.Time) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return until < k.occupiedUntil
}

func (k *Key) mayAdd(identity *upstream.Pool, c *Command, now mono.Time) bool {
	own := k.right(identity, c.Spec)
	if c.How == command.Counting && k.decrementedAt != 0 && now.Sub(k.decrementedAt) < k.options.MaxAge {
		return false
	}
	if c.How == command.KeySum && c.Spec != incrBy { // so a sum won't renew its grant
		return k.hasRoom(c) && own.allows(now, k.options.MaxAge)
	}
	return k.hasRoom(c) && own.grant.Holds(now, k.options.MaxAge)
}

// maySum reports whether Redis would take an increment's amount, many times over, in one command.
func (k *Key) maySum(identity *upstream.Pool, c *Command, now mono.Time) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	if c.How == command.KeySum && !k.right(identity, incrBy).grant.Holds(now, k.options.MaxAge) {
		return false
	}
	return k.hasRoom(c) && k.right(identity, c.Spec).isFresh(now, k.options.MaxAge)
}

// hasRoom reports whether the number that a command adds to is known to be far from any limit. It needs the lock.
func (k *Key) hasRoom(c *Command) bool {
	last := k.value
	if field := c.field(); field != nil {
		last = k.fields[string(field)]
	}
	if !last.known || !k.options.Replaces.Unchanged(last.asOf) {
		return false
	}
	switch c.How {
	case command.Counting: // which knows a new key by its count being the amount
		return 0 <= last.value && last.value < maxExactFloat
	case command.ScoreSum:
		return -maxExactFloat < last.value && last.value < maxExactFloat
	default:
		return buffer.FarFromLimits(last.value)
	}
}

// outlives reports whether the key is known to have a good while left.
func (k *Key) outlives(now mono.Time) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return now.Add(goodWhile) < k.expiresAt
}

// learn takes Redis's reply to something that was sent for a run.
func (k *Key) learn(identity *upstream.Pool, sent moment, of *run, out outgoing, reply []byte) {
	c := of.first()
	large := len(reply) > maxReply
	if large {
		k.aside.Store(asideLength)
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	r := k.right(identity, out.spec)
	r.note(sent, !resp.IsError(reply) && !large)
	if out.spec != c.Spec && out.spec != incrBy || upstream.IsRefusal(reply) { // which says nothing of the value
		return
	}
	if c.mayWakeWaiters() {
		k.occupiedUntil = 0
		if of.foundKey(reply) {
			k.occupiedUntil = mono.Now().Add(occupiedFor)
		}
	}
	if !c.How.Adds() {
		return
	}
	value, known := c.number(reply)
	k.show(c.field(), shown{known: known, value: value, asOf: sent.replaces})
	if c.How == command.Counting {
		k.expiresAt = sent.grant.At().Add(timeToLive(c.Spec.Counter, reply))
	}
	if c.How == command.Counting && known && len(out.frame)+len(reply) <= maxExample {
		r.call = bytes.Clone(out.frame)
		r.reply = bytes.Clone(reply)
	}
}

func (r *right) note(sent moment, accepted bool) {
	r.grant = acl.Grant{}
	if accepted {
		r.grant = sent.grant
		r.nextTry = 0
		r.denied = nil
	}
}

// show needs the lock.
func (k *Key) show(field []byte, number shown) {
	if field == nil {
		k.value = number
		return
	}
	if k.fields == nil {
		k.fields = map[string]shown{}
	}
	if len(k.fields) >= maxFields {
		k.sweep()
	}
	if _, listed := k.fields[string(field)]; listed || len(k.fields) < maxFields && len(field) <= maxField {
		k.fields[string(field)] = number
	}
}

// noteReply is learn for a command that says nothing of the key's value.
func (k *Key) noteReply(identity *upstream.Pool, spec *command.Spec, sent moment, reply []byte) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.right(identity, spec).note(sent, !resp.IsError(reply))
}

// Renewing returns a receiver for a command that is being sent as it is by another way, whose reply renews its grant.
func (k *Key) Renewing(identity *upstream.Pool, spec *command.Spec, to upstream.Receiver) upstream.Receiver {
	sent := k.now()
	return upstream.ReceiverFunc(func(reply upstream.Reply) {
		k.noteReply(identity, spec, sent, reply.Frame)
		to.Receive(reply)
	})
}
