package split

import (
	"errors"
	"slices"

	"github.com/heatsink/heatsink/internal/base/guard"
	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/upstream"
)

const (
	// Limits on one round. Each part gets its commands as one transaction, which blocks its shard
	// meanwhile.
	maxRound      = 512
	maxRoundBytes = 1 << 20
	maxGathers    = 8
	// maxGrants bounds the identities and commands that one key remembers.
	maxGrants = 1024
)

// serve works through the queue in rounds, one at a time, so that what a part refuses is
// tried again before anything later. The rounds grow with the load.
//
// A panic in a step fails that step's commands. A panic in choosing a step fails the whole
// queue, since choosing again would meet the same command. Later commands are served as usual.
func (k *key) serve() {
	var answers upstream.Answers
	for {
		var (
			v   *view
			ops []*op
			run step
		)
		panicked := k.keys.contain(func() { v, ops, run = k.next() })
		if panicked {
			k.failUnanswered(k.stopServing())
			return
		}
		if ops == nil {
			return
		}
		panicked = k.keys.contain(func() { k.runStep(run, v, ops, &answers) })
		if panicked {
			k.keys.contain(answers.Flush)
			answers = upstream.Answers{}
			k.failUnanswered(ops)
		}
	}
}

// runStep answers each of ops, or puts it back at the front of the queue.
func (k *key) runStep(run step, v *view, ops []*op, answers *upstream.Answers) {
	unanswered, err := run(k, v, ops, answers)
	now := mono.Now()
	var again []*op
	for _, o := range unanswered {
		switch {
		case err != nil:
			o.give(answers, replyFor(err))
		case now >= o.deadline:
			o.give(answers, replyFor(k.overdue()))
		default:
			again = append(again, o)
		}
	}
	answers.Flush()
	if len(again) > 0 {
		k.keys.mu.Lock()
		defer k.keys.mu.Unlock()
		k.queue = append(again, k.queue...)
	}
}

// stopServing empties the queue, and returns what was in it.
func (k *key) stopServing() []*op {
	k.keys.mu.Lock()
	defer k.keys.mu.Unlock()
	queued := k.queue
	k.queue = nil
	k.serving = false
	k.proceed()
	return queued
}

// failUnanswered gives an error to the commands that a panic left without a reply.
func (k *key) failUnanswered(ops []*op) {
	for _, o := range ops {
		if !o.answered {
			k.keys.contain(func() { o.answer(upstream.Reply{Frame: replyFor(guard.ErrPanic)}) })
		}
	}
}

// step answers some of ops, and returns the rest to be tried again. If it returns an error, those fail
// instead.
type step func(k *key, v *view, ops []*op, answers *upstream.Answers) (again []*op, err error)

// next takes the commands for the next step, or else stops serving.
func (k *key) next() (v *view, ops []*op, next step) {
	k.keys.mu.Lock()
	defer k.keys.mu.Unlock()
	n := 1
	grant := k.keys.redis.NewGrant()
	now := grant.At()
	for k.view == nil && len(k.queue) > 0 && !k.queue[0].bounced && k.queue[0].way() < command.Describe {
		o := k.queue[0]
		o.sent = grant
		k.pass(o)
		k.queue = k.queue[1:] // only now, so that a panic in pass leaves it to be failed
		o.pool.Send(o.request)
	}
	switch {
	case len(k.queue) == 0 || k.passed > 0:
		k.serving = false
		if len(k.queue) == 0 {
			k.queue = nil
		}
		k.proceed()
		return nil, nil, nil
	case now >= k.queue[0].deadline:
		next = func(_ *key, _ *view, ops []*op, _ *upstream.Answers) ([]*op, error) { return ops, nil }
	case k.queue[0].way() == command.Describe:
		next = (*key).describe
	case k.queue[0].way() == command.Delete:
		next = (*key).delete
	case k.view == nil:
		next = (*key).identify
		for n < len(k.queue) && k.queue[n].bounced {
			n++
		}
	case !k.authorized(k.queue[0], now):
		next = (*key).authorize
	case k.queue[0].spec.Collection.Type != k.view.Type:
		next = (*key).mismatch
	default:
		n = k.arrangeRound(now) // 0 if rights have just changed, which makes an empty round
		next = (*key).round
		for _, o := range k.queue[:n] {
			k.count(o)
		}
	}
	ops = slices.Clone(k.queue[:n])
	clear(k.queue[:n])
	k.queue = k.queue[n:]
	return k.view, ops, next
}

// authorized reports whether heatsink may run a command for its client. A grant lasts half of
// cache.max_age, and a cached reply the other half.
func (k *key) authorized(o *op, now mono.Time) bool {
	if o.way() == command.ByMember && o.members == nil {
		o.members = newMemberCommand(o.spec, o.args)
	}
	if o.bounced {
		return true
	}
	granted := k.grants != nil && k.grants.Holds(o.grantID, now, k.keys.rules.Load().Cache.MaxAge/2)
	return granted && (o.members == nil || !o.members.mayBeRejected())
}

// arrangeRound moves the commands that can run together to the front of the queue, and returns how many. A
// round runs commands on members before gathers, which read the whole collection. So a command on members
// that follows a gather from the same client must wait for the next round.
func (k *key) arrangeRound(now mono.Time) (n int) {
	var gathering, waiting uint64 // clients
	var chosen, later []*op
	gathers := 0
	bytes := 0
	for _, o := range k.queue {
		if o.spec.Collection.Type != k.view.Type || !k.authorized(o, now) || len(chosen)+len(later) == maxRound || bytes > maxRoundBytes {
			break
		}
		clients := o.request.Clients()
		gather := o.way() != command.ByMember
		if clients&waiting != 0 || gather && gathers == maxGathers || !gather && clients&gathering != 0 {
			later = append(later, o)
			waiting |= clients
			continue
		}
		if gather {
			gathers++
			gathering |= clients
		}
		if o.way() == command.Join { // its reply is the whole collection
			gathers = maxGathers
		}
		chosen = append(chosen, o)
		bytes += len(o.request.Frame)
	}
	// The queue changes only here, so that a panic above loses no command.
	n = copy(k.queue, chosen)
	copy(k.queue[n:], later)
	return n
}

func (k *key) round(v *view, ops []*op, answers *upstream.Answers) (again []*op, err error) {
	var members []*memberCommand
	for _, o := range ops {
		if o.members != nil {
			members = append(members, o.members)
		}
	}
	refused := v.apply(members)
	replies := make([][]byte, len(ops))
	failures := make([]error, len(ops))
	if refused == nil && len(members) < len(ops) {
		var gathers []int
		for i, o := range ops {
			if o.members == nil {
				gathers = append(gathers, i)
			}
		}
		_ = v.each(len(gathers), func(n int) error {
			i := gathers[n]
			failures[i] = guard.ErrPanic // stays if the next line panics
			replies[i], failures[i] = gather{v, ops[i].spec.Collection, ops[i].args, ops[i].resp3()}.reply()
			return nil
		})
	}
	for i, o := range ops {
		switch _, isWrongState := errors.AsType[wrongState](failures[i]); {
		case isWrongState:
			refused = failures[i]
			replies[i] = nil
		case failures[i] != nil:
			replies[i] = replyFor(failures[i])
		case o.members != nil && o.members.done():
			replies[i] = o.members.reply(o.resp3())
		}
		if replies[i] == nil {
			again = append(again, o)
		} else {
			o.give(answers, replies[i])
		}
	}
	k.keys.commands.Add(uint64(len(ops) - len(again)))
	k.keys.Meters.Of(k.db, k.name).Send(len(again) - len(ops)) // they were on their way to the key itself
	answers.Flush()
	return again, k.recoverFrom(v, refused)
}

// recoverFrom handles a wrongState by bringing the view up to date, so that the command can be tried
// again. It returns any other error as it is.
func (k *key) recoverFrom(v *view, err error) error {
	found, refused := errors.AsType[wrongState](err)
	if !refused {
		return err
	}
	seen, err := v.after(k.keys.ctx, found)
	if err == nil {
		k.updateView(v.store, seen)
	}
	return err
}

// updateView makes a snapshot the key's view. Only the goroutine that serves may call it.
func (k *key) updateView(s *store, seen snapshot) *view {
	k.keys.mu.Lock()
	defer k.keys.mu.Unlock()
	if k.view == nil || k.view.marker != seen.marker {
		k.view = s.view(seen)
	}
	k.publish(seen)
	if seen.split() {
		k.startKeeper()
	}
	return k.view
}

func (k *key) refresh() (*view, snapshot, error) {
	s := k.keys.store(k.keyID)
	seen, err := s.look()
	if err != nil {
		return nil, seen, err
	}
	return k.updateView(s, seen), seen, nil
}

// identify finds out why some commands have bounced.
func (k *key) identify(_ *view, ops []*op, answers *upstream.Answers) (again []*op, err error) {
	_, seen, err := k.refresh()
	if err != nil || seen.split() {
		return ops, err
	}
	for _, o := range ops {
		o.bounced = false
		if seen.kind == "none" || seen.kind == o.spec.Collection.Type { // it has just been released
			again = append(again, o)
		} else {
			o.give(answers, replyWrongType)
		}
	}
	return again, nil
}

// authorize sends a command to the key itself, as its client, to renew its grant. WRONGTYPE shows both
// that the client may run it and that the marker is still there.
func (k *key) authorize(_ *view, ops []*op, _ *upstream.Answers) (again []*op, err error) {
	o := ops[0]
	o.sent = k.keys.redis.NewGrant()
	o.readyForKey()
	reply := o.pool.Run(o.request)
	bounced := k.lockAndNote(o, reply.Frame)
	if bounced || !resp.IsError(reply.Frame) {
		_, _, err = k.refresh()
	}
	if bounced {
		return ops, err
	}
	o.finish(reply)
	return nil, nil
}

func (k *key) lockAndNote(o *op, reply []byte) (bounced bool) {
	k.keys.mu.Lock()
	defer k.keys.mu.Unlock()
	return k.note(o, reply)
}

// mismatch handles a command for another type, such as HSET on a split set. That is WRONGTYPE, unless the
// collection is empty. Redis would have deleted an empty one, so the key is released and the command tried
// again.
func (k *key) mismatch(v *view, ops []*op, answers *upstream.Answers) (again []*op, err error) {
	_, size, err := v.sizes()
	if err != nil {
		return ops, k.recoverFrom(v, err)
	}
	if size > 0 {
		ops[0].give(answers, replyWrongType)
		return nil, nil
	}
	err = k.keys.release(k.keyID)
	if err == nil {
		_, _, err = k.refresh()
	}
	return ops, err
}
