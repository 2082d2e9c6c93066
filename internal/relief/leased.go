package relief

// Under a lease rule, a read that misses is kept from its client until package lease has a verdict.
//
//  1. Only a client's latest reads can wait, and only if they are all of the same keys. Any other
//     command has them answered at once, as they are.
//  2. The exception is a write that fills one of those keys, alone or in a transaction that arrives whole. The
//     reads that were already waiting are then made again after it, as a connection that many callers share needs.
//  3. A read is made again in full, with its client's rights, and on the primary. So every reply is one that Redis gave.

import (
	"bytes"
	"cmp"
	"slices"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/heatsink/heatsink/internal/pipeline"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/upstream"
	"github.com/heatsink/heatsink/internal/relief/lease"
)

const (
	// maxLeasedReads bounds the different reads that wait on one connection.
	maxLeasedReads = 16
	// maxLeasedBytes bounds their commands. Up to keptLeasedBytes may stay on an idle connection, for its next read.
	maxLeasedBytes, keptLeasedBytes = 64 << 10, 512
	// maxLeasedKeys bounds those of an MGET that it can wait for.
	maxLeasedKeys = 64
)

// leasing is a client's latest reads, which are all of the same keys, some under a lease rule.
type leasing struct {
	leases *lease.Leases
	pool   *upstream.Pool
	names  [][]byte
	// keys are in the order of their hashes. Every reader waits for the first that is missing, so that two don't
	// each take one lease and leave the other to be waited for.
	keys  []leasedKey
	reads []*leasedRead
	bytes int         // of their commands
	over  atomic.Bool // nothing more is to be detained

	waiter *lease.Waiter // or nil
	futile int           // the times in a row that a key was found at the first look, and was missed again
	timer  *time.Timer
	// following is set once another command has come, which may fill a key. filled says that it does.
	following, filled bool
}

type leasedKey struct {
	lease.Key
	index int // among the read's keys
}

type leasedRead struct {
	pipeline.Detainable
	spec  *command.Spec
	frame []byte
	hash  uint64
}

// orderLeased is Order's part under a lease rule.
func (c *Conn) orderLeased(op *pipeline.Op, terms func(name []byte) time.Duration) {
	mayWait := op.Spec.Is(command.Leasable) && !op.InMulti && len(op.Frame) <= maxLeasedBytes && !c.HoldsState() && !c.Queue.Silent()
	l := c.leasing
	switch {
	case l == nil:
	case l.following && op.InMulti:
		l.filled = l.filled || l.isFilledBy(op)
		return
	case l.following:
		c.endLeasing()
	case mayWait && l.hasRoomFor(op) && slices.EqualFunc(l.names, op.Keys, bytes.Equal):
		c.Queue.Detain(pipeline.Detention{Read: l.readOf(op)})
		return
	case l.waiter != nil && (l.isFilledBy(op) || op.Spec.Control == command.Multi && op.Pipelined):
		l.following = true
		l.filled = l.isFilledBy(op)
		c.Queue.Detain(pipeline.Detention{Behind: true})
		return
	default:
		c.endLeasing()
	}
	if mayWait && terms != nil {
		c.beginLeasing(op, terms)
	}
}

func (c *Conn) beginLeasing(op *pipeline.Op, terms func(name []byte) time.Duration) {
	var keys []leasedKey
	for i, name := range op.Keys {
		if term := terms(name); term > 0 && len(keys) < maxLeasedKeys {
			keys = append(keys, leasedKey{lease.NewKey(c.Session.DB(), name, term), i})
		}
	}
	if keys == nil {
		return
	}
	slices.SortFunc(keys, func(a, b leasedKey) int { return cmp.Compare(a.Hash, b.Hash) })
	l := &leasing{leases: c.engine.leases, pool: c.Session.Pool(), keys: keys}
	c.Queue.Detain(pipeline.Detention{Read: l.readOf(op)})
	l.names = op.Spec.Keys(nil, resp.Parse(l.reads[0].frame).Args)
	c.leasing = l
}

func (l *leasing) find(op *pipeline.Op) int {
	return slices.IndexFunc(l.reads, func(r *leasedRead) bool { return bytes.Equal(r.frame, op.Frame) })
}

func (l *leasing) hasRoomFor(op *pipeline.Op) bool {
	return l.find(op) >= 0 || len(l.reads) < maxLeasedReads && l.bytes+len(op.Frame) <= maxLeasedBytes
}

func (l *leasing) readOf(op *pipeline.Op) *pipeline.Detainable {
	if i := l.find(op); i >= 0 {
		return &l.reads[i].Detainable
	}
	read := &leasedRead{spec: op.Spec, frame: slices.Clone(op.Frame), hash: xxhash.Sum64(op.Frame)}
	read.Size = 2 * len(op.Frame) // with the copies of its keys
	l.bytes += len(op.Frame)
	read.Waits = func(reply []byte) bool { return len(l.awaited(read, reply)) > 0 && !l.over.Load() }
	l.reads = append(l.reads, read)
	return &read.Detainable
}

// awaited returns the keys that a reply shows to be missing, and that are worth waiting for. It notes those that
// it shows to be there. Any goroutine may call it.
func (l *leasing) awaited(read *leasedRead, reply []byte) (keys []lease.Key) {
	if resp.IsError(reply) {
		return nil
	}
	values := [][]byte{reply}
	if read.spec.Is(command.CacheableByKey) {
		values = slices.Collect(resp.All(resp.Elements(reply)))
	}
	for _, key := range l.keys {
		switch {
		case key.index >= len(values):
		case !isMiss(values[key.index]):
			l.leases.NoteFound(key.Key)
		case !l.leases.Passes(key.Key, read.hash):
			keys = append(keys, key.Key)
		}
	}
	return keys
}

// isMiss reports whether a reply is what a missing key would give: nil, 0, or nothing but nils.
func isMiss(reply []byte) bool {
	if n, isNumber := resp.Int(reply); isNumber {
		return n == 0
	}
	if reply[0] != '*' && reply[0] != '%' && reply[0] != '~' {
		return resp.IsNull(reply)
	}
	for element := range resp.All(resp.Elements(reply)) {
		if !resp.IsNull(element) {
			return false
		}
	}
	return true
}

func (l *leasing) isFilledBy(op *pipeline.Op) bool {
	fills := op.Spec.Is(command.Fills) || op.Spec.Is(command.Lua) && op.Spec.Is(command.Writes)
	return fills && slices.ContainsFunc(op.Keys, func(name []byte) bool {
		return slices.ContainsFunc(l.keys, func(key leasedKey) bool { return key.Name == string(name) })
	})
}

// StopLeasing answers the reads that are waiting, for a client that will send no more.
func (c *Conn) StopLeasing() {
	if c.leasing != nil {
		c.endLeasing()
	}
}

func (c *Conn) endLeasing() {
	l := c.leasing
	if l.filled {
		c.Barrier()
		if c.Session.Pool() == l.pool && !c.HoldsState() { // a transaction may have changed either
			c.readAgain()
		}
	}
	l.over.Store(true)
	l.stopWaiting()
	c.Queue.Detain(pipeline.Detention{})
	c.Queue.ReleaseAll()
	c.leasing = nil
}

// noteLeasedWrite has the key's lease ended once a write has been answered. spec is the write's.
func (c *Conn) noteLeasedWrite(call *pipeline.Call, spec *command.Spec, name []byte) {
	terms := c.engine.rules.Load().leased
	if terms == nil {
		return
	}
	term := terms(name)
	if term == 0 {
		return
	}
	key := lease.NewKey(c.Session.DB(), name, term)
	leases := c.engine.leases
	call.AfterWrite(func(reply []byte) {
		leases.NoteWrite(key, spec.Is(command.Fills) && !resp.IsError(reply) && !isMiss(reply))
	})
}
