package proxy

import (
	"slices"

	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/slot"
	"github.com/heatsink/heatsink/internal/relief/limit"
)

// keptKeys bounds what an idle client holds on to after a command with many keys.
const keptKeys = 64

// request is the command being routed. It points into the client's read buffer.
type request struct {
	resp.Command
	spec    *command.Spec
	names   [][]byte
	keys    []*hotKey // for each name; nil if the detector isn't counting it
	gated   bool      // its key may be split, and it works on one that is
	charged []*limit.Cap
}

// sample finds a command's keys, and shows them to the detector.
func (c *client) sample(spec *command.Spec, cmd resp.Command) *request {
	r := &c.current
	r.Command, r.spec, r.gated, r.charged = cmd, spec, false, nil
	r.names, r.keys = spec.Keys(r.names[:0], cmd.Args), r.keys[:0]
	for _, name := range r.names {
		key := c.proxy.detector.Observe(c.session.DB(), name, spec.Is(command.Writes), len(cmd.Frame)/len(r.names))
		if state := stateOf(key); state != nil {
			state.usage.note(r, c.proxy.ticks.Load())
		}
		r.keys = append(r.keys, key)
		if c.offer(r, name, key); c.proxy.exchange != nil {
			c.proxy.exchange.Observe(c.session.DB(), name)
		}
	}
	if spec.Is(command.Changes) {
		c.written.note(c.proxy.redis, c.slotOf(r))
	}
	return r
}

// spansSlots reports whether a Cluster's command has keys in several slots. Not every server
// refuses one, and its keys' states mustn't be touched for it either way.
func (c *client) spansSlots(r *request) bool {
	if len(r.names) < 2 || !c.proxy.redis.Cluster() || !r.spec.Accepts(len(r.Args)) {
		return false
	}
	first := slot.Of(r.names[0])
	return slices.ContainsFunc(r.names[1:], func(name []byte) bool { return slot.Of(name) != first })
}

// slotOf returns that of the first key.
func (c *client) slotOf(r *request) int {
	if len(r.names) == 0 {
		return slot.None
	}
	return c.proxy.redis.SlotOf(r.names[0])
}

// cacheable reports whether the whole reply depends on the value of one key.
func (r *request) cacheable() bool { return r.spec.Is(command.Cacheable) && len(r.names) == 1 }

// forget lets go of the read buffer.
func (r *request) forget() {
	names, keys := r.names[:0], r.keys[:0]
	if cap(names) > keptKeys {
		names, keys = nil, nil
	}
	clear(names[:cap(names)])
	*r = request{names: names, keys: keys}
}
