package merge

import (
	"bytes"
	"slices"

	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/upstream"
)

// run is commands on one key that take effect together, in the order of its members.
type run struct {
	key      *Key
	how      command.Merge // that of its first member
	members  []*Command
	commands int // its members and their repeats
	sends    []outgoing
	sum      int64 // of the amounts of the members that are like the first
	bytes    int
	// Most runs have one member, and these spare them two allocations.
	oneMember [1]*Command
	oneSend   [1]outgoing

	position int
	sealed   bool       // nothing may join it or pass it
	wrapped  bool       // its sends need a transaction
	unheard  bool       // nobody listens for its members' keyspace events
	whole    *Operation // set, and nothing else is, if it stands for a transaction in a loose plan
}

// outgoing is a command that is sent for a run.
type outgoing struct {
	spec  *command.Spec
	frame []byte
}

func newRun(c *Command) *run {
	r := &run{key: c.Key, how: c.How}
	r.members = r.oneMember[:0]
	r.add(c)
	return r
}

func (r *run) add(c *Command) {
	r.members = append(r.members, c)
	r.commands += 1 + c.repeats
	r.bytes += len(c.Frame)
	if c.How == r.how {
		r.sum += c.By
	}
}

func (r *run) first() *Command { return r.members[0] }

func (c *Command) outgoing() outgoing { return outgoing{c.Spec, c.Frame} }

// with returns the command with other arguments.
func (c *Command) with(args [][]byte) outgoing {
	return outgoing{c.Spec, resp.AppendCommand(nil, args...)}
}

// asItIs has a run of one member send that, or the sum of it and its repeats.
func (r *run) asItIs() *run {
	if r.commands > 1 {
		r.sends = recipes[r.how].send(r)
	} else {
		r.sends = append(r.oneSend[:0], r.first().outgoing())
	}
	return r
}

// render fills in what the run sends, unless its members had better go as they are.
func (r *run) render(p *planner) (rendered bool) {
	if len(r.members) == 1 {
		r.asItIs()
		return true
	}
	r.sends = recipes[r.how].send(r)
	r.wrapped = r.needsTransaction(p.now)
	wraps := r.wrapped && !p.tight
	if r.cost() >= r.offered() || wraps && r.cost()+command.TransactionCost >= r.offered() {
		return false
	}
	rendered = !wraps || p.offers(r.key, multi)
	for _, out := range r.sends {
		own := slices.ContainsFunc(r.members, func(c *Command) bool { return c.Spec == out.spec })
		if !own {
			rendered = p.offers(r.key, out.spec) && rendered
		}
	}
	return rendered
}

// offered is what the members would have cost Redis.
func (r *run) offered() int { return r.commands * r.first().Spec.Cost() }

func (r *run) cost() (cost int) {
	for _, out := range r.sends {
		cost += out.spec.Cost()
	}
	return cost
}

// isUniform reports whether all members are the same command.
func (r *run) isUniform() bool {
	return !slices.ContainsFunc(r.members, func(c *Command) bool { return !bytes.Equal(c.Frame, r.first().Frame) })
}

// absorbed returns the first member that isn't like the first, or nil.
func (r *run) absorbed() *Command {
	i := slices.IndexFunc(r.members, func(c *Command) bool { return c.How != r.how })
	if i < 0 {
		return nil
	}
	return r.members[i]
}

// replies is the memory of those that a step makes for its members.
type replies struct {
	bytes []byte
	resp3 bool
}

// made returns what has been appended to bytes to give longer.
func (w *replies) made(longer []byte) []byte {
	start := len(w.bytes)
	w.bytes = longer
	return slices.Clip(longer[start:])
}

func (w *replies) integer(n int64) []byte { return w.made(resp.AppendInt(w.bytes, n)) }

// counts returns the replies to an increment and its repeats, which bring a number to last.
func (w *replies) counts(c *Command, last int64) []byte {
	longer, each := w.bytes, c.each()
	for later := c.repeats; later >= 0; later-- {
		longer = resp.AppendInt(longer, last-int64(later)*each)
	}
	return w.made(longer)
}

// aspect is a set of things about a key that a command can depend on, or change.
type aspect uint8

const (
	value aspect = 1 << iota
	expiry
	birth // whether it has come into being
	death // whether it has ceased to be

	existence = birth | death
)

// recipe is how commands of one kind become one.
type recipe struct {
	// reads and writes are what a member that joins a run depends on and changes. starts is what only the first can change.
	reads, writes, starts aspect
	// idempotent is set if a member that is the same as the one before it changes nothing.
	idempotent bool
	// events are those that a member may emit.
	events upstream.Events

	// takes reports whether a command of the same kind may join.
	takes func(r *run, c *Command) bool
	// absorbs is the same for one of another kind, in a tight plan. It may be nil.
	absorbs func(r *run, c *Command) bool
	// send returns what stands for two members or more.
	send func(r *run) []outgoing
	// answer sets each member's reply, given those to what was sent.
	answer func(r *run, results [][]byte, w *replies)
}

const (
	generic  = upstream.GenericEvents
	onString = upstream.StringEvents
)

var recipes = [command.Merges]recipe{
	command.KeySum:     {value, value, birth, false, onString, sameSign, absorbsGet, sendSum, answerSum},
	command.FieldSum:   {value, value, birth, false, upstream.HashEvents, sameField, nil, sendFieldSum, answerSum},
	command.ScoreSum:   {value, value, birth, false, upstream.SortedSetEvents, sameField, nil, sendScoreSum, answerScores},
	command.BoundedSum: {value | expiry, value | expiry, birth, false, onString | generic, identical, nil, sendPieces, answerPieces},
	command.Counting:   {value | expiry | existence, value | expiry, birth, false, onString | generic, sameCall, nil, sendCall, answerCalls},

	command.Expiry:      {existence, expiry, 0, true, generic, sameName, nil, sendLast, answerAlike},
	command.FirstExpiry: {existence, 0, expiry, false, generic, sameName, nil, sendFirst, answerFirstOnly},
	command.GetEx:       {value | existence, expiry, 0, true, generic, sameName, nil, sendLast, answerAlike},
	command.Store:       {0, value | expiry, birth, true, onString | generic, sameName, nil, sendLast, answerAlike},
	command.FirstStore:  {death, 0, value | expiry | birth, false, onString | generic, sameName, nil, sendFirst, answerFirstOnly},

	command.Push:   {value, value, birth, false, upstream.ListEvents, sameName, absorbsTrim, sendPush, answerPush},
	command.Trim:   {value, value, 0, true, upstream.ListEvents, identical, nil, sendFirst, answerAlike},
	command.Add:    {value, value, birth, true, upstream.SetEvents, sameName, nil, sendMembers, answerMembers},
	command.Remove: {value, value | expiry | death, 0, true, upstream.SetEvents | generic, sameName, nil, sendMembers, answerMembers},
	command.Repeat: {value, 0, value | birth, false, onString | upstream.HashEvents | upstream.SortedSetEvents, identical, nil, sendFirst, answerFirstOnly},

	command.ReadValue:  {value | existence, 0, 0, false, 0, identical, nil, sendFirst, answerAlike},
	command.ReadTTL:    {expiry | existence, 0, 0, false, 0, identical, nil, sendFirst, answerAlike},
	command.ReadExists: {existence, 0, 0, false, 0, identical, nil, sendFirst, answerAlike},
}

func identical(r *run, c *Command) bool { return bytes.Equal(c.Frame, r.first().Frame) }

func sameName(r *run, c *Command) bool { return c.Spec == r.first().Spec }

func sendFirst(r *run) []outgoing { return []outgoing{r.first().outgoing()} }

func sendLast(r *run) []outgoing { return []outgoing{r.members[len(r.members)-1].outgoing()} }

func answerAlike(r *run, results [][]byte, _ *replies) {
	for _, c := range r.members {
		c.reply = results[0]
	}
}

var replyZero = []byte(":0\r\n")

// answerFirstOnly is for commands that do nothing once one like them has run.
func answerFirstOnly(r *run, results [][]byte, w *replies) {
	answerAlike(r, results, w)
	if resp.IsError(results[0]) {
		return
	}
	for _, c := range r.members[1:] {
		c.reply = NoChange(c.Spec, w.resp3)
	}
}

// NoChange returns the reply of a write, such as SET NX, that has found nothing to do.
func NoChange(spec *command.Spec, resp3 bool) []byte {
	switch {
	case spec.Name != "set":
		return replyZero
	case resp3:
		return []byte("_\r\n")
	}
	return []byte("$-1\r\n")
}
