package buffer

import (
	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/upstream"
	"github.com/heatsink/heatsink/internal/relief/ledger"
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
	form  command.Form // as the client sent it
	by    int64
	to    upstream.Receiver
	place upstream.Place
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

// join adds an increment to a batch, and reports whether it was the first.
func (l *lane) join(where destination, session *upstream.Session, self member) (first bool) {
	line := l.line(where, self.by)
	self.place = line.Place(session)
	return line.Join(session, self)
}

// events returns the class of keyspace event that the lane's increments emit.
func (l *lane) events() upstream.Events {
	if l.id.inHash {
		return upstream.HashEvents
	}
	return upstream.StringEvents
}

func (l *lane) batchForm() command.Form {
	if l.id.inHash {
		return command.HIncrBy
	}
	return command.IncrBy
}

// request returns the command that adds by in the given form.
func (l *lane) request(form command.Form, by int64, to upstream.Receiver) *upstream.Request {
	book := l.counter.book
	var args []string
	switch form {
	case command.Incr:
		args = []string{"INCR", book.Key}
	case command.Decr:
		args = []string{"DECR", book.Key}
	case command.DecrBy:
		args = []string{"DECRBY", book.Key, formatInt(-by)}
	case command.HIncrBy:
		args = []string{"HINCRBY", book.Key, l.id.field, formatInt(by)}
	default:
		args = []string{"INCRBY", book.Key, formatInt(by)}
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
		batch.Send(l.id.pool, l.request(l.batchForm(), sum, upstream.ReceiverFunc(func(reply upstream.Reply) {
			if refusesOnlyTheBatch(reply) {
				write.members = line.Resend(batch, l.id.pool, func(m member) upstream.Place { return m.place }, l.alone)
			}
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

// refusesOnlyTheBatch reports whether Redis might have taken some of the members as they
// came. Another writer may have put the value so near a limit that only their sum
// overflows, or an ACL may have lost INCRBY and kept INCR.
func refusesOnlyTheBatch(reply upstream.Reply) bool {
	return !reply.Failed && resp.HasError(reply.Frame, "ERR increment or decrement would overflow", "NOPERM")
}

// alone returns a member's command as its client sent it.
func (l *lane) alone(m member) *upstream.Request {
	return l.request(m.form, m.by, l.counter.begin(l, m.form, []member{m}))
}

// tryBatchForm sends one increment as a batch would go, and reports whether that
// answered it. It waits, because if Redis refuses the form the original has to
// be sent before the client's next command.
func (l *lane) tryBatchForm(session *upstream.Session, self member) (answered bool) {
	await := upstream.NewAwait()
	session.Send(l.alone(member{form: l.batchForm(), by: self.by, to: await}))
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
	if upstream.IsRefusal(reply.Frame) { // which says nothing of the counter
		c.book.EndDirect(0, true)
		share(reply, w.members, 0)
		return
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
