// Package split spreads a set, hash or sorted set over parts on several shards,
// behind the ordinary commands.
//
//  1. The key itself is a string, the marker, which holds the layout. So Redis answers
//     WRONGTYPE to any command on the collection, once it has checked the client's rights.
//  2. A member lives in part xxHash64(member) mod width of the layout's group.
//  3. A part's data is named after the state in its guard. A command goes to one of those
//     names, in a transaction that also reads the guard, and counts only if the two agree.
//     If they don't, it has touched only a key that nobody reads, which is then deleted.
//  4. The layout changes only by compare-and-set, and each change of plan takes the next
//     claim number. A guard never goes back to a lower one.
//  5. A shard may fail over, and lose its latest writes. So the layout switches to new parts
//     only once the replicas have them, and parts are deleted only once the replicas have a
//     layout that doesn't need them.
//
// The keys, in format 1:
//
//	<key>                                          markerText, then the layout as JSON
//	<prefix>{<tag>}:split:<group>:<n>:guard:<key>  "<state> <claim>", and " <batches>" while a move fills it
//	<prefix>{<tag>}:split:<group>:<n>:<state>:<key>  the members; open, recording or frozen
//	<prefix>{<tag>}:split:<group>:<n>:written:<key>  set: those written while recording
//	<prefix>{<tag of the key>}:hold:<key>          expires; until then the key isn't split
//	<prefix>{<tag of the key>}:rate:<key>          hash, expires: the fleet's commands a second
//
// A hold keeps a key plain for a while. A claim numbers the moves of a layout, as a fencing
// token does. A gather is a read that needs every part, such as SCARD or ZRANGE.
//
// key.go follows a command, move.go a change of width, and replicas.go the waits for replicas.
package split

import (
	"encoding/json"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/slot"
)

const (
	markerText = "heatsink has split this key. Use it through a sidecar that has its rule, or run heatsink unsalt.\n"
	format     = 1
	maxWidth   = 256
)

var errFormat = errors.New("the key was split in a format that this version of heatsink doesn't know")

// layout is what a marker says.
type layout struct {
	Format int    `json:"format"`
	ID     string `json:"id"` // the same from adoption to release
	Type   string `json:"type"`
	Claim  int64  `json:"claim"`
	Parts  group  `json:"parts"`
	// Next is where a move is taking the members.
	Next *group `json:"next,omitempty"`
	// Until is when, in ms by Redis's clock, anyone may withdraw the move or finish it.
	Until int64 `json:"until,omitempty"`
	// Stale is what the last move left. Until that is deleted, Parts may not all be open.
	Stale *group `json:"stale,omitempty"`
}

// group is the parts of one width. Its ID is never used again.
type group struct {
	ID    string `json:"id"`
	Slots []int  `json:"slots"`
}

func (l layout) marker() string {
	text, _ := json.Marshal(l) // can't fail for these types
	return markerText + string(text)
}

// parseMarker trusts nothing, since any client that may SET the key can write one.
func parseMarker(marker string) (l layout, err error) {
	if json.Unmarshal([]byte(strings.TrimPrefix(marker, markerText)), &l) != nil || l.Format != format ||
		len(l.Parts.Slots) == 0 || types[l.Type] == (verbs{}) || slices.ContainsFunc(l.groups(), group.malformed) {
		return l, errFormat
	}
	return l, nil
}

func (g group) malformed() bool {
	return strings.Contains(g.ID, ":") || len(g.Slots) > maxWidth ||
		slices.ContainsFunc(g.Slots, func(s int) bool { return s < 0 || s >= slot.Count })
}

func (l layout) groups() []group {
	groups := []group{l.Parts}
	for _, g := range []*group{l.Next, l.Stale} {
		if g != nil {
			groups = append(groups, *g)
		}
	}
	return groups
}

func (l layout) settled() bool { return l.Next == nil && l.Stale == nil }

func partOf(member []byte, width int) int { return int(xxhash.Sum64(member) % uint64(width)) }

// verbs are the commands for one type of collection.
type verbs struct{ add, remove, size string }

var types = map[string]verbs{
	command.Set:       {"SADD", "SREM", "SCARD"},
	command.Hash:      {"HSET", "HDEL", "HLEN"},
	command.SortedSet: {"ZADD", "ZREM", "ZCARD"},
}

// The states of a part.
const (
	open      = "open"
	recording = "recording" // writers also note which members they wrote
	frozen    = "frozen"
)

// part has the names of a part's keys, which are all in one slot.
type part struct {
	slot                                    int
	guard, open, recording, frozen, written string
}

func (s *store) partsOf(g group) []part {
	parts := make([]part, len(g.Slots))
	for i, keySlot := range g.Slots {
		name := func(role string) string { return s.name(keySlot, "split:"+g.ID+":"+strconv.Itoa(i)+":"+role) }
		parts[i] = part{keySlot, name("guard"), name(open), name(recording), name(frozen), name("written")}
	}
	return parts
}

// keys is in the order that the scripts take them.
func (p part) keys() []string { return []string{p.guard, p.open, p.recording, p.frozen, p.written} }

func guardText(state string, claim int64) string { return state + " " + strconv.FormatInt(claim, 10) }
