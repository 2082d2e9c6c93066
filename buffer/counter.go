// Package buffer turns the many increments of a hot key into few.
//
// Merging sends concurrent increments as one INCRBY, and gives each client its
// own number once Redis has answered. Deferring answers at once, and adds the
// sum to the key on a timer. Both need proof that Redis would take the increment;
// without it, an increment is an ordinary command, and its reply is the next proof.
// Both also cost keyspace events, so without a rule that accepts this, increments
// are merged only while nobody listens for those.
package buffer

import (
	"cmp"
	"maps"
	"strconv"
	"sync"
	"time"

	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/upstream"
	"github.com/heatsink/heatsink/internal/relief/journal"
	"github.com/heatsink/heatsink/internal/relief/ledger"
	"github.com/heatsink/heatsink/internal/report"
)

// maxLanes bounds the identities and hash fields that are merged on one key.
const maxLanes = 256

// Counter takes the increments of one hot key.
type Counter struct {
	book     *ledger.Book
	maxAge   time.Duration
	deferral *deferral // or nil
	parts    Parts     // or nil
	// keepsEvents stops merging while someone may be listening for keyspace events.
	keepsEvents bool

	mu      sync.Mutex
	lanes   map[laneID]*lane
	recent  *lane // spares most increments the map; may be nil
	sweptAt mono.Time
	// When an increment last came, had proof, and was deferred.
	askedAt, provenAt, deferredAt mono.Time
	// The events that last kept an increment from being merged, and when.
	heard   upstream.Events
	heardAt mono.Time
}

// Parts is somewhere other than the key that a batch's sum can go.
type Parts interface {
	// Open reports whether Add is likely to succeed.
	Open() bool
	// Add sends sum, unless it returns false. The reply is the counter's estimated
	// value, a null if the sum was certainly not taken, or an error.
	Add(sum int64, to upstream.Receiver) bool
	// Reached is told the value that each write to the key itself gave.
	Reached(sum, value int64)
}

// Merging returns a Counter that merges. If parts isn't nil, batches go there
// when they can.
func Merging(book *ledger.Book, parts Parts) *Counter {
	return &Counter{book: book, maxAge: book.Ledger.Config().Cache.MaxAge, parts: parts, lanes: map[laneID]*lane{}}
}

// MergingUnheard returns a Counter that merges only while nobody listens for the
// keyspace events that this would cost.
func MergingUnheard(book *ledger.Book) *Counter {
	c := Merging(book, nil)
	c.keepsEvents = true
	return c
}

// Deferring returns a Counter that defers while hot says so, and merges when it can't.
// disk may be nil.
func Deferring(book *ledger.Book, disk *journal.Journal, hot func() bool) *Counter {
	c := Merging(book, nil)
	c.deferral = &deferral{book: book, journal: disk}
	c.deferral.keep(hot)
	return c
}

// Increment is a client's command.
type Increment struct {
	Session *upstream.Session
	Delta   command.Delta
	// InOrder is set if an earlier command of the client may touch the key and
	// hasn't been answered. The increment must then follow it to the key itself.
	InOrder bool
	// After is when the client's last script was answered. The script may have
	// deleted the key, so a source is no place for an increment until that is known.
	After mono.Time
}

// Defer takes an increment without asking Redis, if it may, and returns the
// counter's estimated value.
func (c *Counter) Defer(inc Increment) (estimate int64, ok bool) {
	if c.deferral == nil || inc.InOrder || inc.Delta.Form == command.HIncrBy {
		return 0, false
	}
	now := mono.Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	if l := c.find(inc.Session.Pool(), false, nil); l == nil || l.proof.judge(inc.Delta.Form, now) != proven {
		return 0, false
	}
	if estimate, ok = c.deferral.add(inc, now); ok {
		c.askedAt, c.provenAt, c.deferredAt = now, now, now
	}
	return estimate, ok
}

// Journaled reports whether the reply to a deferred increment must wait for a Commit.
func (c *Counter) Journaled() bool { return c.deferral.journal != nil }

// Commit has the increments that Defer has taken written to the journal.
func (c *Counter) Commit() *journal.Group { return c.deferral.commit() }

// Send gets an increment to Redis, with others if it can. request is the command
// as the client sent it, and its receiver gets the reply.
func (c *Counter) Send(inc Increment, request *upstream.Request) report.Route {
	form := inc.Delta.Form
	self := member{form: form, by: inc.Delta.By, to: request.To}
	l, next := c.plan(inc.Session.Pool(), form, inc.Delta.Field)
	switch {
	case next == proven && c.parts != nil && !inc.InOrder && form != command.HIncrBy && c.parts.Open() && c.book.ReadSince(inc.After):
		l.join(toParts, inc.Session, self)
		return report.Salted
	case next == proven:
		first := l.join(toKey, inc.Session, self)
		if !first {
			return report.Merged
		}
		return report.Passed
	case next == tryBatchForm && l.tryBatchForm(inc.Session, self):
		return report.Passed
	}
	request.To = c.begin(l, form, []member{self})
	inc.Session.Send(request)
	return report.Passed
}

// Peek answers a GET from the last known value and this process's own increments,
// if that value is younger than maxStale and Redis has lately let session read it.
func (c *Counter) Peek(session *upstream.Session, maxStale time.Duration) (value int64, ok bool) {
	if _, next := c.plan(session.Pool(), command.Get, nil); next != proven {
		return 0, false
	}
	return c.book.Value(maxStale)
}

// Get sends the GET that Peek didn't answer, and takes its reply as proof.
func (c *Counter) Get(session *upstream.Session, request *upstream.Request) {
	to, pool, sent := request.To, session.Pool(), c.now()
	request.To = upstream.ReceiverFunc(func(reply upstream.Reply) {
		c.mu.Lock()
		if l := c.lanes[laneID{pool: pool}]; l != nil {
			l.proof.noteRight(command.Get, sent, !resp.IsError(reply.Frame))
		}
		c.mu.Unlock()
		to.Receive(reply)
	})
	session.Send(request)
}

// plan finds the lane for a command, and what its proof allows. The lane is nil
// if there are too many.
func (c *Counter) plan(pool *upstream.Pool, form command.Form, field []byte) (*lane, verdict) {
	now, inHash := mono.Now(), form == command.HIncrBy
	c.mu.Lock()
	defer c.mu.Unlock()
	l := c.find(pool, inHash, field)
	if l == nil {
		if len(field) > maxField || !c.makeRoom(now) {
			return nil, sendAsIs
		}
		l = newLane(c, laneID{pool, inHash, string(field)})
		c.lanes[l.id] = l
	}
	if form == command.Get {
		return l, l.proof.claim(form, now)
	}
	c.askedAt = now
	// Without proof nothing would be merged anyway, so Redis isn't asked who listens.
	if c.keepsEvents && l.proof.holds(form, now) && !c.book.Ledger.Redis.Unheard(c.book.Slot, l.events(), now, c.maxAge) {
		c.heard = l.events()
		c.heardAt = now
		return l, sendAsIs
	}
	next := l.proof.claim(form, now)
	if next == proven {
		c.provenAt = now
	}
	return l, next
}

func (c *Counter) find(pool *upstream.Pool, inHash bool, field []byte) *lane {
	if l := c.recent; l == nil || l.id.pool != pool || l.id.inHash != inHash || l.id.field != string(field) {
		c.recent = c.lanes[laneID{pool, inHash, string(field)}]
	}
	return c.recent
}

func (c *Counter) makeRoom(now mono.Time) bool {
	if len(c.lanes) >= maxLanes && now.Sub(c.sweptAt) >= c.maxAge {
		c.sweptAt, c.recent = now, nil
		// A lane that no batch has left by lately is saving nothing.
		maps.DeleteFunc(c.lanes, func(_ laneID, l *lane) bool { return !l.proof.holds(l.batchForm(), now) })
	}
	return len(c.lanes) < maxLanes
}

// Withheld says why the latest increments weren't merged, and why they weren't
// deferred under a rule that asks for it. Each is empty if they were.
func (c *Counter) Withheld() (merged, deferred string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.heardAt > c.provenAt && c.askedAt.Sub(c.heardAt) < c.maxAge:
		merged = c.book.Ledger.Redis.WhyHeard(c.book.Slot, c.heard) + "; a rule with increments: merged would merge them even so"
	case c.askedAt.Sub(c.provenAt) >= c.maxAge:
		merged = "Redis hasn't lately accepted an increment, or other writes to the key, such as EXPIRE, keep coming between them"
		for _, l := range c.lanes {
			if l.proof.batchFormDenied {
				merged = "the client's user may not run INCRBY"
			}
		}
	}
	if c.deferral != nil && c.askedAt.Sub(c.deferredAt) >= c.maxAge {
		deferred = cmp.Or(merged, c.deferral.withheld())
	}
	return merged, deferred
}

func (c *Counter) now() moment {
	return moment{at: mono.Now(), rights: c.book.Ledger.Redis.Everything.Stamp(), others: c.book.Clocks.Others.Stamp()}
}

func formatInt(n int64) string { return strconv.FormatInt(n, 10) }
