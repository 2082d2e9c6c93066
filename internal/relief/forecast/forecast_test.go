package forecast

import (
	"bytes"
	"math"
	"testing"
	"time"

	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/redis/command"
)

func TestTheForecastFollowsTimingAndRules(t *testing.T) {
	const roundTrip = time.Millisecond
	for _, c := range []struct {
		command, rule string
		clients       int
		apart         time.Duration
		sent          float64
	}{
		{"INCR k", "pin: true", 1, 100 * time.Microsecond, 1}, // it waits for each reply
		{"INCR k", "pin: true", 50, 100 * time.Microsecond, 0.1},
		{"INCR k", "pin: true", 50, 4 * time.Millisecond, 1},
		{"INCR k", "pace: 20ms", 50, 4 * time.Millisecond, 0.2},
		{"INCR k", "increments: direct", 50, 100 * time.Microsecond, 1},
		{"INCR k", "increments: deferred", 1, time.Millisecond, 0.09},
		{"INCR k", "increments: deferred", 1, 20 * time.Millisecond, 1}, // folds would cost more
		{"XADD k * f v", "pin: true", 50, 100 * time.Microsecond, 1},
		{"GET k", "pin: true", 50, 100 * time.Microsecond, 0.1},
		{"GET k", "reads: cached", 1, 4 * time.Millisecond, 0},
	} {
		settings, err := config.Parse("test", []byte("buffer: {journal: none}\nrules: [{match: k, "+c.rule+"}]"), config.Flags{})
		if err != nil {
			t.Fatal(err)
		}
		key := New(settings, settings.PolicyFor([]byte("k")))
		args := bytes.Fields([]byte(c.command))
		spec := command.Lookup(args)
		const commands = 10_000
		now := mono.Now()
		cost := 0
		for i := range commands {
			now = now.Add(c.apart)
			cost += key.Cost(&Command{Spec: spec, Args: args, Merging: spec.Merging(args), Client: uint64(i % c.clients)}, now, roundTrip)
		}
		if sent := float64(cost) / commands; math.Abs(sent-c.sent) > 0.02 {
			t.Errorf("%+v: got %v", c, sent)
		}
	}
}
