package merge

import (
	"bytes"
	"slices"
	"sync/atomic"

	"github.com/heatsink/heatsink/buffer"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/upstream"
)

// flight is a batch on its way to Redis.
//
// Redis may refuse what stands for several operations although it would take some of them alone. Those are
// then sent again as they came, but only if nothing that their client sent later can have run. The rest get the refusal.
type flight struct {
	merger     *Merger
	lane       *upstream.Pool
	batcher    *buffer.Batcher[*Operation] // nil for an operation that goes alone
	batch      buffer.Batch[*Operation]
	unanswered atomic.Int32 // steps
}

// step is one request of a flight.
type step struct {
	runs   []*run
	atomic bool       // they go in a transaction
	whole  *Operation // set if it is one operation as its client sent it

	flight  *flight
	request upstream.Request
	sent    []moment // for each run
}

func wholeStep(op *Operation) *step {
	s := &step{whole: op, atomic: op.isTransaction()}
	for i := range op.Commands {
		s.runs = append(s.runs, newRun(&op.Commands[i]).asItIs())
	}
	return s
}

func (s *step) cost() (cost int) {
	for _, r := range s.runs {
		cost += r.cost()
	}
	if s.atomic {
		cost += command.TransactionCost
	}
	return cost
}

func (f *flight) requests(steps []*step) []*upstream.Request {
	f.unanswered.Store(int32(len(steps)))
	requests := make([]*upstream.Request, len(steps))
	for i, s := range steps {
		s.flight = f
		for _, r := range s.runs {
			s.sent = append(s.sent, r.key.now())
			r.key.options.Meter.Send(r.cost())
		}
		if s.atomic {
			s.runs[0].key.options.Meter.Send(command.TransactionCost)
		}
		s.build()
		s.request.Origin = f.batch.SenderID
		s.request.To = s
		requests[i] = &s.request
	}
	return requests
}

func (s *step) build() {
	first := s.runs[0].first().op.Request
	request := &s.request
	*request = upstream.Request{Frame: first.Frame, Extra: first.Extra, Slot: first.Slot, Keys: first.Keys, Writes: first.Writes, Script: first.Script}
	switch {
	case s.whole != nil && s.atomic:
		return
	case !s.atomic:
		sends := s.runs[0].sends
		request.Frame = sends[0].frame
		for _, out := range sends[1:] {
			request.Frame = slices.Concat(request.Frame, out.frame)
			request.Extra++
		}
		return
	}
	request.Frame = slices.Clone(multiFrame)
	request.Extra = 1
	for _, r := range s.runs {
		if r.first().op.Request.Keys != request.Keys {
			request.Keys = 0
		}
		for _, out := range r.sends {
			request.Frame = append(request.Frame, out.frame...)
			request.Extra++
			request.Writes = request.Writes || out.spec.Is(command.Changes)
			request.Script = request.Script || out.spec.Is(command.Lua)
		}
	}
	request.Frame = append(request.Frame, execFrame...)
}

// Receive implements upstream.Receiver.
func (s *step) Receive(reply upstream.Reply) {
	results := s.results(reply)
	if results == nil {
		s.fail(reply)
	} else {
		s.answer(reply, results)
	}
	if s.flight.unanswered.Add(-1) == 0 {
		s.flight.land(reply)
	}
}

// results returns the replies to the runs' commands, or nil if they didn't run or that isn't known.
func (s *step) results(reply upstream.Reply) [][]byte {
	switch {
	case reply.Failed:
		return nil
	case s.request.Extra == 0:
		return [][]byte{reply.Frame}
	}
	frames := slices.Collect(resp.All(reply.Frame))
	if len(frames) != s.request.Extra+1 {
		return nil
	}
	if !s.atomic {
		return frames
	}
	last := frames[len(frames)-1]
	s.runs[0].key.noteReply(s.identity(), multi, s.sent[0], last)
	switch {
	case resp.IsError(frames[0]) && s.whole == nil: // the right to MULTI has just been revoked, so they have run one by one
		return frames[1 : len(frames)-1]
	case last[0] != '*' || resp.IsNull(last):
		return nil
	default:
		return slices.Collect(resp.All(resp.Elements(last)))
	}
}

func (s *step) identity() *upstream.Pool { return s.runs[0].first().op.identity }

func (s *step) answer(reply upstream.Reply, results [][]byte) {
	identity := s.identity()
	w := &replies{resp3: identity.Identity().RESP3}
	for i, r := range s.runs {
		own := results[:len(r.sends)]
		results = results[len(r.sends):]
		if r.commands == 1 {
			r.first().reply = own[0]
		} else {
			recipes[r.how].answer(r, own, w)
		}
		for j, out := range r.sends {
			r.key.learn(identity, s.sent[i], r, out, own[j])
		}
		if r.how == command.KeySum {
			r.key.reached(r.sum, own[0])
		}
	}
	for op := range s.operations {
		if op.refusal == nil {
			op.answer(reply)
		}
	}
}

// operations yields each of the step's once.
func (s *step) operations(yield func(*Operation) bool) {
	for _, r := range s.runs {
		for _, c := range r.members {
			if c == &c.op.Commands[0] && !yield(c.op) {
				return
			}
		}
	}
}

// fail is for a reply that has no results.
func (s *step) fail(reply upstream.Reply) {
	refusal := causeOf(reply.Frame)
	if s.whole == nil && resp.HasError(refusal, "CROSSSLOT") {
		s.flight.merger.spanning.allowed.Store(false)
	}
	for i, r := range s.runs {
		if s.atomic {
			r.key.noteReply(s.identity(), multi, s.sent[i], refusal)
		}
		for _, out := range r.sends {
			r.key.noteReply(s.identity(), out.spec, s.sent[i], refusal)
		}
	}
	for op := range s.operations {
		if s.whole != nil || reply.Failed {
			op.fail(reply)
		} else { // Redis has discarded a transaction that heatsink made
			op.refusal = bytes.Clone(refusal)
		}
	}
}

// land follows the reply to the last step.
func (f *flight) land(reply upstream.Reply) {
	if slices.ContainsFunc(f.batch.Members, func(op *Operation) bool { return op.refusal != nil }) {
		for _, op := range f.resend() {
			op.fail(reply.With(op.refusal))
		}
	} else {
		for _, op := range f.batch.Members {
			op.recycle()
		}
	}
	if f.batcher != nil {
		f.batcher.Done()
	}
}

// resend sends refused operations again, and returns those that it is too late for.
func (f *flight) resend() (overtaken []*Operation) {
	lastRun := map[uint64]int{} // for each client
	for i, op := range f.batch.Members {
		if op.refusal == nil {
			lastRun[op.client] = i
		}
	}
	again := f.batch
	again.Members = nil
	for i, op := range f.batch.Members {
		switch {
		case op.refusal == nil:
		case lastRun[op.client] > i:
			overtaken = append(overtaken, op)
		default:
			again.Members = append(again.Members, op)
		}
	}
	placeOf := func(op *Operation) buffer.Place { return op.place }
	return append(overtaken, f.batcher.Resend(again, placeOf, func(op *Operation) {
		op.refusal = nil
		for _, part := range op.apart() {
			f.lane.Send(f.merger.alone(part))
		}
	})...)
}
