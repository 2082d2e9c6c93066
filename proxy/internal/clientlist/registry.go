// Package clientlist knows a sidecar's clients, and answers CLIENT LIST, KILL and their kin about
// them. Redis can't, since it sees only heatsink's connections.
package clientlist

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/pipeline"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

// Registry holds the clients that are connected. It is safe for concurrent use.
type Registry struct {
	// now is a mono.Time that moves only at each Tick, so that a batch needn't read the clock.
	now atomic.Int64

	mu      sync.Mutex
	clients map[uint64]*Client // by ID
}

// NewRegistry returns one with no clients.
func NewRegistry() *Registry {
	r := &Registry{clients: map[uint64]*Client{}}
	r.Tick()
	return r
}

// Tick moves the clock by which clients age. Call it a few times a second.
func (r *Registry) Tick() { r.now.Store(int64(mono.Now())) }

func (r *Registry) secondsSince(moment int64) int64 {
	return (r.now.Load() - moment) / int64(time.Second)
}

// Add readies a zero Client for a connection, and lists it.
func (r *Registry) Add(c *Client, conn *pipeline.Conn) {
	c.Conn = conn
	c.registry = r
	c.connectedAt = r.now.Load()
	c.activeAt.Store(c.connectedAt)
	c.profile.Store(newcomer)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.clients[c.ID()] = c
}

// Remove forgets a client.
func (r *Registry) Remove(c *Client) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.clients, c.ID())
}

// Len returns the number of clients.
func (r *Registry) Len() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.clients)
}

// Find returns the client whose ID is text, or nil.
func (r *Registry) Find(text []byte) *Client {
	id, _ := resp.ParseInt(text) // 0 is nobody's
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.clients[uint64(id)]
}

func (r *Registry) all() []*Client {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Values(r.clients))
}

// Conns yields the connections that there are when it is ranged over.
func (r *Registry) Conns() iter.Seq[*pipeline.Conn] {
	return func(yield func(*pipeline.Conn) bool) {
		for _, c := range r.all() {
			if !yield(c.Conn) {
				return
			}
		}
	}
}

// where returns the clients that pass every filter, in the order of their IDs.
func (r *Registry) where(filters ...filter) []*Client {
	found := slices.DeleteFunc(r.all(), func(c *Client) bool {
		return c.Leaving() || slices.ContainsFunc(filters, func(f filter) bool { return !f(c) })
	})
	slices.SortFunc(found, func(a, b *Client) int { return cmp.Compare(a.ID(), b.ID()) })
	return found
}
