package fleet

import (
	"cmp"
	"context"
	_ "embed" // for the script
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/heatsink/heatsink/internal/base/show"
)

const maxOverrides = 64

var (
	//go:embed replace.lua
	replaceLua    string
	replaceScript = redis.NewScript(replaceLua)
)

// Override is a rule for every sidecar. Its times are in µs, by Redis's clock.
type Override struct {
	Glob []byte `json:"glob"`
	// Fields are NAME=VALUE. With none, it cancels an earlier one with its glob.
	Fields []string `json:"fields"`
	SetAt  int64    `json:"set_at"`
	Until  int64    `json:"until"`
	// Masks is when the last override that this one replaced would have expired. This one is kept until
	// then, so that a stale copy can't bring the old one back.
	Masks int64 `json:"masks,omitempty"`
}

// String masks any secret in the glob, unless the override itself says redact=false.
func (o Override) String() string {
	glob := string(o.Glob)
	if !slices.Contains(o.Fields, "redact=false") {
		glob = show.Mask(glob)
	}
	return printable(glob + " " + strings.Join(o.Fields, " "))
}

// printable is for text from Redis, which anyone with the right could have written.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if r < ' ' || r > '~' {
			return '?'
		}
		return r
	}, text)
}

type overrides struct {
	versioned
	List []Override `json:"list"`
}

// merged returns the latest for each glob that still matters, latest first.
func merged(now int64, lists ...[]Override) (latest []Override) {
	all := slices.Concat(lists...)
	slices.SortStableFunc(all, func(a, b Override) int { return cmp.Compare(b.SetAt, a.SetAt) })
	for _, o := range all {
		i := slices.IndexFunc(latest, func(later Override) bool { return string(later.Glob) == string(o.Glob) })
		if i < 0 {
			latest = append(latest, o)
		}
	}
	// One that has lapsed is kept as long as any that it replaced would have lasted.
	return slices.DeleteFunc(latest, func(o Override) bool { return max(o.Until, o.Masks) <= now })
}

// inForce leaves out those that only cancel others.
func inForce(list []Override, now int64) []Override {
	return slices.DeleteFunc(slices.Clone(list), func(o Override) bool { return len(o.Fields) == 0 || o.Until <= now })
}

// eachCopy returns an error only if no copy could be used, and otherwise how many couldn't.
func eachCopy(do func(copyNumber int) error) (missed int, err error) {
	failures := make([]error, maxCopies)
	var running sync.WaitGroup
	for i := range failures {
		running.Go(func() { failures[i] = do(i) })
	}
	running.Wait()
	failures = slices.DeleteFunc(failures, func(err error) bool { return err == nil })
	if len(failures) == maxCopies {
		return maxCopies, failures[0]
	}
	return len(failures), nil
}

func (b Board) readOverrides(ctx context.Context, copyNumber int) (text string, list []Override, err error) {
	text, err = b.client().Get(ctx, b.key(copyNumber, "overrides")).Result()
	if errors.Is(err, redis.Nil) {
		return "", nil, nil
	} else if err != nil {
		return "", nil, err
	}
	found, err := decode[overrides](text)
	return text, found.List, err
}

// now is by the clock of a copy's shard.
func (b Board) now(ctx context.Context, copyNumber int) (int64, error) {
	const clock = "local t = redis.call('TIME') return t[1] * 1000000 + t[2]"
	return b.client().Eval(ctx, clock, []string{b.key(copyNumber, "overrides")}).Int64()
}

// readAllCopies merges every copy that can be read.
func (b Board) readAllCopies(ctx context.Context) (list []Override, now int64, err error) {
	lists := make([][]Override, maxCopies)
	times := make([]int64, maxCopies)
	_, err = eachCopy(func(i int) (err error) {
		times[i], err = b.now(ctx, i)
		if err == nil {
			_, lists[i], err = b.readOverrides(ctx, i)
		}
		return err
	})
	if err != nil {
		return nil, 0, fmt.Errorf("reading the fleet's overrides: %w", err)
	}
	return merged(slices.Max(times), lists...), slices.Max(times), nil
}

// Set gives every sidecar a rule for a while. missed is the copies that couldn't be written.
func (b Board) Set(ctx context.Context, glob string, fields []string, lasting time.Duration) (missed int, err error) {
	list, now, err := b.readAllCopies(ctx)
	if err != nil {
		return 0, err
	}
	o := Override{Glob: []byte(glob), Fields: fields, SetAt: now, Until: now + lasting.Microseconds()}
	if i := slices.IndexFunc(list, func(old Override) bool { return string(old.Glob) == glob }); i >= 0 {
		o.SetAt = max(now, list[i].SetAt+1)
		o.Masks = max(list[i].Until, list[i].Masks)
	} else if len(inForce(list, now)) >= maxOverrides {
		return 0, fmt.Errorf("the fleet has %d overrides, which is the limit; clear some", maxOverrides)
	}
	return b.publish(ctx, now, append(list, o))
}

// Clear ends the override with a glob, or all of them if that is empty, and returns those.
func (b Board) Clear(ctx context.Context, glob string) (cleared []Override, missed int, err error) {
	list, now, err := b.readAllCopies(ctx)
	for _, o := range inForce(list, now) {
		if glob == "" || string(o.Glob) == glob {
			cleared = append(cleared, o)
			list = append(list, Override{Glob: o.Glob, SetAt: max(now, o.SetAt+1), Masks: max(o.Until, o.Masks)})
		}
	}
	if cleared != nil {
		missed, err = b.publish(ctx, now, list)
	}
	return cleared, missed, err
}

func (b Board) publish(ctx context.Context, now int64, list []Override) (missed int, err error) {
	return eachCopy(func(i int) error { return b.mergeInto(ctx, i, now, list) })
}

func (b Board) mergeInto(ctx context.Context, copyNumber int, now int64, list []Override) error {
	for replaced := false; !replaced; {
		old, theirs, err := b.readOverrides(ctx, copyNumber)
		if err == nil {
			next := merged(now, list, theirs)
			last := now
			for _, o := range next {
				last = max(last, o.Until, o.Masks)
			}
			text := encode(overrides{versioned{format}, next})
			life := (last-now)/1000 + 1
			replaced, err = replaceScript.Run(ctx, b.client(), []string{b.key(copyNumber, "overrides")}, old, text, life).Bool()
		}
		if err != nil {
			return fmt.Errorf("writing the fleet's overrides: %w", err)
		}
	}
	return nil
}
