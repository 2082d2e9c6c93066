package buffer

import (
	"github.com/heatsink/heatsink/internal/command"
	"github.com/heatsink/heatsink/internal/ledger"
	"github.com/heatsink/heatsink/internal/mono"
	"github.com/heatsink/heatsink/internal/resp"
	"github.com/heatsink/heatsink/internal/upstream"
)

// maxField bounds the name of a hash field that is merged.
const maxField = 1024

type laneID struct {
	pool   *upstream.Pool
	inHash bool
	field  string
}

// lane holds the increments that may be added together: those of one identity,
// on the key or on one of its fields.
type lane struct {
	counter *Counter
	id      laneID
	proof   proof // guarded by the counter's lock
	// Signs are kept apart because a mixed sum can hide an overflow.
	lines [destinations][2]*upstream.Line[member]
}

type destination uint8

const (
	toKey destination = iota
	toParts
	destinations
)

// member is one client's share of a batch.
type member struct {
	by int64
	to upstream.Receiver
}

func newLane(c *Counter, id laneID) *lane {
	l := &lane{counter: c, id: id}
	l.proof = proof{
		maxAge: c.maxAge, batchForm: l.batchForm(),
		everything: &c.book.Ledger.Redis.Everything, otherClock: c.book.Clocks.Others,
	}
	for where := range destinations {
		for sign := range l.lines[where] {
			l.lines[where][sign] = upstream.NewLine(func(batch upstream.Batch[member]) {
				l.dispatch(l.lines[where][sign], where, batch)
			})
		}
	}
	return l
}

func (l *lane) line(where destination, by int64) *upstream.Line[member] {
	if by < 0 {
		return l.lines[where][1]
	}
	return l.lines[where][0]
}

func (l *lane) batchForm() command.Form {
	if l.id.inHash {
		return command.HIncrBy
	}
	return command.IncrBy
}

func (l *lane) request(sum int64, to upstream.Receiver) *upstream.Request {
	book := l.counter.book
	args := []string{"INCRBY", book.Key, formatInt(sum)}
	if l.id.inHash {
		args = []string{"HINCRBY", book.Key, l.id.field, formatInt(sum)}
	}
	return &upstream.Request{Frame: resp.Frame(args...), Slot: book.Slot, Keys: upstream.Fingerprint(0, []byte(book.Key)), Writes: true, To: to}
}

func (l *lane) dispatch(line *upstream.Line[member], where destination, batch upstream.Batch[member]) {
	sum := sumOf(batch.Members)
	if where == toParts {
		l.counter.book.Ledger.SaltedTogether.Add(uint64(len(batch.Members) - 1))
	}
	sendToKey := func() {
		write := l.counter.begin(l, l.batchForm(), batch.Members)
		batch.Send(l.id.pool, l.request(sum, upstream.ReceiverFunc(func(reply upstream.Reply) {
			write.Receive(reply)
			line.Done()
		})))
	}
	if where == toKey || !l.counter.parts.Add(sum, upstream.ReceiverFunc(func(reply upstream.Reply) {
		if resp.IsNull(reply.Frame) {
			sendToKey()
			return
		}
		share(reply, batch.Members, 0)
		line.Done()
	})) {
		sendToKey()
	}
}

// tryBatchForm sends one increment as a batch would go, and reports whether that
// answered it. It waits, because if Redis refuses the form the original has to
// be sent before the client's next command.
func (l *lane) tryBatchForm(session *upstream.Session, self member) (answered bool) {
	await := upstream.NewAwait()
	session.Send(l.request(self.by, l.counter.begin(l, l.batchForm(), []member{{self.by, await}})))
	reply := <-await
	if resp.HasError(reply.Frame, "NOPERM", "ERR unknown command") {
		l.counter.mu.Lock()
		defer l.counter.mu.Unlock()
		l.proof.noteDenied(mono.Now())
		return false
	}
	self.to.Receive(reply)
	return true
}

// write is a command on its way to the key itself, for one increment or several.
type write struct {
	counter *Counter
	lane    *lane // or nil
	form    command.Form
	members []member
	sent    moment
}

func (c *Counter) begin(l *lane, form command.Form, members []member) *write {
	c.book.BeginDirect()
	return &write{counter: c, lane: l, form: form, members: members, sent: c.now()}
}

// Receive takes the reply as proof, and answers the members.
func (w *write) Receive(reply upstream.Reply) {
	c, sum := w.counter, sumOf(w.members)
	value, accepted := resp.Int(reply.Frame)
	safe := accepted && ledger.FarFromLimits(value)
	if w.lane != nil {
		c.mu.Lock()
		w.lane.proof.noteRight(w.form, w.sent, accepted)
		w.lane.proof.noteValue(w.sent, safe)
		c.mu.Unlock()
	}
	onCounter := safe && w.form != command.HIncrBy
	ahead := c.book.EndDirect(sum, onCounter)
	if !onCounter {
		ahead = 0
	} else if c.parts != nil {
		c.parts.Reached(sum, value)
	}
	share(reply, w.members, ahead)
}

// share gives each member its own running value, plus ahead, or the batch's error.
func share(reply upstream.Reply, members []member, ahead int64) {
	last, ok := resp.Int(reply.Frame)
	value := last - sumOf(members) + ahead
	var frame []byte
	for _, m := range members {
		if value += m.by; ok {
			frame = resp.AppendInt(frame[:0], value)
			reply = reply.With(frame)
		}
		m.to.Receive(reply)
	}
}

func sumOf(members []member) (sum int64) {
	for _, m := range members {
		sum += m.by
	}
	return sum
}
