package cache

import (
	"github.com/cespare/xxhash/v2"

	"github.com/heatsink/heatsink/internal/redis/upstream"
	"github.com/heatsink/heatsink/internal/report"
)

// lineID names a command of one identity. A key has a line for it only while a
// fetch is unanswered.
type lineID struct {
	pool  *upstream.Pool
	frame string
}

// share joins read to a fetch that hasn't been sent yet, so its reply is as fresh
// as that of a read of its own.
func (k *Key) share(read Read, to upstream.Receiver) report.Route {
	if k.line(read).Join(read.Session, to) {
		return report.Passed
	}
	return report.Shared
}

func (k *Key) line(read Read) *upstream.Line[upstream.Receiver] {
	k.mu.Lock()
	defer k.mu.Unlock()
	line := k.lines[lineID{read.Session.Pool(), string(read.Frame)}]
	if line != nil {
		return line
	}
	id := lineID{read.Session.Pool(), string(read.Frame)}
	read.Frame = []byte(id.frame) // the caller's is about to be reused
	line = upstream.NewLine(func(batch upstream.Batch[upstream.Receiver]) {
		k.cache.fetches.Add(1)
		batch.Send(id.pool, k.sharedFetch(id.pool, read, upstream.ReceiverFunc(func(reply upstream.Reply) {
			if idle := line.Done(); idle {
				k.forgetLine(id) // one that a client has just picked up still works
			}
			for _, to := range batch.Members {
				to.Receive(reply)
			}
		})))
	})
	k.lines[id] = line
	return line
}

// sharedFetch returns the request for a batch. It is how an exact key's entries are made.
func (k *Key) sharedFetch(pool *upstream.Pool, read Read, to upstream.Receiver) *upstream.Request {
	if !k.exact {
		return &upstream.Request{Frame: read.Frame, Slot: k.slot, Keys: k.fingerprint, Gate: read.Gate, To: to}
	}
	e := k.newEntry(entryID{key: k, pool: pool, command: xxhash.Sum64(read.Frame)}, read)
	e.waiters = []upstream.Receiver{to}
	return &e.request
}

func (k *Key) forgetLine(id lineID) {
	k.mu.Lock()
	defer k.mu.Unlock()
	delete(k.lines, id)
}
