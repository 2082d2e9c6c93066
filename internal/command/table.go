package command

import (
	"strconv"
	"strings"
)

// groups lists the commands of Redis 7.0 as name/arity. A subcommand that isn't
// listed is treated as its parent is.
var groups = []struct {
	kind        Kind
	keys        keyFinder
	clusterWide bool
	lua         bool
	commands    string
}{
	// An allowlist, since COMMAND's flags can't tell what is cacheable.
	{kind: Cacheable, keys: first, commands: `
		get/2 getrange/4 substr/4 strlen/2 type/2 getbit/3 bitcount/-2 bitpos/-3 bitfield_ro/-2
		hget/3 hmget/-3 hgetall/2 hkeys/2 hvals/2 hlen/2 hexists/3 hstrlen/3
		lindex/3 llen/2 lpos/-3 lrange/4 scard/2 sismember/3 smismember/-3 smembers/2
		zcard/2 zcount/4 zlexcount/4 zscore/3 zmscore/-3 zrank/-3 zrevrank/-3
		zrange/-4 zrangebylex/-4 zrangebyscore/-4 zrevrange/-4 zrevrangebylex/-4 zrevrangebyscore/-4
		geodist/-4 geohash/-2 geopos/-2 geosearch/-7 georadius_ro/-6 georadiusbymember_ro/-5
		xlen/2 xrange/-4 xrevrange/-4`},
	{kind: Cacheable, keys: all, commands: `exists/-2`},
	{kind: MultiGet, keys: all, commands: `mget/-2`},

	{kind: Read, keys: first, commands: `
		ttl/2 pttl/2 expiretime/2 pexpiretime/2 dump/2 sort_ro/-2 xpending/-3
		hrandfield/-2 srandmember/-2 zrandmember/-2 hscan/-3 sscan/-3 zscan/-3`},
	{kind: Read, keys: second, commands: `object/-2 xinfo/-2 memory|usage/-3`},
	{kind: Read, keys: firstTwo, commands: `lcs/-3`},
	{kind: Read, keys: all, commands: `touch/-2 pfcount/-2 sdiff/-2 sinter/-2 sunion/-2`},
	{kind: Read, keys: counted(1), commands: `sintercard/-3 zdiff/-3 zinter/-3 zintercard/-3 zunion/-3`},
	{kind: Read, keys: counted(2), lua: true, commands: `eval_ro/-3 evalsha_ro/-3 fcall_ro/-3`},
	{kind: Read, keys: streams, commands: `xread/-4`},

	{kind: Increment, keys: first, commands: `incr/2 incrby/3 decr/2 decrby/3 hincrby/4`},
	{kind: Write, keys: first, commands: `
		set/-3 setex/4 psetex/4 setnx/3 setrange/4 append/3 getdel/2 getex/-2 getset/3
		incrbyfloat/3 setbit/4 bitfield/-2 pfadd/-2 geoadd/-5 move/3 restore/-4 restore-asking/-4
		expire/-3 expireat/-3 pexpire/-3 pexpireat/-3 persist/2
		hset/-4 hmset/-4 hsetnx/4 hdel/-3 hincrbyfloat/4 sadd/-3 srem/-3 spop/-2
		linsert/5 lpop/-2 rpop/-2 lpush/-3 lpushx/-3 rpush/-3 rpushx/-3 lrem/4 lset/4 ltrim/4
		zadd/-4 zincrby/4 zpopmax/-2 zpopmin/-2 zrem/-3 zremrangebylex/4 zremrangebyrank/4 zremrangebyscore/4
		xack/-4 xadd/-5 xautoclaim/-6 xclaim/-6 xdel/-3 xsetid/-3 xtrim/-4`},
	{kind: Write, keys: second, commands: `xgroup/-2 pfdebug/3`},
	{kind: Write, keys: firstTwo, commands: `
		copy/-3 rename/3 renamenx/3 lmove/5 rpoplpush/3 smove/4 zrangestore/-5 geosearchstore/-8`},
	{kind: Write, keys: all, commands: `del/-2 unlink/-2 pfmerge/-2 sdiffstore/-3 sinterstore/-3 sunionstore/-3`},
	{kind: Write, keys: stride(1, -1, 2), commands: `mset/-3 msetnx/-3`},
	{kind: Write, keys: stride(2, -1, 1), commands: `bitop/-4`},
	{kind: Write, keys: counted(1), commands: `lmpop/-4 zmpop/-4`},
	{kind: Write, keys: firstAndCounted, commands: `zdiffstore/-4 zinterstore/-4 zunionstore/-4`},
	{kind: Write, keys: firstAndStore(2), commands: `sort/-2`},
	{kind: Write, keys: firstAndStore(5), commands: `georadiusbymember/-5`},
	{kind: Write, keys: firstAndStore(6), commands: `georadius/-6`},
	{kind: Write, keys: migrated, commands: `migrate/-6`},
	{kind: Write, keys: streams, commands: `xreadgroup/-7`},
	{kind: Script, keys: counted(2), lua: true, commands: `eval/-3 evalsha/-3 fcall/-3`},

	{kind: Global, commands: `swapdb/3 debug/-2 replicaof/3 slaveof/3 failover/-1`},
	{kind: Global, clusterWide: true, commands: `flushall/-1 flushdb/-1`},
	{kind: Rights, clusterWide: true, commands: `acl|setuser/-3 acl|deluser/-3 acl|load/2 config|set/-4`},
	{kind: ListKeys, clusterWide: true, commands: `keys/2 scan/-2`},
	{kind: Plain, clusterWide: true, commands: `
		dbsize/1 randomkey/1 cluster/-2 script/-2 function/-2 client|pause/-3 client|unpause/2
		save/1 bgsave/-1 bgrewriteaof/1`},
	{kind: Plain, keys: first, commands: `spublish/3`},
	{kind: Plain, commands: `
		ping/-1 echo/2 time/1 info/-1 role/1 lastsave/1 lolwut/-1 pfselftest/1 publish/3 unwatch/1
		acl/-2 command/-1 config/-2 latency/-2 memory/-2 module/-2 pubsub/-2 slowlog/-2
		client|help/2 cluster|keyslot/3`},

	{kind: Alone, clusterWide: true, commands: `shutdown/-1 script|kill/2 function|kill/2`},
	{kind: Identify, commands: `auth/-2 hello/-1 select/2`},
	{kind: Reset, commands: `reset/1`},
	{kind: Quit, commands: `quit/-1`},
	{kind: Multi, commands: `multi/1`},
	{kind: Exec, commands: `exec/1`},
	{kind: Discard, commands: `discard/1`},
	{kind: SetName, commands: `client|setname/3`},
	{kind: GetName, commands: `client|getname/2`},
	{kind: SetInfo, commands: `client|setinfo/4`},
	{kind: ClientID, commands: `client|id/2`},
	{kind: HTTP, commands: `post/-1 host:/-1`},

	{kind: Blocking, keys: allButLast, commands: `blpop/-3 brpop/-3 bzpopmax/-3 bzpopmin/-3`},
	{kind: Blocking, keys: firstTwo, commands: `blmove/6 brpoplpush/4`},
	{kind: Blocking, keys: counted(2), commands: `blmpop/-5 bzmpop/-5`},
	{kind: Stateful, keys: all, commands: `watch/-2 ssubscribe/-2 sunsubscribe/-1`},
	{kind: Stateful, commands: `
		subscribe/-2 psubscribe/-2 unsubscribe/-1 punsubscribe/-1 monitor/1 wait/3 waitaof/4
		client/-2 script|debug/3 asking/1 readonly/1 readwrite/1 sync/1 psync/-3 replconf/-1`},
}

var forms = map[string]Form{
	"incr": Incr, "incrby": IncrBy, "decr": Decr, "decrby": DecrBy, "hincrby": HIncrBy, "get": Get,
}

var table = buildTable()

func buildTable() map[string]*Spec {
	specs := map[string]*Spec{}
	for _, group := range groups {
		for row := range strings.FieldsSeq(group.commands) {
			name, arityText, _ := strings.Cut(row, "/")
			arity, err := strconv.Atoi(arityText)
			if err != nil || specs[name] != nil {
				panic("command: bad or repeated row " + row)
			}
			specs[name] = &Spec{
				Name: name, Arity: arity, Kind: group.kind, ClusterWide: group.clusterWide,
				Lua: group.lua, listed: true, keys: group.keys, form: forms[name],
			}
		}
	}
	for name, spec := range specs {
		if parentName, child, ok := strings.Cut(name, "|"); ok {
			parent := specs[parentName]
			if parent.subcommands == nil {
				parent.subcommands = map[string]*Spec{}
			}
			parent.subcommands[child] = spec
			delete(specs, name)
		}
	}
	blockOnRequest(specs["xread"])
	blockOnRequest(specs["xreadgroup"])
	return specs
}

// blockOnRequest makes a stream read Blocking when it has the BLOCK option.
func blockOnRequest(spec *Spec) {
	blocking := *spec
	blocking.Kind = Blocking
	spec.refine = func(args [][]byte) *Spec {
		if _, blocks := streamOptions(args); blocks {
			return &blocking
		}
		return nil
	}
}
