package ledger

import (
	"crypto/rand"
	"slices"
	"sync"
	"time"

	"github.com/heatsink/heatsink/internal/base/epoch"
	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/redis/slot"
)

// MaxTotal is where a source stops taking increments: far enough below 2^53,
// where Lua and sorted sets stop being exact, for all that may be in flight.
const MaxTotal = 1 << 50

// FarFromLimits reports whether no sum that heatsink may add to value can overflow.
func FarFromLimits(value int64) bool { return -1<<62 < value && value < 1<<62 }

// Totals are what a source has taken. Down is a magnitude.
type Totals struct{ Up, Down, Writes int64 }

// Plus returns t with an increment of either sign.
func (t Totals) Plus(by int64) Totals {
	t.Up += max(by, 0)
	t.Down += max(-by, 0)
	return t
}

// Full reports whether a source with these totals must end.
func (t Totals) Full() bool { return max(t.Up, t.Down) >= MaxTotal }

// Source is a source as one Book knows it. The book's lock guards it.
type Source struct {
	Name         string
	seen, folded Totals
	doubted      Totals // those of the latest fold that may have run unanswered
	closed       bool
}

// NewSourceName returns a name that no source has had.
func NewSourceName() string { return rand.Text() }

func (s *Source) unfolded() (up, down int64) {
	return max(s.seen.Up-s.folded.Up, 0), max(s.seen.Down-s.folded.Down, 0)
}

// unsent returns what no fold can have added to the key.
func (s *Source) unsent() Totals {
	return Totals{
		Up:   max(s.seen.Up-max(s.folded.Up, s.doubted.Up), 0),
		Down: max(s.seen.Down-max(s.folded.Down, s.doubted.Down), 0),
	}
}

// Clocks count the writes to a key that go through this process.
type Clocks struct {
	Writes *epoch.Clock // all of them
	Others *epoch.Clock // those that aren't increments
}

// Book is one counter: its last known value, and the sources that are ahead of it.
type Book struct {
	Ledger *Ledger
	DB     int
	Key    string
	Slot   int
	Clocks Clocks

	keeping
	direct epoch.Clock // increments sent to the key itself

	mu        sync.Mutex
	sources   []*Source
	value     int64
	usable    bool        // the key is an integer, far from the limits
	exact     bool        // value has each direct increment once
	others    epoch.Stamp // before value was read
	readAt    mono.Time
	expiresAt mono.Time
}

// Book returns a book for a key. It does nothing until it is kept.
func (l *Ledger) Book(db int, key string, clocks Clocks) *Book {
	return &Book{Ledger: l, DB: db, Key: key, Slot: slot.Of([]byte(key)), Clocks: clocks, keeping: newKeeping()}
}

// Aside returns a book for work that nothing else in this process runs beside.
func (l *Ledger) Aside(db int, key string) *Book {
	return l.Book(db, key, Clocks{Writes: new(epoch.Clock), Others: new(epoch.Clock)})
}

// Open adds a source whose record exists.
func (b *Book) Open(name string, record Totals) *Source {
	b.mu.Lock()
	defer b.mu.Unlock()
	s := &Source{Name: name, seen: record, folded: record}
	b.sources = append(b.sources, s)
	return s
}

// Recover adds a source that an earlier process left, which may have folded any of it.
func (b *Book) Recover(name string, seen, folded Totals) *Source {
	b.mu.Lock()
	defer b.mu.Unlock()
	s := &Source{Name: name, seen: seen, folded: folded, doubted: seen, closed: true}
	b.sources = append(b.sources, s)
	return s
}

// Unsent returns the amount in s, whatever its sign, that no fold can have added to the key.
// That holds only for a source that lives in this process, since nobody else folds it.
func (b *Book) Unsent(s *Source) int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	unsent := s.unsent()
	return unsent.Up + unsent.Down
}

// Move replaces s, whose record is lost, with a closed source that holds what is Unsent of
// it, and whose empty record exists. It is one step, so that no command finds nothing owed.
// inDoubt is the amount left behind, which may or may not be in the key.
func (b *Book) Move(s *Source, name string) (successor *Source, inDoubt int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	successor = &Source{Name: name, seen: s.unsent(), closed: true}
	b.sources[slices.Index(b.sources, s)] = successor
	up, down := s.unfolded()
	return successor, up + down - successor.seen.Up - successor.seen.Down
}

// Close makes Add refuse s.
func (b *Book) Close(s *Source) {
	b.mu.Lock()
	defer b.mu.Unlock()
	s.closed = true
}

// End forgets s, and returns the amount in it that wasn't seen to be folded.
func (b *Book) End(s *Source) (unfolded int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.sources = slices.DeleteFunc(b.sources, func(other *Source) bool { return other == s })
	s.closed, b.exact = true, false
	up, down := s.unfolded()
	return up + down
}

// Lose reports an amount that was acknowledged and will never reach the key.
func (b *Book) Lose(amount int64, because string) {
	if amount > 0 {
		b.Ledger.lost.Add(uint64(amount))
		b.Ledger.Log.Warn("increments lost", "key", b.Ledger.Config().ShowKey(b.Key), "db", b.DB, "amount", amount, "because", because)
	}
}

// Ready reports whether an increment put in a source now can expect to be folded.
func (b *Book) Ready() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.ready(mono.Now())
}

func (b *Book) ready(now mono.Time) bool {
	return b.usable && b.Clocks.Others.Unchanged(b.others) &&
		now.Sub(b.readAt) < 2*b.interval+b.Ledger.Redis.Timeout() && // folds haven't stalled
		now.Add(2*b.interval) < b.expiresAt
}

// ReadSince reports whether the key has been read since moment, if there is one.
func (b *Book) ReadSince(moment mono.Time) bool {
	if moment == 0 {
		return true
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.readAt > moment
}

// Add puts an increment in a source that lives in this process, and returns the
// counter's estimated value. The check and the addition share the lock so that a
// write, which moves Clocks.Others and then settles, leaves no increment behind.
func (b *Book) Add(s *Source, by int64, now mono.Time) (estimate int64, ok bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if s.closed || s.seen.Full() || !b.ready(now) {
		return 0, false
	}
	s.seen = s.seen.Plus(by)
	return b.value + b.ahead(), true
}

// Saw notes totals that a source elsewhere has reached, and returns the counter's
// estimated value.
func (b *Book) Saw(s *Source, t Totals) (estimate int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	s.seen = Totals{max(s.seen.Up, t.Up), max(s.seen.Down, t.Down), max(s.seen.Writes, t.Writes)}
	return b.value + b.ahead()
}

// Progress returns the greatest totals known of s, and those that are in its record.
func (b *Book) Progress(s *Source) (seen, folded Totals) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return s.seen, s.folded
}

func (b *Book) ahead() (net int64) {
	for _, s := range b.sources {
		up, down := s.unfolded()
		net += up - down
	}
	return net
}

// Unfolded returns the amount, whatever its sign, that the key is known to lack.
func (b *Book) Unfolded() (amount int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, s := range b.sources {
		up, down := s.unfolded()
		amount += up + down
	}
	return amount
}

// Active reports whether the book has a source.
func (b *Book) Active() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.sources) > 0
}

// BeginDirect notes that an increment is about to be sent to the key itself.
func (b *Book) BeginDirect() { b.direct.Begin() }

// EndDirect notes its end, and returns how far the sources are ahead of the key.
// A fold that overlapped it may or may not have read it, and knows as much.
func (b *Book) EndDirect(by int64, applied bool) (ahead int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if applied {
		b.value += by
	} else {
		b.exact, b.usable = false, false
	}
	b.direct.End()
	return b.ahead()
}

// Value returns the counter as it was less than maxStale ago, plus all that this
// process has acknowledged since, if that is known exactly.
func (b *Book) Value(maxStale time.Duration) (value int64, ok bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := mono.Now()
	return b.value + b.ahead(), b.exact && b.ready(now) && now.Sub(b.readAt) < maxStale
}
