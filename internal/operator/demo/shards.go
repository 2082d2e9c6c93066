package demo

import (
	"fmt"
	"strings"

	"github.com/alicebob/miniredis/v2"
	"github.com/alicebob/miniredis/v2/server"

	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/slot"
)

type shards []*miniredis.Miniredis

// startShards starts servers that describe themselves as one Cluster.
func startShards(count int) (shards, error) {
	var all shards
	slots := resp.AppendArray(nil, count)
	for i := range count {
		shard, err := miniredis.Run()
		if err != nil {
			all.close()
			return nil, fmt.Errorf("starting miniredis: %w", err)
		}
		shard.ClockTTL(true)
		all = append(all, shard)

		slots = resp.AppendArray(slots, 3)
		slots = resp.AppendInt(slots, int64(i*slot.Count/count))
		slots = resp.AppendInt(slots, int64((i+1)*slot.Count/count-1))
		slots = resp.AppendBulk(resp.AppendArray(slots, 3), shard.Host())
		slots = resp.AppendBulk(resp.AppendInt(slots, int64(shard.Server().Addr().Port)), fmt.Sprintf("%040d", i))
	}
	for _, shard := range all {
		shard.Server().SetPreHook(func(peer *server.Peer, command string, args ...string) (answered bool) {
			switch {
			case command == "CLUSTER" && len(args) == 1 && strings.EqualFold(args[0], "slots"):
				peer.WriteRaw(string(slots))
			case command == "INFO" && len(args) == 1 && strings.EqualFold(args[0], "memory"):
				peer.WriteBulk("# Memory\r\nmaxmemory:0\r\nmaxmemory_policy:noeviction\r\n")
			case command == "INFO" && len(args) == 1 && strings.EqualFold(args[0], "keyspace"):
				peer.WriteBulk(fmt.Sprintf("# Keyspace\r\ndb0:keys=%d\r\n", len(shard.Keys())))
			case command == "ZSCAN" && len(args) == 4 && strings.EqualFold(args[2], "count"):
				// miniredis's ZSCAN cursor is an index, so it skips members if the set changes between pages. Dropping
				// COUNT returns everything in one page.
				shard.Server().Dispatch(peer, []string{command, args[0], args[1]})
			default:
				return false
			}
			return true
		})
	}
	return all, nil
}

func (all shards) close() {
	for _, shard := range all {
		shard.Close()
	}
}
