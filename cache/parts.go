package cache

import (
	"slices"

	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/internal/redis/command"
)

// lookAtParts adds a split key's parts to a view that was just taken of it. Each is armed
// as a key of its own, and a push for one counts for the whole.
func (k *Key) lookAtParts(v view, names []string) view {
	k.mu.Lock()
	k.watchParts(names)
	parts, worthArming := k.parts, v.registered || k.arming
	k.mu.Unlock()
	if !worthArming {
		return v
	}
	for _, part := range parts {
		part.markUsed() // the whole has decided that
		if seen := part.look(command.Fields{}); !seen.registered {
			v.registered, v.storable = false, v.storable && k.maxStale > 0
		}
	}
	return v
}

// watchParts needs the lock.
func (k *Key) watchParts(names []string) {
	if k.closed {
		names = nil
	}
	if slices.EqualFunc(k.parts, names, func(part *Key, name string) bool { return part.name == name }) {
		return
	}
	for _, part := range k.parts {
		part.Close()
	}
	k.parts = nil
	k.pushes.Add(1) // for the entries that relied on them
	for _, name := range names {
		part := k.cache.Key(k.db, name, config.Policy{Reads: config.ReadsCached}, k.writes)
		part.whole, k.parts = k, append(k.parts, part)
	}
}
