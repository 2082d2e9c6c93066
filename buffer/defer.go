package buffer

import (
	"context"
	_ "embed" // for the script
	"fmt"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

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
	book   *ledger.Book
	source atomic.Pointer[ledger.Source] // nil until the record exists
	wanted atomic.Bool                   // an increment came since the book was last tended

	openedAt, wantedAt mono.Time
	openFailure        error
	ending             bool // the source is closed, and waits for its last fold
}

func newDeferral(book *ledger.Book, hot func() bool) *deferral {
	d := &deferral{book: book}
	interval := book.Ledger.Config.Buffer.Interval
	book.Keep(d, interval, interval, hot)
	return d
}

func (d *deferral) add(inc Increment, now mono.Time) (estimate int64, ok bool) {
	source := d.source.Load()
	if !d.wanted.Load() && !d.wanted.Swap(true) && source == nil {
		d.book.Wake()
	}
	if source == nil || !d.book.ReadSince(inc.After) {
		return 0, false
	}
	return d.book.Add(source, inc.Delta.By, now)
}

// Owes implements ledger.Keeper.
func (d *deferral) Owes() bool { return d.book.Unfolded() > 0 }

// Tend implements ledger.Keeper.
func (d *deferral) Tend(ctx context.Context, hot bool) (done bool, err error) {
	now, wanted := mono.Now(), d.wanted.Swap(false)
	if wanted {
		d.wantedAt = now
	}
	switch source := d.source.Load(); {
	case source == nil:
		if hot && wanted && (d.openFailure == nil || now.Sub(d.openedAt) >= retryOpenAfter) {
			d.openedAt, d.openFailure = now, d.open(ctx)
		}
		err = d.openFailure
	case d.ending, !hot, now.Sub(d.wantedAt) >= d.book.Ledger.Config.Hotkey.Cooldown,
		now.Sub(d.openedAt) >= sourceLife, d.book.Seen(source).Full():
		d.ending = true
		d.book.Close(source)
		if err = d.Fold(ctx); err == nil {
			d.end(ctx)
		}
	case wanted || d.Owes():
		err = d.Fold(ctx)
	}
	return d.source.Load() == nil, err
}

func (d *deferral) open(ctx context.Context) error {
	name := ledger.NewSourceName()
	keys := []string{d.book.Key, d.recordKey(name)}
	if err := recordScript.Run(ctx, d.control(), keys, ledger.Field(name), recordLife.Milliseconds()).Err(); err != nil {
		return fmt.Errorf("creating a record: %w", err)
	}
	d.ending = false
	d.source.Store(d.book.Open(name, ledger.Totals{}))
	return d.Fold(ctx)
}

// Fold implements ledger.Keeper.
func (d *deferral) Fold(ctx context.Context) error {
	source := d.source.Load()
	if source == nil {
		return nil
	}
	records, err := d.book.Fold(ctx, d.recordKey(source.Name))
	if _, found := records.Sources[source.Name]; err == nil && !found {
		d.source.Store(nil)
		d.book.Lose(d.book.End(source), "Redis no longer has the record of what was folded")
	}
	return err
}

// Finish implements ledger.Keeper.
func (d *deferral) Finish(ctx context.Context, err error) {
	if err == nil {
		d.end(ctx)
	} else if source := d.source.Swap(nil); source != nil {
		d.book.Lose(d.book.End(source), "heatsink is stopping, and keeps no journal")
	}
}

// end forgets a source that has been folded whole.
func (d *deferral) end(ctx context.Context) {
	if source := d.source.Swap(nil); source != nil {
		d.book.End(source)
		_ = d.control().Del(ctx, d.recordKey(source.Name)).Err() // if this fails, the record expires
	}
}

func (d *deferral) withheld() string {
	if err := d.book.Problem(); err != nil {
		return err.Error()
	}
	return "the key is a hash or about to expire, or the increments are pipelined behind other commands on it"
}

func (d *deferral) recordKey(source string) string {
	return d.book.Ledger.KeyIn(d.book.Slot, "record:"+source)
}

func (d *deferral) control() redis.UniversalClient { return d.book.Ledger.Redis.Control(d.book.DB) }
