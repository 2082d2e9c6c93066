package meter

import (
	"cmp"
	"math"
	"math/bits"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/cespare/xxhash/v2"

	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/report"
)

const (
	// maxRanked bounds the commands, and the clients, that are followed for a key. maxShown of each are reported.
	maxRanked, maxShown = 8, 5
	// Each of the hottest keys gets at least about samplesPerSecond. The rest, which may be thousands, get fewerSamples.
	hottest                        = 256
	samplesPerSecond, fewerSamples = 16, 1
	// retention is how much of a sample's weight is left after a second.
	retention = 0.8
)

// Use is a kind of command.
type Use struct {
	Spec *command.Spec
	How  command.Merge
}

// Mix is how much a key gets of each Use, in any unit.
type Mix map[Use]float64

// Callers samples who uses a key, and how. The zero value is ready for use.
type Callers struct {
	skipMask atomic.Uint32 // one command in skipMask+1 is sampled

	mu      sync.Mutex
	total   float64
	fresh   bool // there has been a sample since Age
	uses    ranking[Use, struct{}]
	members ranking[uint64, struct{}]      // by hash
	clients ranking[report.Client, string] // by host, with the whole address while there is only one
}

// ranking keeps the heaviest of some things, each with a note.
type ranking[ID comparable, Note any] []ranked[ID, Note]

type ranked[ID comparable, Note any] struct {
	id     ID
	note   Note
	weight float64
}

// add gives a newcomer the place of the lightest, and the note.
func (r *ranking[ID, Note]) add(id ID, note Note, weight float64) *ranked[ID, Note] {
	lightest := 0
	for i := range *r {
		entry := &(*r)[i]
		if entry.id == id {
			entry.weight += weight
			return entry
		}
		if entry.weight < (*r)[lightest].weight {
			lightest = i
		}
	}
	if len(*r) < maxRanked {
		lightest = len(*r)
		*r = append(*r, ranked[ID, Note]{})
	}
	(*r)[lightest] = ranked[ID, Note]{id, note, weight}
	return &(*r)[lightest]
}

func (r ranking[ID, Note]) fade() {
	for i := range r {
		r[i].weight *= retention
	}
}

// Wants decides whether to Add the next command. It takes no lock.
func (c *Callers) Wants() bool { return rand.Uint32()&c.skipMask.Load() == 0 }

// Add takes a command that Wants has picked, unless that would mean waiting. member may be nil.
func (c *Callers) Add(use Use, client report.Client, member []byte) {
	locked := c.mu.TryLock()
	if !locked {
		return
	}
	defer c.mu.Unlock()
	weight := float64(c.skipMask.Load() + 1)
	c.total += weight
	c.fresh = true
	c.uses.add(use, struct{}{}, weight)
	if member != nil {
		c.members.add(xxhash.Sum64(member), struct{}{}, weight)
	}
	address := client.Address
	client.Address = address[:max(strings.LastIndexByte(address, ':'), 0)]
	entry := c.clients.add(client, address, weight)
	if entry.note != address {
		entry.note = client.Address
	}
}

// Age is for once a second. It fits the sampling to the key's requests a second, and its rank among the hot keys.
// A key that has gone quiet keeps its callers.
func (c *Callers) Age(perSecond float64, rank int) {
	samples := float64(samplesPerSecond)
	if rank >= hottest {
		samples = fewerSamples
	}
	c.skipMask.Store(1<<bits.Len32(uint32(perSecond/samples/2)) - 1)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.fresh {
		c.total *= retention
		c.uses.fade()
		c.members.fade()
		c.clients.fade()
	}
	c.fresh = false
}

// TopMember returns the share of the key's requests that its busiest member has.
func (c *Callers) TopMember() (share float64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, entry := range c.members {
		share = max(share, entry.weight/c.total)
	}
	return share
}

// Mix returns the key's main uses.
func (c *Callers) Mix() Mix {
	c.mu.Lock()
	defer c.mu.Unlock()
	mix := Mix{}
	for _, entry := range c.uses {
		mix[entry.id] = entry.weight
	}
	return mix
}

// Main returns the key's main commands and clients, most first.
func (c *Callers) Main() (commands []report.Command, clients []report.Client) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var byName ranking[string, struct{}]
	for _, entry := range c.uses {
		byName.add(entry.id.Spec.Title(), struct{}{}, entry.weight)
	}
	commands = heaviest(byName, c.total, func(name string, _ struct{}, share float64) report.Command {
		return report.Command{Name: name, Share: share}
	})
	clients = heaviest(c.clients, c.total, func(client report.Client, address string, share float64) report.Client {
		client.Address = address
		client.Share = share
		return client
	})
	return commands, clients
}

func heaviest[ID comparable, Note, Shown any](r ranking[ID, Note], total float64, show func(ID, Note, float64) Shown) []Shown {
	slices.SortFunc(r, func(a, b ranked[ID, Note]) int { return cmp.Compare(b.weight, a.weight) })
	shown := []Shown{}
	for _, entry := range r[:min(len(r), maxShown)] {
		if share := math.Round(100*entry.weight/total) / 100; share > 0 {
			shown = append(shown, show(entry.id, entry.note, share))
		}
	}
	return shown
}
