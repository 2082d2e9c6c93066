package ledger

import (
	"context"
	_ "embed" // for the script
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/heatsink/heatsink/internal/base/epoch"
	"github.com/heatsink/heatsink/internal/base/mono"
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

// Records is a hash of records, as a fold left it.
type Records struct {
	Sources map[string]Totals
	Hold    bool
	// Now and FoldedAt are by Redis's clock, and are set only for a layout.
	Now, FoldedAt time.Time
	// Expires is set if the counter has an expiry.
	Expires bool
	// IsCounter is set if the counter exists and is an integer, which is then Value.
	IsCounter bool
	Value     int64
}

// outcome is all that the script returns.
type outcome struct {
	Records
	pttl, dropped int64
}

// Fold folds what the book has seen of each source. It is for a Keeper's methods.
//
// The script is sent only once, although repeating it is harmless: were the first reply
// lost and the record then evicted, the second would pass for proof that nothing was folded.
func (b *Book) Fold(ctx context.Context, records string) (Records, error) {
	var args []any // go-redis takes nothing more precise
	sent := map[*Source]Totals{}
	b.mu.Lock()
	for _, s := range b.sources {
		args = append(args, Field(s.Name), s.seen.Up, s.seen.Down, s.seen.Writes)
		sent[s] = s.seen
	}
	b.mu.Unlock()
	b.Ledger.folds.Add(1)
	found, err := b.run(ctx, b.Ledger.Redis.Once(b.DB), records, args)
	if err != nil {
		b.Ledger.failures.Add(1)
		if !upstream.NeverRan(err) {
			b.doubt(sent)
		}
	}
	return found, err
}

func (b *Book) doubt(sent map[*Source]Totals) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for s, totals := range sent {
		s.doubted = totals
	}
}

// Look is Fold with nothing to add: it only reads the counter and its records.
func (b *Book) Look(ctx context.Context, records string) (Records, error) {
	return b.run(ctx, b.Ledger.Redis.Control(b.DB), records, nil)
}

func (b *Book) run(ctx context.Context, server redis.Scripter, records string, args []any) (Records, error) {
	sentAt, others, direct := mono.Now(), b.Clocks.Others.Stamp(), b.direct.Stamp()
	reply, err := foldScript.Run(ctx, server, []string{b.Key, records}, args...).StringSlice()
	if err != nil {
		return Records{}, fmt.Errorf("folding: %w", err)
	}
	found, err := parseOutcome(reply)
	if err != nil {
		return Records{}, err
	}
	b.Lose(found.dropped, "the key is gone, or no longer takes increments")
	b.apply(found, sentAt, others, direct)
	return found.Records, nil
}

func (b *Book) apply(found outcome, sentAt mono.Time, others, direct epoch.Stamp) {
	b.mu.Lock()
	defer b.mu.Unlock()
	// Cached replies go first: once nothing is owed, a read goes straight to them.
	if found.Value != b.value || slices.ContainsFunc(b.sources, func(s *Source) bool { return found.Sources[s.Name] != s.folded }) {
		b.Clocks.Writes.Bump()
	}
	b.usable = found.IsCounter && FarFromLimits(found.Value)
	b.exact = b.direct.Unchanged(direct)
	for _, s := range b.sources {
		if record, ok := found.Sources[s.Name]; ok {
			s.folded = record
		} else {
			s.closed = true
			b.exact = false // nothing says how much of s the value has
		}
	}
	b.value = found.Value
	b.others, b.readAt, b.expiresAt = others, sentAt, sentAt.Expiry(found.pttl)
}

func parseOutcome(reply []string) (outcome, error) {
	const header = 4
	if len(reply) < header || len(reply)%2 != 0 {
		return outcome{}, errUnreadable
	}
	var problems []error
	number := func(text string) int64 {
		n, err := strconv.ParseInt(text, 10, 64)
		problems = append(problems, err)
		return n
	}
	found := outcome{pttl: number(reply[1]), dropped: number(reply[2])}
	found.Records = Records{Sources: map[string]Totals{}, Now: time.UnixMilli(number(reply[3])), Expires: found.pttl >= 0}
	found.Value, found.IsCounter = resp.ParseInt([]byte(reply[0]))
	for pair := range slices.Chunk(reply[header:], 2) {
		switch name, isSource := strings.CutPrefix(pair[0], sourceField); {
		case isSource:
			var t Totals
			_, err := fmt.Sscan(pair[1], &t.Up, &t.Down, &t.Writes)
			found.Sources[name], problems = t, append(problems, err)
		case name == "hold":
			found.Hold = true
		case name == "folded_at":
			found.FoldedAt = time.UnixMilli(number(pair[1]))
		}
	}
	if errors.Join(problems...) != nil {
		return outcome{}, errUnreadable
	}
	return found, nil
}
