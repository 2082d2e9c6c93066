package cache

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/heatsink/heatsink/internal/base/epoch"
)

// fixture is one key, on a clock that the test moves.
type fixture struct {
	*Key[string, struct{}]
	now    time.Duration
	writes epoch.Clock
}

var get = Query[string]{Client: "app", Command: []byte("GET k")}

func newFixture(maxStale time.Duration) *fixture {
	f := new(fixture)
	c := New[string, struct{}](Options{Size: 10_000, Now: func() time.Duration { return f.now }})
	f.Key = c.NewKey(KeyOptions{MaxStale: maxStale, Writes: f.writes.Version})
	return f
}

func (f *fixture) begin(query Query[string]) *Entry[string, struct{}] {
	return f.NewEntry(query, Terms{Version: f.Version(), MaxAge: time.Second, Tracked: true, ExpiryKnown: true})
}

func (f *fixture) serves(query Query[string]) string {
	if e, _ := f.Find(query); e != nil {
		return string(e.Reply())
	}
	return ""
}

func TestHowLongAReplyIsServed(t *testing.T) {
	const maxStale = 100 * time.Millisecond
	for name, test := range map[string]struct {
		meanwhile func(*fixture)
		lasts     time.Duration
	}{
		"left alone":           {func(*fixture) {}, time.Second},
		"changed by another":   {func(f *fixture) { f.NoteChange() }, maxStale},
		"invalidated":          {func(f *fixture) { f.Invalidate() }, 0},
		"written":              {func(f *fixture) { f.writes.Bump() }, 0},
		"being written":        {func(f *fixture) { f.writes.Begin() }, 0},
		"with a refused write": {func(f *fixture) { f.writes.Begin(); f.writes.Cancel() }, time.Second},
		"expiring":             {func(f *fixture) { f.ExpireAt(time.Millisecond) }, time.Millisecond},
		"whose expiry is put off": {func(f *fixture) {
			f.ExpireAt(time.Millisecond)
			f.ExpireAt(time.Hour)
		}, time.Millisecond},
	} {
		f := newFixture(maxStale)
		entry := f.begin(get)
		test.meanwhile(f) // while the fetch is in flight
		entry.Fill([]byte("v"))
		f.now = max(test.lasts-1, 0)
		if test.lasts > 0 && f.serves(get) != "v" {
			t.Errorf("a key %s: gone before %v", name, test.lasts)
		}
		f.now = test.lasts
		if f.serves(get) != "" || entry.ValidAt(f.now) {
			t.Errorf("a key %s: still served at %v", name, test.lasts)
		}
	}
}

func TestAnExpiredReplyIsNotRevivedByTheNextExpiry(t *testing.T) {
	f := newFixture(time.Second)
	f.ExpireAt(time.Millisecond)
	f.begin(get).Fill([]byte("old"))
	f.now = time.Millisecond
	f.ExpireAt(time.Hour)
	if got := f.serves(get); got != "" {
		t.Errorf("got %q", got)
	}
}

func TestAReplyIsOnlyForItsOwnClientAndCommand(t *testing.T) {
	f := newFixture(0)
	f.begin(get).Fill([]byte("v"))
	for _, other := range []Query[string]{{Client: "guest", Command: get.Command}, {Client: "app", Command: []byte("STRLEN k")}} {
		if got := f.serves(other); got != "" {
			t.Errorf("%s got %q", other, got)
		}
	}
}

func TestALateReplyDoesNotReplaceANewerOne(t *testing.T) {
	f := newFixture(0)
	slow := f.begin(get)
	f.now++
	f.begin(get).Fill([]byte("new"))
	slow.Fill([]byte("old"))
	if got := f.serves(get); got != "new" {
		t.Errorf("got %q", got)
	}
}

func TestAnEarlyReadingOfTheClockRevivesNothing(t *testing.T) {
	f := newFixture(0)
	early := get
	early.At = time.Millisecond
	f.now = 2 * early.At
	entry := f.begin(get)
	entry.Fill([]byte("v"))
	if f.serves(early) != "v" {
		t.Error("an entry that is newer than the query should answer it")
	}
	f.Invalidate()
	if f.serves(early) != "" || entry.ValidAt(early.At) {
		t.Error("it is served after Invalidate")
	}
}

func TestTheLeastRecentlyUsedRepliesMakeRoom(t *testing.T) {
	f := newFixture(0)
	numbered := func(i int) Query[string] { return Query[string]{Command: fmt.Append(nil, i)} }
	for i := range 100 {
		f.begin(numbered(i)).Fill(make([]byte, 1000))
		f.serves(numbered(0))
	}
	f.begin(get).Fill(make([]byte, 5001))
	stats := f.cache.Stats()
	if stats.Bytes > 10_000 || stats.Entries+int(stats.Evictions) != 100 {
		t.Errorf("%+v", stats)
	}
	if f.serves(numbered(0)) == "" || f.serves(numbered(1)) != "" || f.serves(get) != "" {
		t.Error("it should keep the one in use, and neither the oldest nor one over half its size")
	}
	f.now = 2 * time.Second
	f.cache.Sweep(time.Second)
	if stats := f.cache.Stats(); stats.Entries != 0 || stats.Bytes != 0 {
		t.Errorf("after a sweep: %+v", stats)
	}
}

func TestOneCallerRefreshesAReplyThatIsDue(t *testing.T) {
	f := newFixture(0)
	f.begin(get).Fill([]byte("v"))
	f.now = 699 * time.Millisecond
	_, early := f.Find(get)
	f.now = 900 * time.Millisecond
	e, due := f.Find(get)
	if early || !due || !e.ClaimRefresh() || e.ClaimRefresh() {
		t.Errorf("due early: %v; due in time: %v", early, due)
	}
}

func TestMissesShareOneFetchForEachClient(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(0)
		var started atomic.Int32
		var callers sync.WaitGroup
		for i := range 20 {
			query := Query[string]{Client: fmt.Sprint(i % 2), Command: get.Command}
			callers.Go(func() {
				f.Once(query, func() {
					started.Add(1)
					time.Sleep(time.Millisecond)
				})
			})
		}
		callers.Wait()
		if n := started.Load(); n != 2 {
			t.Errorf("%d fetches for two clients", n)
		}
	})
}
