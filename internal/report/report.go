// Package report holds the snapshots that heatsink's parts give of themselves,
// for the admin port to turn into metrics and JSON.
package report

import (
	"time"

	"github.com/heatsink/heatsink/internal/base/latency"
)

// Route is the way that a client's command was answered.
type Route uint8

// The routes. Each comment says how the command was answered. Routes is their number.
const (
	Passed   Route = iota // by a command of its own to Redis
	Local                 // by heatsink, being about the connection or refused
	Cached                // from memory, with no round trip
	Shared                // by another read's fetch or check
	Merged                // by a write that stood for several
	Deferred              // at once, to be folded in later
	Salted                // by a write to a part
	Replica               // by a replica
	Limited               // by a refusal, being past its rule's limit
	Routes
)

func (r Route) String() string {
	return [Routes]string{"passed", "local", "cached", "shared", "merged", "deferred", "salted", "replica", "limited"}[r]
}

// Limit is a resource limit at which a client can be refused or disconnected.
type Limit uint8

// The limits. Limits is their number.
const (
	LimitClients Limit = iota
	LimitClientMemory
	LimitIdentities
	Limits
)

func (l Limit) String() string { return [Limits]string{"clients", "client_memory", "identities"}[l] }

// Stats is a snapshot of the whole process's counters and state.
type Stats struct {
	Ready, Observing bool
	ActiveRules      int // that override the mode, while that is observe
	Commands         [Routes]uint64
	Unauthenticated  uint64 // those of them that were refused with NOAUTH
	WrongPasswords   uint64 // and with WRONGPASS
	// Saved is how many commands fewer Redis has had for hot keys than their clients sent, heatsink's own included.
	// WouldSave is the forecast of that, for those under observe.
	Saved, WouldSave      uint64
	Clients, ClientMemory int
	Dropped               [Limits]uint64
	HotKeys               int
	Cache                 Cache
	Counters              Counters
	Splits                Splits
	Leases                Leases
	Journal               Journal
	Shards                []Shard
	ConnectionFailures    uint64
	Reloads               Reloads
	Replicas              Replicas
	Fleet                 *Fleet // nil without one
}

// Mode returns "active" or "observe", as the mode setting spells them.
func (s *Stats) Mode() string {
	if s.Observing {
		return "observe"
	}
	return "active"
}

// Offered returns how many commands clients have sent.
func (s *Stats) Offered() (commands uint64) {
	for _, n := range s.Commands {
		commands += n
	}
	return commands
}

// Reloads counts the attempts to reload the configuration.
type Reloads struct {
	Succeeded, Failed uint64
	LastFailed        bool
}

// Cache is the cache of hot reads.
type Cache struct {
	Entries, Bytes                            int
	Fetches, Checks, Invalidations, Evictions uint64
}

// Counters is the deferred and salted counters.
type Counters struct {
	Folds, FoldFailures uint64
	// Pending is the deferred increments that aren't yet in Redis, and Lost those
	// that never will be. Both add up amounts, whatever their sign.
	Pending, Lost     uint64
	SaltedKeys, Parts int
}

// Splits is the split collections that this process knows of.
type Splits struct {
	Keys, Parts, Moving int
	// Commands counts the clients' commands that were run on parts.
	Commands uint64
	// A move changes the number of parts of a collection. Moves counts those that this process has finished,
	// Withdrawn those that it has undone, and Copied the members that it has copied in them.
	Moves, Withdrawn, Copied uint64
}

// Leases counts what came of misses under a lease rule.
type Leases struct {
	// Granted is the readers who were left to refill a key, and Refilled the clients who waited until it had been.
	Granted, Refilled uint64
	// Failures is the times that a lease couldn't be tried for.
	Failures uint64
}

// Shard is the traffic to one primary.
type Shard struct {
	Addr string
	// Generation changes when the counts start afresh, as when a primary leaves and comes back.
	Generation       uint64
	Reachable        bool
	Commands, Errors uint64
	Latency          latency.Counts
	// LastError is the first word of the last of those, or empty if that was no reply from Redis.
	LastError string
	// Silence is how long a PING has been waiting.
	Silence time.Duration
	// Pacing is the longest that its hot keys' commands now wait.
	Pacing time.Duration
	// RefusesOwnUser is set if heatsink's latest PING was refused for its password.
	RefusesOwnUser bool
}
