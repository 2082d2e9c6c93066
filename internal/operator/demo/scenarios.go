package demo

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/heatsink/heatsink/internal/operator/sidecar"
)

// scenario is one kind of surge on one key, which starts at 0.
type scenario struct {
	title, key        string
	increments        bool  // or else reads
	limit             int64 // if the increments are a rate limiter's, how many it allows
	sidecars, clients int
	exactReplies      bool
	price             string // what its rule gives up, if the summary doesn't show it
}

var scenarios = []scenario{
	{title: "Exact reads", key: "stock:7", sidecars: 1, clients: 64, exactReplies: true},
	{
		title: "Cached reads", key: celebrity, sidecars: 1, clients: 64,
		price: "Its rule says reads: cached, so a write made elsewhere would show a moment late.",
	},
	{title: "Merging", key: "next-id", increments: true, sidecars: 1, clients: 64, exactReplies: true},
	{title: "Rate limiter", key: "quota:7", increments: true, limit: 100, sidecars: 1, clients: 64, exactReplies: true},
	{title: "Deferring", key: "views:7", increments: true, sidecars: 1, clients: 64},
	// With one client each, the sidecars have nothing to merge.
	{title: "Salting", key: "likes:7", increments: true, sidecars: 6, clients: 6},
}

// scenarioCount includes splitting and the stampede, which are run in their own ways.
var scenarioCount = len(scenarios) + 2

func (sc scenario) send(ctx context.Context, to redis.Cmdable, key string) (int64, error) {
	switch {
	case sc.limit > 0:
		return countCall(ctx, to, key)
	case sc.increments:
		return to.Incr(ctx, key).Result()
	}
	return to.Get(ctx, key).Int64()
}

// sends names what send sends.
func (sc scenario) sends() string {
	switch {
	case sc.limit > 0:
		return "INCR and EXPIRE " + sc.key + " in a transaction"
	case sc.increments:
		return "INCR " + sc.key
	}
	return "GET " + sc.key
}

func (s *environment) runScenario(ctx context.Context, sc scenario) error {
	key := s.prefix + sc.key
	request := func(ctx context.Context, to redis.Cmdable, _ int) (int64, error) { return sc.send(ctx, to, key) }
	direct := surge{scenario: sc, request: request, label: "without heatsink", key: key, targets: []redis.Cmdable{s.redis.Control(0)}}
	without, err := s.measure(ctx, key, func() (replies []int64, err error) { return s.drive(ctx, direct) })
	if err != nil {
		return err
	}
	// This measurement includes starting and stopping the sidecars, so it counts the commands sent before the
	// key turned hot, and the final flush of increments.
	var summary string
	with, err := s.measure(ctx, key, func() (replies []int64, err error) {
		replies, summary, err = s.throughSidecars(ctx, surge{scenario: sc, request: request, label: "with heatsink", key: key, requests: len(without.replies)})
		return replies, err
	})
	if err != nil {
		return err
	}
	if sc.increments {
		stored, err := s.redis.Control(0).Get(ctx, key).Result()
		if err != nil || stored != strconv.Itoa(len(with.replies)) {
			return errors.Join(fmt.Errorf("after %d increments, Redis holds %q", len(with.replies), stored), err)
		}
		summary += ", and Redis holds " + commas(int64(len(with.replies)))
	}
	s.print(sc, without, with, summary)
	return nil
}

func (s *environment) throughSidecars(ctx context.Context, load surge) (replies []int64, summary string, err error) {
	if load.sidecars > 1 {
		defer func() { err = errors.Join(err, s.unsalt(ctx)) }()
	}
	for range load.sidecars {
		running, setupErr := sidecar.Start(s.settings, discardLog)
		if setupErr != nil {
			return nil, "", setupErr
		}
		defer func() { err = errors.Join(err, running.Stop()) }()
		client, setupErr := s.connect(running, load.clients)
		if setupErr != nil {
			return nil, "", setupErr
		}
		defer client.Close()
		load.targets = append(load.targets, client)
	}
	replies, err = s.drive(ctx, load)
	if err != nil {
		return nil, "", err
	}
	summary, err = load.check(ctx, replies, s.redis.Control(0))
	return replies, summary, err
}

// check says what was right about a surge through the sidecars, or what was wrong.
func (load surge) check(ctx context.Context, replies []int64, direct redis.Cmdable) (summary string, err error) {
	want := int64(len(replies))
	slices.Sort(replies)
	switch {
	case !load.increments:
		if replies[0] != 0 || replies[len(replies)-1] != 0 {
			return "", errors.New("a read gave a value that the key never held")
		}
		want = 42
		writer := load.targets[0]
		way := "through"
		if load.exactReplies {
			writer = direct
			way = "that bypassed"
		}
		summary = "every reply was right, and a write " + way + " the sidecar showed at once"
		if err := writer.Set(ctx, load.key, want, 0).Err(); err != nil {
			return "", err
		}
	case load.exactReplies:
		for i, reply := range replies {
			if reply != int64(i+1) {
				return "", fmt.Errorf("the number %d wasn't handed out exactly once", i+1)
			}
		}
		summary = "each number from 1 to " + commas(want) + " was handed out once"
		if load.limit > 0 {
			return load.checkLimiter(ctx, replies, direct)
		}
	default:
		summary = "a GET through each sidecar gave " + commas(want) + " at once"
	}
	for _, target := range load.targets {
		got, err := target.Get(ctx, load.key).Int64()
		// With several sidecars, one may not yet know of all the parts of a salted key. It reads too low a total
		// until the parts are next folded (added into the key), so retry until then.
		end := time.Now().Add(foldTimeout)
		for err == nil && got < want && len(load.targets) > 1 && time.Now().Before(end) {
			time.Sleep(foldTimeout / 100)
			got, err = target.Get(ctx, load.key).Int64()
			summary = "a GET through each sidecar gave " + commas(want) + " after a fold"
		}
		if err != nil || got != want {
			return "", errors.Join(fmt.Errorf("a GET gave %d, not %d", got, want), err)
		}
	}
	return summary, nil
}

const foldTimeout = 10 * time.Second
