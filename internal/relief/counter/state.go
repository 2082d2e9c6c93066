package counter

import (
	"crypto/rand"
	"log/slog"
	"time"

	"github.com/heatsink/heatsink/buffer"
	"github.com/heatsink/heatsink/internal/base/epoch"
	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/redis/slot"
	"github.com/heatsink/heatsink/internal/redis/upstream"
	"github.com/heatsink/heatsink/internal/relief/meter"
)

// Clocks count the writes to a key that go through this process.
type Clocks struct {
	Writes     *epoch.Clock // all of them
	Overwrites *epoch.Clock // those that aren't increments
}

// NewClocks returns clocks that also move with parent, which may be nil.
func NewClocks(parent *epoch.Clock) Clocks { return Clocks{parent.Child(), parent.Child()} }

// State is one counter in Redis: its last known value, and the sources that are ahead of it.
type State struct {
	*buffer.Counter
	Redis  *upstream.Redis
	DB     int
	Key    string
	Slot   int
	Clocks Clocks
	// Meter may be set before it has a Flusher.
	Meter *meter.Key

	field string // of the hash at Key; empty if the key itself is the counter, and in a replay, whose record says
	store *Store
	flushing
}

// NewState returns the state of a key that is to be folded every interval. It does nothing
// until it has a Flusher.
func (s *Store) NewState(db int, key string, clocks Clocks, interval time.Duration) *State {
	redis := s.options.Redis
	return &State{
		Counter: buffer.NewCounter(buffer.Options{
			Interval: interval, Patience: redis.Timeout(),
			Now:        func() time.Duration { return s.options.Now().Elapsed() },
			Overwrites: clocks.Overwrites.Version, Changed: clocks.Writes.Bump,
		}),
		Redis: redis, DB: db, Key: key, Slot: slot.Of([]byte(key)), Clocks: clocks,
		store: s, flushing: newFlushing(),
	}
}

// NewSourceName returns a name that no source has had.
func NewSourceName() string { return rand.Text() }

// Now reads the Store's clock.
func (s *State) Now() mono.Time { return s.store.options.Now() }

// Log returns a logger that names the key.
func (s *State) Log() *slog.Logger {
	return s.store.options.Log.With("key", s.store.options.ShowKey(s.Key), "db", s.DB)
}

// Lose reports an amount that was acknowledged and will never reach the key.
func (s *State) Lose(amount int64, because string) {
	if amount > 0 {
		s.store.lost.Add(uint64(amount))
		s.Log().Warn("increments lost", "amount", amount, "because", because)
	}
}
