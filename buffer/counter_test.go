package buffer

import (
	"math"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/base/epoch"
)

// fixture is a Counter with one source, on a clock that the test moves.
type fixture struct {
	*Counter
	source     *Source
	now        time.Duration
	overwrites epoch.Clock
}

// newFixture has the first fold find the key as given.
func newFixture(found Result) *fixture {
	f := new(fixture)
	f.Counter = NewCounter(Options{
		Interval: time.Second, Patience: 3 * time.Second, Now: func() time.Duration { return f.now }, Overwrites: f.overwrites.Version,
	})
	f.source = f.Open("s", Totals{})
	found.Records = map[string]Totals{"s": {}}
	f.EndFold(f.BeginFold(), found)
	return f
}

func TestAnIncrementIsTakenOnlyIfItCanExpectToBeFolded(t *testing.T) {
	integer := Result{IsInteger: true, Value: 10}
	for name, test := range map[string]struct {
		found Result
		then  func(*fixture)
		taken bool
	}{
		"an integer":             {integer, func(f *fixture) { f.now = 5*time.Second - 1 }, true},
		"stalled folds":          {integer, func(f *fixture) { f.now = 5 * time.Second }, false},
		"an overwrite in flight": {integer, func(f *fixture) { f.overwrites.Begin() }, false},
		"an overwrite":           {integer, func(f *fixture) { f.overwrites.Bump() }, false},
		"a closed source":        {integer, func(f *fixture) { f.Close(f.source) }, false},
		"a lost record":          {integer, func(f *fixture) { f.EndFold(f.BeginFold(), integer) }, false},
		"no integer":             {Result{}, func(*fixture) {}, false},
		"a value near the limit": {Result{IsInteger: true, Value: math.MaxInt64 - 1}, func(*fixture) {}, false},
		"a distant expiry":       {Result{IsInteger: true, Expires: true, TTL: math.MaxInt64}, func(*fixture) {}, true},
		"a near expiry":          {Result{IsInteger: true, Expires: true, TTL: 2 * time.Second}, func(*fixture) {}, false},
	} {
		f := newFixture(test.found)
		test.then(f)
		if _, taken := f.Add(f.source, 1); taken != test.taken {
			t.Errorf("with %s, taken is %v", name, taken)
		}
	}
}

func TestOnlyWhatNoFoldCanHaveCarriedMovesToASuccessor(t *testing.T) {
	f := newFixture(Result{IsInteger: true})
	f.Add(f.source, 7)
	f.Doubt(f.BeginFold())
	f.Add(f.source, 3)
	successor, inDoubt := f.Move(f.source, "next")
	moved, _ := f.Progress(successor)
	if moved.Up != 3 || inDoubt != 7 || f.Unfolded() != 3 {
		t.Errorf("%d moved, %d in doubt, %d unfolded", moved.Up, inDoubt, f.Unfolded())
	}
}

func TestTheValueIsUnknownAfterAFoldThatOverlapsADirectIncrement(t *testing.T) {
	f := newFixture(Result{IsInteger: true, Value: 10})
	f.Add(f.source, 1)
	if value, ok := f.Value(time.Second); value != 11 || !ok {
		t.Errorf("got %d, %v", value, ok)
	}
	fold := f.BeginFold()
	f.BeginDirect()
	f.EndDirect(5, true)
	f.EndFold(fold, Result{IsInteger: true, Value: 11, Records: map[string]Totals{"s": {Up: 1}}})
	if value, ok := f.Value(time.Second); ok {
		t.Errorf("got %d, though the fold may or may not have read the 5", value)
	}
}
