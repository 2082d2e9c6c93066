package counter

import (
	"context"
	_ "embed" // for the script
	"errors"
	"fmt"

	"github.com/redis/go-redis/v9"

	"github.com/heatsink/heatsink/internal/relief/journal"
)

// A deferred source's record is at
//
//	<prefix>{<tag of the key's slot>}:record:<name of the source>
//
//  1. Where a volatile policy could evict it, it has no expiry. So the journal names it
//     from before it is created until it is deleted, and a replay deletes it after a crash.
//  2. Redis can still lose it, and it is never created again. What no fold can have carried
//     moves to a successor: a new source that takes no increments, and ends once folded.
//  3. A replay moves nothing, since the journal doesn't say what was sent. So the old
//     source and its successor can both be in the journal, and count once.

var (
	//go:embed record.lua
	recordLua    string
	recordScript = redis.NewScript(recordLua)
)

// recordCost is how many commands Redis runs for record.lua, and to delete the record in the end.
const recordCost = 7

// record is a source's place in Redis and in the journal.
type record struct {
	name, key string
	journaled *journal.Source // or nil
	flushes   flushCount      // when it was created
}

// flushCount is how many times a server has flushed or swapped a database.
type flushCount int64

const unknownFlushes flushCount = -1

// flushedBetween reports whether a record was lost to a FLUSHDB or the like, which would have deleted the
// key too. It compares the server's counts of flushes. If those are unavailable or have been reset, it
// guesses yes when the key's value has fallen, as it does when a counter restarts from zero.
func flushedBetween(before, after flushCount, valueFell bool) bool {
	if before == unknownFlushes || after < before {
		return valueFell
	}
	return after > before
}

func (d *deferral) createRecord(ctx context.Context) (*record, error) {
	// Delete any earlier leftover first, since there is room to remember only one.
	if err := d.deleteLeftover(ctx); err != nil {
		return nil, err
	}
	state := d.state
	name := NewSourceName()
	r := &record{name: name, key: state.Redis.Names.In(state.Slot, "record:"+name)}
	if d.options.Journal != nil {
		r.journaled = d.options.Journal.Begin(journal.Entry{Source: name, DB: state.DB, Key: state.Key, RecordKey: r.key})
		if d.journalFailure() == nil { // a move must go on without the journal
			_ = r.journaled.Reach(journal.Progress{}).Wait()
		}
	}
	state.Meter.Send(recordCost)
	server := state.Redis.Once(state.DB)
	flushes, err := recordScript.Run(ctx, server, []string{state.Key, r.key}, Field(name), RecordLife.Milliseconds(), state.field).Int64()
	if err != nil {
		d.leftover = r // the script may have run although it gave an error
		return nil, fmt.Errorf("creating a record: %w", err)
	}
	r.flushes = flushCount(flushes)
	return r, nil
}

// deleteLeftover may fail, and is tried again at each tick.
func (d *deferral) deleteLeftover(ctx context.Context) error {
	if d.leftover == nil {
		return nil
	}
	if err := d.state.Redis.Control(d.state.DB).Del(ctx, d.leftover.key).Err(); err != nil {
		return fmt.Errorf("deleting a record: %w", err)
	}
	d.leftover.unjournal()
	d.leftover = nil
	return nil
}

// unjournal notes that the record needs no replay. If the journal can't be written,
// a replay folds nothing; at worst it reports a loss that wasn't one.
func (r *record) unjournal() {
	if r.journaled != nil {
		_ = r.journaled.End().Wait()
	}
}

// maxMoves bounds the successors of one fold. The next fold carries on from the last.
const maxMoves = 3

var errRecordsKeepGoing = errors.New("each new record is gone before it can be folded to; Redis may be evicting them")

// move ends a source whose record is lost, and gives what it never sent to a successor,
// unless the key has gone too. found is what has just been read of the key.
func (d *deferral) move(ctx context.Context, old *source, found Snapshot) error {
	if !found.IsInteger || d.state.Unsent(old.Source) == 0 {
		d.abandon(old, "Redis no longer has the record of what was folded")
		return nil
	}
	r, err := d.createRecord(ctx)
	if err != nil {
		return err
	}
	if flushedBetween(old.flushes, r.flushes, found.Value < d.lastValue) {
		d.leftover = r
		d.abandon(old, "the key's database has been flushed")
		return nil
	}
	successor, inDoubt := d.state.Move(old.Source, r.name)
	d.state.Lose(inDoubt, "Redis no longer has the record of whether a fold that got no reply ran")
	d.ending = true
	d.source.Store(&source{Source: successor, record: r})
	d.commit() // before the old source ends, so that a crash finds one or the other
	old.unjournal()
	return nil
}
