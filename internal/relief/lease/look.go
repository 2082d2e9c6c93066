package lease

// A lease is a key of heatsink's own, in the slot of the key that it is for. In format 1 it is
//
//	<prefix>{<tag>}:lease:1:<the key's hash>
//
// with the value 1. Its time to live is the clock that all sidecars share. It begins at the term plus a tail:
//
//  1. For two thirds of the term, the reader who took it is expected to fill the key.
//  2. Then one more reader takes over, by the same name with :heir added. The others wait for the last third.
//  3. In the tail, the key counts as one that is never filled. The lease is given a long time to live, which
//     says so, and nobody waits.
//
// Whoever finds the key filled deletes the lease.

import (
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/slot"
	"github.com/heatsink/heatsink/internal/redis/upstream"
	"github.com/heatsink/heatsink/internal/relief/meter"
)

const (
	format = "1"
	// tail is the same whatever the term, so that sidecars whose rules differ agree on when a lease is over.
	tail = 2 * time.Second
	// neverFilledFor is the time to live that marks a key as never filled. It is renewed while the key is read.
	neverFilledFor = 10 * config.MaxLease
	// absent is PTTL's reply for a key that doesn't exist.
	absent = -2
)

// knowledge is what the last look showed.
type knowledge struct {
	leased    bool      // Redis may have a lease on the key
	heir      bool      // this sidecar's reader has taken that over
	expiresAt mono.Time // of the key, or 0 if it didn't exist
}

// look is one round of questions about a key.
type look struct {
	pool    *upstream.Pool
	key     Key
	meter   *meter.Key // or nil
	slot    int
	lease   string
	waiters int  // how many of the record's it is for
	filled  bool // the key has had a value since the last look
	knowledge
}

func newLook(redis *upstream.Redis, key Key, waiters int, known knowledge) *look {
	keySlot := slot.Of([]byte(key.Name))
	lease := redis.Names.In(keySlot, fmt.Sprintf("lease:%s:%016x", format, key.Hash))
	return &look{pool: redis.AdminPool(key.DB), key: key, slot: keySlot, lease: lease, waiters: waiters, knowledge: known}
}

func (l *look) run() (Verdict, error) {
	if l.filled {
		l.expiresAt = 0
		return Filled, l.end()
	}
	won := false
	if !l.leased && mono.Now() >= l.expiresAt { // otherwise the key is probably there, and lacks only a field
		var err error
		won, err = l.take(l.lease, l.key.Term+tail)
		if err != nil {
			return Pending, err
		}
		l.leased = true
	}
	// The key is looked at second. Its last holder may have filled it and let go since the reader missed.
	askedAt := mono.Now()
	ttl, err := l.number("PTTL", l.key.Name)
	l.expiresAt = 0
	switch {
	case err != nil:
		return Pending, err
	case ttl != absent:
		l.expiresAt = askedAt.Expiry(ttl)
		if !l.leased {
			return Filled, nil
		}
		return Filled, l.end()
	case won:
		return Granted, nil
	case !l.leased:
		return l.run()
	case l.waiters == 0 && !l.heir:
		return Pending, nil
	}
	return l.judge()
}

// judge goes by how much is left of a lease that has been granted.
func (l *look) judge() (Verdict, error) {
	ttl, err := l.number("PTTL", l.lease)
	switch left := time.Duration(ttl)*time.Millisecond - tail; {
	case err != nil:
		return Pending, err
	case ttl == absent:
		l.knowledge = knowledge{}
		if l.waiters == 0 {
			return Pending, nil
		}
		return l.run()
	case left > neverFilledFor/2:
		return Unleased, nil
	case left > config.MaxLease, left <= 0:
		_, err := l.number("PEXPIRE", l.lease, milliseconds(neverFilledFor))
		return Unleased, err
	case left <= l.key.Term/3 && l.waiters > 0:
		won, err := l.take(l.lease+":heir", l.key.Term/2) // which is gone before a later lease needs the name
		if won {
			l.heir = true
			return Granted, nil
		}
		return Pending, err
	}
	return Pending, nil
}

func (l *look) take(name string, ttl time.Duration) (won bool, err error) {
	reply, err := l.do("SET", name, format, "NX", "PX", milliseconds(ttl))
	return err == nil && !resp.IsNull(reply), err
}

func (l *look) end() error {
	_, err := l.number("DEL", l.lease)
	l.leased = false
	l.heir = false
	return err
}

func (l *look) number(args ...string) (int64, error) {
	reply, err := l.do(args...)
	n, _ := resp.Int(reply)
	return n, err
}

func (l *look) do(args ...string) ([]byte, error) {
	l.meter.Send(1)
	reply := l.pool.Do(l.slot, args...).Frame
	if resp.IsError(reply) {
		return reply, errors.New(args[0] + ": " + string(resp.Text(reply)))
	}
	return reply, nil
}

func milliseconds(d time.Duration) string { return strconv.FormatInt(d.Milliseconds(), 10) }
