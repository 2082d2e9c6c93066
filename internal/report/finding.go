package report

// Finding is an entry of /api/v1/findings. Every text in it is fit to show.
type Finding struct {
	Code     string   `json:"code"`
	Severity Severity `json:"severity"`
	// Subject is the key, pattern, tag, prefix, user or shard that it is about.
	Subject  string             `json:"subject"`
	DB       int                `json:"db,omitempty"` // of a key
	Summary  string             `json:"summary"`
	Evidence map[string]float64 `json:"evidence"`
	// Blame is what makes up the trouble, most first.
	Blame []Culprit `json:"blame,omitempty"`
	Fix   Fix       `json:"fix"`
}

// Codes are those of all findings.
var Codes = []string{
	"hot_key", "hot_shard", "hot_tag", "moving_hotspot", "dense_cell",
	"modulo_skew", "noisy_tenant", "storage_skew", "stampede", "big_value",
}

// Severity is how much a finding matters.
type Severity string

// The severities.
const (
	Info     Severity = "info" // heatsink already handles it
	Warning  Severity = "warning"
	Critical Severity = "critical" // it is half of a shard's load, or more
)

// Culprit is a key, slot, pattern or cell.
type Culprit struct {
	Name  string  `json:"name"`
	DB    int     `json:"db,omitempty"`
	Share float64 `json:"share"` // of the subject's load, from 0 to 1
	// Place is the centre of a geohash.
	Place *Place `json:"place,omitempty"`
}

// Place is in degrees.
type Place struct {
	Latitude  float64 `json:"latitude"`
	Longitude float64 `json:"longitude"`
}

// Fix is what to do. The rest is set only where a change of settings is the fix.
type Fix struct {
	Advice string `json:"advice"`
	// Rule is YAML for the configuration file.
	Rule string `json:"rule,omitempty"`
	// SavesPerSecond is how many of the commands seen would no longer reach the shard.
	SavesPerSecond float64 `json:"saves_per_second,omitempty"`
	Price          string  `json:"price,omitempty"`
	// Command is one to run in a shell, which changes nothing by itself.
	Command string `json:"command,omitempty"`
	// Otherwise is a rule that saves more, at a higher price.
	Otherwise *Fix `json:"otherwise,omitempty"`
}
