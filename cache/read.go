package cache

import (
	"bytes"
	"fmt"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/upstream"
	"github.com/heatsink/heatsink/internal/report"
)

// Read is a client's cacheable command on a key.
type Read struct {
	Session *upstream.Session
	Frame   []byte
	// After is when the client's last script was answered. A script may write
	// keys that it doesn't declare, and its own client must see that.
	After mono.Time
	// Alone is set if no other command came with it.
	Alone bool
	// Gate is nil unless the key may be split.
	Gate Gate
}

// Gate answers the reads of a key whose value may be in other keys.
type Gate interface {
	upstream.Gate
	// PartsOf returns those keys, as last seen. The key itself changes whenever they do.
	PartsOf(db int, name string) []string
}

func (k *Key) entryID(read Read) entryID {
	return entryID{key: k, pool: read.Session.Pool(), command: xxhash.Sum64(read.Frame)}
}

// Get returns the cached reply of a key that isn't Exact, which mustn't be changed, or nil.
func (k *Key) Get(read Read) []byte {
	e, due := k.usable(k.entryID(read), read)
	if e == nil {
		return nil
	}
	reply := e.reply.Load()
	if reply == nil {
		return nil
	}
	k.markUsed()
	if due && e.refreshing.CompareAndSwap(false, true) {
		k.newEntry(e.id, read).send(read.Session)
	}
	return *reply
}

// usable finds an entry that may answer read, now or when its fetch returns, and
// says whether it is due to be fetched again.
func (k *Key) usable(id entryID, read Read) (e *entry, due bool) {
	if e = k.cache.entries.get(id); e == nil || !bytes.Equal(e.request.Frame, read.Frame) {
		return nil, false
	}
	// The order matters: pushes that preceded the tracker's answer must count below.
	covered := k.exact || e.sentAt > read.After || e.registered && e.tracker.syncedSince(read.After) && k.pushes.Load() == e.pushes
	now := mono.Now()
	age, lifetime := now.Sub(e.sentAt), e.lifetime(now)
	if !covered || age >= lifetime {
		return nil, false
	}
	return e, age >= time.Duration(float64(lifetime)*e.refreshPoint)
}

// Fetch gets the reply that Get or Find lacked, sharing a fetch with other clients where
// that can't make it stale. It doesn't wait for Redis.
func (k *Key) Fetch(read Read, to upstream.Receiver) report.Route {
	// A fetch in flight may miss a write that came after it was sent. So it can't be joined by
	// an exact read, nor by any while this process has a write in flight.
	stamp := k.writes.Stamp()
	if k.exact || !stamp.Quiet() {
		return k.share(read, to)
	}

	read.Session.Release()
	// Of the clients that miss together, one sends the fetch. The others wait here
	// only until it is queued, which keeps it ahead of their later commands.
	id, sent := k.entryID(read), false
	flight := fmt.Sprintf("%p %p %x %x %x", id.key, id.pool, id.command, stamp, k.pushes.Load())
	_, _, _ = k.cache.flights.Do(flight, func() (any, error) {
		if e, _ := k.usable(id, read); e == nil { // a flight may have landed since the miss
			e = k.newEntry(id, read)
			e.start(read.Session, to)
			sent = true
		}
		return nil, nil
	})
	if sent {
		return report.Passed
	}

	if e, _ := k.usable(id, read); e != nil && e.wait(to) {
		k.markUsed()
		return report.Shared
	}
	if reply := k.Get(read); reply != nil {
		to.Receive(upstream.Reply{Frame: reply})
		return report.Cached
	}
	return k.share(read, to)
}

// Prefetch starts the fetch that Get lacked, if its reply could be stored.
func (k *Key) Prefetch(read Read) {
	if k.look(command.Fields{}).storable {
		k.Fetch(read, upstream.ReceiverFunc(func(upstream.Reply) {}))
	}
}

func (k *Key) newEntry(id entryID, read Read) *entry {
	args := resp.Parse(read.Frame).Args
	spec := command.Lookup(args)
	e := &entry{id: id, sentAt: mono.Now(), refreshPoint: refreshPoint(), gate: read.Gate, spec: spec}
	if read.Gate != nil {
		e.parts = read.Gate.PartsOf(k.db, k.name)
	}
	// A check covers one shard, so a split key's exact reads only share their fetches.
	if !k.exact || e.parts == nil {
		e.view = k.look(spec.Fields(args))
	}
	if !k.exact && read.Gate != nil {
		e.view = k.lookAtParts(e.view, e.parts)
	}
	e.request = upstream.Request{Frame: bytes.Clone(read.Frame), Slot: k.slot, Keys: k.fingerprint, To: e, Gate: read.Gate}
	return e
}

// start sends the fetch, and only then offers it to others. The lock keeps a quick
// reply from being stored in between, and then overwritten.
func (e *entry) start(session *upstream.Session, to upstream.Receiver) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.waiters = append(e.waiters, to)
	e.send(session)
	e.id.key.cache.entries.put(e, 0)
}

func (e *entry) send(session *upstream.Session) {
	e.id.key.cache.fetches.Add(1)
	session.SendForMany(&e.request)
}
