// Package counter joins buffer.Counter to Redis. A Deferrer takes a key's increments at once, and a
// Salter sends them to its parts. A State is what deferred and salted counters share: increments
// collect in sources, and are folded into their key exactly once.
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
//
// Format 2 is for a counter that is a hash's field, which earlier releases must leave alone. It adds:
//
//	field           that field's name
package counter

import (
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/redis/upstream"
	"github.com/heatsink/heatsink/internal/report"
)

// RecordLife is the expiry of a deferred source's record, where it has one. It is how
// long a journal can wait for its replay.
const RecordLife = 7 * 24 * time.Hour

// Options are a Store's.
type Options struct {
	Redis *upstream.Redis
	Log   *slog.Logger
	// ShowKey makes a key's name fit for the log.
	ShowKey func(name string) string
	// Now is the clock by which flushers decide what is due. It may be nil.
	Now func() mono.Time
}

// Store owns the goroutines of all counters, and adds up their counts.
type Store struct {
	options  Options
	starting sync.Mutex // held to start a flusher and to close stop, so that Close waits for every one
	stop     chan struct{}
	flushers sync.WaitGroup

	folds, failures, lost atomic.Uint64
	unfinished            atomic.Int64 // counters whose last fold failed
}

// NewStore returns a Store with no counters.
func NewStore(options Options) *Store {
	if options.Now == nil {
		options.Now = mono.Now
	}
	return &Store{options: options, stop: make(chan struct{})}
}

// start runs a flusher, unless the Store has closed. A counter without one never gets a source.
func (s *Store) start(flusher func()) {
	s.starting.Lock()
	defer s.starting.Unlock()
	select {
	case <-s.stop:
	default:
		s.flushers.Go(flusher)
	}
}

// Close folds every counter for the last time. Clients may go on: their later increments
// go straight to the key.
func (s *Store) Close() error {
	s.starting.Lock()
	close(s.stop)
	s.starting.Unlock()
	s.flushers.Wait()
	if n := s.unfinished.Load(); n > 0 {
		return fmt.Errorf("the last fold failed for %d of the counters; the log names them", n)
	}
	return nil
}

// Stats returns the counts of all counters together.
func (s *Store) Stats() report.Counters {
	return report.Counters{Folds: s.folds.Load(), FoldFailures: s.failures.Load(), Lost: s.lost.Load()}
}
