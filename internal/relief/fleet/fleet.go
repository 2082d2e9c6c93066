// Package fleet lets sidecars act as one, through the Redis that they already have.
//
//  1. Each sidecar reads the summary once a second. It has the keys that are hot in sum, and is
//     kept in more copies, on more shards, as the fleet grows.
//  2. A few sidecars each second, picked by chance, mix what they have seen into the summary and
//     write it back. Two may overwrite one another, which only loses a sample.
//  3. Overrides lie beside every copy. Whoever reads two lists merges them, so no copy is in charge.
//  4. Nothing waits for any of this. When it fails, each sidecar carries on alone.
//
// The keys, in format 1, all expire. Each is <prefix>{<tag>}:fleet:<name>:<kind>:
//
//	bulletin     JSON: the summary of hot keys; see summary.go
//	overrides    JSON; see overrides.go
//	members      sorted set: a Member as JSON, scored by when it lapses, in ms
//	demand:<n>   hash: commands under one limit, by period; n is a hash of its glob
package fleet

import (
	"encoding/json"
	"errors"
	"math/bits"

	"github.com/redis/go-redis/v9"

	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/internal/redis/slot"
	"github.com/heatsink/heatsink/internal/redis/upstream"
)

const (
	format = 1
	// There is a copy for each readersPerCopy sidecars, so that none is a hot key, up to maxCopies.
	maxCopies      = 32
	readersPerCopy = 32
)

var errFormat = errors.New("the fleet's keys are in a format that this version of heatsink doesn't know")

// Board is where a fleet's keys are.
type Board struct {
	redis    *upstream.Redis
	name     string
	settings *config.Config // as they were when it was made
}

// NewBoard returns the Board of the fleet that settings name.
func NewBoard(redis *upstream.Redis, settings *config.Config) Board {
	return Board{redis, settings.Fleet, settings}
}

func (b Board) client() redis.UniversalClient { return b.redis.Control(0) }

// key names one copy of a kind. However many are in use, their slots are evenly spaced.
func (b Board) key(copyNumber int, kind string) string {
	const spacing = slot.Count / maxCopies
	place := int(bits.Reverse8(uint8(copyNumber)) >> 3)
	return b.redis.Names.In(place*spacing+spacing/2, "fleet:"+b.name+":"+kind)
}

func copiesFor(sidecars int) int { return min(1+(sidecars-1)/readersPerCopy, maxCopies) }

type versioned struct {
	Format int `json:"format"`
}

type stored interface {
	hotKeySummary | overrides | Member
	version() int
}

func (v versioned) version() int { return v.Format }

func decode[T stored](text string) (value T, err error) {
	if json.Unmarshal([]byte(text), &value) != nil || value.version() != format {
		return value, errFormat
	}
	return value, nil
}

func encode[T stored](value T) string {
	text, _ := json.Marshal(value) // can't fail for these types
	return string(text)
}
