package counter

import (
	"strconv"

	"github.com/heatsink/heatsink/buffer"
	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/upstream"
)

// maxField bounds the name of a hash field that is merged.
const maxField = 1024

type groupID struct {
	pool   *upstream.Pool
	inHash bool
	field  string
}

// group holds the increments that may be added together: those of one identity,
// on the key or on one of its fields.
type group struct {
	merger   *Merger
	id       groupID
	evidence evidence // guarded by the merger's lock
	// Signs are kept apart because a mixed sum can hide an overflow.
	up, down [destinations]*buffer.Batcher[member]
}

type destination uint8

const (
	toKey destination = iota
	toParts
	destinations
)

// member is one client's increment in a batch.
type member struct {
	form  command.Form // as the client sent it
	by    int64
	to    upstream.Receiver
	place buffer.Place
}

func newGroup(m *Merger, id groupID) *group {
	g := &group{merger: m, id: id}
	g.evidence = evidence{maxAge: m.options.MaxAge, batchForm: g.batchForm(), overwrites: m.state.Clocks.Overwrites}
	for where := range destinations {
		g.up[where] = g.newBatcher(where)
		g.down[where] = g.newBatcher(where)
	}
	return g
}

func (g *group) newBatcher(where destination) (batcher *buffer.Batcher[member]) {
	batcher = buffer.NewBatcher(func(batch buffer.Batch[member]) {
		if where == toParts {
			g.sendToParts(batcher, batch)
		} else {
			g.sendToKey(batcher, batch)
		}
	})
	return batcher
}

// join adds an increment to a batch, and reports whether it was the first.
func (g *group) join(where destination, session *upstream.Session, self member) (first bool) {
	batcher := g.up[where]
	if self.by < 0 {
		batcher = g.down[where]
	}
	sender := session.Sender()
	self.place = batcher.Place(sender)
	return batcher.Join(sender, self)
}

// events returns the class of keyspace event that the group's increments emit.
func (g *group) events() upstream.Events {
	if g.id.inHash {
		return upstream.HashEvents
	}
	return upstream.StringEvents
}

func (g *group) batchForm() command.Form {
	if g.id.inHash {
		return command.HIncrBy
	}
	return command.IncrBy
}

// request returns the command that adds by in the given form.
func (g *group) request(form command.Form, by int64, to upstream.Receiver) *upstream.Request {
	state := g.merger.state
	var args []string
	switch form {
	case command.Incr:
		args = []string{"INCR", state.Key}
	case command.Decr:
		args = []string{"DECR", state.Key}
	case command.DecrBy:
		args = []string{"DECRBY", state.Key, strconv.FormatInt(-by, 10)}
	case command.HIncrBy:
		args = []string{"HINCRBY", state.Key, g.id.field, strconv.FormatInt(by, 10)}
	default:
		args = []string{"INCRBY", state.Key, strconv.FormatInt(by, 10)}
	}
	return &upstream.Request{Frame: resp.Frame(args...), Slot: state.Slot, Keys: upstream.Fingerprint(0, []byte(state.Key)), Writes: true, To: to}
}

func (g *group) sendToKey(batcher *buffer.Batcher[member], batch buffer.Batch[member]) {
	write := g.merger.begin(g, g.batchForm(), batch.Members)
	request := g.request(g.batchForm(), sumOf(batch.Members).Combined(), upstream.ReceiverFunc(func(reply upstream.Reply) {
		if refusesOnlyTheBatch(reply) {
			write.members = batcher.Resend(batch, func(m member) buffer.Place { return m.place }, g.resend)
		}
		write.Receive(reply)
		batcher.Done()
	}))
	request.Origin = batch.SenderID
	g.id.pool.Send(request)
}

// sendToParts falls back on the key itself if no part takes the batch.
func (g *group) sendToParts(batcher *buffer.Batcher[member], batch buffer.Batch[member]) {
	sent := g.merger.options.Parts.Add(sumOf(batch.Members).Combined(), upstream.ReceiverFunc(func(reply upstream.Reply) {
		if resp.IsNull(reply.Frame) {
			g.sendToKey(batcher, batch)
			return
		}
		g.merger.state.store.saltedTogether.Add(uint64(len(batch.Members) - 1))
		answer(batch.Members, reply, 0)
		batcher.Done()
	}))
	if !sent {
		g.sendToKey(batcher, batch)
	}
}

// refusesOnlyTheBatch reports whether Redis might have taken some of the members as they
// came. Another writer may have put the value so near a limit that only their sum
// overflows, or an ACL may have lost INCRBY and kept INCR.
func refusesOnlyTheBatch(reply upstream.Reply) bool {
	return !reply.Failed && resp.HasError(reply.Frame, "ERR increment or decrement would overflow", "NOPERM")
}

func (g *group) resend(m member) {
	request := g.alone(m)
	request.Origin = m.place.SenderID()
	g.id.pool.Send(request)
}

// alone returns a member's command as its client sent it.
func (g *group) alone(m member) *upstream.Request {
	return g.request(m.form, m.by, g.merger.begin(g, m.form, []member{m}))
}

// tryBatchForm sends one increment as a batch would go, and reports whether that
// answered it. It waits, because if Redis refuses the form the original has to
// be sent before the client's next command.
func (g *group) tryBatchForm(session *upstream.Session, self member) (answered bool) {
	await := upstream.NewAwait()
	session.Send(g.alone(member{form: g.batchForm(), by: self.by, to: await}))
	reply := <-await
	if resp.HasError(reply.Frame, "NOPERM", "ERR unknown command") {
		g.merger.mu.Lock()
		defer g.merger.mu.Unlock()
		g.evidence.noteDenied(mono.Now())
		return false
	}
	self.to.Receive(reply)
	return true
}

// write is a command on its way to the key itself, for one increment or several.
type write struct {
	merger  *Merger
	group   *group // or nil
	form    command.Form
	members []member
	sent    moment
}

func (m *Merger) begin(g *group, form command.Form, members []member) *write {
	m.state.BeginDirect()
	return &write{merger: m, group: g, form: form, members: members, sent: m.now()}
}

// Receive takes the reply as evidence, and answers the members.
func (w *write) Receive(reply upstream.Reply) {
	m := w.merger
	sum := sumOf(w.members).Combined()
	value, accepted := resp.Int(reply.Frame)
	safe := accepted && buffer.FarFromLimits(value)
	if w.group != nil {
		m.mu.Lock()
		w.group.evidence.noteReply(w.form, w.sent, accepted)
		w.group.evidence.noteValue(w.sent, safe)
		m.mu.Unlock()
	}

	var unfolded int64
	switch {
	case upstream.IsRefusal(reply.Frame): // it never ran, so what is known of the counter stands
		m.state.EndDirect(0, true)
	case !safe || w.form == command.HIncrBy:
		m.state.EndDirect(sum, false)
	default:
		unfolded = m.state.EndDirect(sum, true)
		if m.options.Parts != nil {
			m.options.Parts.Reached(sum, value)
		}
	}
	answer(w.members, reply, unfolded)
}

// answer gives each member the batch's error, or its own running value plus what the key
// is known to lack.
func answer(members []member, reply upstream.Reply, unfolded int64) {
	last, accepted := resp.Int(reply.Frame)
	sum := sumOf(members)
	var frame []byte
	for _, m := range members {
		if accepted {
			frame = resp.AppendInt(frame[:0], sum.Reply(m.by, last+unfolded))
			reply = reply.With(frame)
		}
		m.to.Receive(reply)
	}
}

func sumOf(members []member) *buffer.Sum {
	sum := new(buffer.Sum)
	for _, m := range members {
		sum.Add(m.by)
	}
	return sum
}
