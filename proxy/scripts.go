package proxy

import (
	"crypto/sha1"
	"encoding/hex"
	"strings"
	"sync"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/slot"
	"github.com/heatsink/heatsink/internal/redis/upstream"
)

// What is remembered of the scripts that EVAL has run on a Cluster.
const (
	maxScripts     = 256
	maxScriptBytes = 128 << 10
)

// scripts lets EVALSHA follow EVAL to any shard, as on one server. They are found
// by their SHA-1, in hexadecimal.
type scripts = lru.Cache[string, *script]

type script struct {
	load   []byte   // the SCRIPT LOAD command
	loaded sync.Map // has the shards that were sent it
}

func newScripts() *scripts {
	known, _ := lru.New[string, *script](maxScripts) // fails only for a size below 1
	return known
}

// shareScript remembers the script of an EVAL, or loads that of an EVALSHA where
// it is about to run.
func (c *client) shareScript(r *request) {
	redis := c.proxy.redis
	if !redis.Cluster() || len(r.Args) < 2 {
		return
	}
	shard := redis.AnyShard()
	if len(r.names) > 0 {
		shard = redis.Owner(slot.Of(r.names[0]))
	}
	switch {
	case strings.HasPrefix(r.spec.Name, "evalsha"):
		c.loadScripts(r.Args[1:2], shard)
	case strings.HasPrefix(r.spec.Name, "eval") && len(r.Args[1]) <= maxScriptBytes:
		sum := sha1.Sum(r.Args[1])
		sha := hex.EncodeToString(sum[:])
		s, known := c.proxy.scripts.Get(sha)
		if !known {
			s = &script{load: resp.Frame("SCRIPT", "LOAD", string(r.Args[1]))}
			c.proxy.scripts.Add(sha, s)
		}
		s.loaded.Store(shard, true)
	}
}

// loadScripts loads those that a shard lacks. If that fails the client gets
// NOSCRIPT, as it would from a Cluster.
func (c *client) loadScripts(shas [][]byte, shards ...*upstream.Shard) {
	for _, sha := range shas {
		s, known := c.proxy.scripts.Get(strings.ToLower(string(sha)))
		if !known {
			continue
		}
		for _, shard := range shards {
			if _, loaded := s.loaded.Load(shard); loaded {
				continue
			}
			c.session.Release()
			if reply := c.session.Pool().RunOn(shard, &upstream.Request{Frame: s.load, Slot: slot.None}); !resp.IsError(reply.Frame) {
				s.loaded.Store(shard, true)
			}
		}
	}
}
