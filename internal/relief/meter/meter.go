// Package meter measures what a hot key is offered, what is sent to Redis for it, and by whom.
//
// The unit is a command as Redis counts it, so a script weighs as much as the commands that it runs, and a
// transaction has its MULTI and EXEC. Every mechanism reports what it sends, its own upkeep included. Nothing
// reports a saving: that is only ever the difference.
package meter

import (
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/internal/base/mono"
)

const (
	// memory is the time constant of the shares, as it is of the detector's rates.
	memory = 2 * time.Second
	// whole is one client's command, of which each of its keys has a part.
	whole = 1 << 12
	// maxDebt bounds how much upkeep is held against a key's later savings.
	maxDebt = 1000
)

// Key is one hot key's meter. It is safe for concurrent use, and a nil one counts nothing.
type Key struct {
	// Totals must be set before it is used. It adds to them whenever it is read.
	Totals *Totals

	offered, sent, checks, diverted, foreseen, failed atomic.Int64
	// surplus is by how much offered overstates the clients' commands, in parts of a whole one. Most commands add none.
	surplus atomic.Int64

	mu               sync.Mutex
	readAt           mono.Time
	read, recent     counts // as they were then; and each weighted by its age
	commands         float64
	saved, wouldSave account
}

type counts struct{ offered, sent, checks, diverted, foreseen, failed, surplus float64 }

// Totals are the clients' commands that all keys have saved, and that those under observe would have.
type Totals struct{ Saved, WouldSave atomic.Uint64 }

// Finder returns a key's meter, or nil if the key isn't hot.
type Finder func(db int, name string) *Key

// Of is f, but a nil Finder finds nothing.
func (f Finder) Of(db int, name string) *Key {
	if f == nil {
		return nil
	}
	return f(db, name)
}

// Offer counts a client's command, which has so many keys, and would cost Redis so much.
func (k *Key) Offer(cost, keys int) {
	k.offered.Add(int64(cost))
	if cost != 1 || keys != 1 {
		k.surplus.Add(int64(cost*whole - whole/keys))
	}
}

// Send counts what is on its way to a primary. A negative cost takes back what wasn't sent after all.
func (k *Key) Send(cost int) {
	if k != nil {
		k.sent.Add(int64(cost))
	}
}

// Check is Send for a command that confirms a cached reply, and so keeps that off the network.
func (k *Key) Check() {
	if k != nil {
		k.sent.Add(1)
		k.checks.Add(1)
	}
}

// Divert counts what is neither sent nor saved, since heatsink has refused it or given it to a replica.
func (k *Key) Divert(cost int) {
	if k != nil {
		k.diverted.Add(int64(cost))
	}
}

// Fail counts a client's command that got an error, and so was neither sent nor saved to any purpose.
func (k *Key) Fail() { k.failed.Add(1) }

// Foresee counts what active mode would have saved, which is negative for its upkeep.
func (k *Key) Foresee(saving int) { k.foreseen.Add(int64(saving)) }

// Reading is a meter at one moment.
type Reading struct {
	// These are shares of what has lately been offered. They keep their values once nothing is.
	Sent, Checks, Diverted, Saved, WouldSave, Failed float64
	// These are clients' commands, since the meter began.
	Commands, CommandsSaved float64
}

// Read brings the meter up to now. Until something is offered, all of it counts as sent.
func (k *Key) Read(now mono.Time) Reading {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.advance(now)
	c := &k.recent
	if c.offered == 0 {
		return Reading{Sent: 1}
	}
	useful := c.succeeded() / c.offered
	return Reading{
		Sent: useful * max(c.sent, 0), Checks: useful * c.checks, Diverted: c.diverted / c.offered, Failed: 1 - c.succeeded(),
		Saved: min(max(useful*c.saved(), 0), 1), WouldSave: useful * max(c.foreseen, 0),
		Commands: k.commands, CommandsSaved: float64(k.saved.total),
	}
}

func (k *Key) advance(now mono.Time) {
	load := func(n *atomic.Int64) float64 { return float64(n.Load()) }
	// A command is offered before it is sent. Loading in that order too keeps one that comes meanwhile from seeming saved.
	current := counts{load(&k.offered), load(&k.sent), load(&k.checks), load(&k.diverted), load(&k.foreseen), load(&k.failed), load(&k.surplus)}
	fresh := current.plus(k.read, -1)
	if fresh.offered == 0 {
		return
	}
	k.recent = fresh.plus(k.recent, math.Exp(-now.Sub(k.readAt).Seconds()/memory.Seconds()))
	k.read = current
	k.readAt = now

	k.commands += fresh.commands()
	commands := fresh.commands() * fresh.succeeded()
	k.Totals.Saved.Add(k.saved.add(commands * fresh.saved() / fresh.offered))
	k.Totals.WouldSave.Add(k.wouldSave.add(commands * fresh.foreseen / fresh.offered))
}

func (c counts) commands() float64 { return max(c.offered-c.surplus/whole, 0) }

// succeeded is the share of the clients' commands that got no error.
func (c counts) succeeded() float64 { return max(1-c.failed/max(c.commands(), 1), 0) }

func (c counts) saved() float64 { return c.offered - c.sent - c.diverted }

// plus returns c + factor × d.
func (c counts) plus(d counts, factor float64) counts {
	return counts{
		c.offered + factor*d.offered, c.sent + factor*d.sent, c.checks + factor*d.checks,
		c.diverted + factor*d.diverted, c.foreseen + factor*d.foreseen, c.failed + factor*d.failed, c.surplus + factor*d.surplus,
	}
}

// account is a total that never falls, as Prometheus needs. A loss is made up before it rises again.
type account struct {
	total   uint64
	balance float64
}

func (a *account) add(amount float64) (gained uint64) {
	a.balance = max(a.balance+amount, -maxDebt)
	gained = uint64(max(a.balance, 0))
	a.balance -= float64(gained)
	a.total += gained
	return gained
}
