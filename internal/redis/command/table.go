package command

import (
	"slices"
	"strconv"
	"strings"
)

// The usual sets of flags.
const (
	cacheable = Reads | Cacheable
	write     = Writes | Changes
	script    = write | WritesUnnamed
)

// group is commands that are treated alike, as name/arity. A subcommand that isn't listed is
// treated as its parent is.
type group struct {
	flags    Flags
	control  Control
	keys     keyFinder
	spread   Spread
	commands string
}

// coreGroups lists the commands of Redis 7.0, and later ones that are about the connection.
var coreGroups = []group{
	// Cacheable commands are listed by name, since COMMAND's flags don't say which are.
	{flags: cacheable, keys: first, commands: `
		get/2 getrange/4 substr/4 strlen/2 type/2 getbit/3 bitcount/-2 bitpos/-3 bitfield_ro/-2
		hget/3 hmget/-3 hgetall/2 hkeys/2 hvals/2 hlen/2 hexists/3 hstrlen/3
		lindex/3 llen/2 lpos/-3 lrange/4 scard/2 sismember/3 smismember/-3 smembers/2
		zcard/2 zcount/4 zlexcount/4 zscore/3 zmscore/-3 zrank/-3 zrevrank/-3
		zrange/-4 zrangebylex/-4 zrangebyscore/-4 zrevrange/-4 zrevrangebylex/-4 zrevrangebyscore/-4
		geodist/-4 geohash/-2 geopos/-2 geosearch/-7 georadius_ro/-6 georadiusbymember_ro/-5
		xlen/2 xrange/-4 xrevrange/-4`},
	{flags: cacheable, keys: all, spread: ByKeySum, commands: `exists/-2`},
	{flags: Reads | CacheableByKey, keys: all, spread: ByKeyList, commands: `mget/-2`},

	{flags: Reads, keys: first, commands: `
		ttl/2 pttl/2 expiretime/2 pexpiretime/2 dump/2 sort_ro/-2 xpending/-3
		hrandfield/-2 srandmember/-2 zrandmember/-2 hscan/-3 sscan/-3 zscan/-3`},
	{flags: Reads, keys: second, commands: `object/-2 xinfo/-2 memory|usage/-3 debug|object/-2`},
	{flags: Reads, keys: firstTwo, commands: `lcs/-3`},
	{flags: Reads, keys: all, spread: ByKeySum, commands: `touch/-2`},
	{flags: Reads, keys: all, commands: `sdiff/-2 sinter/-2 sunion/-2`},
	{flags: Reads | Changes, keys: all, commands: `pfcount/-2`}, // it stores its estimate, so a pause of writes holds it
	{flags: Reads, keys: counted(1), commands: `sintercard/-3 zdiff/-3 zinter/-3 zintercard/-3 zunion/-3`},
	{flags: Reads | Lua | ReadsUnnamed, keys: counted(2), commands: `eval_ro/-3 evalsha_ro/-3 fcall_ro/-3`},
	{flags: Reads, keys: streams, commands: `xread/-4`},

	{flags: write, keys: first, commands: `
		incr/2 incrby/3 decr/2 decrby/3 hincrby/4
		set/-3 setex/4 psetex/4 setnx/3 setrange/4 append/3 getdel/2 getex/-2 getset/3
		incrbyfloat/3 setbit/4 bitfield/-2 pfadd/-2 geoadd/-5 move/3 restore/-4 restore-asking/-4
		expire/-3 expireat/-3 pexpire/-3 pexpireat/-3 persist/2
		hset/-4 hmset/-4 hsetnx/4 hdel/-3 hincrbyfloat/4 sadd/-3 srem/-3 spop/-2
		linsert/5 lpop/-2 rpop/-2 lpush/-3 lpushx/-3 rpush/-3 rpushx/-3 lrem/4 lset/4 ltrim/4
		zadd/-4 zincrby/4 zpopmax/-2 zpopmin/-2 zrem/-3 zremrangebylex/4 zremrangebyrank/4 zremrangebyscore/4
		xack/-4 xadd/-5 xautoclaim/-6 xclaim/-6 xdel/-3 xsetid/-3 xtrim/-4`},
	{flags: write, keys: second, commands: `xgroup/-2 pfdebug/3`},
	{flags: write, keys: firstTwo, commands: `
		copy/-3 rename/3 renamenx/3 lmove/5 rpoplpush/3 smove/4 zrangestore/-5 geosearchstore/-8`},
	{flags: write, keys: all, spread: ByKeySum, commands: `del/-2 unlink/-2`},
	{flags: write, keys: all, commands: `pfmerge/-2 sdiffstore/-3 sinterstore/-3 sunionstore/-3`},
	{flags: write, keys: stride(1, -1, 2), spread: ByKeyPair, commands: `mset/-3`},
	{flags: write, keys: stride(1, -1, 2), commands: `msetnx/-3`},
	{flags: write, keys: stride(2, -1, 1), commands: `bitop/-4`},
	{flags: write, keys: counted(1), commands: `lmpop/-4 zmpop/-4`},
	{flags: write, keys: firstAndCounted, commands: `zdiffstore/-4 zinterstore/-4 zunionstore/-4`},
	{flags: write, keys: firstAndStore(2), commands: `sort/-2`},
	{flags: write, keys: firstAndStore(5), commands: `georadiusbymember/-5`},
	{flags: write, keys: firstAndStore(6), commands: `georadius/-6`},
	{flags: write, keys: migrated, commands: `migrate/-6`},
	{flags: write, keys: streams, commands: `xreadgroup/-7`},
	{flags: script | Lua | ReadsUnnamed, keys: counted(2), commands: `eval/-3 evalsha/-3 fcall/-3`},

	{flags: write | WritesAll, commands: `swapdb/3 debug/-2 replicaof/3 slaveof/3 failover/-1`},
	{flags: write | WritesAll, spread: AllAgree, commands: `flushall/-1 flushdb/-1`},
	{flags: Changes | ChangesRights, spread: AllAgree, commands: `acl|setuser/-3 acl|deluser/-3 acl|load/2 config|set/-4 script|flush/-2`},
	{flags: ListsKeys, spread: AllJoin, commands: `keys/2`},
	{flags: ListsKeys, spread: Cursor, commands: `scan/-2`},
	{flags: Changes, spread: AllAgree, commands: `
		script|load/3 function|load/-3 function|delete/3 function|flush/-2 function|restore/-3
		module|load/-3 module|loadex/-3 module|unload/3 save/1 bgsave/-1 bgrewriteaof/1 acl|save/2
		config|resetstat/2 config|rewrite/2 slowlog|reset/2 latency|reset/-2 memory|purge/2 client|pause/-3`},
	{flags: Changes, commands: `publish/3`},
	{flags: Changes | NamesChannel, keys: first, commands: `spublish/3`},
	{spread: AllSum, commands: `dbsize/1 pubsub|shardnumsub/-2`},
	{spread: AllLeast, commands: `script|exists/-3`},
	{spread: AllJoin, commands: `pubsub|shardchannels/-2`},
	{spread: AllPick, commands: `randomkey/1`},
	{spread: SlotNumber, commands: `cluster|countkeysinslot/3 cluster|getkeysinslot/4`},
	{spread: OptIn, commands: `client|caching/3`},
	{spread: OneNode, commands: `cluster/-2`},
	{commands: `
		ping/-1 echo/2 time/1 info/-1 role/1 lastsave/1 lolwut/-1 pfselftest/1
		acl/-2 command/-1 config/-2 function/-2 latency/-2 memory/-2 module/-2 pubsub/-2 script/-2 slowlog/-2
		client|help/2 cluster|help/2 cluster|keyslot/3`},

	{flags: Dedicated | Urgent, spread: AllUntilOne, commands: `script|kill/2 function|kill/2`},
	{flags: Dedicated | Urgent, spread: AllAgree, commands: `client|unpause/2`},
	{flags: Dedicated | Urgent, commands: `function|stats/2`},
	{flags: Dedicated | Urgent, spread: OneNode, commands: `shutdown/-1`},
	{control: Blocking, flags: write, keys: allButLast, commands: `blpop/-3 brpop/-3 bzpopmax/-3 bzpopmin/-3`},
	{control: Blocking, flags: write, keys: firstTwo, commands: `blmove/6 brpoplpush/4`},
	{control: Blocking, flags: write, keys: counted(2), commands: `blmpop/-5 bzmpop/-5`},
	{control: Wait, commands: `wait/3 waitaof/4`},
	{control: Identify, flags: Shapes, commands: `auth/-2 hello/-1 select/2`},
	{control: Local, commands: `
		client|id/2 client|getname/2 client|setname/3 client|setinfo/4 client|capa/-3 client|info/2 client|list/-2
		client|kill/-3 client|unblock/-3 client|getredir/2 client|trackinginfo/2
		cluster|slots/2 cluster|shards/2 cluster|nodes/2 cluster|info/2 cluster|myid/2 cluster|myshardid/2
		cluster|replicas/3 cluster|slaves/3 asking/1 readonly/1 readwrite/1`},
	{control: Reset, commands: `reset/1`},
	{control: Quit, commands: `quit/-1`},
	{control: Multi, flags: Shapes, commands: `multi/1`},
	{control: Exec, commands: `exec/1`},
	{control: Discard, commands: `discard/1`},
	{control: Watch, flags: Shapes, keys: all, commands: `watch/-2`},
	{control: Unwatch, commands: `unwatch/1`},
	{control: Subscription, flags: NotInMulti, commands: `subscribe/-2 psubscribe/-2 ssubscribe/-2 unsubscribe/-1 punsubscribe/-1 sunsubscribe/-1`},
	{control: Monitor, flags: NotInMulti, commands: `monitor/1`},
	{control: Tracking, flags: Shapes | NotInMulti, commands: `client|tracking/-3`},
	{control: ReplyMode, flags: Shapes | NotInMulti, commands: `client|reply/3`},
	{control: SetFlag, flags: Shapes, commands: `client/-2`},
	{control: Tunnel, flags: NotInMulti, commands: `sync/1 psync/-3 replconf/-1 script|debug/-3`},
	{control: Declined, flags: NotInMulti, commands: `client|maint_notifications/-2`},
	{control: HTTP, flags: NotInMulti, commands: `post/-1 host:/-1`},
}

// broadcasts has XADD because an XREAD from $ gets only what is added once it is waiting.
var broadcasts = []string{"publish", "spublish", "xadd", "pubsub", "pubsub|shardnumsub", "pubsub|shardchannels"}

var table = buildTable()

func buildTable() map[string]*Spec {
	specs := map[string]*Spec{}
	for _, g := range coreGroups {
		g.addTo(specs, core)
	}
	for _, g := range slices.Concat(newerGroups, moduleGroups) {
		g.addTo(specs, optional)
	}
	for names, collection := range collections {
		for name := range strings.FieldsSeq(names) {
			specs[name].Collection = &collection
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
	readsByPattern(specs["sort"])
	readsByPattern(specs["sort_ro"])
	return specs
}

func (g group) addTo(specs map[string]*Spec, from origin) {
	for row := range strings.FieldsSeq(g.commands) {
		name, arityText, _ := strings.Cut(row, "/")
		arity, err := strconv.Atoi(arityText)
		if err != nil || specs[name] != nil {
			panic("command: bad or repeated row " + row)
		}
		spec := &Spec{
			Name: name, Arity: arity, Control: g.control, Spread: g.spread, flags: g.flags,
			origin: from, keys: g.keys, merge: mergeRows[name], valueAt: valueAt[name], fieldRead: fieldReads[name],
		}
		if spec.Control != NoControl {
			spec.flags |= Dedicated
		}
		if spec.Is(Cacheable) && spec.merge.how == NoMerge {
			spec.merge = mergeRow{how: ReadValue}
		}
		if slices.Contains(searches, name) {
			spec.flags |= Searches
		}
		if slices.Contains(leasable, name) {
			spec.flags |= Leasable
		}
		if slices.Contains(fills, name) {
			spec.flags |= Fills
		}
		if slices.Contains(broadcasts, name) {
			spec.flags |= Broadcasts
		}
		specs[name] = spec
	}
}

// blockOnRequest makes a stream read Blocking when it has the BLOCK option.
func blockOnRequest(spec *Spec) {
	blocking := *spec
	blocking.flags = write | Dedicated
	blocking.Control = Blocking
	spec.refine = func(args [][]byte) *Spec {
		if _, blocks := streamOptions(args); blocks {
			return &blocking
		}
		return nil
	}
}
