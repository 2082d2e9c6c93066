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

	"github.com/heatsink/heatsink/internal/epoch"
	"github.com/heatsink/heatsink/internal/mono"
	"github.com/heatsink/heatsink/internal/resp"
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
}

// outcome is all that the script returns.
type outcome struct {
	Records
	value, pttl, dropped int64
	isCounter            bool
}

// Fold folds what the book has seen of each source. It is for a Keeper's methods.
func (b *Book) Fold(ctx context.Context, records string) (Records, error) {
	var args []any // go-redis takes nothing more precise
	b.mu.Lock()
	for _, s := range b.sources {
		args = append(args, Field(s.Name), s.seen.Up, s.seen.Down, s.seen.Writes)
	}
	b.mu.Unlock()
	b.Ledger.folds.Add(1)
	found, err := b.run(ctx, records, args)
	if err != nil {
		b.Ledger.failures.Add(1)
	}
	return found, err
}

// Look is Fold with nothing to add: it only reads the counter and its records.
func (b *Book) Look(ctx context.Context, records string) (Records, error) {
	return b.run(ctx, records, nil)
}

func (b *Book) run(ctx context.Context, records string, args []any) (Records, error) {
	sentAt, others, direct := mono.Now(), b.Clocks.Others.Stamp(), b.direct.Stamp()
	reply, err := foldScript.Run(ctx, b.Ledger.Redis.Control(b.DB), []string{b.Key, records}, args...).StringSlice()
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
	if found.value != b.value || slices.ContainsFunc(b.sources, func(s *Source) bool { return found.Sources[s.Name] != s.folded }) {
		b.Clocks.Writes.Bump()
	}
	b.usable = found.isCounter && FarFromLimits(found.value)
	for _, s := range b.sources {
		if record, ok := found.Sources[s.Name]; ok {
			s.folded = record
		} else {
			s.closed = true
		}
	}
	b.value, b.exact = found.value, b.direct.Unchanged(direct)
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
	found.value, found.isCounter = resp.ParseInt([]byte(reply[0]))
	found.Records = Records{Sources: map[string]Totals{}, Now: time.UnixMilli(number(reply[3])), Expires: found.pttl >= 0}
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
