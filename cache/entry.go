package cache

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"
)

// Terms say for how long the reply to a fetch may be served.
type Terms struct {
	// Version is the key's, from just before the fetch is sent.
	Version
	// MaxAge bounds the entry's age, whatever else happens.
	MaxAge time.Duration
	// Tracked says that NoteChange is sure to be called for the key's next change. Without it, a
	// reply lasts only for MaxStale.
	Tracked bool
	// ExpiryKnown says that ExpireAt has been told of the expiry that the key has in this version.
	ExpiryKnown bool
}

// Entry is a fetch, and then its reply.
type Entry[C comparable, M any] struct {
	id        entryID[C, M]
	command   []byte
	terms     Terms
	sentAt    time.Duration // ages count from here
	touchedAt atomic.Int64  // when the store last moved it up
	size      int           // guarded by the store

	// refreshPoint is the part of its lifetime after which it is due to be fetched again. It is
	// random, so that a fleet of processes doesn't do so together.
	refreshPoint float64
	refreshing   atomic.Bool
	filled       atomic.Bool
	reply        []byte // set once, before filled

	// room holds a short command and reply. With thousands of keys, each allocation that a hit
	// reads is another miss in the CPU's cache.
	room [128]byte

	// Meta is the caller's.
	Meta M
}

// NewEntry returns the entry for a fetch that is about to be sent. Find doesn't know of it yet.
func (k *Key[C, M]) NewEntry(query Query[C], terms Terms) *Entry[C, M] {
	e := &Entry[C, M]{id: k.idOf(query), terms: terms, sentAt: k.cache.now(), refreshPoint: 0.7 + 0.2*rand.Float64()}
	e.command = slices.Clip(append(e.room[:0], query.Command...))
	return e
}

// answers may be asked of a nil entry.
func (e *Entry[C, M]) answers(query Query[C]) bool {
	return e != nil && e.id.client == query.Client && bytes.Equal(e.command, query.Command)
}

func (e *Entry[C, M]) needsTouch(now time.Duration) bool {
	return now-time.Duration(e.touchedAt.Load()) >= touchEvery
}

// Command returns the entry's own copy of its query's. It mustn't be changed.
func (e *Entry[C, M]) Command() []byte { return e.command }

// SentAt is when the entry was made.
func (e *Entry[C, M]) SentAt() time.Duration { return e.sentAt }

// Publish lets Find return the entry before its reply has come, so that later misses can wait for it.
func (e *Entry[C, M]) Publish() { e.id.key.cache.entries.put(e, 0) }

// Fill stores a copy of the reply, unless it doesn't fit or a later fetch has taken the entry's place.
// It may be called only once.
func (e *Entry[C, M]) Fill(reply []byte) {
	entries := e.id.key.cache.entries
	if !entries.fits(len(reply)) {
		e.Discard()
		return
	}
	used := min(len(e.command), len(e.room))
	e.reply = slices.Clip(append(e.room[used:used], reply...))
	e.filled.Store(true)
	entries.put(e, len(reply))
}

// Discard is for a reply that mustn't be served again. It also removes any earlier one to the same query.
func (e *Entry[C, M]) Discard() { e.id.key.cache.entries.drop(e) }

// Reply returns the stored reply, which mustn't be changed, or nil if there is none yet.
func (e *Entry[C, M]) Reply() []byte {
	if e.filled.Load() {
		return e.reply
	}
	return nil
}

// ValidAt reports whether an entry that Find returned may still be served, as of a reading of the clock.
func (e *Entry[C, M]) ValidAt(now time.Duration) bool {
	now = max(now, e.sentAt)
	return now-e.sentAt < e.lifetime(now)
}

// Current reports whether the entry is tracked, and nothing at all has happened to its key since.
func (e *Entry[C, M]) Current() bool {
	return e.terms.Tracked && e.id.key.version().Same(e.terms.Version)
}

// ClaimRefresh reports whether the caller is the one to fetch an entry that is due again. The
// others go on being served, so a busy key never misses for its age.
func (e *Entry[C, M]) ClaimRefresh() bool { return e.refreshing.CompareAndSwap(false, true) }

// lifetime returns the age up to which e may be served as things stand.
func (e *Entry[C, M]) lifetime(now time.Duration) time.Duration {
	k := e.id.key
	// Load the expiry before the version. noticeExpiry moves the version and then clears the
	// expiry, so in this order one of the two always shows that the key has expired.
	expired := e.terms.ExpiryKnown && int64(now) >= k.expiresAt.Load()
	version := k.version()
	inFlight := !e.filled.Load()
	switch {
	case expired || !version.Follows(e.terms.Version):
		return 0
	case version.Same(e.terms.Version) && (e.terms.Tracked || inFlight):
		return e.terms.MaxAge
	}
	return min(k.options.MaxStale, e.terms.MaxAge)
}
