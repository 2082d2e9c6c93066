package counter

import (
	"context"
	_ "embed" // for the script
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/heatsink/heatsink/buffer"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/upstream"
)

var (
	//go:embed fold.lua
	foldLua    string
	foldScript = redis.NewScript(foldLua)
)

const sourceField = "source:"

// Field returns where a source's record is in the hash.
func Field(source string) string { return sourceField + source }

// Snapshot is a counter and its hash of records, as a fold left them.
type Snapshot struct {
	buffer.Result
	Hold bool
	// Now and FoldedAt are by Redis's clock, and are set only for a layout.
	Now, FoldedAt time.Time
}

// Fold folds what is known of each source, whose records are in the hash recordsKey. It is
// for a Flusher's methods.
//
// The script is sent only once, although repeating it is harmless. Were the first reply lost and
// the record then evicted, the second reply would make it seem that nothing had been folded.
func (s *State) Fold(ctx context.Context, recordsKey string) (Snapshot, error) {
	fold := s.BeginFold()
	args := []any{s.field, fold.TTL.Milliseconds()} // go-redis takes nothing more precise
	for _, source := range fold.Sources {
		args = append(args, Field(source.Name), source.Up, source.Down, source.Writes)
	}
	s.store.folds.Add(1)
	s.Meter.Send(costOf(fold))
	found, err := s.finishFold(fold, foldScript.Run(ctx, s.Redis.Once(s.DB), []string{s.Key, recordsKey}, args...))
	if err != nil {
		s.store.failures.Add(1)
		if !upstream.NeverRan(err) {
			s.Doubt(fold)
		}
	}
	return found, err
}

// Look is Fold with nothing to add: it only reads the counter and its records.
func (s *State) Look(ctx context.Context, recordsKey string) (Snapshot, error) {
	fold := s.BeginFold()
	s.Meter.Send(lookCost)
	return s.finishFold(fold, foldScript.Run(ctx, s.Redis.Control(s.DB), []string{s.Key, recordsKey}, s.field, 0))
}

// lookCost is how many commands Redis runs for a call of fold.lua that changes nothing.
const lookCost = 4

// costOf is the same for one that finds something new in each source.
func costOf(fold buffer.Fold) int {
	cost := lookCost + 2*len(fold.Sources) + 1
	if fold.TTL > 0 {
		cost++
	}
	return cost
}

func (s *State) finishFold(fold buffer.Fold, script *redis.Cmd) (Snapshot, error) {
	reply, err := script.StringSlice()
	if err != nil {
		return Snapshot{}, fmt.Errorf("folding: %w", err)
	}
	found, dropped, err := parseFold(reply)
	if err != nil {
		return Snapshot{}, err
	}
	s.Lose(dropped, "the key is gone, or no longer takes increments")
	s.EndFold(fold, found.Result)
	return found, nil
}

var errUnreadable = errors.New("a fold gave a reply that this version can't read")

// parseFold reads the result of fold.lua. dropped is the amount that the key wouldn't take.
func parseFold(reply []string) (found Snapshot, dropped int64, err error) {
	const header = 4
	if len(reply) < header || len(reply)%2 != 0 {
		return Snapshot{}, 0, errUnreadable
	}
	var problems []error
	number := func(text string) int64 {
		n, err := strconv.ParseInt(text, 10, 64)
		problems = append(problems, err)
		return n
	}

	found.Value, found.IsInteger = resp.ParseInt([]byte(reply[0]))
	pttl := number(reply[1])
	found.Expires = pttl >= 0
	found.TTL = time.Duration(min(pttl, math.MaxInt64/int64(time.Millisecond))) * time.Millisecond
	dropped = number(reply[2])
	found.Now = time.UnixMilli(number(reply[3]))
	found.Records = map[string]buffer.Totals{}
	for pair := range slices.Chunk(reply[header:], 2) {
		name, isSource := strings.CutPrefix(pair[0], sourceField)
		switch {
		case isSource:
			var t buffer.Totals
			_, err := fmt.Sscan(pair[1], &t.Up, &t.Down, &t.Writes)
			problems = append(problems, err)
			found.Records[name] = t
		case name == "hold":
			found.Hold = true
		case name == "folded_at":
			found.FoldedAt = time.UnixMilli(number(pair[1]))
		}
	}
	if errors.Join(problems...) != nil {
		return Snapshot{}, 0, errUnreadable
	}
	return found, dropped, nil
}
