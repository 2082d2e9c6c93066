package report

import (
	"cmp"
	"strconv"
	"time"
)

// HotKey is an entry of /api/v1/hotkeys.
type HotKey struct {
	Key   string `json:"key"`
	DB    int    `json:"db"`
	Slot  int    `json:"slot"`
	Shard string `json:"shard"`
	Hot   bool   `json:"hot"`
	// Quiet is set if it is still hot, but its traffic is no longer enough to make it so.
	Quiet bool `json:"quiet,omitempty"`
	// HotByBytes is set if its bytes count for more than its requests.
	HotByBytes      bool    `json:"hot_by_bytes,omitempty"`
	ReadsPerSecond  float64 `json:"reads_per_second"`
	WritesPerSecond float64 `json:"writes_per_second"`
	BytesPerSecond  float64 `json:"bytes_per_second"`
	// SentPerSecond is what reaches the primaries for it, heatsink's own commands included, in the same unit as its requests.
	SentPerSecond  float64 `json:"sent_per_second"`
	SavedPerSecond float64 `json:"saved_per_second"`
	// WouldSavePerSecond is the forecast for active mode, if it is under observe.
	WouldSavePerSecond float64  `json:"would_save_per_second,omitempty"`
	Actions            []string `json:"actions"`
	Width              int      `json:"width"`
	// MovingTo is the width that a split key is changing to.
	MovingTo int        `json:"moving_to,omitempty"`
	Withheld []Withheld `json:"withheld"`
	// PacingSeconds is the longest that its commands now wait, for more of them to share a round trip.
	PacingSeconds float64 `json:"pacing_seconds,omitempty"`
	// Handled is set if at most half of its load reaches any one shard.
	Handled bool `json:"handled"`
	// Next is what to do about a hot key that isn't.
	Next string `json:"next,omitempty"`
	// Purpose is what it seems to be for, such as "a lock".
	Purpose  string    `json:"purpose,omitempty"`
	Commands []Command `json:"commands"`
	Clients  []Client  `json:"clients"`

	// Heat is its load, by requests or by bytes, and Reaching the part of that which gets to its shard.
	Heat     float64 `json:"-"`
	Reaching float64 `json:"-"`
}

// PerSecond returns the requests that it is offered.
func (k *HotKey) PerSecond() float64 { return k.ReadsPerSecond + k.WritesPerSecond }

// Busy reports whether its surge is still going on.
func (k *HotKey) Busy() bool { return k.Hot && !k.Quiet }

// Unhandled reports whether it needs a person.
func (k *HotKey) Unhandled() bool { return k.Busy() && !k.Handled }

// MostPressing orders keys: those that are unhandled, handled, quiet and only counted. Among the first it
// goes by what reaches the shard. The others send too little for that to hold still, so they go by what they are offered.
func MostPressing(a, b *HotKey) int {
	rank := func(k *HotKey) (class int, load float64) {
		switch {
		case k.Unhandled():
			return 3, k.Reaching
		case k.Busy():
			return 2, k.Heat
		case k.Hot:
			return 1, k.Heat
		}
		return 0, k.Heat
	}
	classA, loadA := rank(a)
	classB, loadB := rank(b)
	return cmp.Or(cmp.Compare(classB, classA), cmp.Compare(loadB, loadA))
}

// The actions that go with others, and so have no Route.
const (
	Paced  = "paced"
	Leased = "leased"
)

// Withheld is something that heatsink would do for a key, and why it doesn't.
type Withheld struct {
	Action  string `json:"action"`
	Because string `json:"because"`
}

// Command is one that a key gets.
type Command struct {
	Name  string  `json:"name"`
	Share float64 `json:"share"` // of its requests, from 0 to 1
}

// Client is the connections that use a key from one host, and say the same of themselves.
type Client struct {
	Name    string `json:"name,omitempty"`
	Library string `json:"library,omitempty"`
	User    string `json:"user"`
	// Address has the port too, if there is only one connection.
	Address string  `json:"address"`
	Share   float64 `json:"share"` // of the key's requests, from 0 to 1
}

// A list has the keys that are unhandled and DefaultKeys more, but never over MaxKeys.
const (
	DefaultKeys = 20
	MaxKeys     = 1000
)

// KeyQuery picks keys. The zero value is the default list.
type KeyQuery struct {
	Limit int
	// Match is a part of a name as it is shown, or the whole of a real one.
	Match string
}

// Incident is an entry of /api/v1/incidents: one spell of a key's being hot.
type Incident struct {
	Key   string    `json:"key"`
	DB    int       `json:"db"`
	Shard string    `json:"shard"`
	Start time.Time `json:"start"`
	// End is nil while it goes on.
	End                *time.Time `json:"end"`
	PeakPerSecond      float64    `json:"peak_per_second"`
	PeakBytesPerSecond float64    `json:"peak_bytes_per_second"`
	Commands           uint64     `json:"commands"`
	Saved              uint64     `json:"saved"`
	Actions            []string   `json:"actions"`
	// Handled is set if the key was so for most of its commands.
	Handled bool `json:"handled"`
}

// InDB is what follows a key's name wherever that stands alone. It is empty for database 0.
func InDB(db int) string {
	if db == 0 {
		return ""
	}
	return " (db " + strconv.Itoa(db) + ")"
}
