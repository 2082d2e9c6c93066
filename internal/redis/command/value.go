package command

import (
	"slices"
	"strings"
)

// valueAt says which argument is the value, for the commands that replace a whole one.
var valueAt = map[string]int{"set": 2, "setnx": 2, "getset": 2, "setex": 3, "psetex": 3}

// Value returns the value that a command gives its key, or nil if it does something else.
func (s *Spec) Value(args [][]byte) []byte {
	if s.valueAt == 0 || s.valueAt >= len(args) {
		return nil
	}
	return args[s.valueAt]
}

// ReadsWhole reports whether the reply is about as large as the key's value.
func (s *Spec) ReadsWhole() bool {
	return s.IsGet() || s.Is(CacheableByKey) || s.Collection != nil && s.Collection.Way == Join
}

// queueing are the commands that add to a list or a stream, or take work from a collection.
var queueing = strings.Fields(`lpush rpush lpushx rpushx lpop rpop lmpop blpop brpop blmpop rpoplpush brpoplpush lmove blmove
	zpopmin zpopmax zmpop bzpopmin bzpopmax bzmpop xadd xread xreadgroup xack xautoclaim`)

// Queues reports whether the command is one that a queue's producers or consumers send.
func (s *Spec) Queues() bool { return slices.Contains(queueing, s.Name) }
