package doctor

import (
	"cmp"
	"crypto/rand"
	"slices"
	"strings"

	"github.com/heatsink/heatsink/internal/redis/glob"
	"github.com/heatsink/heatsink/internal/redis/keyname"
)

// probes maps each ACL right to a command that tests it and changes nothing. Redis checks the number of
// arguments, then the ACL, and only then what the arguments say. So each write has an invalid argument, or
// a key that doesn't exist, and any reply but NOPERM shows that the right is granted. ACL DRYRUN and MULTI
// would need rights of their own.
var probes = map[string]string{
	"cluster|slots":   "CLUSTER SLOTS",
	"command|getkeys": "COMMAND GETKEYS PTTL <key>",
	"command|info":    "COMMAND INFO PTTL",
	"del":             "DEL <key>",
	"eval":            "EVAL return -1", // a script that ran would stay in Redis's cache
	"evalsha":         "EVALSHA none 1 <key>",
	"exists":          "EXISTS <key>",
	"get":             "GET <key>",
	"hdel":            "HDEL <key> field",
	"hget":            "HGET <key> field",
	"hgetall":         "HGETALL <key>",
	"hincrby":         "HINCRBY <key> field no-number",
	"hset":            "HSET <key> field value unpaired",
	"incrby":          "INCRBY <key> no-number",
	"info":            "INFO keyspace",
	"pexpire":         "PEXPIRE <key> no-number",
	"ping":            "PING",
	"pttl":            "PTTL <key>",
	"scan":            "SCAN no-cursor",
	"select":          "SELECT 0",
	"set":             "SET <key> value no-option",
	"time":            "TIME",
	"wait":            "WAIT 0 0",
	"waitaof":         "WAITAOF 0 0 0",
	"zadd":            "ZADD <key> no-number member",
	"zrange":          "ZRANGE <key> 0 0",
	"zrem":            "ZREM <key> member",
	"zscore":          "ZSCORE <key> member",
}

// clusterProbes are the probes of rights that only a Cluster needs.
var clusterProbes = map[string]string{"cluster|nodes": "CLUSTER NODES"}

const keyWord = "<key>"

func probeFor(right, key string) []string {
	args := strings.Fields(cmp.Or(probes[right], hashProbes[right], clusterProbes[right], fleetProbes[right]))
	if i := slices.Index(args, keyWord); i >= 0 {
		args[i] = key
	}
	return args
}

// need is the rights that one of heatsink's jobs takes.
type need struct {
	level    level
	job      string
	lost     string
	commands []string
	keys     []keyNeed
}

// mayBeAbsent are commands that heatsink does without, on a server that doesn't have them.
var mayBeAbsent = words("cluster|slots hpttl waitaof")

// keyNeed is a key pattern that heatsink needs access to. Access is tested by running the commands in
// tryWith on key, which matches the pattern.
type keyNeed struct {
	pattern, key string
	tryWith      []string
}

// needs returns the rights that this configuration uses. Those for tracking, hashes, keyspace events and
// splitting aren't included: see checkTracking, checkHashes, checkEvents and checkSplitting.
func (s *survey) needs() []need {
	needs := []need{
		{fail, "cache", "hot reads are shared but not cached, in some databases or all", words("ping select pttl"), ruleKeyNeeds(s.rules.pinned, "pttl")},
		{fail, "look up commands", "the keys of a command that heatsink doesn't know, such as a module's, so it can't be routed by them",
			words("command|info command|getkeys"), nil},
		{warn, "wait for replicas", "WAIT fails for clients that may not write under redis.key_prefix", words("set del wait waitaof"), s.ownKeyNeeds("set", "del")},
	}
	if s.kind != viaSentinel && s.kind != cluster { // on a Cluster, checkTopology reports this right
		needs = append(needs, need{warn, "read the topology", "heatsink has to guess that Redis is standalone, and keeps asking", words("cluster|slots"), nil})
	}
	if s.rules.needFolds() {
		commands := words("eval evalsha time get incrby exists pexpire hgetall hset hdel del")
		if len(s.rules.salted) > 0 {
			commands = append(commands, words("zadd zrange zrem zscore")...)
		}
		needs = append(needs, need{fail, "defer and salt", "increments aren't deferred or salted, or their sums can't be folded into Redis", commands,
			append(s.ownKeyNeeds("evalsha", "incrby", "del"), ruleKeyNeeds(slices.Concat(s.rules.deferred, s.rules.salted), "evalsha", "incrby")...)})
	}
	if s.settings.Pacing.ShardCPU > 0 {
		needs = append(needs, need{warn, "pace", "a shard's load is guessed from its latency, whatever causes that", words("info"), nil})
	}
	if len(s.rules.leased) > 0 {
		needs = append(needs, need{fail, "lease", "misses are answered at once, so every reader goes to the origin", words("set del pttl pexpire"),
			append(s.ownKeyNeeds("set", "del", "pttl", "pexpire"), ruleKeyNeeds(s.rules.leased, "pttl")...)})
	}
	if len(s.rules.acked) > 0 {
		commands := words("eval set del wait info")
		if s.kind == cluster {
			commands = append(commands, "cluster|nodes")
		}
		needs = append(needs, need{fail, "confirm writes", "every write under an acks rule gets an error", commands, s.ownKeyNeeds("set", "del")})
	}
	if len(s.rules.deferred) > 0 {
		needs = append(needs, need{warn, "defer a hash's fields", "HINCRBY is only merged", words("hget hincrby"), nil})
	}
	if len(s.rules.salted)+len(s.rules.split) > 0 {
		needs = append(needs, need{warn, "unsalt", "heatsink unsalt fails under these credentials", words("scan info"), nil})
		if s.kind == cluster {
			needs = append(needs, need{warn, "count a shard's replicas", "parts may be deleted before a replica that is marked as failed has their copy",
				words("cluster|nodes"), nil})
		}
	}
	if s.settings.Fleet != "" {
		needs = append(needs, s.fleetNeed())
	}
	return needs
}

func (s *survey) ownKeyNeeds(tryWith ...string) []keyNeed {
	return []keyNeed{{glob.Quote(s.settings.Redis.KeyPrefix) + "*", s.ownKey(), tryWith}}
}

// ruleKeyNeeds returns a keyNeed for each of the rules' globs. The key made up for one may exist in the
// user's data, so no command in tryWith may read or change its value.
func ruleKeyNeeds(globs []string, tryWith ...string) (keys []keyNeed) {
	for _, pattern := range globs {
		keys = append(keys, keyNeed{pattern, keyMatching(pattern), tryWith})
	}
	return keys
}

// ownKey returns a name like those of heatsink's keys, which nobody has used.
func (s *survey) ownKey() string {
	return keyname.Prefix(s.settings.Redis.KeyPrefix).Tagged("0", "doctor-"+rand.Text())
}

// everyRight returns the command rights to suggest for a new ACL user. It leaves out newerCommands.
func (s *survey) everyRight() []string {
	rights := slices.Concat(words("+client|tracking +hkeys +info"), eventRights)
	needs := s.needs()
	if len(s.rules.split) > 0 {
		rights = append(rights, "+multi", "+exec")
		needs = append(needs, s.splitNeed())
	}
	for _, need := range needs {
		for _, command := range need.commands {
			if !slices.Contains(newerCommands, command) && !slices.Contains(rights, "+"+command) {
				rights = append(rights, "+"+command)
			}
		}
	}
	if s.kind == cluster {
		rights = append(rights, "+cluster|slots")
	} else if len(s.rules.salted)+len(s.rules.split) > 0 { // it may be a Cluster: doctor can't tell until it has logged in
		rights = append(rights, "+cluster|nodes")
	}
	return rights
}

func words(list string) []string { return strings.Fields(list) }
