package command

import "github.com/heatsink/heatsink/internal/redis/resp"

// searches are the cacheable reads that can take Redis long, however short their reply.
var searches = []string{"bitcount", "bitpos", "lpos", "geosearch", "georadius_ro", "georadiusbymember_ro", "argrep", "arop"}

// leasable are the reads with which applications look in a cache, and fills the writes with which they refill it.
var (
	leasable = []string{"get", "mget", "hget", "hmget", "hgetall", "hkeys", "hvals", "hlen", "hexists", "hstrlen"}
	fills    = []string{"set", "setex", "psetex", "setnx", "getset", "mset", "msetnx", "msetex", "hset", "hmset", "hsetnx", "hsetex"}
)

// fieldReads says which of a hash's fields a cacheable read shows. HLEN shows none: Redis
// counts a field until it is deleted, which may be some time after its expiry.
var fieldReads = map[string]fieldRead{
	"hget": namedFields, "hmget": namedFields, "hexists": namedFields, "hstrlen": namedFields,
	"hgetall": everyField, "hkeys": everyField, "hvals": everyField,
}

type fieldRead uint8

const (
	namedFields fieldRead = iota + 1
	everyField
)

// Fields are the fields of a hash whose expiry would change a reply.
type Fields struct {
	Names [][]byte
	All   bool
}

// Fields returns the hash fields that a cacheable read depends on.
func (s *Spec) Fields(args [][]byte) Fields {
	if s.fieldRead == namedFields && len(args) > 2 {
		return Fields{Names: args[2:]}
	}
	return Fields{All: s.fieldRead == everyField}
}

// readsByPattern marks SORT as ReadsUnnamed when it has a BY or GET option.
func readsByPattern(spec *Spec) {
	undeclared := *spec
	undeclared.flags |= ReadsUnnamed
	spec.refine = func(args [][]byte) *Spec {
		for i := 2; i < len(args); i++ {
			if resp.Is(args[i], "by") || resp.Is(args[i], "get") {
				return &undeclared
			}
		}
		return nil
	}
}
