// Package libraries drives real libraries, unchanged, against any address. A workload is
// one library doing one kind of operation on one hot key.
//
// A worker runs the workloads of one language. Those for Node, Python and Ruby are in
// internal/test/e2e/testdata/libraries, and scripts/libraries installs what they need.
package libraries

// Workload is what to run, and what must come of it.
type Workload struct {
	Name     string // as its worker knows it
	Language Language
	Key      string // as the library names it in Redis

	// Rule is the rule that relieves it most, without its match. If NeedsRule, nothing
	// else does.
	Rule      Rule
	NeedsRule bool
	// Variants name workloads that must do the same with another script: that of an older release, or of another method.
	Variants []string

	seed    string              // the command that gives Key its first value, if it needs one
	reply   func(nth int) reply // what the nth operation returns, counting from 1
	total   string              // the command that reads the number of operations, if Redis keeps it
	expires bool                // whether Key is left with a TTL
}

// Rule is a field of one of heatsink's rules, in YAML.
type Rule string

// The rules that workloads are tried under.
const (
	NoRule        Rule = ""
	Cached        Rule = "reads: cached"
	Stale         Rule = "max_stale: 1s"
	Deferred      Rule = "increments: deferred"
	SharedScripts Rule = "scripts: shared"
	AutoSalt      Rule = "salt: auto"
	AutoSplit     Rule = "split: auto"
)

// reply is what an operation returns, reduced to a number.
type reply int

const (
	denied  reply = 0
	allowed reply = 1
)

// limit is how many calls each limiter allows, here and in the workers.
const limit = 100

func counts(nth int) reply { return reply(nth) }

func limits(nth int) reply {
	if nth <= limit {
		return allowed
	}
	return denied
}

func always(r reply) func(int) reply { return func(int) reply { return r } }

// Workloads has every workload, in the order of the tables.
var Workloads = []Workload{
	{
		Name: "rate-limiter-flexible", Language: Node, Key: "rlflx:hot", Rule: Deferred,
		reply: counts, total: "GET rlflx:hot", expires: true,
	},
	{
		Name: "rate-limit-redis", Language: Node, Key: "rl:hot", Rule: Deferred,
		Variants: []string{"rate-limit-redis-5", "rate-limit-redis-4"},
		reply:    counts, total: "GET rl:hot", expires: true,
	},
	{
		Name: "upstash-ratelimit", Language: Node, Key: "@upstash/ratelimit:{06S}:0", Rule: Deferred,
		Variants: []string{"upstash-ratelimit-2.0.7"},
		reply:    limits, total: "GET @upstash/ratelimit:{06S}:0", expires: true,
	},
	{
		Name: "connect-redis", Language: Node, Key: "sess:hot", Rule: Stale,
		seed: `SET sess:hot {"cookie":{},"user":42}`, reply: always(42), expires: true,
	},
	{
		Name: "cache-manager", Language: Node, Key: "hot", Rule: Cached,
		seed: `SET hot {"value":42}`, reply: always(42),
	},
	{
		Name: "limits", Language: Python, Key: "LIMITS:LIMITER/hot/100/1/hour", Rule: Deferred,
		reply: limits, total: "GET LIMITS:LIMITER/hot/100/1/hour", expires: true,
	},
	{
		Name: "django-get", Language: Python, Key: ":1:hot", Rule: Cached,
		seed: "SET :1:hot 42 EX 3600", reply: always(42), expires: true,
	},
	{
		Name: "django-incr", Language: Python, Key: ":1:hot", Rule: Deferred,
		seed: "SET :1:hot 0 EX 3600", reply: counts, total: "GET :1:hot", expires: true,
	},
	{
		Name: "django-redis", Language: Python, Key: ":1:hot", Rule: Deferred,
		Variants: []string{"django-redis-unchecked"},
		seed:     "SET :1:hot 0 EX 3600", reply: counts, total: "GET :1:hot", expires: true,
	},
	{
		Name: "redis-py-counter", Language: Python, Key: "hot", Rule: Deferred,
		reply: counts, total: "HGET hot views", expires: true,
	},
	{
		Name: "redis-py-reads", Language: Python, Key: "hot",
		seed: "HSET hot price 40 postage 2", reply: always(42),
	},
	{
		Name: "redis_rate", Language: Go, Key: "rate:hot",
		Variants: []string{"redis_rate-at-most"},
		reply:    limits, expires: true,
	},
	{
		Name: "envoy-pattern", Language: Go, Key: "hot", Rule: Deferred,
		reply: counts, total: "GET hot", expires: true,
	},
	{
		Name: "flash-sale", Language: Go, Key: "hot", Rule: SharedScripts, NeedsRule: true,
		seed: "SET hot 100", reply: limits,
	},
	{
		Name: "rails-increment", Language: Ruby, Key: "hot", Rule: Deferred,
		reply: counts, total: "GET hot", expires: true,
	},
	{
		Name: "sidekiq-enqueue", Language: Ruby, Key: "queue:hot",
		reply: always(allowed), total: "LLEN queue:hot",
	},
}

// CacheAside has the workloads that refill a missing key from an origin, which takes 50 ms. An operation
// returns how many times it called that.
var CacheAside = []Workload{
	{Name: "django-get-or-set", Language: Python, Key: ":1:hot"},
	{Name: "ioredis-cache-aside", Language: Node, Key: "hot"},
}
