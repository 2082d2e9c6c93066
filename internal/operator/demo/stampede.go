package demo

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/heatsink/heatsink/internal/operator/sidecar"
)

var stampede = scenario{title: "Stampede", key: "page:home", sidecars: 4, clients: 48}

const (
	// losses is how often the page is deleted.
	losses = 5
	// renderTime is how long the origin takes to make it.
	renderTime = 40 * time.Millisecond
)

// runStampede counts calls to the origin, since it is that which a lease spares.
func (s *environment) runStampede(ctx context.Context) (err error) {
	without, err := s.refill(ctx, []redis.Cmdable{s.redis.Control(0)})
	if err != nil {
		return err
	}
	var targets []redis.Cmdable
	for range stampede.sidecars {
		running, setupErr := sidecar.Start(s.settings, discardLog)
		if setupErr != nil {
			return setupErr
		}
		defer func() { err = errors.Join(err, running.Stop()) }()
		client, setupErr := s.connect(running, stampede.clients)
		if setupErr != nil {
			return setupErr
		}
		defer client.Close()
		targets = append(targets, client)
	}
	with, err := s.refill(ctx, targets)
	if err != nil {
		return err
	}

	fmt.Fprintf(s.Out, "\n%s: %d clients GET %s through %d sidecars, and refill it from the origin when it is missing\n",
		stampede.title, stampede.clients, stampede.key, stampede.sidecars)
	fmt.Fprintf(s.Out, "%11s%-32s  %s\n", "", "without", "with")
	most := max(without, with)
	fmt.Fprintf(s.Out, "  %-8s %s    %s\n", "origin", bar(without, most), bar(with, most))
	fmt.Fprintf(s.Out, "  The page was deleted %d times, which cost the origin %d calls instead of %d.\n", losses, with, without)
	fmt.Fprintln(s.Out, "  Exact: every reader got the page as it was after the latest deletion.")
	fmt.Fprintln(s.Out, "  Its rule says lease: 2s, so one reader refills it while the others wait.")
	return nil
}

// refill deletes the page a few times, and each time has all the clients read it at once.
func (s *environment) refill(ctx context.Context, targets []redis.Cmdable) (originCalls int64, err error) {
	key := s.prefix + stampede.key
	var calls atomic.Int64
	for edition := range losses {
		if err := targets[0].Del(ctx, key).Err(); err != nil {
			return 0, err
		}
		page := strings.Repeat("news ", edition+1)
		clients, ctx := errgroup.WithContext(ctx)
		for i := range stampede.clients {
			cache := targets[i%len(targets)]
			clients.Go(func() error {
				got, err := cache.Get(ctx, key).Result()
				switch {
				case errors.Is(err, redis.Nil):
					calls.Add(1)
					time.Sleep(renderTime)
					return cache.Set(ctx, key, page, 0).Err()
				case err == nil && got != page:
					return errors.New("a reader got an old page")
				}
				return err
			})
		}
		if err := clients.Wait(); err != nil {
			return 0, err
		}
	}
	return calls.Load(), nil
}
