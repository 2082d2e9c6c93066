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
	loaded sync.Map // has the shards that are known to have it
}

// NewScripts returns Scripts that know of none.
func NewScripts() *Scripts {
	known, _ := lru.New[string, *script](maxScripts) // fails only for a size below 1
	return &Scripts{known}
}

// Share comes just before a call with a script is sent. It remembers the script of each EVAL. For
// each EVALSHA, it loads the script where that is about to run, and waits.
func (s *Scripts) Share(c *pipeline.Conn, op *pipeline.Op, call *pipeline.Call) {
	if !c.Redis.Cluster() {
		return
	}
	op.EachCommand(func(cmd *pipeline.Op) {
		if len(cmd.Args) < 2 {
			return
		}
		shard := c.Redis.AnyShard()
		if cmd.Slot != slot.None {
			shard = c.Redis.Owner(cmd.Slot)
		}
		switch {
		case strings.HasPrefix(cmd.Spec.Name, "evalsha"):
			s.load(c, cmd.Args[1:2], shard)
		case strings.HasPrefix(cmd.Spec.Name, "eval") && len(cmd.Args[1]) <= maxScriptBytes:
			known := s.remember(cmd.Args[1])
			if op.Transaction == nil { // whose reply wouldn't tell
				known.loadedOnceAnswered(call, shard)
			}
		}
	})
}

func (s *Scripts) remember(source []byte) *script {
	sum := sha1.Sum(source)
	sha := hex.EncodeToString(sum[:])
	known, ok := s.known.Get(sha)
	if !ok {
		known = &script{load: resp.Frame("SCRIPT", "LOAD", string(source))}
		s.known.Add(sha, known)
	}
	return known
}

// loadedOnceAnswered notes that an EVAL has loaded the script. It can't do so sooner, since an
// EVALSHA in another slot may overtake the EVAL.
func (s *script) loadedOnceAnswered(call *pipeline.Call, shard *upstream.Shard) {
	if _, loaded := s.loaded.Load(shard); loaded {
		return
	}
	call.Edit(func(reply []byte) []byte {
		if !resp.IsError(reply) {
			s.loaded.Store(shard, true)
		}
		return reply
	})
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
