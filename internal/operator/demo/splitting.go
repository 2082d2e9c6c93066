package demo

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/heatsink/heatsink/internal/operator/sidecar"
	"github.com/heatsink/heatsink/internal/redis/glob"
	"github.com/heatsink/heatsink/internal/relief/split"
	"github.com/heatsink/heatsink/internal/report"
)

var splitting = scenario{title: "Splitting", sidecars: 1, clients: cityClients}

const (
	// splitTimeout bounds the wait for a split to begin, which a server's eviction policy may forbid.
	splitTimeout = 5 * time.Second
	// moveTimeout bounds the wait for a split to finish, once it has begun.
	moveTimeout = time.Minute
)

// splitRun is what came of the surge through a sidecar.
type splitRun struct {
	measurement
	keys, parts int
	withheld    string              // why the dense cell wasn't split
	nearest     []redis.GeoLocation // by a search of the parts
}

func (s *environment) runSplitting(ctx context.Context) error {
	town := newCity(s.prefix)
	direct := s.redis.Control(0)
	if err := town.populate(ctx, direct); err != nil {
		return err
	}
	load := surge{scenario: splitting, request: town.moveOne, label: "without heatsink", targets: []redis.Cmdable{direct}}
	without, err := s.count(ctx, func() ([]int64, error) { return s.drive(ctx, load) })
	if err != nil {
		return err
	}
	load.label = "with heatsink"
	load.requests = len(without.replies)
	with, err := s.whileSplit(ctx, town, load)
	if err != nil {
		return err
	}
	nearest, err := town.nearest(ctx, direct)
	if err != nil || !sameSearch(nearest, with.nearest) {
		return errors.Join(fmt.Errorf("a search of the parts found %v, and one of the whole key %v", with.nearest, nearest), err)
	}
	if err := town.check(ctx, direct); err != nil {
		return err
	}

	fmt.Fprintf(s.Out, "\n%s: %d clients GEOADD %s drivers in one dense cell, beside %d quiet cells", load.title, load.clients, commas(denseDrivers), quietCells)
	s.printShards(without, with.measurement)
	switch {
	case with.keys == 0:
		fmt.Fprintf(s.Out, "  The dense cell wasn't split: %s.\n", with.withheld)
	case len(s.redis.Shards()) == 1:
		fmt.Fprintln(s.Out, "  One server holds every part here: splitting needs a Cluster to help.")
	default:
		fmt.Fprintf(s.Out, "  Its share went from %.0f%% to %.0f%%, once %d of the %d cells was split into %d parts.\n",
			without.busiestShare(), with.busiestShare(), with.keys, quietCells+1, with.parts)
	}
	fmt.Fprintf(s.Out, "  Exact: no driver's last move was lost, and a search gave Redis's own nearest %d.\n", len(nearest))
	return nil
}

// whileSplit starts a sidecar, sends load until it has split the dense cell, and then measures a surge. It
// merges the parts back into plain keys before it returns.
func (s *environment) whileSplit(ctx context.Context, town *city, load surge) (run splitRun, err error) {
	rule := "auto"
	width := min(len(s.redis.Shards()), 3)
	if width == 1 {
		rule = "3"
		width = 3
	}
	settings, err := s.configure(`
salt: {rate_per_part: 30, max_width: 3, fold_interval: 100ms}
rules: [{match: %q, split: %s}]`, glob.Quote(s.prefix)+"cell:*", rule)
	if err != nil {
		return run, err
	}
	running, err := sidecar.Start(settings, discardLog)
	if err != nil {
		return run, err
	}
	defer func() {
		keys := split.New(s.redis, settings, discardLog, nil)
		defer keys.Close()
		releaser := split.Releaser{Keys: keys, Progress: func(split.Released, uint64) {}, Report: func(split.Released) {}}
		err = errors.Join(err, running.Stop(), releaser.All(context.WithoutCancel(ctx)))
	}()
	client, err := s.connect(running, load.clients)
	if err != nil {
		return run, err
	}
	defer client.Close()
	load.targets = []redis.Cmdable{client}

	if err := s.warmUp(ctx, load, running, width); err != nil {
		return run, err
	}
	run.measurement, err = s.count(ctx, func() ([]int64, error) { return s.drive(ctx, load) })
	if err != nil {
		return run, err
	}
	splits := running.Stats().Splits
	run.keys = splits.Keys
	run.parts = splits.Parts
	run.withheld = "it didn't turn hot"
	for _, key := range running.HotKeys(report.KeyQuery{Limit: 1}) {
		for _, withheld := range key.Withheld {
			run.withheld = withheld.Because
		}
	}
	run.nearest, err = town.nearest(ctx, client)
	return run, err
}

// warmUp sends short surges until the sidecar has made the given number of parts, or the wait times out.
func (s *environment) warmUp(ctx context.Context, load surge, running *sidecar.Sidecar, parts int) error {
	load.label = "until the cell is split"
	load.requests = 5 * load.clients
	began := time.Now()
	timeout := splitTimeout
	for time.Since(began) < timeout {
		if _, err := s.drive(ctx, load); err != nil {
			return err
		}
		splits := running.Stats().Splits
		switch {
		case splits.Parts >= parts && splits.Moving == 0:
			return nil
		case splits.Keys > 0:
			timeout = moveTimeout
		}
	}
	return nil
}
