package relief

import (
	"cmp"
	"slices"

	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/report"
)

const (
	observing   = "the mode is observe"
	splitAction = "split"
	// leastSaving is the share of a key's commands that sharing or merging must save, to be named as an action.
	leastSaving = 0.05
)

// Stats returns the mechanisms' counts. The caller adds those of connections.
func (e *Engine) Stats() report.Stats {
	stats := report.Stats{
		Observing: e.Settings().Observing(), Cache: e.reader.Stats(), Counters: e.counters.Stats(), Splits: e.splits.Stats(),
		Commands: e.merger.Routes(), Journal: e.journalState(), Fleet: e.fleetStats(), Replicas: e.redis.Replicas(),
		ActiveRules: e.Settings().ActiveRules(), Leases: e.leases.Stats(), Shards: e.redis.Stats(),
	}
	for i := range stats.Shards {
		stats.Shards[i].Pacing = e.pacer.Wait(stats.Shards[i].Addr)
	}
	stats.Replicas.Fallbacks = e.replicaReads.fallbacks.Load()
	now := mono.Now()
	for counted := range e.detector.Admitted() {
		counted.State().meter.Read(now) // which brings the totals up to date
		if counted.Hot() {
			stats.HotKeys++
		}
		h := counted.State().counter
		switch {
		case h == nil:
		case h.salt == nil:
			for state := range h.states {
				stats.Counters.Pending += uint64(state.Unfolded())
			}
		default:
			width := h.salt.Width()
			stats.Counters.SaltedKeys += min(width, 1)
			stats.Counters.Parts += width
		}
	}
	for _, state := range e.replay.Pending() {
		stats.Counters.Pending += uint64(state.Unfolded())
	}
	stats.Saved = e.savings.Saved.Load()
	stats.WouldSave = e.savings.WouldSave.Load()
	return stats
}

func (e *Engine) journalState() report.Journal {
	disk := e.journal.Load()
	switch {
	case disk == nil:
		return report.JournalOff
	case disk.Err() != nil:
		return report.JournalFailing
	}
	return report.JournalOK
}

// describe says what is done for a key, or why not, for each way in which it has lately been used. shown has its figures.
func (e *Engine) describe(key *keyState, shown *report.HotKey) {
	tick := e.ticks.Load()
	add := func(action, withheld string) {
		// A shared read that saves no command may still keep a large reply off the network.
		gathers := action == report.Merged.String() || action == report.Shared.String() && !shown.Handled
		if withheld == "" && gathers && shown.SavedPerSecond < leastSaving*shown.PerSecond() {
			if shown.Handled {
				return
			}
			withheld = "its commands come one at a time, so they can't share a round trip"
		}
		if withheld == "" && action == report.Cached.String() && shown.SavedPerSecond < leastSaving*shown.PerSecond() && !shown.Quiet {
			withheld = "its reads differ, name cold keys too, or are in transactions"
		}
		if withheld == "" {
			shown.Actions = append(shown.Actions, action)
		} else {
			shown.Withheld = append(shown.Withheld, report.Withheld{Action: action, Because: withheld})
		}
	}
	addActions := func(routes ...report.Route) {
		for _, action := range key.actions() {
			if slices.Contains(routes, action.Route) {
				add(action.Route.String(), action.Withheld)
			}
		}
	}

	if key.usage.latest(cacheableRead, tick) != nil {
		addActions(report.Cached, report.Shared)
	} else if spec := key.usage.latest(otherRead, tick); spec != nil && key.merges(spec.Merge()) {
		add(report.Shared.String(), "")
	} else if spec != nil {
		add(report.Cached.String(), "the reply to "+spec.Title()+" depends on more than this key's value")
	}

	parts := e.splits.Status(key.db, key.name)
	incremented := key.usage.latest(increment, tick)
	written := key.usage.latest(otherWrite, tick)
	switch {
	case parts.Width > 0:
		add(splitAction, "")
		shown.MovingTo = parts.MovingTo
	case key.policy.Split != 0 && (incremented == nil || incremented.Relief(1).Has(command.BySplitting)):
		add(splitAction, cmp.Or(parts.Withheld, "its load is being measured"))
	case incremented != nil && incremented.Counter != nil && !key.buffered:
		add(report.Merged.String(), key.whyNotMerged(incremented))
	case incremented != nil:
		addActions(report.Merged, report.Deferred, report.Salted)
	case written != nil:
		withheld := key.whyNotMerged(written)
		add(report.Merged.String(), withheld)
		if withheld != "" && written.Relief(1).Has(command.BySplitting) {
			add(splitAction, "no rule says split, so each "+written.Title()+" goes to one shard")
		}
	}

	if diverted := shown.PerSecond() - shown.SentPerSecond - shown.SavedPerSecond; diverted > leastSaving*shown.PerSecond() {
		if key.policy.FromReplicas {
			add(report.Replica.String(), "")
		}
		if key.policy.Limit.Rate > 0 {
			add(report.Limited.String(), "")
		}
	}
	if key.gate != nil {
		shown.PacingSeconds = key.gate.Wait().Seconds()
	}
	if shown.PacingSeconds > 0 {
		add(report.Paced, "")
	}
	if key.policy.Lease > 0 && !key.policy.Observe {
		add(report.Leased, "")
	}
}

// whyNotMerged is for a script, or a write that isn't an increment. It is empty if merging has lately saved Redis any.
func (key *keyState) whyNotMerged(written *command.Spec) string {
	policy := key.policy
	isScript := written.Is(command.Lua)
	switch {
	case policy.Observe:
		return observing
	case key.merge.Saving(usagePeriod):
		return ""
	case isScript && policy.Scripts == config.ScriptsDirect:
		return "the rule says scripts: direct"
	case written.Counter != nil && !key.merges(command.Counting):
		return "the rule says increments: direct or writes: direct"
	case written.Counter != nil:
		return cmp.Or(key.merge.Withheld(), "no two like calls have been waiting at once") + "; if the script is in scripts.counters, check its row"
	case isScript && (policy.Scripts == config.ScriptsShared || written.Is(command.Shareable)):
		return "the script's calls write, fail, differ or come one at a time, or EVALSHA_RO is refused, so they can't share a reply"
	case isScript:
		return "heatsink doesn't know the script; list it in scripts.counters if it counts, or say scripts: shared if it mostly writes nothing"
	case !written.Relief(1).Has(command.ByMerging):
		return "there is no exact way to merge " + written.Title() + ", so each one has to reach Redis"
	case policy.WritesDirect:
		return "the rule says writes: direct"
	}
	return cmp.Or(key.merge.Withheld(), "no two like "+written.Title()+" commands have been waiting at once, or they have an option that can't merge")
}

// actions returns what the key's handlers are doing, and why it has no others.
func (key *keyState) actions() (actions []Action) {
	policy := key.policy
	if key.merges(command.KeySum) {
		actions = append(actions, Action{report.Merged, key.merge.Withheld()})
	}
	for _, h := range key.handlers {
		actions = append(actions, h.Status()...)
	}
	if policy.Reads == config.ReadsDirect {
		actions = append(actions, Action{report.Cached, "the rule says reads: direct"})
	}
	if policy.Increments == config.IncrementsDirect {
		actions = append(actions, Action{report.Merged, "the rule says increments: direct or writes: direct"})
	}
	if !policy.Observe {
		return actions
	}
	for _, would := range []struct {
		route report.Route
		does  bool
	}{
		{report.Shared, policy.Reads == config.ReadsShared},
		{report.Cached, policy.Reads == config.ReadsCached},
		{report.Merged, policy.Increments != config.IncrementsDirect},
		{report.Deferred, policy.Increments == config.IncrementsDeferred},
		{report.Salted, policy.Salt != 0},
	} {
		if would.does {
			actions = append(actions, Action{would.route, observing})
		}
	}
	return actions
}
