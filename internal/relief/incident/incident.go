// Package incident remembers the last day's surges, and logs when each begins and ends.
//
// An incident is one spell of one key's being hot. It ends when the key goes quiet, but stays open until the key has
// cooled, so a surge that comes in waves is one incident.
package incident

import (
	"cmp"
	"log/slog"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/heatsink/heatsink/internal/report"
)

const (
	keptFor = 24 * time.Hour
	// maxClosed bounds those that are kept. Past it the smallest goes, so that a key which is renamed each second can't push out a real surge.
	maxClosed = 1000
	// linesPerMinute bounds the log. Half are kept for surges that last, for the same reason.
	linesPerMinute = 20
	lasting        = 5 * time.Second
)

// Sighting is a hot key, as it is now.
type Sighting struct {
	// Key has the real name.
	Key report.HotKey
	// Quiet is for how long it has had too little traffic to be hot, or 0 while it is busy.
	Quiet time.Duration
	// Commands and Saved are the clients' commands since its last sighting.
	Commands, Saved float64
}

type keyID struct {
	db   int
	name string
}

type open struct {
	report.Incident
	commands, saved float64
	handled         float64 // the commands that came while it was
	seenAt          time.Time
	logged          bool
}

// History is safe for concurrent use.
type History struct {
	log     *slog.Logger
	showKey func(name string) string

	mu       sync.Mutex
	open     map[keyID]*open // at most one for each hot key
	closed   []report.Incident
	reviewAt time.Time

	minute          time.Time
	lines, unlogged int
}

// New returns an empty History. It keeps real names, so that a rule which redacts one applies to its past too.
func New(log *slog.Logger, showKey func(name string) string) *History {
	return &History{log: log, showKey: showKey, open: map[keyID]*open{}, reviewAt: time.Now()}
}

// Review takes all the keys that are hot, about once a second.
func (h *History) Review(now time.Time, hot []Sighting) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, s := range hot {
		h.see(now, s)
	}
	for id, o := range h.open {
		if o.seenAt.Before(now) {
			delete(h.open, id)
			h.close(now, o)
		}
	}
	h.closed = slices.DeleteFunc(h.closed, func(i report.Incident) bool { return now.Sub(*i.End) > keptFor })
	if len(h.closed) > maxClosed {
		slices.SortFunc(h.closed, largestFirst)
		h.closed = slices.Delete(h.closed, maxClosed, len(h.closed))
	}
	h.reviewAt = now
}

func (h *History) see(now time.Time, s Sighting) {
	key := &s.Key
	id := keyID{key.DB, key.Key}
	o := h.open[id]
	switch {
	case o == nil && s.Quiet > 0:
		return
	case o == nil:
		o = &open{Incident: report.Incident{Key: key.Key, DB: key.DB, Start: moment(h.reviewAt), Actions: []string{}}}
		h.open[id] = o
	}
	if !o.logged && s.Quiet == 0 {
		o.logged = h.say(now, "a key has turned hot", o, "shard", key.Shard, "per_second", math.Round(key.PerSecond()))
	}
	o.seenAt = now
	if s.Quiet > 0 {
		o.End = cmp.Or(o.End, new(moment(now.Add(-s.Quiet))))
		return
	}

	// The key's own rate is an average over two seconds, which would flatten a short surge.
	inLastSecond := s.Commands / max(now.Sub(h.reviewAt), time.Second).Seconds()
	o.PeakPerSecond = max(o.PeakPerSecond, math.Round(inLastSecond), math.Round(key.PerSecond()))
	o.PeakBytesPerSecond = max(o.PeakBytesPerSecond, key.BytesPerSecond)
	if key.Handled {
		o.handled += s.Commands
	}
	o.commands += s.Commands
	o.saved += s.Saved
	o.End = nil
	o.Shard = key.Shard
	o.Commands = uint64(o.commands)
	o.Saved = uint64(min(o.saved, o.commands))
	o.Handled = o.handled >= o.commands/2
	for _, action := range key.Actions {
		if !slices.Contains(o.Actions, action) {
			o.Actions = append(slices.Clip(o.Actions), action)
		}
	}
}

func (h *History) close(now time.Time, o *open) {
	o.End = cmp.Or(o.End, new(moment(o.seenAt)))
	h.closed = append(h.closed, o.Incident)
	logged := h.say(now, "a key has cooled", o, "lasted", o.End.Sub(o.Start), "peak_per_second", o.PeakPerSecond,
		"commands", o.Commands, "saved", o.Saved, "actions", cmp.Or(strings.Join(o.Actions, ","), "none"))
	if !logged {
		h.unlogged++
	}
}

func (h *History) say(now time.Time, message string, o *open, details ...any) (logged bool) {
	if now.Sub(h.minute) >= time.Minute {
		h.minute = now
		h.lines = 0
	}
	brief := cmp.Or(o.End, &now).Sub(o.Start) < lasting
	if h.lines >= linesPerMinute || brief && h.lines >= linesPerMinute/2 {
		return false
	}
	h.lines++
	log := h.log.With("key", h.showKey(o.Key), "db", o.DB).With(details...)
	if h.unlogged > 0 {
		log = log.With("surges_left_out", h.unlogged)
	}
	h.unlogged = 0
	log.Info(message)
	return true
}

func moment(t time.Time) time.Time { return t.UTC().Truncate(time.Second) }

func largestFirst(a, b report.Incident) int { return cmp.Compare(b.Commands, a.Commands) }

// Largest returns up to n incidents, newest first.
func (h *History) Largest(n int) []report.Incident {
	h.mu.Lock()
	all := append([]report.Incident{}, h.closed...)
	for _, o := range h.open {
		all = append(all, o.Incident)
	}
	h.mu.Unlock()

	slices.SortFunc(all, largestFirst)
	all = all[:min(len(all), n)]
	slices.SortStableFunc(all, func(a, b report.Incident) int { return b.Start.Compare(a.Start) })
	for i := range all {
		all[i].Key = h.showKey(all[i].Key)
	}
	return all
}
