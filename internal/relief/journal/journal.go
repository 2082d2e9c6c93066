// Package journal keeps the totals of deferred increments on disk, so that they
// outlive the process.
//
//  1. It holds totals, not increments, and a fold may be repeated. So a replay needn't
//     know what happened after the last record, and old records can simply go.
//  2. One goroutine writes. Whatever is noted during one write goes in the next, as
//     one record for each source.
//  3. Nothing is appended after a failure. The file is written afresh from memory,
//     as it also is whenever it has grown.
package journal

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// slack delays a rewrite: the file is rewritten once it exceeds twice its last fresh size, plus slack.
	slack = 4 << 20
	// stallLimit is how long anyone waits for the disk.
	stallLimit = time.Second
	// retryEvery spaces out the tries at a disk that has failed.
	retryEvery = time.Second
)

var errStalled = fmt.Errorf("the disk hasn't finished a write in %v", stallLimit)

// Journal is an open journal.
type Journal struct {
	dir       directory
	syncEvery time.Duration // 0 means sync every group before it is done
	log       *slog.Logger
	recovered []*Source

	wake, stop, stopped chan struct{}
	failure             atomic.Pointer[error]

	mu    sync.Mutex
	live  map[*Source]struct{}
	dirty []*Source
	next  *Group

	// Only the writer uses these.
	file      *os.File // nil after a failure
	size, max int
	triedAt   time.Time
	unsynced  bool
	syncing   chan error // holds a value unless a sync is running
	buffer    []byte
}

// Source is a source of deferred increments that the journal is keeping. The journal's lock guards it.
type Source struct {
	journal      *Journal
	entry        Entry
	dirty, ended bool
}

// Group is the records that one write takes.
type Group struct {
	done   chan struct{}
	finish sync.Once
	stall  *time.Timer
	err    error
}

// Wait returns once the group has been written, or can't be for now. g may be nil.
func (g *Group) Wait() error {
	if g == nil {
		return nil
	}
	<-g.done
	return g.err
}

func (g *Group) end(err error) {
	g.finish.Do(func() {
		g.err = err
		close(g.done)
	})
}

// Open locks dir and reads the journal there. With a syncEvery of 0, a Group isn't
// done until it would survive a loss of power. A disk that can't be written to is no
// error here: Err says so, for as long as it lasts.
func Open(dir string, syncEvery time.Duration, log *slog.Logger) (*Journal, error) {
	locked, err := lockDirectory(dir)
	if err != nil {
		return nil, fmt.Errorf("opening the journal in %s: %w", dir, err)
	}
	found, err := locked.read()
	if err == nil && found.damaged > 0 {
		var kept string
		kept, err = locked.keep()
		if err == nil {
			log.Error("the journal is damaged; the rest is replayed, and any increments that only those bytes held are lost",
				"bytes", found.damaged, "kept_as", kept)
		}
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("opening the journal: %w", err), locked.Close())
	}
	if found.torn > 0 {
		log.Info("dropped an incomplete record from the end of the journal", "bytes", found.torn)
	}
	j := &Journal{
		dir: locked, syncEvery: syncEvery, log: log, live: map[*Source]struct{}{},
		wake: make(chan struct{}, 1), stop: make(chan struct{}), stopped: make(chan struct{}), syncing: make(chan error, 1),
	}
	j.syncing <- nil
	for _, name := range slices.Sorted(maps.Keys(found.live)) {
		s := &Source{journal: j, entry: found.live[name]}
		j.recovered = append(j.recovered, s)
		j.live[s] = struct{}{}
	}
	j.write()
	go j.run()
	return j, nil
}

// Recovered returns the sources that had not ended when the journal was opened.
func (j *Journal) Recovered() []*Source { return j.recovered }

// Err says why the journal can't be written to just now, or returns nil.
func (j *Journal) Err() error {
	if err := j.failure.Load(); err != nil {
		return *err
	}
	return nil
}

// Begin starts keeping a source.
func (j *Journal) Begin(e Entry) *Source {
	s := &Source{journal: j, entry: e}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.live[s] = struct{}{}
	j.note(s)
	return s
}

// Entry returns what is known of s.
func (s *Source) Entry() Entry {
	s.journal.mu.Lock()
	defer s.journal.mu.Unlock()
	return s.entry
}

// Reach notes totals that s has reached. It returns nil if s has ended.
func (s *Source) Reach(p Progress) *Group {
	s.journal.mu.Lock()
	defer s.journal.mu.Unlock()
	if s.ended {
		return nil
	}
	e := &s.entry
	e.Progress = Progress{max(e.Up, p.Up), max(e.Down, p.Down), max(e.FoldedUp, p.FoldedUp), max(e.FoldedDown, p.FoldedDown)}
	return s.journal.note(s)
}

// End notes that s needs no replay.
func (s *Source) End() *Group {
	s.journal.mu.Lock()
	defer s.journal.mu.Unlock()
	s.ended = true
	delete(s.journal.live, s)
	return s.journal.note(s)
}

func (j *Journal) note(s *Source) *Group {
	if !s.dirty {
		s.dirty = true
		j.dirty = append(j.dirty, s)
	}
	if j.next == nil {
		g := &Group{done: make(chan struct{})}
		g.stall = time.AfterFunc(stallLimit, func() {
			j.setFailure(errStalled)
			g.end(errStalled)
		})
		j.next = g
		select {
		case j.wake <- struct{}{}:
		default:
		}
	}
	return j.next
}

func (j *Journal) setFailure(err error) {
	var failure *error
	if err != nil {
		failure = new(err)
	} else if j.failure.Load() == nil {
		return
	}
	before := j.failure.Swap(failure)
	switch {
	case before == nil && err != nil:
		j.log.Error("can't write the journal, so increments aren't being deferred", "error", err)
	case before != nil && err == nil:
		j.log.Info("the journal can be written again")
	}
}

func (j *Journal) run() {
	defer close(j.stopped)
	period := retryEvery
	if j.syncEvery > 0 {
		period = min(period, j.syncEvery)
	}
	ticker := time.NewTicker(period)
	defer ticker.Stop()
	for {
		select {
		case <-j.wake:
			runtime.Gosched() // so that every client that is ready joins this group
			j.write()
		case <-ticker.C:
			j.syncInBackground()
			if j.Err() != nil {
				j.write()
			}
		case <-j.stop:
			<-j.syncing
			j.triedAt = time.Time{}
			j.max = 0 // forces a rewrite, which drops the sources that have ended
			j.write()
			j.dropFile()
			return
		}
	}
}

// write takes the next group, if there is one.
func (j *Journal) write() {
	rewrite := j.file == nil || j.size > j.max
	group := j.encode(rewrite)
	err := j.Err()
	switch {
	case !rewrite:
		err = j.append()
	case j.file != nil || time.Since(j.triedAt) >= retryEvery:
		j.dropFile()
		j.file, err = j.dir.replace(j.buffer)
		j.triedAt = time.Now()
		j.size = len(j.buffer)
		j.max = 2*len(j.buffer) + slack
	}
	j.setFailure(err)
	if group != nil {
		group.stall.Stop()
		group.end(err)
	}
}

func (j *Journal) encode(rewrite bool) *Group {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.buffer = j.buffer[:0]
	for _, s := range j.dirty {
		s.dirty = false
		j.buffer = appendRecord(j.buffer, s.entry, s.ended)
	}
	if rewrite {
		j.buffer = appendHeader(j.buffer[:0])
		for s := range j.live {
			j.buffer = appendRecord(j.buffer, s.entry, false)
		}
		j.buffer = appendRecord(j.buffer, Entry{}, true)
	}
	group := j.next
	clear(j.dirty)
	j.dirty = j.dirty[:0]
	j.next = nil
	return group
}

func (j *Journal) append() error {
	n, err := j.file.Write(j.buffer)
	j.size += n
	j.unsynced = j.syncEvery > 0
	if err == nil && j.syncEvery == 0 {
		err = j.file.Sync()
	}
	if err != nil {
		j.dropFile()
	}
	return err
}

// syncInBackground starts a sync that writes needn't wait for, and takes in the last one's outcome.
func (j *Journal) syncInBackground() {
	select {
	case err := <-j.syncing:
		if err != nil && !errors.Is(err, os.ErrClosed) { // a closed file has been replaced by one that is synced
			j.dropFile()
			j.setFailure(err)
		}
	default:
		return
	}
	if file := j.file; file != nil && j.unsynced {
		j.unsynced = false
		go func() { j.syncing <- file.Sync() }() // run waits for it
		return
	}
	j.syncing <- nil
}

func (j *Journal) dropFile() {
	if j.file != nil {
		_ = j.file.Close() // the next file has all that this one had
		j.file = nil
	}
}

// Close syncs the journal and unlocks it. It gives up on a disk that hangs.
func (j *Journal) Close() error {
	close(j.stop)
	select {
	case <-j.stopped:
		return errors.Join(j.Err(), j.dir.Close())
	case <-time.After(10 * stallLimit):
		return errStalled
	}
}
