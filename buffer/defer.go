package buffer

import (
	"context"
	_ "embed" // for the script
	"fmt"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/heatsink/heatsink/internal/journal"
	"github.com/heatsink/heatsink/internal/ledger"
	"github.com/heatsink/heatsink/internal/mono"
)

const (
	// recordLife is how long a record outlives a crash.
	recordLife = 7 * 24 * time.Hour
	// sourceLife ends a source long before its record could expire under it.
	sourceLife = 24 * time.Hour
	// retryOpenAfter spares a Redis that refuses heatsink's scripts.
	retryOpenAfter = time.Second
)

var (
	//go:embed record.lua
	recordLua    string
	recordScript = redis.NewScript(recordLua)
)

// deferral keeps a book whose one source is in this process. Its record is at
//
//	<prefix>{<tag of the key's slot>}:record:<name of the source>
type deferral struct {
	book    *ledger.Book
	journal *journal.Journal       // or nil
	source  atomic.Pointer[source] // nil until the record exists
	wanted  atomic.Bool            // an increment came since the book was last tended

	openedAt, wantedAt mono.Time
	openFailure        error
	leftover           string // the record of a source that has ended
	ending             bool   // the source is closed, and waits for its last fold
}

type source struct {
	*ledger.Source
	recordKey string
	journaled *journal.Source // or nil
}

func (d *deferral) keep(hot func() bool) {
	interval := d.book.Ledger.Config().Buffer.Interval
	d.book.Keep(d, interval, interval, hot)
}

func (d *deferral) journalFailure() error {
	if d.journal == nil {
		return nil
	}
	return d.journal.Err()
}

// commit returns the write that will hold every increment taken so far. A source
// that has ended needs none.
func (d *deferral) commit() *journal.Group {
	s := d.source.Load()
	if s == nil {
		return nil
	}
	seen, folded := d.book.Progress(s.Source)
	return s.journaled.Reach(journal.Progress{Up: seen.Up, Down: seen.Down, FoldedUp: folded.Up, FoldedDown: folded.Down})
}

func (d *deferral) full(s *source) bool {
	seen, _ := d.book.Progress(s.Source)
	return seen.Full()
}

func (d *deferral) add(inc Increment, now mono.Time) (estimate int64, ok bool) {
	source := d.source.Load()
	if !d.wanted.Load() && !d.wanted.Swap(true) && source == nil {
		d.book.Wake()
	}
	if source == nil || d.journalFailure() != nil || !d.book.ReadSince(inc.After) {
		return 0, false
	}
	return d.book.Add(source.Source, inc.Delta.By, now)
}

// Owes implements ledger.Keeper.
func (d *deferral) Owes() bool { return d.book.Unfolded() > 0 }

// Tend implements ledger.Keeper.
func (d *deferral) Tend(ctx context.Context, hot bool) (done bool, err error) {
	now, wanted := mono.Now(), d.wanted.Swap(false)
	if wanted {
		d.wantedAt = now
	}
	d.deleteRecord(ctx)
	switch source := d.source.Load(); {
	case source == nil:
		if hot && wanted && (d.openFailure == nil || now.Sub(d.openedAt) >= retryOpenAfter) {
			d.openedAt, d.openFailure = now, d.open(ctx)
		}
		err = d.openFailure
	case d.ending, !hot, now.Sub(d.wantedAt) >= d.book.Ledger.Config().Hotkey.Cooldown,
		now.Sub(d.openedAt) >= sourceLife, d.full(source):
		d.ending = true
		d.book.Close(source.Source)
		if err = d.Fold(ctx); err == nil {
			d.end(ctx)
		}
	case wanted || d.Owes():
		err = d.Fold(ctx)
	}
	return d.source.Load() == nil && d.leftover == "", err
}

func (d *deferral) open(ctx context.Context) error {
	book, name := d.book, ledger.NewSourceName()
	s := &source{recordKey: book.Ledger.KeyIn(book.Slot, "record:"+name)}
	if err := recordScript.Run(ctx, d.control(), []string{book.Key, s.recordKey}, ledger.Field(name), recordLife.Milliseconds()).Err(); err != nil {
		return fmt.Errorf("creating a record: %w", err)
	}
	if s.Source = book.Open(name, ledger.Totals{}); d.journal != nil {
		s.journaled = d.journal.Begin(journal.Entry{Source: name, DB: book.DB, Key: book.Key, RecordKey: s.recordKey})
	}
	d.ending = false
	d.source.Store(s)
	return d.Fold(ctx)
}

// Fold implements ledger.Keeper.
func (d *deferral) Fold(ctx context.Context) error {
	s := d.source.Load()
	if s == nil {
		return nil
	}
	records, err := d.book.Fold(ctx, s.recordKey)
	if _, found := records.Sources[s.Name]; err == nil && !found {
		d.book.Lose(d.forget(s), "Redis no longer has the record of what was folded")
	}
	return err
}

// Finish implements ledger.Keeper.
func (d *deferral) Finish(ctx context.Context, err error) {
	switch s := d.source.Load(); {
	case err == nil:
		d.end(ctx)
	case s != nil && s.journaled == nil:
		d.book.Lose(d.forget(s), "heatsink is stopping, and keeps no journal")
	case s != nil:
		d.book.Ledger.Log.Warn("increments wait in the journal for the next start",
			"key", d.book.Ledger.Config().ShowKey(d.book.Key), "db", d.book.DB, "amount", d.book.Unfolded())
	}
}

// end forgets a source that has been folded whole.
func (d *deferral) end(ctx context.Context) {
	if s := d.source.Load(); s != nil {
		d.forget(s)
		d.leftover = s.recordKey
		d.deleteRecord(ctx)
	}
}

// deleteRecord may fail. If no later try succeeds, the record expires.
func (d *deferral) deleteRecord(ctx context.Context) {
	if d.leftover != "" && d.control().Del(ctx, d.leftover).Err() == nil {
		d.leftover = ""
	}
}

func (d *deferral) forget(s *source) (unfolded int64) {
	unfolded = d.book.End(s.Source)
	if d.source.Store(nil); s.journaled != nil {
		// If this fails, a replay folds nothing; at worst it reports a loss that wasn't one.
		_ = s.journaled.End().Wait()
	}
	return unfolded
}

func (d *deferral) withheld() string {
	if err := d.journalFailure(); err != nil {
		return "the journal can't be written: " + err.Error()
	}
	if err := d.book.Problem(); err != nil {
		return err.Error()
	}
	return "the key is a hash or about to expire, or the increments are pipelined behind other commands on it"
}

func (d *deferral) control() redis.UniversalClient { return d.book.Ledger.Redis.Control(d.book.DB) }
