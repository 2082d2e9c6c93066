// Package salt spreads a counter's increments over parts on several shards.
//
//  1. A part is a source, as package counter defines it, and the counter's layout is the
//     hash of their records. The width is what the layout lists, and nothing else.
//  2. A part is created before it is listed, and written only once it is listed.
//  3. It is closed, then folded, then unlisted, then deleted. Each step may be
//     repeated, so any sidecar can finish what another began.
//  4. It is unlisted only once the replicas have both its closing and its fold. So no
//     failover opens a part that nobody folds, or undoes the fold of one that is gone.
//
// The keys, in format 1:
//
//	<prefix>{<tag of the counter's slot>}:layout:<counter>   hash; see package counter
//	<prefix>{<tag>}:part:<id>:<counter>                      sorted set; its source is <tag>:<id>
//
// A part's scores are its totals. An open one has the members up, down and
// writes; a closed one has final-up and final-down in place of the first two.
// So ZADD XX INCR both checks that a part is open and adds to it, for a fraction
// of what a script would cost.
package salt

import (
	"context"
	_ "embed" // for the scripts
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/heatsink/heatsink/buffer"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/slot"
	"github.com/heatsink/heatsink/internal/relief/counter"
)

var (
	//go:embed list.lua
	listLua string
	//go:embed hold.lua
	holdLua string
	//go:embed close.lua
	closeLua string
	//go:embed unlist.lua
	unlistLua string

	holdScript, closeScript = redis.NewScript(holdLua), redis.NewScript(closeLua)
)

// part is one listed part.
type part struct {
	source     *buffer.Source
	key        string
	slot       int
	unwritable atomic.Bool // it is closed, missing or full, and takes no more writes
	missing    bool        // when it was last read
}

// layout is a counter's parts as last read. Only listed is safe for concurrent use.
type layout struct {
	state   *counter.State
	key     string
	parts   atomic.Pointer[[]*part]
	records counter.Snapshot
	// retiring is nil unless a retirement is waiting for replicas.
	retiring *retirement
}

func newLayout(state *counter.State) *layout {
	l := &layout{state: state, key: state.Redis.Names.In(state.Slot, "layout:"+state.Key)}
	l.parts.Store(new([]*part))
	return l
}

func (l *layout) listed() []*part { return *l.parts.Load() }

func (l *layout) control() redis.UniversalClient { return l.state.Redis.Control(l.state.DB) }

func (l *layout) partKey(source string) string {
	tag, id, _ := strings.Cut(source, ":")
	return l.state.Redis.Names.Tagged(tag, "part:"+id+":"+l.state.Key)
}

// mayListParts asks with one command, where look takes four. A layout that expires lists none.
func (l *layout) mayListParts(ctx context.Context) (bool, error) {
	const noExpiry = -1
	ttl, err := l.control().PTTL(ctx, l.key).Result()
	if err != nil {
		return false, fmt.Errorf("looking for the layout: %w", err)
	}
	return ttl == noExpiry, nil
}

// look reads the layout without folding.
func (l *layout) look(ctx context.Context) error {
	records, err := l.state.Look(ctx, l.key)
	if err == nil {
		_, err = l.adopt(ctx, records)
	}
	return err
}

// fold adds every listed part to the counter. If some can't be read it folds the
// rest, and fails.
func (l *layout) fold(ctx context.Context) error {
	for {
		missing, gatherErr := l.gather(ctx, l.listed())
		records, err := l.state.Fold(ctx, l.key)
		if err != nil {
			return err
		}
		for _, p := range missing {
			if _, stillListed := records.Records[p.source.Name]; stillListed {
				// What was seen of it has just been folded, but others may have added more.
				l.state.Log().Warn("a part of a salted counter is gone, with whatever it took since it was last read")
			}
		}
		widened, err := l.adopt(ctx, records)
		err = errors.Join(gatherErr, err)
		if err != nil || !widened {
			return err
		}
	}
}

// gather reads the totals of parts into the state, and returns those that have
// newly gone missing.
func (l *layout) gather(ctx context.Context, parts []*part) (missing []*part, err error) {
	pipe := l.control().Pipeline()
	reads := make([]*redis.ZSliceCmd, len(parts))
	for i, p := range parts {
		reads[i] = pipe.ZRangeWithScores(ctx, p.key, 0, -1)
	}
	l.state.Meter.Send(len(parts))
	_, err = pipe.Exec(ctx)
	if err != nil {
		err = fmt.Errorf("reading the parts: %w", err)
	}
	for i, p := range parts {
		members, failure := reads[i].Result()
		if failure != nil {
			continue
		}
		totals, open := readTotals(members)
		l.state.Observe(p.source, totals)
		p.missing = len(members) == 0
		if p.missing && !p.unwritable.Load() {
			missing = append(missing, p)
		}
		p.unwritable.Store(!open || totals.Full())
	}
	return missing, err
}

func readTotals(members []redis.Z) (totals buffer.Totals, open bool) {
	for _, m := range members {
		switch score := int64(m.Score); m.Member {
		case "up", "final-up":
			totals.Up = score
			open = m.Member == "up"
		case "down", "final-down":
			totals.Down = score
		case "writes":
			totals.Writes = score
		}
	}
	return totals, open
}

// adopt makes the known parts those that records lists.
func (l *layout) adopt(ctx context.Context, records counter.Snapshot) (widened bool, err error) {
	l.records = records
	unknown := maps.Clone(records.Records)
	var listed, unlisted []*part
	for _, p := range l.listed() {
		if _, ok := unknown[p.source.Name]; ok {
			listed = append(listed, p)
		} else {
			unlisted = append(unlisted, p)
		}
		delete(unknown, p.source.Name)
	}
	for name, record := range unknown {
		key := l.partKey(name)
		listed = append(listed, &part{source: l.state.Open(name, record), key: key, slot: slot.Of([]byte(key))})
	}
	l.parts.Store(&listed)
	if len(listed) == 0 {
		l.retiring = nil // another sidecar has finished first
	}
	return len(unknown) > 0, l.abandon(ctx, unlisted)
}

// abandon deletes parts that the layout no longer lists. Normally they were
// retired. One that is still open shows that Redis lost the layout instead.
func (l *layout) abandon(ctx context.Context, parts []*part) error {
	if len(parts) == 0 {
		return nil
	}
	_, err := l.gather(ctx, parts)
	var left []string
	for _, p := range parts {
		unfolded := l.state.End(p.source)
		if err != nil || p.missing {
			continue
		}
		// Whoever unlisted it may not have got as far as deleting it.
		left = append(left, p.key)
		if !p.unwritable.Load() {
			l.state.Lose(unfolded, "Redis no longer has the counter's layout")
			err = l.closePart(ctx, p.key) // others may still be adding to it
		}
	}
	if err != nil {
		return err
	}
	return l.deleteKeys(ctx, left)
}

// forget drops the parts from this process, and leaves them in Redis.
func (l *layout) forget() {
	l.retiring = nil
	forgotten := l.parts.Swap(new([]*part))
	for _, p := range *forgotten {
		l.state.End(p.source)
	}
}

// widen creates and lists parts up to width. Neither step is ever sent twice: a
// late copy could bring back a part that has since been retired.
func (l *layout) widen(ctx context.Context, width int) error {
	own := l.state.Redis.AdminPool(l.state.DB)
	list := []string{"EVAL", listLua, "2", l.state.Key, l.key, strconv.Itoa(len(l.listed()))}
	var created []string
	var refusal error
	for _, keySlot := range l.placeParts(width) {
		source := slot.Tag(keySlot) + ":" + counter.NewSourceName()
		reply := own.Do(keySlot, "ZADD", l.partKey(source), "0", "up", "0", "down", "0", "writes")
		if resp.IsError(reply.Frame) {
			refusal = fmt.Errorf("creating a part: %s", resp.Text(reply.Frame))
			continue
		}
		created = append(created, l.partKey(source))
		list = append(list, counter.Field(source))
	}
	if len(created) == 0 {
		return refusal
	}
	reply := own.Do(l.state.Slot, list...)
	if resp.IsError(reply.Frame) {
		refusal = fmt.Errorf("listing new parts: %s", resp.Text(reply.Frame))
	}
	if listed, _ := resp.Int(reply.Frame); listed == 0 && !reply.Unknown {
		refusal = errors.Join(refusal, l.deleteUnder(l.custody(l.state.Slot), created)) // never listed, so empty
	}
	return errors.Join(refusal, l.look(ctx))
}

// placeParts picks a slot for each part that is lacking.
func (l *layout) placeParts(width int) []int {
	var taken []int
	for _, p := range l.listed() {
		taken = append(taken, p.slot)
	}
	return l.state.Redis.Scatter(width-len(taken), l.state.Slot, taken)
}

// broken reports whether the layout has to be retired, whatever the rate.
func (l *layout) broken() bool {
	return l.records.Hold || l.records.Expires || slices.ContainsFunc(l.listed(), func(p *part) bool { return p.unwritable.Load() })
}
