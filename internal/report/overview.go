package report

import "time"

// HistoryLength is how many seconds a history covers.
const HistoryLength = 60

// Overview is /api/v1/overview: all that the live page and heatsink top show.
// A history holds one rate for each second, oldest first, ending now.
type Overview struct {
	Version  string  `json:"version"`
	Mode     string  `json:"mode"` // active or observe
	Draining bool    `json:"draining"`
	Clients  int     `json:"clients"`
	HotKeys  int     `json:"hot_keys"` // how many in all
	Load     Load    `json:"load"`
	Pending  uint64  `json:"pending_increments"`
	Lost     uint64  `json:"lost_increments"`
	Journal  Journal `json:"journal"`
	// Trouble is with Redis as a whole. Each shard has its own.
	Trouble *Trouble `json:"trouble,omitempty"`
	// ActiveRules counts those that say mode: active, where Mode is observe.
	ActiveRules int `json:"active_rules,omitempty"`
	// Verdict is the result of the function Verdict on the other fields. Older sidecars don't send it.
	Verdict []Notice `json:"verdict"`
	// Keys are in the order of MostPressing. Some may be only candidates.
	Keys []TrackedKey `json:"keys"`
	// Incidents are the largest few, newest first.
	Incidents []Incident  `json:"incidents"`
	Shards    []ShardLoad `json:"shards"`
	Findings  []Finding   `json:"findings"`
	Replicas  Replicas    `json:"replicas"`
	Fleet     *Fleet      `json:"fleet,omitempty"` // nil without one
}

// Load compares what clients send with what Redis is sent.
type Load struct {
	OfferedPerSecond float64 `json:"offered_per_second"`
	// SentPerSecond includes heatsink's own commands, so it can be the higher. It leaves out those that failed.
	SentPerSecond float64 `json:"sent_per_second"`
	// SavedPerSecond is the sum of the hot keys' savings, and SavedTotal that since the start.
	SavedPerSecond float64 `json:"saved_per_second"`
	SavedTotal     uint64  `json:"saved_total"`
	// WouldSavePerSecond is the sum of the forecasts for those under observe.
	WouldSavePerSecond float64 `json:"would_save_per_second,omitempty"`
	// Routes has OfferedPerSecond by the name of each Route.
	Routes         map[string]float64 `json:"routes"`
	OfferedHistory []float64          `json:"offered_history"`
	SentHistory    []float64          `json:"sent_history"`
}

// Journal is the state of the journal.
type Journal string

// The states.
const (
	JournalOff     Journal = "off"
	JournalOK      Journal = "ok"
	JournalFailing Journal = "failing"
)

// TrackedKey is a HotKey with its history of requests a second.
type TrackedKey struct {
	HotKey
	History []float64 `json:"history"`
}

// ShardLoad is an entry of /api/v1/shards.
type ShardLoad struct {
	Shard             string   `json:"shard"`
	Reachable         bool     `json:"reachable"`
	CommandsPerSecond float64  `json:"commands_per_second"`
	Share             float64  `json:"share"` // of all shards' commands, from 0 to 1
	ErrorsPerSecond   float64  `json:"errors_per_second"`
	Trouble           *Trouble `json:"trouble,omitempty"`
	// PacingSeconds is the longest that its hot keys' commands now wait.
	PacingSeconds float64 `json:"pacing_seconds,omitempty"`
	// These are over the last ten seconds, and null if nothing was sent in them.
	P50Seconds *float64 `json:"p50_seconds"`
	P99Seconds *float64 `json:"p99_seconds"`
}

// Trouble is something wrong with Redis.
type Trouble struct {
	Code TroubleCode `json:"code"`
	// Summary follows the name of what has it.
	Summary string `json:"summary"`
	// Since is when it was first seen.
	Since time.Time `json:"since"`
}

// TroubleCode is a kind of Trouble.
type TroubleCode string

// The kinds.
const (
	Unreachable TroubleCode = "unreachable"
	Failing     TroubleCode = "failing"
	Slow        TroubleCode = "slow"
)

// Fails reports whether most of the shard's commands do.
func (s *ShardLoad) Fails() bool {
	return s.Trouble != nil && (s.Trouble.Code == Unreachable || s.Trouble.Code == Failing && 2*s.ErrorsPerSecond >= s.CommandsPerSecond)
}
