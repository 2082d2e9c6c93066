package command

import (
	"slices"
	"strings"

	"github.com/heatsink/heatsink/internal/redis/resp"
)

// Collection says how a command runs on a set, hash or sorted set whose members are
// spread over several keys.
type Collection struct {
	Type string // as TYPE names it; empty if the command takes any
	Way  Way

	// For ByMember: after the key and any Flags come items, each of Width arguments, of
	// which the one at MemberAt is the member.
	Width, MemberAt int
	Flags           []string
	// Before the member come a Score, or a Position.
	Score, Position bool

	// What the reply is in RESP3, where RESP2 has strings or an array.
	Doubles, Set, Map bool

	Reverse bool
	By      string // for Range: BYSCORE, BYLEX, or empty for ranks
	Options int    // for Search: where they begin
	With    string // for Random: the option that adds values
	Missing string // for Describe: the reply if there is no such key
}

// Way is how a command's reply is made from those of the parts.
type Way uint8

// The ways. Those from Describe on are about the key, and not what it holds.
const (
	ByMember Way = iota
	Sum
	Join
	Rank
	Range
	Random
	Scan
	Search
	Distance
	Describe
	Delete
)

// Types of collection.
const (
	Set       = "set"
	Hash      = "hash"
	SortedSet = "zset"
)

// collections has the commands that work on a split key. Any other releases it first.
var collections = map[string]Collection{
	"sadd srem sismember smismember":         {Type: Set, Width: 1},
	"hdel hget hmget hexists hstrlen":        {Type: Hash, Width: 1},
	"hset hmset hsetnx hincrby hincrbyfloat": {Type: Hash, Width: 2},
	"zrem geohash":                           {Type: SortedSet, Width: 1},
	"zscore zmscore geopos":                  {Type: SortedSet, Width: 1, Doubles: true},
	"zincrby":                                {Type: SortedSet, Width: 2, MemberAt: 1, Doubles: true},
	"zadd":                                   {Type: SortedSet, Width: 2, MemberAt: 1, Score: true, Doubles: true, Flags: []string{"nx", "xx", "gt", "lt", "ch", "incr"}},
	"geoadd":                                 {Type: SortedSet, Width: 3, MemberAt: 2, Position: true, Flags: []string{"nx", "xx", "ch"}},

	"scard":                  {Type: Set, Way: Sum},
	"hlen":                   {Type: Hash, Way: Sum},
	"zcard zcount zlexcount": {Type: SortedSet, Way: Sum},
	"smembers":               {Type: Set, Way: Join, Set: true},
	"hkeys hvals":            {Type: Hash, Way: Join},
	"hgetall":                {Type: Hash, Way: Join, Map: true},
	"srandmember":            {Type: Set, Way: Random},
	"hrandfield":             {Type: Hash, Way: Random, With: "withvalues"},
	"zrandmember":            {Type: SortedSet, Way: Random, With: "withscores", Doubles: true},
	"sscan":                  {Type: Set, Way: Scan},
	"hscan":                  {Type: Hash, Way: Scan},
	"zscan":                  {Type: SortedSet, Way: Scan},

	"zrank":            {Type: SortedSet, Way: Rank},
	"zrevrank":         {Type: SortedSet, Way: Rank, Reverse: true},
	"zrange":           {Type: SortedSet, Way: Range, Flags: []string{"byscore", "bylex", "rev"}},
	"zrevrange":        {Type: SortedSet, Way: Range, Reverse: true},
	"zrangebyscore":    {Type: SortedSet, Way: Range, By: "BYSCORE"},
	"zrevrangebyscore": {Type: SortedSet, Way: Range, By: "BYSCORE", Reverse: true},
	"zrangebylex":      {Type: SortedSet, Way: Range, By: "BYLEX"},
	"zrevrangebylex":   {Type: SortedSet, Way: Range, By: "BYLEX", Reverse: true},

	"geosearch":                              {Type: SortedSet, Way: Search, Options: 2},
	"georadiusbymember georadiusbymember_ro": {Type: SortedSet, Way: Search, Options: 5},
	"georadius georadius_ro":                 {Type: SortedSet, Way: Search, Options: 6},
	"geodist":                                {Type: SortedSet, Way: Distance},

	"type":                            {Way: Describe, Missing: "+none\r\n"},
	"exists touch":                    {Way: Describe, Missing: ":0\r\n"},
	"ttl pttl expiretime pexpiretime": {Way: Describe, Missing: ":-2\r\n"},
	"del unlink":                      {Way: Delete},
}

// OnParts returns the names of the commands that are run on a split key's parts, in order.
func OnParts() (names []string) {
	for group, collection := range collections {
		if collection.Way < Describe {
			names = append(names, strings.Fields(group)...)
		}
	}
	slices.Sort(names)
	return names
}

// FirstMember returns the first member that a command names, or nil if it isn't about single members.
func (s *Spec) FirstMember(args [][]byte) []byte {
	c := s.Collection
	if c == nil || c.Way != ByMember || len(args) < 3 {
		return nil
	}
	items := args[2:]
	for len(items) > 0 && slices.ContainsFunc(c.Flags, func(flag string) bool { return resp.Is(items[0], flag) }) {
		items = items[1:]
	}
	if len(items) <= c.MemberAt {
		return nil
	}
	return items[c.MemberAt]
}
