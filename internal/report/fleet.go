package report

import "time"

// Fleet is what a sidecar knows of its fleet.
type Fleet struct {
	Name     string `json:"name"`
	Sidecars int    `json:"sidecars"`
	// Problem is why the last exchange failed, if it did. Failures counts those that have.
	Problem   string     `json:"problem,omitempty"`
	Failures  uint64     `json:"failures"`
	HotKeys   []FleetKey `json:"hot_keys"`  // hottest first
	Overrides []Override `json:"overrides"` // the one that wins first
}

// FleetKey is a key that is hot once its traffic through all the fleet's sidecars is added up.
type FleetKey struct {
	Key       string  `json:"key"`
	DB        int     `json:"db"`
	PerSecond float64 `json:"commands_per_second"`
	// Withheld says why this sidecar isn't relieving it, if it isn't.
	Withheld string `json:"withheld,omitempty"`
	Hash     uint64 `json:"-"`
}

// Override is a rule from heatsink fleet set.
type Override struct {
	Rule  string    `json:"rule"`
	Until time.Time `json:"until"`
	// Refused says why this sidecar can't honour it, if it can't.
	Refused string `json:"refused,omitempty"`
}

// Replicas counts the replicas of the shards that have lately had reads under a read_from rule.
type Replicas struct {
	Known  int `json:"known"`
	Usable int `json:"usable"`
	// Fallbacks counts the reads that a replica failed or was late with, and the primary answered.
	Fallbacks uint64 `json:"fallbacks"`
}
