package relief

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"github.com/heatsink/heatsink/hotkey"
	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/redis/slot"
	"github.com/heatsink/heatsink/internal/relief/findings"
	"github.com/heatsink/heatsink/internal/relief/meter"
	"github.com/heatsink/heatsink/internal/report"
)

const (
	// handledShare is the most of a key's load that may reach its shard, for it to count as handled. One that is
	// spread may send spreadShare, since two parts would otherwise fall just short.
	handledShare, spreadShare = 0.5, 2.0 / 3
	// failingShare is that of its commands which must get errors, for that to be what is wrong with it.
	failingShare = 0.5
)

// HotKeys returns keys in the order of report.MostPressing, with what is being done about each.
func (e *Engine) HotKeys(query report.KeyQuery) []report.TrackedKey {
	type measured struct {
		report.HotKey
		state *keyState
	}
	settings := e.Settings()
	now := mono.Now()
	var all []measured
	unhandled := 0
	for _, rate := range e.detector.Hottest(math.MaxInt) {
		// Only a whole name finds one that is masked, or a search could spell a secret out.
		if query.Match != "" && rate.Name != query.Match && !containsFold(settings.ShowKey(rate.Name), query.Match) {
			continue
		}
		key := measured{e.measure(rate, now), rate.State}
		all = append(all, key)
		if key.Unhandled() {
			unhandled++
		}
	}
	slices.SortStableFunc(all, func(a, b measured) int { return report.MostPressing(&a.HotKey, &b.HotKey) })
	limit := cmp.Or(query.Limit, min(unhandled+report.DefaultKeys, report.MaxKeys))

	keys := []report.TrackedKey{}
	for _, key := range all[:min(limit, len(all))] {
		shown := report.TrackedKey{HotKey: key.HotKey, History: []float64{}}
		if shown.Hot {
			e.explain(key.state, &shown.HotKey)
			shown.History = key.state.lastMinute()
		}
		shown.Key = settings.ShowKey(shown.Key)
		for i, withheld := range shown.Withheld { // a reason may quote an error from Redis
			shown.Withheld[i].Because = settings.ShowError(withheld.Because)
		}
		keys = append(keys, shown)
	}
	return keys
}

func containsFold(text, part string) bool {
	return strings.Contains(strings.ToLower(text), strings.ToLower(part))
}

// measure gives a key's figures, under its real name.
func (e *Engine) measure(rate hotkey.Rate[keyState], now mono.Time) report.HotKey {
	keySlot := slot.Of([]byte(rate.Name))
	requests := rate.Reads + rate.Writes
	shown := report.HotKey{
		Key: rate.Name, DB: rate.DB, Slot: keySlot, Shard: e.redis.Owner(keySlot).Addr, Hot: rate.Hot, Quiet: rate.Quiet > 0,
		ReadsPerSecond: tenths(rate.Reads), WritesPerSecond: tenths(rate.Writes), BytesPerSecond: math.Round(rate.Bytes),
		SentPerSecond: tenths(requests), HotByBytes: rate.Hot && rate.Heat > requests, Heat: rate.Heat, Reaching: rate.Heat,
		Actions: []string{}, Width: 1, Withheld: []report.Withheld{}, Commands: []report.Command{}, Clients: []report.Client{},
	}
	if !rate.Hot {
		return shown
	}
	outcome := e.outcomeOf(rate.State, now)
	shown.SentPerSecond = tenths(requests * outcome.Sent)
	shown.SavedPerSecond = tenths(requests * outcome.Saved)
	shown.WouldSavePerSecond = tenths(requests * outcome.WouldSave)
	shown.Width = outcome.width
	shown.Handled = outcome.handled()
	shown.Reaching *= outcome.reaching
	return shown
}

func tenths(rate float64) float64 { return math.Round(10*rate) / 10 }

// keyOutcome is what has lately come of a key's commands.
type keyOutcome struct {
	meter.Reading
	width int
	// reaching is the share of its load that gets to any one shard.
	reaching float64
	// failure says so, if most of its commands get errors.
	failure string
}

func (e *Engine) outcomeOf(key *keyState, now mono.Time) keyOutcome {
	o := keyOutcome{Reading: key.reading(now), width: 1}
	if e.splits.InPlay() {
		o.width = max(e.splits.Status(key.db, key.name).Width, 1)
	}
	if key.counter != nil && key.counter.salt != nil && o.width == 1 {
		o.width = max(key.counter.salt.Width(), 1)
	}
	o.reaching = o.Sent
	if key.reads != nil { // a check is a command, but for a large or costly reply it is a small part of the work
		o.reaching -= o.Checks * (1 - 1/float64(key.reads.Work()))
	}
	if o.width > 1 { // all of one member's commands go to one part
		top := key.callers.TopMember()
		o.reaching *= top + (1-top)/float64(min(o.width, len(e.redis.Shards())))
	}
	if code := key.failure.Load(); code != nil && o.Failed >= failingShare {
		o.failure = report.Percent(o.Failed) + " of its commands fail with " + cmp.Or(*code, "an error")
		o.reaching = 1 // so that it is listed by its load
	}
	return o
}

func (o keyOutcome) handled() bool {
	return o.reaching <= handledShare || o.width > 1 && o.reaching <= spreadShare
}

// explain adds all that isn't a figure to a hot key that has been measured.
func (e *Engine) explain(key *keyState, shown *report.HotKey) {
	e.describe(key, shown)
	shown.Commands, shown.Clients = key.callers.Main()
	use := findings.Recognise(key.name, key.callers.Mix())
	shown.Purpose = use.String()
	if shown.Handled {
		return
	}
	switch failure := e.outcomeOf(key, mono.Now()).failure; {
	case failure != "":
		shown.Actions = []string{}
		shown.Withheld = []report.Withheld{{Action: "relieved", Because: failure}}
		shown.Next = findings.MendFirst
	case shown.Width > 1:
		shown.Withheld = append(shown.Withheld, report.Withheld{Action: "relieved", Because: "its busiest shard still gets about as many commands"})
		shown.Next = "Remove its salt or split rule, unless its commands are costly. Parts need several shards and many members, and add commands to those that come one at a time."
	case key.uncacheable():
		shown.Next = "Mend what keeps it from the cache; heatsink doctor says how."
	case shown.WouldSavePerSecond >= handledShare*shown.PerSecond():
		shown.Next = "Set mode: active, which would save about " + report.Count(shown.WouldSavePerSecond) + " a second."
	default:
		shown.Next = use.NextStep(key.policy, len(e.redis.Shards()))
	}
}

// uncacheable reports whether Redis won't let a key that is read be cached, so that no rule would help.
func (key *keyState) uncacheable() bool { return key.reads != nil && key.reads.Refused() }
