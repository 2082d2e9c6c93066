package buffer

import (
	"slices"
	"sync/atomic"

	"github.com/heatsink/heatsink/internal/relief/journal"
	"github.com/heatsink/heatsink/internal/relief/ledger"
)

// Replay folds the sources that an earlier process left in the journal, whatever the
// rules now say of their keys. Each is a deferral whose key has cooled.
type Replay struct {
	// pending never changes once published. It is nil when the replay is over.
	pending atomic.Pointer[[]*ledger.Book]
}

// Start begins the folds.
func (r *Replay) Start(books *ledger.Ledger, disk *journal.Journal) {
	var pending []*ledger.Book
	for _, recovered := range disk.Recovered() {
		e := recovered.Entry()
		d := &deferral{book: books.Aside(e.DB, e.Key), journal: disk}
		d.source.Store(&source{
			Source: d.book.Recover(e.Source, ledger.Totals{Up: e.Up, Down: e.Down}, ledger.Totals{Up: e.FoldedUp, Down: e.FoldedDown}),
			record: &record{name: e.Source, key: e.RecordKey, journaled: recovered, flushes: unknownFlushes},
		})
		d.keep(func() bool { return false })
		d.book.Wake()
		pending = append(pending, d.book)
	}
	if pending != nil {
		books.Log.Info("replaying the journal", "counters", len(pending))
		r.pending.Store(&pending)
	}
}

// Pending returns the books that aren't finished. A command on such a key must settle it.
func (r *Replay) Pending() []*ledger.Book {
	if pending := r.pending.Load(); pending != nil {
		return *pending
	}
	return nil
}

// Tick lets go of the books that are finished. It mustn't run beside Start.
func (r *Replay) Tick() {
	if pending := slices.DeleteFunc(slices.Clone(r.Pending()), (*ledger.Book).Release); len(pending) > 0 {
		r.pending.Store(new(pending))
	} else {
		r.pending.Store(nil)
	}
}
