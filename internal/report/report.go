// Package report holds the snapshots that heatsink's parts give of themselves,
// for the admin port to turn into metrics and JSON.
package report

// Route is the way that a client's command was answered.
type Route uint8

// The routes. Routes is their number.
const (
	Passed   Route = iota // by a command of its own to Redis
	Local                 // by heatsink, being about the connection or refused
	Cached                // from memory
	Shared                // by another client's fetch
	Merged                // by an INCRBY that another increment began
	Deferred              // at once, to be folded in later
	Salted                // by a write to a part
	Routes
)

func (r Route) String() string {
	return [Routes]string{"passed", "local", "cached", "shared", "merged", "deferred", "salted"}[r]
}

// Stats is the whole process.
type Stats struct {
	Ready          bool
	Commands       [Routes]uint64
	Clients        int
	ClientsDropped uint64
	HotKeys        int
	Cache          Cache
	Counters       Counters
	Shards         []Shard
}

// Cache is the cache of hot reads.
type Cache struct {
	Entries, Bytes                    int
	Fetches, Invalidations, Evictions uint64
}

// Counters is the deferred and salted counters.
type Counters struct {
	Folds, FoldFailures uint64
	// Pending is the deferred increments that aren't yet in Redis, and Lost those
	// that never will be. Both add up amounts, whatever their sign.
	Pending, Lost uint64
	SaltedKeys    int
}

// Shard is the traffic to one primary, apart from the control plane's.
type Shard struct {
	Addr     string
	Commands uint64
	Failures uint64 // connections that were lost or couldn't be made
}

// HotKey is an entry of /api/v1/hotkeys.
type HotKey struct {
	Key             string     `json:"key"`
	DB              int        `json:"db"`
	Slot            int        `json:"slot"`
	Shard           string     `json:"shard"`
	Hot             bool       `json:"hot"`
	ReadsPerSecond  float64    `json:"reads_per_second"`
	WritesPerSecond float64    `json:"writes_per_second"`
	BytesPerSecond  float64    `json:"bytes_per_second"`
	Actions         []string   `json:"actions"`
	Width           int        `json:"width"`
	Withheld        []Withheld `json:"withheld"`
	// Handled says that an action covers the key's reads or its writes, whichever are more.
	Handled bool `json:"handled"`
	// Heat ranks keys, by requests or by bytes.
	Heat float64 `json:"-"`
}

// Withheld is something that heatsink would do for a key, and why it doesn't.
type Withheld struct {
	Action  string `json:"action"`
	Because string `json:"because"`
}
