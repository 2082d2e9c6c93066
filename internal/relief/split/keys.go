package split

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/singleflight"

	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/internal/base/guard"
	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/redis/acl"
	"github.com/heatsink/heatsink/internal/redis/slot"
	"github.com/heatsink/heatsink/internal/redis/upstream"
	"github.com/heatsink/heatsink/internal/relief/meter"
	"github.com/heatsink/heatsink/internal/report"
)

// maxHolds bounds the holds that are remembered. Forgetting one only costs setting it again.
const maxHolds = 1 << 14

// Keys serves the keys that a rule lets be split, whether they are or not.
type Keys struct {
	// Meters may be set before any other use.
	Meters meter.Finder

	redis *upstream.Redis
	log   *slog.Logger
	hot   func(db int, name []byte) bool
	rules atomic.Pointer[rules]
	// now is the clock by which keepers decide what is due. Tests replace it.
	now func() mono.Time

	ctx        context.Context
	cancel     context.CancelFunc
	goroutines sync.WaitGroup

	holds    *lru.Cache[keyID, hold]
	allowed  *acl.Cache[grantID] // commands that have passed a trial
	releases singleflight.Group
	moves    moves
	commands atomic.Uint64

	mu       sync.Mutex // guards every key, too
	inUse    map[keyID]*key
	refusals *lru.Cache[keyID, *recentRefusal]
	keepers  int
	strays   atomic.Int32 // keys in use whose rule has been removed
}

type keyID struct {
	db   int
	name string
}

type rules struct {
	*config.Config
	cover func(name []byte) bool // or nil
}

func (r *rules) covers(name []byte) bool { return r.cover != nil && r.cover(name) }

// New returns Keys that know of none yet. The caller must Close them.
func New(redis *upstream.Redis, settings *config.Config, log *slog.Logger, hot func(db int, name []byte) bool) *Keys {
	ks := &Keys{redis: redis, log: log, hot: hot, now: mono.Now, inUse: map[keyID]*key{}}
	ks.holds, _ = lru.New[keyID, hold](maxHolds) // fails only for a size below 1
	ks.refusals, _ = lru.New[keyID, *recentRefusal](maxHolds)
	ks.allowed = acl.NewCache[grantID](maxGrants)
	ks.ctx, ks.cancel = context.WithCancel(context.Background())
	ks.Configure(settings)
	return ks
}

// Configure changes the rules. A key that has lost its own is served until it has been released.
func (ks *Keys) Configure(settings *config.Config) {
	next := &rules{settings, settings.Splittable()}
	ks.mu.Lock()
	defer ks.mu.Unlock()
	for _, k := range ks.inUse {
		k.setStray(!next.covers([]byte(k.name)))
	}
	ks.rules.Store(next)
}

// Close withdraws the moves that this process is making. Split keys stay so.
func (ks *Keys) Close() {
	ks.mu.Lock()
	ks.cancel()
	ks.mu.Unlock()
	ks.goroutines.Wait()
}

// InPlay reports whether Covers can be true of any key.
func (ks *Keys) InPlay() bool { return ks.rules.Load().cover != nil || ks.strays.Load() > 0 }

// Covers reports whether a key may be split. A command on such a key must either have Keys as its
// Interceptor, if it is Servable, or else come after MakePlain.
func (ks *Keys) Covers(db int, name []byte) bool {
	if ks.rules.Load().covers(name) {
		return true
	}
	if ks.strays.Load() == 0 {
		return false
	}
	ks.mu.Lock()
	defer ks.mu.Unlock()
	return ks.inUse[keyID{db, string(name)}] != nil
}

func (ks *Keys) store(id keyID) *store {
	return &store{
		environment: liveEnvironment{redis: ks.redis, own: ks.redis.AdminPool(id.db), log: ks.log, meters: ks.Meters, id: id},
		key:         id.name, slot: slot.Of([]byte(id.name)),
		prefix: ks.redis.Names, lease: ks.redis.Timeout() / 2, moves: &ks.moves,
	}
}

// PartsOf returns the keys that a change to a split key's members is made in.
func (ks *Keys) PartsOf(db int, name string) (names []string) {
	ks.mu.Lock()
	defer ks.mu.Unlock()
	if k := ks.inUse[keyID{db, name}]; k != nil && k.view != nil {
		for _, p := range k.view.parts {
			names = append(names, p.open, p.recording)
		}
	}
	return names
}

// Status is what is being done about one key.
type Status struct {
	Width    int // 0 if it is plain
	MovingTo int
	Withheld string
}

// Status returns that of a key, as last seen.
func (ks *Keys) Status(db int, name string) Status {
	ks.mu.Lock()
	defer ks.mu.Unlock()
	if k := ks.inUse[keyID{db, name}]; k != nil && k.status != (Status{}) {
		return k.status
	}
	return Status{Withheld: "no command on its members has reached Redis lately"}
}

// Stats returns the counts of all keys together.
func (ks *Keys) Stats() report.Splits {
	stats := report.Splits{
		Commands: ks.commands.Load(), Moves: ks.moves.done.Load(), Withdrawn: ks.moves.withdrawn.Load(), Copied: ks.moves.members.Load(),
	}
	ks.mu.Lock()
	defer ks.mu.Unlock()
	for _, k := range ks.inUse {
		stats.Keys += min(k.status.Width, 1)
		stats.Moving += min(k.status.MovingTo, 1)
		stats.Parts += k.status.Width
	}
	return stats
}

// contain runs work, and logs a panic in it instead of ending the process.
func (ks *Keys) contain(work func()) (panicked bool) {
	err := guard.Run(ks.log, func() error {
		work()
		return nil
	})
	return err != nil
}

func (ks *Keys) about(id keyID) *slog.Logger {
	return ks.log.With("key", ks.rules.Load().ShowKey(id.name), "db", id.db)
}
