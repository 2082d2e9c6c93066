package reads

// A hash's fields can have expiries of their own, since Redis 7.4 and Valkey 9. PTTL doesn't
// show them, and a field is pushed only when it is deleted, which may be long after it has
// stopped being readable. So a reply is kept only once the expiries of its fields are known.

import (
	"maps"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

const (
	// These bound the fields that are watched by name, for one key and for all, each counted
	// with fieldOverhead. Reads of any others are shared, and their replies aren't kept.
	maxFieldBytes      = 64 << 10
	maxTotalFieldBytes = 8 << 20
	fieldOverhead      = 48
	// maxFieldsAsked keeps HPTTL well within what Redis takes in one command.
	maxFieldsAsked = 1 << 16
)

// fieldSet is some of a hash's fields, or all of them. It never changes.
type fieldSet struct {
	isHash bool     // the key is read as one
	all    bool     // or else only names
	names  []string // sorted
}

func (s fieldSet) covers(fields command.Fields) bool {
	if s.all || fields.All {
		return s.all
	}
	for _, name := range fields.Names {
		if _, found := slices.BinarySearch(s.names, string(name)); !found {
			return false
		}
	}
	return true
}

// wantedFields remembers which fields have lately been fetched. An entry lives for
// max_age at most, so none relies on a field that hasn't been fetched for that long.
type wantedFields struct {
	anyAt, allAt mono.Time
	namedAt      map[string]mono.Time
	bytes        int64
	total        *atomic.Int64 // of all keys
	prunedAt     mono.Time
	closed       bool
}

// add notes a fetch, and reports whether there is room for its fields.
func (w *wantedFields) add(fields command.Fields, maxAge time.Duration) (fits bool) {
	if !fields.All && len(fields.Names) == 0 {
		return true
	}
	now := mono.Now()
	w.anyAt = now
	if fields.All {
		w.allAt = now
	}
	if now.Sub(w.prunedAt) >= maxAge {
		w.prune(now, maxAge)
	}
	for _, name := range fields.Names {
		if _, known := w.namedAt[string(name)]; !known {
			size := int64(len(name) + fieldOverhead)
			if w.closed || w.bytes+size > maxFieldBytes || w.total.Load()+size > maxTotalFieldBytes {
				return false
			}
			w.grow(size)
		}
		w.namedAt[string(name)] = now
	}
	return true
}

func (w *wantedFields) prune(now mono.Time, maxAge time.Duration) {
	kept := map[string]mono.Time{}
	for name, at := range w.namedAt {
		if now.Sub(at) < maxAge {
			kept[name] = at
		} else {
			w.grow(-int64(len(name) + fieldOverhead))
		}
	}
	w.namedAt = kept
	w.prunedAt = now
}

func (w *wantedFields) grow(bytes int64) {
	w.bytes += bytes
	w.total.Add(bytes)
}

func (w *wantedFields) close() {
	w.grow(-w.bytes)
	clear(w.namedAt)
	w.closed = true
}

// current returns the fields that a registration must ask about.
func (w *wantedFields) current(maxAge time.Duration) fieldSet {
	now := mono.Now()
	return fieldSet{
		isHash: now.Sub(w.anyAt) < maxAge,
		all:    now.Sub(w.allAt) < maxAge,
		names:  slices.Sorted(maps.Keys(w.namedAt)),
	}
}

func (r *registration) askAboutFields() {
	switch {
	case !r.fields.isHash || !r.tracker.fieldsMayExpire():
		r.fields = fieldSet{}
		r.finish()
	case !r.fields.all:
		r.askForExpiries(r.fields.names, r.finish)
	case r.tracker.hpttl.Load() == hpttlPresent:
		r.askForEveryField()
	default: // a server without HPTTL should be spared HKEYS, and its user the right to it
		r.askForExpiries([]string{""}, r.askForEveryField)
	}
}

func (r *registration) askForEveryField() {
	r.ask(resp.Frame("HKEYS", r.key.name), func(reply []byte, _ mono.Time) {
		if resp.IsError(reply) {
			r.fieldsRefused(reply)
			return
		}
		var names []string
		for name := range resp.All(resp.Elements(reply)) {
			names = append(names, string(resp.Text(name)))
		}
		r.askForExpiries(names, r.finish)
	})
}

// askForExpiries lowers expiresAt to the earliest of some fields', and goes on with next.
func (r *registration) askForExpiries(names []string, next func()) {
	if len(names) == 0 {
		next()
		return
	}
	asked := names[:min(len(names), maxFieldsAsked)]
	args := append([]string{"HPTTL", r.key.name, "FIELDS", strconv.Itoa(len(asked))}, asked...)
	r.ask(resp.Frame(args...), func(reply []byte, sentAt mono.Time) {
		if resp.IsError(reply) {
			r.fieldsRefused(reply)
			return
		}
		r.tracker.hpttl.Store(hpttlPresent)
		for element := range resp.All(resp.Elements(reply)) {
			pttl, _ := resp.Int(element) // anything else reads as 0, which keeps nothing
			r.expiresAt = min(r.expiresAt, sentAt.Expiry(pttl))
		}
		r.askForExpiries(names[len(asked):], next)
	})
}

func (r *registration) fieldsRefused(reply []byte) {
	switch {
	case resp.HasError(reply, "ERR unknown command 'HPTTL'", "ERR unknown command `HPTTL`"):
		r.tracker.hpttl.Store(hpttlAbsent)
	case resp.HasError(reply, "WRONGTYPE"): // a split key's marker; fields with expiries are never split
	case resp.HasError(reply, "NOPERM"):
		r.fields = fieldSet{}
		r.problem = "heatsink's own user needs HPTTL and HKEYS, to learn when a hash's fields expire"
	default:
		r.fail(reply)
		return
	}
	r.finish()
}

// What a tracking connection has learned of its server.
const (
	hpttlUntried uint32 = iota
	hpttlPresent
	hpttlAbsent
)

func (t *tracker) fieldsMayExpire() bool { return t.hpttl.Load() != hpttlAbsent }
