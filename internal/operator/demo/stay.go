package demo

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/heatsink/heatsink/internal/operator/sidecar"
)

const (
	celebrity = "profile:7"
	coldKeys  = 5000
	// beat is how often a stream sends. One that falls behind skips beats, and never bursts.
	beat = 20 * time.Millisecond
)

// stream is one kind of traffic, which swells and ebbs around its rate.
type stream struct {
	rate   float64 // commands a second
	period time.Duration
	// A pipeline gives the sidecar increments to merge. Without one, enough of them
	// reach Redis for salting to pay.
	pipelined bool
	send      func(ctx context.Context, to redis.Cmdable, prefix string)
}

var streams = []stream{
	{4000, 37 * time.Second, true, func(ctx context.Context, to redis.Cmdable, prefix string) { to.Get(ctx, prefix+celebrity) }},
	{2000, 31 * time.Second, true, func(ctx context.Context, to redis.Cmdable, prefix string) { to.Get(ctx, prefix+"stock:7") }},
	{1500, 23 * time.Second, true, increment("views:7")},
	{900, 17 * time.Second, true, increment("next-id")},
	{350, 29 * time.Second, false, increment("likes:7")},
	{140, 13 * time.Second, true, func(ctx context.Context, to redis.Cmdable, prefix string) {
		to.Set(ctx, prefix+"last-seen", time.Now().UnixMilli(), 0)
	}},
	{300, 43 * time.Second, true, func(ctx context.Context, to redis.Cmdable, prefix string) {
		to.Get(ctx, prefix+"user:"+strconv.Itoa(rand.N(coldKeys)))
	}},
}

func increment(key string) func(context.Context, redis.Cmdable, string) {
	return func(ctx context.Context, to redis.Cmdable, prefix string) { to.Incr(ctx, prefix+key) }
}

// rateAt is two waves, which keep within half of the rate and seldom repeat together.
func (st stream) rateAt(elapsed time.Duration) float64 {
	angle := 2 * math.Pi * elapsed.Seconds() / st.period.Seconds()
	return st.rate * (1 + 0.35*math.Sin(angle) + 0.1*math.Sin(3.7*angle))
}

// flow sends until ctx ends. It carries on through errors, since an outage is one of
// the things to see on the page.
func (st stream) flow(ctx context.Context, client *redis.Client, prefix string) {
	ticker := time.NewTicker(beat)
	defer ticker.Stop()
	pipeline := client.Pipeline()
	to := redis.Cmdable(client)
	if st.pipelined {
		to = pipeline
	}
	began := time.Now()
	due := 0.0
	for {
		due += st.rateAt(time.Since(began)) * beat.Seconds()
		for due >= 1 {
			st.send(ctx, to, prefix)
			due--
		}
		_, _ = pipeline.Exec(ctx)
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
	}
}

// stay runs a sidecar under every stream until ctx ends.
func (s *stage) stay(ctx context.Context) (err error) {
	running, err := sidecar.Start(s.settings, quiet)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, running.Stop(), s.unsalt(context.WithoutCancel(ctx))) }()
	client, err := s.connect(running, len(streams))
	if err != nil {
		return err
	}
	defer client.Close()

	fmt.Fprintf(s.Out, `
A sidecar is running under a gentle surge until you press Ctrl-C. Watch it:

  http://%[3]s/
  heatsink top --admin %[3]s

It caches %[1]sprofile:*, defers %[1]sviews:* and salts %[1]slikes:*. Make a key of your own hot:

  redis-cli -p %[2]s -r 100000 INCR %[1]sviews:home | tail -1
`, s.prefix, running.Addr[strings.LastIndexByte(running.Addr, ':')+1:], running.AdminAddr)

	var flows sync.WaitGroup
	for _, st := range streams {
		flows.Go(func() { st.flow(ctx, client, s.prefix) })
	}
	flows.Wait()
	return nil
}
