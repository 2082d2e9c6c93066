package reads

import (
	"github.com/heatsink/heatsink/buffer"
	"github.com/heatsink/heatsink/cache"
	"github.com/heatsink/heatsink/internal/redis/upstream"
	"github.com/heatsink/heatsink/internal/report"
)

// batcherID names a command on one of an identity's lanes. A key has a batcher for it only while a
// read is unanswered.
type batcherID struct {
	lane  *upstream.Pool
	frame string
}

// share joins read to a fetch that hasn't been sent yet, so its reply is as fresh
// as that of a read of its own.
func (k *Key) share(read Read, to upstream.Receiver) report.Route {
	batcher := k.batcherFor(read)
	join := batcher.Join
	if read.Patient {
		join = batcher.JoinPatiently
	}
	first := join(read.Session.Sender(), to)
	if first { // a batch sends one command, which is counted as its first member's
		return report.Passed
	}
	return report.Shared
}

func (k *Key) batcherFor(read Read) *buffer.Batcher[upstream.Receiver] {
	k.mu.Lock()
	defer k.mu.Unlock()
	batcher := k.batchers[batcherID{read.Session.Via(), string(read.Frame)}]
	if batcher != nil {
		return batcher
	}
	id := batcherID{read.Session.Via(), string(read.Frame)}
	query := cache.Query[*upstream.Pool]{Client: read.Session.Pool(), Command: []byte(id.frame)} // the caller's is about to be reused
	splits := read.Splits
	batcher = buffer.NewBatcher(func(batch buffer.Batch[upstream.Receiver]) {
		request := k.sharedFetch(query, splits, upstream.ReceiverFunc(func(reply upstream.Reply) {
			idle := batcher.Done()
			if idle {
				k.forgetBatcher(id) // one that a client has just picked up still works
			}
			for _, to := range batch.Members {
				to.Receive(reply)
			}
		}))
		request.Origin = batch.SenderID
		k.countFetch()
		id.lane.Send(request)
	})
	k.batchers[id] = batcher
	return batcher
}

// sharedFetch returns the request for a batch. It is how an exact key's entries are made.
func (k *Key) sharedFetch(query cache.Query[*upstream.Pool], splits Splits, to upstream.Receiver) *upstream.Request {
	if !k.options.Exact {
		return &upstream.Request{Frame: query.Command, Slot: k.slot, Keys: k.fingerprint, Interceptor: splits, To: to}
	}
	f := k.newFetch(query, splits)
	f.waiters = []upstream.Receiver{to}
	return &f.request
}

func (k *Key) forgetBatcher(id batcherID) {
	k.mu.Lock()
	defer k.mu.Unlock()
	delete(k.batchers, id)
}
