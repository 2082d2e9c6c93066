package counter

import (
	"cmp"
	"maps"
	"sync"
	"time"

	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/upstream"
	"github.com/heatsink/heatsink/internal/relief/journal"
	"github.com/heatsink/heatsink/internal/report"
)

// maxGroups bounds the identities and hash fields that are merged on one key.
const maxGroups = 256

// MergeOptions are a Merger's.
type MergeOptions struct {
	// MaxAge is how long Redis's acceptance of a command counts as a grant.
	MaxAge time.Duration
	// KeepEvents stops merging while someone may be listening for keyspace events.
	KeepEvents bool
	// Parts is where batches go when they can. It is nil unless the key may be salted.
	Parts Parts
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

// Merger takes the increments of one hot key. It sends concurrent ones as one INCRBY, and
// gives each client its own number once Redis has answered. If it defers, it answers at once
// instead. Either needs evidence that Redis would take the increment. Without it, an increment
// is an ordinary command, and its reply is the next evidence.
type Merger struct {
	state    *State
	options  MergeOptions
	deferral *deferral // or nil

	mu      sync.Mutex
	groups  map[groupID]*group
	recent  *group // spares most increments the map; may be nil
	sweptAt mono.Time
	// When an increment last came, could be combined, and was deferred.
	askedAt, combinedAt, deferredAt mono.Time
	// The events that last kept an increment from being merged, and when.
	heard   upstream.Events
	heardAt mono.Time
}

// NewMerger returns a Merger for a counter.
func NewMerger(state *State, options MergeOptions) *Merger {
	return &Merger{state: state, options: options, groups: map[groupID]*group{}}
}

// DeferOptions say how increments are deferred.
type DeferOptions struct {
	// Interval is the time between folds.
	Interval time.Duration
	// IdleAfter ends a source that has had no increment for so long.
	IdleAfter time.Duration
	// Journal may be nil.
	Journal *journal.Journal
}

// StartDeferring has the Merger defer while hot says so. It must come before any increment.
func (m *Merger) StartDeferring(options DeferOptions, hot func() bool) {
	m.deferral = &deferral{state: m.state, options: options}
	m.state.Start(m.deferral, options.Interval, hot)
}

// Increment is a client's command.
type Increment struct {
	Session *upstream.Session
	Delta   command.Delta
	// InOrder is set if an earlier command of the client may touch the key and
	// hasn't been answered. The increment must then follow it to the key itself.
	InOrder bool
	// After is when the client's last script was answered. The script may have
	// deleted the key, so the increment can't go to a source until the key has been read again.
	After mono.Time
}

// Defer takes an increment without asking Redis, if it may, and returns the
// counter's estimated value.
func (m *Merger) Defer(inc Increment) (estimate int64, ok bool) {
	if m.deferral == nil || inc.InOrder || inc.Delta.Form == command.HIncrBy {
		return 0, false
	}
	now := mono.Now()
	m.mu.Lock()
	defer m.mu.Unlock()
	g := m.find(inc.Session.Pool(), false, nil)
	if g == nil || g.evidence.judge(inc.Delta.Form, now) != combine {
		return 0, false
	}
	estimate, ok = m.deferral.add(inc)
	if ok {
		m.askedAt = now
		m.combinedAt = now
		m.deferredAt = now
	}
	return estimate, ok
}

// Journaled reports whether the reply to a deferred increment must wait for a Commit.
func (m *Merger) Journaled() bool { return m.deferral.options.Journal != nil }

// Commit has the increments that Defer has taken written to the journal.
func (m *Merger) Commit() *journal.Group { return m.deferral.commit() }

// Send gets an increment to Redis, with others if it can. request is the command
// as the client sent it, and its receiver gets the reply.
func (m *Merger) Send(inc Increment, request *upstream.Request) report.Route {
	self := member{form: inc.Delta.Form, by: inc.Delta.By, to: request.To}
	g, next := m.plan(inc.Session.Pool(), self.form, inc.Delta.Field)
	switch next {
	case combine:
		if m.maySalt(inc) {
			g.join(toParts, inc.Session, self)
			return report.Salted
		}
		first := g.join(toKey, inc.Session, self)
		if first { // a batch sends one command, which is counted as its first member's
			return report.Passed
		}
		return report.Merged
	case tryBatchForm:
		answered := g.tryBatchForm(inc.Session, self)
		if answered {
			return report.Passed
		}
	}
	request.To = m.begin(g, self.form, []member{self})
	inc.Session.Send(request)
	return report.Passed
}

func (m *Merger) maySalt(inc Increment) bool {
	parts := m.options.Parts
	return parts != nil && !inc.InOrder && inc.Delta.Form != command.HIncrBy && parts.Open() && m.state.ReadSince(inc.After.Elapsed())
}

// Peek answers a GET from the last known value and this process's own increments,
// if that value is younger than maxStale and Redis has lately let session read it.
func (m *Merger) Peek(session *upstream.Session, maxStale time.Duration) (value int64, ok bool) {
	_, next := m.plan(session.Pool(), command.Get, nil)
	if next != combine {
		return 0, false
	}
	return m.state.Value(maxStale)
}

// Get sends the GET that Peek didn't answer, and takes its reply as evidence.
func (m *Merger) Get(session *upstream.Session, request *upstream.Request) {
	to := request.To
	id := groupID{pool: session.Pool()}
	sent := m.now()
	request.To = upstream.ReceiverFunc(func(reply upstream.Reply) {
		m.mu.Lock()
		if g := m.groups[id]; g != nil {
			g.evidence.noteReply(command.Get, sent, !resp.IsError(reply.Frame))
		}
		m.mu.Unlock()
		to.Receive(reply)
	})
	session.Send(request)
}

// plan finds the group for a command, and what its evidence allows. The group is nil
// if there are too many.
func (m *Merger) plan(pool *upstream.Pool, form command.Form, field []byte) (*group, action) {
	now := mono.Now()
	inHash := form == command.HIncrBy
	m.mu.Lock()
	defer m.mu.Unlock()
	g := m.find(pool, inHash, field)
	if g == nil {
		m.sweepIfFull(now)
		if len(field) > maxField || len(m.groups) >= maxGroups {
			return nil, sendAsIs
		}
		g = newGroup(m, groupID{pool, inHash, string(field)})
		m.groups[g.id] = g
	}
	if form == command.Get {
		return g, g.evidence.claim(form, now)
	}

	m.askedAt = now
	// Without a grant nothing would be merged anyway, so Redis isn't asked who listens.
	if m.options.KeepEvents && g.evidence.allows(form, now) && !m.state.Redis.Unheard(m.state.Slot, g.events(), now, m.options.MaxAge) {
		m.heard = g.events()
		m.heardAt = now
		return g, sendAsIs
	}
	next := g.evidence.claim(form, now)
	if next == combine {
		m.combinedAt = now
	}
	return g, next
}

func (m *Merger) find(pool *upstream.Pool, inHash bool, field []byte) *group {
	g := m.recent
	if g == nil || g.id.pool != pool || g.id.inHash != inHash || g.id.field != string(field) {
		m.recent = m.groups[groupID{pool, inHash, string(field)}]
	}
	return m.recent
}

// sweepIfFull forgets the groups that have sent no batch lately, which are saving nothing.
func (m *Merger) sweepIfFull(now mono.Time) {
	if len(m.groups) < maxGroups || now.Sub(m.sweptAt) < m.options.MaxAge {
		return
	}
	m.sweptAt = now
	m.recent = nil
	maps.DeleteFunc(m.groups, func(_ groupID, g *group) bool { return !g.evidence.allows(g.batchForm(), now) })
}

// Withheld says why the latest increments weren't merged, and why they weren't
// deferred under a rule that asks for it. Each is empty if they were.
func (m *Merger) Withheld() (merged, deferred string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	maxAge := m.options.MaxAge
	switch {
	case m.heardAt > m.combinedAt && m.askedAt.Sub(m.heardAt) < maxAge:
		merged = m.state.Redis.WhyHeard(m.state.Slot, m.heard) + "; a rule with increments: merged would merge them even so"
	case m.askedAt.Sub(m.combinedAt) >= maxAge:
		merged = "Redis hasn't lately accepted an increment, or other writes to the key, such as EXPIRE, keep coming between them"
		for _, g := range m.groups {
			if g.evidence.batchFormDenied {
				merged = "the client's user may not run INCRBY"
			}
		}
	}
	if m.deferral != nil && m.askedAt.Sub(m.deferredAt) >= maxAge {
		deferred = cmp.Or(merged, m.deferral.withheld())
	}
	return merged, deferred
}

func (m *Merger) now() moment {
	return moment{grant: m.state.Redis.NewGrant(), overwrites: m.state.Clocks.Overwrites.Stamp()}
}
