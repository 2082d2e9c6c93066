// Package ledger is what deferred and salted counters share: increments collect
// in sources, and are folded into their key exactly once.
//
//  1. A source has a name that is never used again, and totals that only grow.
//  2. Its record, in the key's slot, holds the totals that have been folded.
//  3. A fold adds what the totals have gained over the record, and updates the
//     record, in one script. So it may be repeated, reordered or sent by anyone.
//  4. A fold never creates the key or a record.
//  5. If a record is lost, only what no fold can have carried may move to another source.
//
// Records are kept in a hash. This is format 1:
//
//	format          1
//	source:<name>   <increments> <decrements> <writes>
//	folded_at       Redis's clock at the last fold, in ms; only in a salted key's layout
//	hold            1, once such a layout is being retired
package ledger

import (
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/internal/redis/slot"
	"github.com/heatsink/heatsink/internal/redis/upstream"
	"github.com/heatsink/heatsink/internal/report"
)

// RecordLife is the expiry of a deferred source's record, where it has one. It is how
// long a journal can wait for its replay.
const RecordLife = 7 * 24 * time.Hour

// Ledger holds what all books have in common, and owns their goroutines.
type Ledger struct {
	Redis *upstream.Redis
	Log   *slog.Logger
	// SaltedTogether counts the increments that joined another's write to a part.
	SaltedTogether atomic.Uint64

	config  atomic.Pointer[config.Config]
	stop    chan struct{}
	keepers sync.WaitGroup

	folds, failures, lost atomic.Uint64
	unfinished            atomic.Int64
}

// New returns a ledger with no books.
func New(redis *upstream.Redis, settings *config.Config, log *slog.Logger) *Ledger {
	l := &Ledger{Redis: redis, Log: log, stop: make(chan struct{})}
	l.Configure(settings)
	return l
}

// Config returns the settings in force.
func (l *Ledger) Config() *config.Config { return l.config.Load() }

// Configure changes them. A book keeps the intervals that it began with.
func (l *Ledger) Configure(settings *config.Config) { l.config.Store(settings) }

// Close folds every book for the last time. No increment may come after it.
func (l *Ledger) Close() error {
	close(l.stop)
	l.keepers.Wait()
	if n := l.unfinished.Load(); n > 0 {
		return fmt.Errorf("the last fold failed for %d of the counters; the log names them", n)
	}
	return nil
}

// Stats returns the counts of all books together.
func (l *Ledger) Stats() report.Counters {
	return report.Counters{Folds: l.folds.Load(), FoldFailures: l.failures.Load(), Lost: l.lost.Load(), SaltedTogether: l.SaltedTogether.Load()}
}

// Namespace returns what the names of all of heatsink's keys begin with.
func (l *Ledger) Namespace() string { return l.Config().Redis.KeyPrefix + "{" }

// KeyIn returns the name of a key of heatsink's that lives in keySlot.
func (l *Ledger) KeyIn(keySlot int, name string) string {
	return l.Namespace() + slot.Tag(keySlot) + "}:" + name
}

var errUnreadable = errors.New("a fold gave a reply that this version can't read")
