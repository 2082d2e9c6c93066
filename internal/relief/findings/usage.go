package findings

import (
	"math"
	"time"

	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/relief/meter"
)

// usage is how a key, or keys that take turns, are used, in commands a second.
type usage struct {
	offered, atShard, cacheable, onMembers, writing float64

	increments float64 // INCR and its kin, which can be salted too
	counting   float64 // HINCRBY, INCREX, and counting scripts with what they run
	expiries   float64 // what a limiter sends beside an increment, about the key's expiry

	variants, hosts, readers float64 // different reads, machines, and machines that read
	counters                 float64 // the hash's fields that are incremented, or 1
	// readersWrites void a reader's own cache. Under max_stale, those that only slide the expiry don't.
	readersWrites, readersSlides float64
	pipelined                    float64
	repeats                      bool // most reads are the same as another
	spread                       bool // no one member has much of it
}

// deferrable is the commands of a counter's operations, each an increment and up to four others.
func (u usage) deferrable() float64 {
	return u.counting + u.increments + min(u.expiries, 4*(u.counting+u.increments))
}

func (d *diagnosis) usageOf(t *tally) (u usage) {
	variants := map[uint64]bool{}
	fields := map[uint64]bool{}
	hosts := map[string]bool{}
	readers := map[string]bool{}
	reads := 0
	for _, s := range t.samples {
		rate := d.rate(s.weight)
		u.offered += rate
		u.atShard += rate * s.live.Reaching
		hosts[s.host] = true
		if s.pipelined {
			u.pipelined += rate
		}
		if s.spec.Is(command.Writes) {
			u.writing += rate
		}
		switch use := s.use(); {
		case use.How == command.Counting:
			u.counting += rate
			continue
		case use.Spec.Is(command.Lua):
			continue
		case s.relief.Has(command.ByCache):
			u.cacheable += rate
			variants[s.variant] = true
			readers[s.host] = true
			reads++
		case s.relief.Has(command.ByDeferring):
			u.increments += rate
		case use.How.Increments():
			u.counting += rate
			fields[s.variant] = true
		case use.How.AboutExpiry():
			u.expiries += rate
		}
		if s.relief.Has(command.BySplitting) {
			u.onMembers += rate
		}
	}
	for _, s := range t.samples {
		switch {
		case !readers[s.host] || !s.spec.Is(command.Writes):
		case s.merging.Prolongs(d.Settings.Cache.MaxAge):
			u.readersSlides += d.rate(s.weight)
		default:
			u.readersWrites += d.rate(s.weight)
		}
	}
	members := groupBy(t.samples, func(s *sample) (uint64, bool) { return s.member, s.member != 0 })
	u.spread = len(members) > 0 && members[0].load <= t.load/4
	u.variants = float64(len(variants))
	u.counters = float64(max(len(fields), 1))
	u.hosts = float64(len(hosts))
	u.readers = float64(len(readers))
	u.repeats = 2*len(variants) <= reads
	return u
}

// use credits what a script runs to its call.
func (s *sample) use() meter.Use {
	switch {
	case s.script == nil:
		return meter.Use{Spec: s.spec, How: s.merging.How}
	case s.script.Counter != nil:
		return meter.Use{Spec: s.script, How: command.Counting}
	}
	return meter.Use{Spec: s.script}
}

func (t *tally) latest() *sample { return t.samples[len(t.samples)-1] }

func (t *tally) purpose() Purpose {
	mix := meter.Mix{}
	for _, s := range t.samples {
		mix[s.use()] += s.weight
	}
	return Recognise(t.latest().real, mix)
}

// leftByPacing returns the share of some commands that would still reach Redis, if each sidecar sent its like ones once
// in each gap. It is 1 if pacing would hold the application back: a caller who waits for each reply gets one for each gap.
func (d *diagnosis) leftByPacing(t *tally, gap time.Duration) float64 {
	const spareConnections = 1.5
	var calls, left float64
	for _, host := range groupBy(t.samples, func(s *sample) (string, bool) { return s.host, s.script == nil }) {
		connections := groupBy(host.samples, func(s *sample) (uint64, bool) { return s.client, true })
		if float64(len(connections)) < spareConnections*max(d.rate(host.load)*gap.Seconds(), 1) {
			return 1
		}
		calls += d.rate(host.load)
		for _, like := range groupBy(host.samples, func(s *sample) (uint64, bool) { return s.variant, true }) {
			left += d.leftOfLike(&like.tally, gap)
		}
	}
	if calls == 0 {
		return 1
	}
	return left / calls
}

func (d *diagnosis) leftOfLike(t *tally, gap time.Duration) float64 {
	var paced, unpaced float64
	for _, s := range t.samples {
		// A paced command leaves as soon as its connection has one for another key.
		if (s.merging.How != command.NoMerge || s.relief.Has(command.ByCache)) && !d.mixing[s.client] {
			paced += d.rate(s.weight)
		} else {
			unpaced += d.rate(s.weight)
		}
	}
	batches := (1 - math.Exp(-paced*gap.Seconds())) / gap.Seconds() // the gaps in which any arrives
	return unpaced + min(paced, batches*float64(t.latest().spec.MergedCommands()))
}

// cost is how many commands Redis runs for a sample. A capture has samples of those inside scripts too.
func (d *diagnosis) cost(s *sample) float64 {
	if d.Live == nil {
		return 1
	}
	return float64(s.spec.Cost())
}
