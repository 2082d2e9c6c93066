package analyze

import (
	"time"

	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/relief/findings"
	"github.com/heatsink/heatsink/internal/relief/forecast"
	"github.com/heatsink/heatsink/internal/report"
)

// roundTrip is taken to be the shard's, since a capture doesn't show it.
const roundTrip = 200 * time.Microsecond

// Saved is how many commands fewer Redis would have run behind one sidecar, going by when they came.
type Saved struct {
	ByDefault int `json:"by_default"`
	// Paced is that on an overloaded shard, with the longest wait that is allowed by default.
	Paced int `json:"paced"`
	// Refills are those that a lease would have spared the application, on the keys that have a stampede.
	Refills int `json:"refills"`
}

// timing is a hot key's forecasts.
type timing struct{ byDefault, paced *forecast.Key }

func newTiming(settings *config.Config, name string) timing {
	policy := settings.PolicyFor([]byte(name))
	paced := policy
	paced.Pace = settings.Pacing.MaxWait
	return timing{forecast.New(settings, policy), forecast.New(settings, paced)}
}

// foresee takes a client's command on a hot key.
func (s *sidecar) foresee(t timing, c *findings.Command) {
	foreseen := forecast.Command{Spec: c.Spec, Args: c.Args, Merging: c.Spec.Merging(c.Args), Client: c.Client, InTransaction: c.InTransaction, Overlaps: c.Pipelined}
	s.timed.ByDefault += c.Spec.Cost() - t.byDefault.Cost(&foreseen, s.now, roundTrip)
	foreseen.Overlaps = true // a capture can't show what a client would have sent while it waited
	s.timed.Paced += c.Spec.Cost() - t.paced.Cost(&foreseen, s.now, roundTrip)
}

// foreseeable reports whether the ith of a command's keys is one on which it could go as one with others.
func foreseeable(spec *command.Spec, i, keys int) bool {
	return keys == 1 || spec.Is(command.CacheableByKey) || i == 0 && spec.Counter != nil
}

func spareRefills(found []report.Finding) (refills int) {
	for _, f := range found {
		if f.Code == "stampede" {
			refills += int(f.Evidence["bursts"] * (f.Evidence["writes_per_burst"] - 1))
		}
	}
	return refills
}
