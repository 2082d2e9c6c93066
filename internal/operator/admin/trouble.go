package admin

import (
	"cmp"
	"fmt"
	"math"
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

// authTrouble is for when most commands come from clients that Redis wants a password from.
func (s span) authTrouble() *report.Trouble {
	refused := float64(s.to.Unauthenticated-s.from.Unauthenticated) / float64(max(s.to.Offered()-s.from.Offered(), 1))
	if refused < 0.5 {
		return nil
	}
	return &report.Trouble{Code: report.Failing, Summary: fmt.Sprintf("refuses %.0f%% of the commands with NOAUTH, since their clients haven't signed in", 100*min(refused, 1))}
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

// keys returns hot keys. None counts as relieved while its shard fails, since sharing an error saves nothing.
func (r *recorder) keys(query report.KeyQuery) []report.TrackedKey {
	failing := map[string]report.ShardLoad{}
	for _, shard := range r.latest().Shards {
		if shard.Fails() {
			failing[shard.Shard] = shard
		}
	}
	keys := r.source.HotKeys(query)
	for i := range keys {
		key := &keys[i]
		shard, fails := failing[key.Shard]
		if !fails || !key.Hot {
			continue
		}
		succeeding := 1 - min(shard.ErrorsPerSecond/max(shard.CommandsPerSecond, 1), 1)
		key.SentPerSecond = math.Round(key.SentPerSecond * succeeding)
		key.SavedPerSecond = 0
		key.WouldSavePerSecond = 0
		key.Handled = false
		key.Actions = []string{}
		key.Withheld = []report.Withheld{{Action: "relieved", Because: "its shard " + shard.Trouble.Summary}}
		key.Next = "Mend its shard first: no rule helps with commands that fail."
	}
	return keys
}
