package transaction

import (
	"bytes"
	"cmp"
	"iter"
	"slices"

	"github.com/heatsink/heatsink/internal/pipeline"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/upstream"
	"github.com/heatsink/heatsink/internal/report"
)

// Exec takes EXEC, even one with arguments.
func (s *State) Exec(op *pipeline.Op) {
	c := s.conn
	if !op.WellFormed() {
		s.abandon()
	}
	t := s.open
	if t == nil {
		c.Dispatcher.Dispatch(op) // for Redis to refuse
		return
	}
	if t.aborted || t.crossSlot || !s.watch.within(t.slot) {
		s.abandon() // which may find that it was aborted
		if t.aborted {
			c.Answer(report.Local, s.abortion(t))
		} else {
			c.Answer(report.Local, pipeline.ReplyCrossSlot)
		}
		return
	}

	op.Slot = t.slot
	op.Transaction = &pipeline.Transaction{Commands: t.ops(c.Redis), Watched: s.watch.all, Selects: t.selects}
	if err := s.run(t, op); err != nil {
		s.abandon()
		c.Fail(err)
	}
}

// run sends the transaction, or has it relieved, unless it returns an error.
func (s *State) run(t *transaction, op *pipeline.Op) error {
	dispatcher := s.conn.Dispatcher
	if t.answered == 0 && t.relay == nil && !t.dedicated && !t.emulates && len(t.frames) <= upstream.MaxSharedFrame {
		op.Transaction.Load = func(call *pipeline.Call) { s.load(t, call) }
		taken, err := dispatcher.Offer(op)
		if err != nil {
			return err
		}
		if taken {
			s.open = nil
			return nil
		}
	}
	call, err := dispatcher.Prepare(op)
	if err != nil {
		return err
	}
	s.open = nil
	s.send(t, call)
	return nil
}

// abortion returns the reply to the EXEC of a transaction that an error has spoiled. If Redis would
// refuse any EXEC just now, as it does while it is busy, it gives that reason instead.
func (s *State) abortion(t *transaction) []byte {
	s.conn.Barrier()
	reply := s.conn.Session.Pool().Reads().Run(&upstream.Request{Frame: emptyTransaction, Extra: 1, Slot: t.slot})
	for frame := range resp.All(reply.Frame) {
		switch {
		case resp.HasError(frame, "EXECABORT"):
			return frame
		case resp.HasError(frame, "BUSY"):
			return abortedBecause(frame)
		}
	}
	return pipeline.ReplyAborted
}

func abortedBecause(refusal []byte) []byte {
	return resp.Error("EXECABORT Transaction discarded because of: " + string(resp.Text(refusal)))
}

func (s *State) load(t *transaction, call *pipeline.Call) {
	call.SetFrames(append(t.frames, execFrame...), len(t.commands)+2)
	asked := s.askGrant()
	call.Edit(func(replies []byte) []byte {
		if t.relayed == nil {
			asked.settle(replies)
		}
		return t.outcome(replies)
	})
}

func (s *State) send(t *transaction, call *pipeline.Call) {
	c := s.conn
	if t.setsFlag {
		c.Barrier()
		c.Set(pipeline.Flagged, true)
	}
	s.load(t, call)
	// If the transaction fails, the client's state is as unknown as if that command alone had.
	c.Latest = cmp.Or(t.identifies, c.Latest)
	if t.relay != nil && t.relay.shard != s.relayShard(t) {
		s.discardRelay(t)
	}
	if t.dedicated && c.Session.Pinned() {
		c.Session.Taint()
	}
	switch {
	case t.relay != nil:
		c.Run(call, func() upstream.Reply { return s.execRelayed(t, &call.Request) })
	case s.watch != nil:
		c.Run(call, func() upstream.Reply { return s.execWatched(&call.Request) })
	case t.emulates && (c.Session.Pinned() || !t.dedicated): // each Finish must run on the connection's goroutine
		c.Run(call, func() upstream.Reply { return c.Session.Via().Run(&call.Request) })
	default:
		c.Send(call, t.dedicated)
	}
}

// ops yields the commands as they will be sent.
func (t *transaction) ops(redis *upstream.Redis) iter.Seq[*pipeline.Op] {
	return func(yield func(*pipeline.Op) bool) {
		var parser resp.Parser
		var op pipeline.Op
		for _, q := range t.commands {
			cmd, _, _ := parser.Next(t.frames[q.start:]) // it has been parsed before
			op.Set(redis, q.spec, cmd)
			op.InMulti = true
			if !yield(&op) {
				return
			}
		}
	}
}

// outcome turns the replies to a transaction, less those that were relayed earlier, into those that the
// client has yet to get.
func (t *transaction) outcome(frames []byte) []byte {
	replies := slices.Collect(resp.All(t.relayed))
	replies = slices.AppendSeq(replies, resp.All(frames))
	if len(replies) == 1 { // it failed before Redis answered any of it
		unanswered := len(t.commands) - t.answered
		if resp.HasError(frames, "BUSY") { // which Redis would have said to each command
			return append(bytes.Repeat(frames, unanswered), abortedBecause(frames)...)
		}
		return append(bytes.Repeat(pipeline.ReplyQueued, unanswered), frames...)
	}
	queueing := replies[1 : len(replies)-1]
	result := replies[len(replies)-1]
	if t.emulates {
		result = t.finish(queueing, result)
	}
	untold := queueing[t.answered:]
	for i, reply := range queueing[:t.answered] {
		if t.commands[i].spoils(reply) { // although the client was told QUEUED when it was validated
			return slices.Concat(append(untold, abortedBecause(reply))...)
		}
	}
	untold = append(untold, result)
	if t.emulates {
		return slices.Concat(untold...)
	}
	length := 0
	for _, reply := range untold {
		length += len(reply)
	}
	return frames[len(frames)-length:] // with no copy, since the result may be huge
}

// finish passes each emulated command's result through its Finish.
func (t *transaction) finish(queueing [][]byte, result []byte) []byte {
	results := resp.Elements(result)
	if len(results) == 0 {
		return result
	}
	finished := slices.Clone(resp.Header(result))
	for i, q := range t.commands {
		if resp.IsError(queueing[i]) { // so it has no result
			continue
		}
		var one []byte
		one, results = resp.Cut(results)
		finished = append(finished, pipeline.LocalCommand{Finish: q.finish}.Reply(one)...)
	}
	return finished
}
