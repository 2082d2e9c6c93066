package demo

import (
	"fmt"
	"strings"

	"github.com/alicebob/miniredis/v2"
	"github.com/alicebob/miniredis/v2/server"

	"github.com/heatsink/heatsink/internal/resp"
	"github.com/heatsink/heatsink/internal/slot"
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
			if command != "CLUSTER" || len(args) != 1 || !strings.EqualFold(args[0], "slots") {
				return false
			}
			peer.WriteRaw(string(slots))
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
