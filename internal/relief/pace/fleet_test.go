package pace

// A fleet of real controllers, against a model of a shard.

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/redis/upstream"
)

const (
	step, tick = 2 * time.Millisecond, 100 * time.Millisecond
	// What the model charges. A round trip is as measured on a busy Redis, and INFO takes longer to run.
	modelTrip, modelInfo = 10 * time.Microsecond, 25 * time.Microsecond

	surgeFrom, surgeUntil, simulated = 3 * time.Second, 13 * time.Second, 16 * time.Second
	within                           = 2 * time.Second
)

var defaults = config.Pacing{ShardCPU: 60, MaxWait: 20 * time.Millisecond}

// surge is the arrivals a second in each sidecar, beside others' share of the shard's core.
type surge struct {
	sidecars     int
	calm, during float64
	others       float64
	runs         time.Duration // what the command takes, beside its round trip
	uneven       bool          // the sidecars have from a third of that rate to five thirds
}

type simulatedSidecar struct {
	Shard
	share          float64
	phase          time.Duration
	arrived, sent  float64
	countedArrival float64
}

// moment is a tenth of a second of a simulation.
type moment struct {
	demand        float64 // on the shard, as a share of its core
	gap, longest  time.Duration
	trips, offers float64
}

func (s surge) simulate() (moments []moment) {
	random := rand.New(rand.NewPCG(1, 2))
	fleet := make([]simulatedSidecar, s.sidecars)
	for i := range fleet {
		fleet[i].phase = time.Duration(random.IntN(int(tick/step))) * step
		fleet[i].share = 1
		fleet[i].hot = map[string]bool{"zrange": true}
		if s.uneven {
			fleet[i].share = (1 + 4*random.Float64()) / 3
		}
	}
	cpu := time.Hour
	var readings, commands float64
	var m moment
	noise := 1.0
	for at := time.Duration(0); at < simulated; at += step {
		rate := s.calm
		if surgeFrom <= at && at < surgeUntil {
			rate = s.during
		}
		work := s.others * step.Seconds()
		for i := range fleet {
			sidecar := &fleet[i]
			trips := sidecar.run(rate * sidecar.share)
			m.trips += trips
			m.offers += rate * sidecar.share * step.Seconds()
			work += trips * (modelTrip + s.runs).Seconds()
			commands += trips
			if at%tick == sidecar.phase {
				asked := sidecar.tick(mono.Time(time.Hour+at), random, func() upstream.Usage {
					return upstream.Usage{CPU: cpu, Commands: map[string]upstream.CommandUsage{
						"info": {Calls: uint64(readings)}, "zrange": {Calls: uint64(commands), Time: time.Duration(commands) * s.runs},
					}}
				})
				if asked {
					readings++
					work += modelInfo.Seconds()
				}
			}
		}
		cpu += min(time.Duration(noise*work*float64(time.Second)), step)
		m.demand += work / tick.Seconds()
		if (at+step)%tick == 0 {
			for i := range fleet {
				m.gap += fleet[i].controller.gap / time.Duration(len(fleet))
				m.longest = max(m.longest, fleet[i].controller.gap)
			}
			moments = append(moments, m)
			m = moment{}
			noise = 1 + 0.05*random.NormFloat64()
		}
	}
	return moments
}

// run is one step. A beat takes a round trip if anything has arrived, at random, since the last.
func (s *simulatedSidecar) run(rate float64) (trips float64) {
	trips = rate * step.Seconds()
	if gap := s.controller.gap.Seconds(); gap > 0 {
		trips = (1 - math.Exp(-rate*gap)) / gap * step.Seconds()
	}
	s.arrived += rate * step.Seconds()
	s.sent += trips
	return trips
}

func (s *simulatedSidecar) tick(now mono.Time, random *rand.Rand, usage func() upstream.Usage) (asked bool) {
	mean := s.arrived - s.countedArrival
	s.countedArrival = s.arrived
	arrivals := uint64(max(math.Round(mean+math.Sqrt(mean)*random.NormFloat64()), 0))
	watching := s.controller.tick(now, arrivals, defaults)
	if !watching {
		s.last = nil
		return false
	}
	asked = s.controller.claimReading(now, random.Float64())
	if asked {
		s.adjust(&reading{at: now, sent: uint64(s.sent), usage: usage()}, defaults)
	}
	return asked
}

func between(moments []moment, from, until time.Duration) []moment {
	return moments[from/tick : until/tick]
}

func meanOf(moments []moment) (mean moment) {
	for _, m := range moments {
		mean.demand += m.demand / float64(len(moments))
		mean.gap += m.gap / time.Duration(len(moments))
		mean.trips += m.trips
		mean.offers += m.offers
	}
	return mean
}

// With -v it prints the projection in docs/performance.md.
func TestAFleetSettlesAndLetsGo(t *testing.T) {
	for _, s := range []surge{
		{sidecars: 1000, during: 80, others: 0.05},
		{sidecars: 1000, during: 150, others: 0.05},
		{sidecars: 1000, during: 250, others: 0.05},
		{sidecars: 1000, during: 1000, others: 0.05},
		{sidecars: 1000, calm: 40, during: 150, others: 0.05},
		{sidecars: 1000, during: 120, others: 0.05, uneven: true},
		{sidecars: 400, during: 250, others: 0.05},
		{sidecars: 400, calm: 50, during: 250, others: 0.3},
		{sidecars: 20, during: 200, others: 0.05, runs: 400 * time.Microsecond},
		{sidecars: 40, calm: 250, during: 10_000, others: 0.05},
	} {
		t.Run(fmt.Sprintf("%+v", s), func(t *testing.T) {
			t.Parallel()
			moments := s.simulate()
			steady := between(moments, surgeFrom+within, surgeUntil)
			mean := meanOf(steady)
			strays := func(m moment) bool { return math.Abs(m.demand/mean.demand-1) > 0.1 }
			paced := func(m moment) bool { return m.longest > 0 }
			lastWhere := func(moments []moment, test func(moment) bool) (at time.Duration) {
				for i, m := range moments {
					if test(m) {
						at = time.Duration(i+1) * tick
					}
				}
				return at
			}
			settled := lastWhere(between(moments, surgeFrom, surgeUntil), strays)
			letGo := lastWhere(between(moments, surgeUntil, simulated), paced)
			t.Logf("unpaced %.0f%%, paced %.0f%%, gap %v, %.2f trips for each arrival; settled in %v, let go in %v",
				100*(s.others+float64(s.sidecars)*s.during*(modelTrip+s.runs).Seconds()), 100*mean.demand, mean.gap.Round(100*time.Microsecond), mean.trips/mean.offers, settled, letGo)

			if settled > within || letGo > within {
				t.Errorf("the load last strayed by a tenth after %v, and the last sidecar let go after %v", settled, letGo)
			}
			if mean.demand < 0.54 || mean.demand > 0.66 {
				t.Errorf("the shard settled at %.2f of a core", mean.demand)
			}
			if slices.ContainsFunc(between(moments, 0, surgeFrom), paced) {
				t.Error("paced before the surge")
			}
		})
	}
}

func TestAShardThatIsBusyForOtherReasonsIsNotPaced(t *testing.T) {
	for _, s := range []surge{{sidecars: 40, during: 250, others: 0.95}, {sidecars: 1, during: 5000, others: 1}, {sidecars: 100, during: 100, others: 0.8}} {
		if slices.ContainsFunc(s.simulate(), func(m moment) bool { return m.longest > 0 }) {
			t.Errorf("%+v was paced", s)
		}
	}
}

func TestAHealthyShardIsAskedOnceInAHundredArrivals(t *testing.T) {
	for _, rate := range []float64{10, 26, 60, 250, 5000} {
		var sidecar simulatedSidecar
		random := rand.New(rand.NewPCG(1, 2))
		asked := 0
		for at := time.Duration(0); at < time.Minute; at += tick {
			sidecar.arrived += rate * tick.Seconds()
			if sidecar.tick(mono.Time(time.Hour+at), random, func() upstream.Usage { return upstream.Usage{CPU: time.Hour + at/100} }) {
				asked++
			}
		}
		if float64(asked) > sidecar.arrived/100 || rate > 50 && asked == 0 {
			t.Errorf("at %v a second: %d readings for %.0f arrivals", rate, asked, sidecar.arrived)
		}
	}
}
