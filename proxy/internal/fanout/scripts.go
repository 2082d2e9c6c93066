package fanout

import (
	"crypto/sha1"
	"encoding/hex"
	"strings"
	"sync"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/heatsink/heatsink/internal/pipeline"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/slot"
	"github.com/heatsink/heatsink/internal/redis/upstream"
)

// What is remembered of the scripts that EVAL has run on a Cluster.
const (
	maxScripts     = 256
	maxScriptBytes = 128 << 10
)

// Scripts lets EVALSHA follow EVAL to any shard, as on one server.
type Scripts struct {
	known *lru.Cache[string, *script] // by SHA-1, in hexadecimal
}

type script struct {
	load   []byte   // the SCRIPT LOAD command
	loaded sync.Map // has the shards that were sent it
}

// NewScripts returns Scripts that know of none.
func NewScripts() *Scripts {
	known, _ := lru.New[string, *script](maxScripts) // fails only for a size below 1
	return &Scripts{known}
}

// Share remembers the script of an EVAL that is about to be sent. For an EVALSHA, it loads the
// script where that is about to run, and waits.
func (s *Scripts) Share(c *pipeline.Conn, op *pipeline.Op) {
	if !c.Redis.Cluster() || len(op.Args) < 2 {
		return
	}
	shard := c.Redis.AnyShard()
	if op.Slot != slot.None {
		shard = c.Redis.Owner(op.Slot)
	}
	switch {
	case strings.HasPrefix(op.Spec.Name, "evalsha"):
		s.load(c, op.Args[1:2], shard)
	case strings.HasPrefix(op.Spec.Name, "eval") && len(op.Args[1]) <= maxScriptBytes:
		s.remember(op.Args[1], shard)
	}
}

func (s *Scripts) remember(source []byte, shard *upstream.Shard) {
	sum := sha1.Sum(source)
	sha := hex.EncodeToString(sum[:])
	known, ok := s.known.Get(sha)
	if !ok {
		known = &script{load: resp.Frame("SCRIPT", "LOAD", string(source))}
		s.known.Add(sha, known)
	}
	known.loaded.Store(shard, true)
}

// load loads those that a shard lacks. If that fails the client gets
// NOSCRIPT, as it would from a Cluster.
func (s *Scripts) load(c *pipeline.Conn, shas [][]byte, shards ...*upstream.Shard) {
	for _, sha := range shas {
		known, ok := s.known.Get(strings.ToLower(string(sha)))
		if !ok {
			continue
		}
		for _, shard := range shards {
			if _, loaded := known.loaded.Load(shard); loaded {
				continue
			}
			c.Session.Flush()
			reply := c.Session.Pool().RunOn(shard, &upstream.Request{Frame: known.load, Slot: slot.None})
			if !resp.IsError(reply.Frame) {
				known.loaded.Store(shard, true)
			}
		}
	}
}
