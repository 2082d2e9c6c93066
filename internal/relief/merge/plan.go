package merge

// A plan sorts a batch's commands into runs, each of which Redis gets as one command or two. A command
// joins an earlier run of its like, and so moves ahead of the runs in between. There are two ways to
// make that safe, and a batch takes the cheaper.
//
//   - Loose: it passes only other clients' commands. They are all waiting, so any order of them is one that
//     could have happened. Each run is a step of its own, and a transaction goes whole.
//   - Tight: it passes only commands that neither affect it nor are affected by it, so every reply is what it
//     would have been in the order of arrival. All runs go as one step, in a transaction, so that nobody
//     sees a state between them that never was. This is what merges one connection's pipeline, and transactions.

import (
	"bytes"
	"slices"

	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/upstream"
)

const (
	// lookBack bounds the runs of its key that a command tries to join.
	lookBack = 32
	// maxMergedBytes bounds a run, and a tight step, to what a shared connection carries.
	maxMergedBytes = upstream.MaxSharedFrame / 2
)

// planner makes one plan.
type planner struct {
	identity *upstream.Pool
	now      mono.Time
	tight    bool
	hindered bool // it could have saved more, with an answer from Redis that may yet come
	runs     []*run
	byKey    map[*Key][]*run // in order
}

func newPlanner(identity *upstream.Pool, now mono.Time, tight bool) *planner {
	return &planner{identity: identity, now: now, tight: tight, byKey: map[*Key][]*run{}}
}

func plan(ops []*Operation) (steps []*step) {
	for len(ops) > 0 {
		n := fitUnderTrims(ops)
		steps = append(steps, planTogether(ops[:n])...)
		ops = ops[n:]
	}
	return steps
}

func planTogether(ops []*Operation) []*step {
	now := mono.Now()
	if len(ops) == 1 && ops[0].repeats() == 0 {
		return []*step{wholeStep(ops[0])}
	}
	steps, hindered := cheaperPlan(ops, now)
	for _, s := range steps {
		for _, r := range s.runs {
			r.key.noteRun(r, len(ops) >= crowd && !hindered, now)
		}
	}
	return steps
}

func cheaperPlan(ops []*Operation, now mono.Time) (steps []*step, hindered bool) {
	loose, tight := newPlanner(ops[0].identity, now, false), newPlanner(ops[0].identity, now, true)
	if !mayTighten(ops) {
		steps = loose.loosely(ops)
		return steps, loose.hindered
	}
	whole := tight.tightly(ops)
	if !whole.atomic {
		return []*step{whole}, tight.hindered
	}
	// With a run for each of many keys, a loose plan could save no more than the transaction.
	nearlyBest := len(whole.runs) == len(tight.byKey) && len(whole.runs) >= crowd && whole.cost() < len(ops)
	if nearlyBest && tight.mayWrap(ops) {
		return []*step{whole}, tight.hindered
	}
	steps = loose.loosely(ops)
	if whole.cost() < costOfAll(steps) && tight.mayWrap(ops) {
		steps = []*step{whole}
	}
	return steps, loose.hindered || tight.hindered
}

func costOfAll(steps []*step) (cost int) {
	for _, s := range steps {
		cost += s.cost()
	}
	return cost
}

func (p *planner) loosely(ops []*Operation) (steps []*step) {
	floors := map[uint64]int{} // for each client, the position of the last run that has its command
	floor := 0
	for i, op := range ops {
		if i > 0 && op.client != ops[i-1].client {
			floors[ops[i-1].client] = floor
			floor = floors[op.client]
		}
		if op.isTransaction() {
			floor = len(p.runs)
			p.runs = append(p.runs, &run{whole: op})
		} else {
			floor = p.place(&op.Commands[0], floor).position
		}
	}
	for _, r := range p.render() {
		switch {
		case r.whole != nil:
			steps = append(steps, wholeStep(r.whole))
		case len(r.members) == 1:
			steps = append(steps, &step{runs: []*run{r}, whole: r.members[0].op})
		default:
			steps = append(steps, &step{runs: []*run{r}, atomic: r.wrapped})
		}
	}
	return steps
}

func (p *planner) tightly(ops []*Operation) *step {
	for _, op := range ops {
		for i := range op.Commands {
			p.place(&op.Commands[i], 0)
		}
	}
	runs := p.render()
	oneCommand := len(runs) == 1 && len(runs[0].sends) == 1 && !slices.ContainsFunc(ops, (*Operation).isTransaction)
	return &step{runs: runs, atomic: !oneCommand}
}

// mayTighten reports whether a batch fits in one transaction, and its commands touch only their own keys' runs.
func mayTighten(ops []*Operation) bool {
	size := 0
	oneKey, readsOthers := true, false
	for _, op := range ops {
		size += len(op.Request.Frame)
		for i := range op.Commands {
			c := &op.Commands[i]
			oneKey = oneKey && c.Key == ops[0].Commands[0].Key
			readsOthers = readsOthers || c.How == command.Counting && op.Request.Keys != c.Key.fingerprint
		}
	}
	return size <= maxMergedBytes && (oneKey || !readsOthers)
}

// mayWrap reports whether Redis is going to queue a whole tight step. One refusal would spoil it for all.
func (p *planner) mayWrap(ops []*Operation) bool {
	for _, r := range p.runs {
		for _, out := range r.sends {
			if !p.needs(r.key.granted(p.identity, out.spec, p.now)) {
				return false
			}
		}
	}
	key := ops[0].Commands[0].Key
	return (len(p.byKey) == 1 || p.needs(key.merger.spansSlots())) && p.offers(key, multi)
}

// needs returns what is known of something that the plan depends on.
func (p *planner) needs(known bool) bool {
	p.hindered = p.hindered || !known
	return known
}

func (p *planner) offers(key *Key, spec *command.Spec) bool {
	return p.needs(key.offers(p.identity, spec, p.now))
}

// place adds a command to the latest run from floor on that it may join, or else to a new one.
func (p *planner) place(c *Command, floor int) *run {
	sealed := c.Absolute && !c.Key.isWellAhead(p.identity, c.TTL, p.now) // it may delete the key
	runs := p.byKey[c.Key]
	for i := len(runs) - 1; i >= max(len(runs)-lookBack, 0) && !sealed && runs[i].position >= floor; i-- {
		r := runs[i]
		if p.mayJoin(c, r) && (!p.tight || mayPass(c, r, runs[i+1:])) {
			r.add(c)
			return r
		}
	}
	r := newRun(c)
	r.sealed = sealed
	r.position = len(p.runs)
	p.runs = append(p.runs, r)
	p.byKey[c.Key] = append(runs, r)
	return r
}

func (p *planner) mayJoin(c *Command, r *run) bool {
	if r.sealed || r.bytes+len(c.Frame) > maxMergedBytes {
		return false
	}
	recipe := &recipes[r.how]
	like := c.How == r.how && recipe.takes(r, c)
	if !like && (!p.tight || recipe.absorbs == nil || !recipe.absorbs(r, c)) {
		return false
	}
	if !r.unheard {
		r.unheard = p.needs(r.key.unheard(r.first(), p.now))
		r.sealed = !r.unheard
	}
	return r.unheard && (like || r.key.unheard(c, p.now))
}

// mayPass reports whether a command would do and be told the same at the end of an earlier run as behind the later ones.
func mayPass(c *Command, joined *run, later []*run) bool {
	own := &recipes[c.How]
	reads, writes := own.reads, own.writes
	if own.idempotent && bytes.Equal(c.Frame, joined.members[len(joined.members)-1].Frame) { // so it changes nothing
		reads |= writes
		writes = 0
	}
	return !slices.ContainsFunc(later, func(r *run) bool {
		if r.sealed {
			return true
		}
		if r.how == c.How && c.field() != nil {
			return bytes.Equal(c.field(), r.first().field())
		}
		other := &recipes[r.how]
		changed := other.writes | other.starts
		return (reads|writes)&changed != 0 || writes&other.reads != 0
	})
}

// render decides what each run sends. One that wouldn't save anything, or lacks a right, is taken apart.
func (p *planner) render() []*run {
	rendered := make([]*run, 0, len(p.runs))
	for _, r := range p.runs {
		if r.whole != nil || r.render(p) {
			rendered = append(rendered, r)
			continue
		}
		for _, c := range r.members {
			rendered = append(rendered, newRun(c).asItIs())
		}
	}
	p.runs = rendered
	return rendered
}
