package upstream

import (
	"slices"

	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/slot"
)

// manySlots is the receiver of a ManySlots request. Those of its reads that the shard sends elsewhere go
// again, each by its own slot's queue.
type manySlots struct {
	pool   *Pool
	reads  []byte
	origin uint64
	to     Receiver
}

// Receive implements Receiver.
func (m *manySlots) Receive(reply Reply) {
	redirected := !reply.Failed && anyRedirect(reply.Frame)
	if !redirected && !reply.stranded {
		m.to.Receive(reply)
		return
	}
	replies := slices.Collect(resp.All(slices.Clone(reply.Frame)))
	m.pool.redis.goroutines.Go(func() { m.to.Receive(m.repeat(replies, reply.stranded)) })
}

func anyRedirect(replies []byte) bool {
	for reply := range resp.All(replies) {
		if resp.IsError(reply) && resp.HasError(reply, "MOVED ", "ASK ", "TRYAGAIN ") {
			return true
		}
	}
	return false
}

// repeat sends the reads that were redirected, or all of them, and waits. It returns every read's reply, or a failure.
func (m *manySlots) repeat(replies [][]byte, all bool) Reply {
	reads := slices.Collect(resp.All(m.reads))
	if all {
		replies = make([][]byte, len(reads))
	}
	awaited := map[int]Await{}
	for i, read := range reads {
		if all || anyRedirect(replies[i]) {
			awaited[i] = NewAwait()
			m.pool.Send(&Request{Frame: read, Slot: slot.Of(resp.Parse(read).Args[1]), Origin: m.origin, To: awaited[i]})
		}
	}
	var failure Reply
	for i, await := range awaited { // all of them, since they point into the request's frame
		reply := <-await
		replies[i] = reply.Frame
		if reply.Failed {
			failure = reply
		}
	}
	if failure.Failed {
		return failure
	}
	return Reply{Frame: slices.Concat(replies...), Redirected: true}
}
