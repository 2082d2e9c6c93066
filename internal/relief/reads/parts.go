package reads

import (
	"slices"

	"github.com/heatsink/heatsink/internal/redis/command"
)

// lookAtParts adds a split key's parts to a view that was just taken of it. Each is registered
// as a key of its own, and a change to one counts for the whole.
func (k *Key) lookAtParts(v view, names []string) view {
	k.mu.Lock()
	k.watchParts(names)
	parts := k.parts
	worthRegistering := v.Tracked || k.registering
	k.mu.Unlock()
	if !worthRegistering {
		return v
	}
	for _, part := range parts {
		part.markUsed() // so that it has no backoff of its own
		seen := part.look(command.Fields{})
		if !seen.Tracked {
			v.Tracked = false
			v.storable = v.storable && k.options.MaxStale > 0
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
	k.cached.NoteChange() // for the entries that relied on them
	for _, name := range names {
		part := k.reader.NewKey(k.db, name, Options{MaxAge: k.options.MaxAge, Writes: k.options.Writes, Meter: k.options.Meter})
		part.whole = k
		k.parts = append(k.parts, part)
	}
}
