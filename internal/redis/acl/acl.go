// Package acl remembers what Redis has lately allowed. heatsink never evaluates an ACL itself:
// it takes Redis's acceptance of a command as a grant, for a short time.
package acl

import (
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/heatsink/heatsink/internal/base/epoch"
	"github.com/heatsink/heatsink/internal/base/mono"
)

// Grant is the moment at which a command was sent. If Redis accepts the command, it stands for
// the right to send it again. It lapses with age, and at once if this process sends or hears of
// anything that may change rights. The zero Grant has lapsed.
type Grant struct {
	at      mono.Time
	changes *epoch.Clock
	stamp   epoch.Stamp
}

// Ask returns the Grant for a command that is about to be sent. changes counts whatever may change rights.
func Ask(changes *epoch.Clock) Grant { return Grant{mono.Now(), changes, changes.Stamp()} }

// At is when the command was sent.
func (g Grant) At() mono.Time { return g.at }

// Current reports whether rights can't have changed since, as far as this process knows.
func (g Grant) Current() bool { return g.changes != nil && g.changes.Unchanged(g.stamp) }

// Holds reports whether the grant is Current, and younger than maxAge.
func (g Grant) Holds(now mono.Time, maxAge time.Duration) bool {
	return now.Sub(g.at) < maxAge && g.Current()
}

// Superseded reports whether a change of rights has come and gone since, so that it is worth
// repeating a question that Redis refused. A change that is still in flight doesn't count.
func (g Grant) Superseded() bool {
	now := g.changes.Stamp()
	return now != g.stamp && now.Quiet()
}

// SameRights reports whether no change of rights came between two grants.
func (g Grant) SameRights(other Grant) bool { return g.stamp == other.stamp }

// Cache holds the latest grant for each K, such as an identity and a command's name. It is safe
// for concurrent use.
type Cache[K comparable] struct{ grants *lru.Cache[K, Grant] }

// NewCache returns a Cache that forgets the least recently used grant past size, which must be positive.
func NewCache[K comparable](size int) *Cache[K] {
	grants, _ := lru.New[K, Grant](size) // fails only for a size below 1
	return &Cache[K]{grants}
}

// Add notes that Redis accepted a command.
func (c *Cache[K]) Add(key K, grant Grant) { c.grants.Add(key, grant) }

// Holds reports whether there is a grant for key, and it Holds.
func (c *Cache[K]) Holds(key K, now mono.Time, maxAge time.Duration) bool {
	grant, _ := c.grants.Get(key)
	return grant.Holds(now, maxAge)
}
