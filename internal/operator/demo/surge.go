package demo

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"
)

// surge is one run of a scenario's clients, against Redis or against sidecars.
type surge struct {
	scenario
	label, key string
	targets    []redis.Cmdable
	requests   int // or 0 for as many as fit in the surge's share of the time
	request    func(ctx context.Context, to redis.Cmdable, client int) (int64, error)
}

// fewestRequests is how many a surge sends before its time can run out. With fewer,
// the counts would show little but the opening of connections.
const fewestRequests = 1000

// drive runs a surge, and returns every reply.
func (s *environment) drive(ctx context.Context, load surge) ([]int64, error) {
	share := s.Duration / time.Duration(2*scenarioCount)
	if load.requests > 0 {
		share *= 3 // only a limit, so that the demo ends on a slow machine
	}
	deadline := time.Now().Add(share)
	var begun atomic.Int64
	more := func() bool {
		n := begun.Add(1)
		return (n <= fewestRequests || time.Now().Before(deadline)) && (load.requests == 0 || n <= int64(load.requests))
	}
	defer s.showProgress(load.title+", "+load.label, &begun)()

	clients, ctx := errgroup.WithContext(ctx)
	replies := make([][]int64, load.clients)
	for i := range replies {
		clients.Go(func() error {
			for more() {
				reply, err := load.request(ctx, load.targets[i%len(load.targets)], i)
				if err != nil {
					return err
				}
				replies[i] = append(replies[i], reply)
			}
			return nil
		})
	}
	err := clients.Wait()
	return slices.Concat(replies...), err
}

// measurement is one run of a surge.
type measurement struct {
	replies  []int64
	commands map[string]int64 // by shard
}

// measure sets key to 0, and counts what the shards do during run.
func (s *environment) measure(ctx context.Context, key string, run func() ([]int64, error)) (m measurement, err error) {
	if err := s.redis.Control(0).Set(ctx, key, 0, 0).Err(); err != nil {
		return m, err
	}
	return s.count(ctx, run)
}

func (s *environment) count(ctx context.Context, run func() ([]int64, error)) (m measurement, err error) {
	before, err := s.commandsRun(ctx)
	if err != nil {
		return m, err
	}
	m.replies, err = run()
	if err != nil {
		return m, err
	}
	m.commands, err = s.commandsRun(ctx)
	for shard := range m.commands {
		m.commands[shard] -= before[shard]
	}
	return m, err
}

func (s *environment) commandsRun(ctx context.Context) (map[string]int64, error) {
	var mu sync.Mutex
	counts := map[string]int64{}
	err := s.redis.EachShard(ctx, 0, func(ctx context.Context, shard *redis.Client) error {
		info := shard.InfoMap(ctx, "stats")
		if err := info.Err(); err != nil {
			return err
		}
		count, err := strconv.ParseInt(info.Item("Stats", "total_commands_processed"), 10, 64)
		mu.Lock()
		defer mu.Unlock()
		counts[shard.Options().Addr] = count
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("reading a shard's INFO stats: %w", err)
	}
	return counts, nil
}
