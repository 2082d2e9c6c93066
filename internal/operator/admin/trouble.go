package admin

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/heatsink/heatsink/internal/report"
)

const (
	// failingShare is that of a shard's commands which must fail for it to be in trouble. The alert has the same.
	failingShare = 0.05
	// slow is the median latency at which it is.
	slow = 100 * time.Millisecond
)

// troubleOf says what is wrong with a shard that was as it was and then as it is, if anything. now has the latest news of it.
func troubleOf(was, is, now *report.Shard) *report.Trouble {
	failed := float64(is.Errors-was.Errors) / float64(max(is.Commands-was.Commands, 1))
	median, _ := is.Latency.Since(was.Latency).Quantile(0.5)
	switch {
	case !now.Reachable:
		return &report.Trouble{Code: report.Unreachable, Summary: "is unreachable"}
	case failed >= failingShare:
		return &report.Trouble{Code: report.Failing, Summary: fmt.Sprintf("fails %.0f%% of its commands with %s", 100*min(failed, 1), cmp.Or(is.LastError, "a lost connection or no reply"))}
	case median >= slow:
		return &report.Trouble{Code: report.Slow, Summary: fmt.Sprintf("takes %s ms to answer", report.Count(int(median.Milliseconds())))}
	case now.Silence >= slow:
		return &report.Trouble{Code: report.Slow, Summary: fmt.Sprintf("has left a PING unanswered for %s ms", report.Count(int(now.Silence.Milliseconds())))}
	}
	return nil
}

// authTrouble is for when Redis turns away many clients, or heatsink's own user.
func (s span) authTrouble() *report.Trouble {
	refused := float64(s.to.Unauthenticated-s.from.Unauthenticated) / float64(max(s.to.Offered()-s.from.Offered(), 1))
	wrong := float64(s.to.WrongPasswords-s.from.WrongPasswords) / float64(max(s.to.Offered()-s.from.Offered(), 1))
	switch {
	case wrong >= failingShare:
		return &report.Trouble{Code: report.Failing, Summary: "refuses " + report.Count(s.rate(s.from.WrongPasswords, s.to.WrongPasswords)) + " sign-ins a second with WRONGPASS"}
	case refused >= 0.5:
		return &report.Trouble{Code: report.Failing, Summary: "refuses " + report.Percent(refused) + " of the commands with NOAUTH, since their clients haven't signed in"}
	case slices.ContainsFunc(s.to.Shards, func(shard report.Shard) bool { return shard.RefusesOwnUser }):
		return &report.Trouble{Code: report.Failing, Summary: "refuses heatsink's own password with WRONGPASS, so hot keys get less relief"}
	}
	return nil
}

// dated gives a trouble, which may be nil, the start of the one before it, or else now.
func dated(trouble, before *report.Trouble, now time.Time) *report.Trouble {
	switch {
	case trouble == nil:
	case before != nil:
		trouble.Since = before.Since
	default:
		trouble.Since = now.UTC().Truncate(time.Second)
	}
	return trouble
}
