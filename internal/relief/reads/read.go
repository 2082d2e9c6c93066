package reads

import (
	"github.com/heatsink/heatsink/cache"
	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/upstream"
	"github.com/heatsink/heatsink/internal/report"
)

// Read is a client's cacheable command on a key.
type Read struct {
	Session *upstream.Session
	Frame   []byte
	// At, unless it is 0, is a moment since the command was received.
	At mono.Time
	// After is when the client's last script was answered. A script may write
	// keys that it doesn't declare, and its own client must see that.
	After mono.Time
	// Alone is set if no other command came with it.
	Alone bool
	// Patient lets a shared fetch go on gathering until the session pauses.
	Patient bool
	// Splits is nil unless the key may be split.
	Splits Splits
}

// Splits answers the reads of a key whose value may be in other keys.
type Splits interface {
	upstream.Interceptor
	// PartsOf returns those keys, as last seen. The key itself changes whenever they do.
	PartsOf(db int, name string) []string
}

func (read *Read) query() cache.Query[*upstream.Pool] {
	return cache.Query[*upstream.Pool]{Client: read.Session.Pool(), Command: read.Frame, At: read.At.Elapsed()}
}

// Get returns the cached reply of a key that isn't Exact, which mustn't be changed, or nil.
func (k *Key) Get(read Read) []byte {
	e, due := k.find(&read)
	if e == nil {
		return nil
	}
	reply := e.Reply()
	if reply == nil {
		return nil
	}
	k.markUsed()
	if due && e.ClaimRefresh() {
		k.newFetch(read.query(), read.Splits).send(read.Session)
	}
	return reply
}

// find is the cache's Find, for a key that isn't Exact. It also keeps the client from missing
// what its last script may have written.
func (k *Key) find(read *Read) (e *entry, due bool) {
	e, due = k.cached.Find(read.query())
	if e == nil || e.SentAt() > read.After.Elapsed() {
		return e, due
	}
	// The entry is older than the script. It will do once all that the script wrote has been
	// pushed, if it is still current then. So Current must be asked second.
	if tracker := e.Meta.tracker; tracker != nil && tracker.syncedSince(read.After) && e.Current() {
		return e, due
	}
	return nil, false
}

// Fetch gets the reply that Get or Find lacked, sharing a fetch with other clients where
// that can't make it stale. It doesn't wait for Redis.
func (k *Key) Fetch(read Read, to upstream.Receiver) report.Route {
	// A fetch in flight may miss a write that came after it was sent. So it can't be joined by
	// an exact read, nor by any while this process has a write in flight.
	if k.options.Exact || !k.options.Writes.Stamp().Quiet() {
		return k.share(read, to)
	}

	read.Session.Flush()
	read.At = 0 // since this may wait
	// The clients that don't send the fetch wait here only until it is queued, which keeps it
	// ahead of their later commands.
	sent := false
	k.cached.Once(read.query(), func() {
		if e, _ := k.find(&read); e == nil {
			k.newFetch(read.query(), read.Splits).start(read.Session, to)
			sent = true
		}
	})
	if sent {
		return report.Passed
	}

	if e, _ := k.find(&read); e != nil {
		joined := e.Meta.join(read.Session, to)
		if joined {
			k.markUsed()
			return report.Shared
		}
	}
	if reply := k.Get(read); reply != nil {
		to.Receive(upstream.Reply{Frame: reply})
		return report.Cached
	}
	return k.share(read, to)
}

// Prefetch starts the fetch that Get lacked, if its reply could be stored.
func (k *Key) Prefetch(read Read) {
	v := k.look(command.Fields{})
	if v.storable {
		k.Fetch(read, upstream.ReceiverFunc(func(upstream.Reply) {}))
	}
}
