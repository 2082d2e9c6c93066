package rebalance

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/heatsink/heatsink/internal/operator/capture"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/slot"
)

// Load is each slot's, in any unit.
type Load [slot.Count]float64

// ErrNoSlotStats says that the load must come from a capture.
var ErrNoSlotStats = errors.New("the servers don't measure their slots' load, which needs Redis 8.2 or Valkey 8 with cluster-slot-stats-enabled yes; give a --capture of MONITOR from each primary")

// AddCapture counts each use of a key in a capture.
func (l *Load) AddCapture(in io.Reader) error {
	reader, err := capture.NewReader(in)
	if err != nil {
		return err
	}
	var keys [][]byte
	for {
		c, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if spec := command.Lookup(c.Args); spec != nil {
			keys = spec.Keys(keys[:0], c.Args)
			for _, key := range keys {
				l[slot.Of(key)]++
			}
		}
	}
}

// usage is what each slot's commands have taken, and the servers in all. CPU is in µs.
type usage struct {
	cpu, bytes Load
	serversCPU float64
}

// Measure returns the CPU that each slot takes over some time. A server charges a slot only for running its commands. Most of
// a cheap one's cost is in reading and answering it, so the rest of the servers' CPU is shared out by the slots' bytes.
func (c *Cluster) Measure(ctx context.Context, over time.Duration) (*Load, error) {
	const intervals = 5
	before, err := c.usageSoFar()
	if err != nil {
		return nil, err
	}
	var sum usage
	var worst Load
	for range intervals {
		select {
		case <-time.After(over / intervals):
		case <-ctx.Done():
			return nil, errors.New("interrupted while measuring")
		}
		now, err := c.usageSoFar()
		if err != nil {
			return nil, err
		}
		for s := range worst {
			cpu := max(now.cpu[s]-before.cpu[s], 0)
			worst[s] = max(worst[s], cpu)
			sum.cpu[s] += cpu
			sum.bytes[s] += max(now.bytes[s]-before.bytes[s], 0)
		}
		sum.serversCPU += max(now.serversCPU-before.serversCPU, 0)
		before = now
	}
	for s := range worst { // a command is charged for any stall of its server, which would make its slot seem hot
		sum.cpu[s] -= worst[s]
	}
	var load Load
	perByte := max(sum.serversCPU-sum.cpu.total(), 0) / max(sum.bytes.total(), 1)
	for s := range load {
		load[s] = sum.cpu[s] + perByte*sum.bytes[s]
	}
	return &load, nil
}

func (l *Load) total() (total float64) {
	for _, load := range l {
		total += load
	}
	return total
}

func (c *Cluster) usageSoFar() (*usage, error) {
	var u usage
	for _, n := range c.primaries {
		rows, err := n.do("CLUSTER", "SLOT-STATS", "SLOTSRANGE", 0, slot.Count-1).Slice()
		if redis.HasErrorPrefix(errors.Unwrap(err), "unknown subcommand") {
			return nil, ErrNoSlotStats
		}
		if err != nil {
			return nil, err
		}
		cpu, err := n.cpuSoFar()
		if err != nil {
			return nil, err
		}
		u.serversCPU += cpu
		for _, row := range rows {
			pair, _ := row.([]any)
			if len(pair) != 2 {
				return nil, fmt.Errorf("%s: CLUSTER SLOT-STATS gave what heatsink can't read", n.addr)
			}
			s, _ := pair[0].(int64)
			cpu, measured := field[int64](pair[1], "cpu-usec")
			in, _ := field[int64](pair[1], "network-bytes-in")
			out, _ := field[int64](pair[1], "network-bytes-out")
			if !measured || s < 0 || s >= slot.Count {
				return nil, ErrNoSlotStats
			}
			u.cpu[s] = float64(cpu)
			u.bytes[s] = float64(in + out)
		}
	}
	return &u, nil
}

func (n *node) cpuSoFar() (microseconds float64, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), askTimeout)
	defer cancel()
	info := n.client.InfoMap(ctx, "cpu")
	if err := info.Err(); err != nil {
		return 0, fmt.Errorf("%s: %w", n.addr, err)
	}
	for _, name := range []string{"used_cpu_sys", "used_cpu_user"} {
		seconds, _ := strconv.ParseFloat(info.Item("CPU", name), 64)
		microseconds += 1e6 * seconds
	}
	return microseconds, nil
}

// field finds a value in a reply that is a list of names and values in turn.
func field[T int64 | string](reply any, name string) (value T, ok bool) {
	list, _ := reply.([]any)
	for i := 0; i+1 < len(list); i += 2 {
		if list[i] == name {
			value, ok = list[i+1].(T)
		}
	}
	return value, ok
}

// inPipelines sends commands in short pipelines, so that a busy shard serves others between them. It leaves a missing key's nil alone.
func (n *node) inPipelines(commands [][]any) (replies []*redis.Cmd, err error) {
	const length = 200
	for some := range slices.Chunk(commands, length) {
		ctx, cancel := context.WithTimeout(context.Background(), askTimeout)
		pipeline := n.client.Pipeline()
		for _, args := range some {
			replies = append(replies, pipeline.Do(ctx, args...))
		}
		_, err = pipeline.Exec(ctx)
		cancel()
		if err != nil && !errors.Is(err, redis.Nil) {
			return nil, fmt.Errorf("%s: %w", n.addr, err)
		}
	}
	return replies, nil
}

// countKeys returns how many each slot has, in database 0.
func (c *Cluster) countKeys() (*[slot.Count]int64, error) {
	var counts [slot.Count]int64
	for _, n := range c.primaries {
		var owned []int
		var commands [][]any
		for s, owner := range c.owners {
			if owner == n {
				owned = append(owned, s)
				commands = append(commands, []any{"CLUSTER", "COUNTKEYSINSLOT", s})
			}
		}
		replies, err := n.inPipelines(commands)
		if err != nil {
			return nil, err
		}
		for i, reply := range replies {
			counts[owned[i]], _ = reply.Int64()
		}
	}
	return &counts, nil
}

// weigh estimates a slot's bytes from a few of its keys.
func (n *node) weigh(s int, keys int64) (bytes int64, err error) {
	const sampled = 8
	if keys == 0 {
		return 0, nil
	}
	names, err := n.do("CLUSTER", "GETKEYSINSLOT", s, sampled).StringSlice()
	if err != nil || len(names) == 0 {
		return 0, err
	}
	var commands [][]any
	for _, name := range names {
		commands = append(commands, []any{"MEMORY", "USAGE", name})
	}
	replies, err := n.inPipelines(commands)
	for _, reply := range replies {
		size, _ := reply.Int64()
		bytes += size
	}
	return bytes * keys / int64(len(names)), err
}
