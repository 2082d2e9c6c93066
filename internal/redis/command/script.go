package command

import (
	"crypto/sha1"
	"encoding/hex"
	"strings"

	"github.com/heatsink/heatsink/internal/redis/resp"
)

// Counter describes a counting script: one that adds an amount to its first key, may give that key an
// expiry, writes nothing else, and replies with the new count. Positions start at 1.
type Counter struct {
	// Amount is the position in ARGV of what it adds, or 0 if it always adds 1.
	Amount int
	// Count is the position of the count in its reply, or 0 if that is the whole reply.
	Count int
	// TTL is the position in its reply of the key's PTTL, or 0 if it has none.
	TTL int
}

// Library is what is known of a script that comes from one.
type Library struct {
	Name string
	// Limits is set if the script is a rate limiter's.
	Limits bool
	// cost is how many commands Redis runs for a usual call, that included.
	cost int
}

var (
	rateLimiterFlexible = &Library{"rate-limiter-flexible", true, 4}
	rateLimitRedis      = &Library{"rate-limit-redis", true, 3}
	pythonLimits        = &Library{"limits", true, 2}
	upstash             = &Library{"@upstash/ratelimit", true, 2}
	redisRate           = &Library{"redis_rate", true, 3}
	djangoRedis         = &Library{"django-redis", false, 3}
	djangoUnchecked     = &Library{"django-redis", false, 2}
)

// counters are the counting scripts of well-known libraries, by SHA1.
var counters = map[string]struct {
	*Library
	Counter
}{
	"a1de965f42e177aa339706bd580f049065eca79a": {rateLimiterFlexible, Counter{Amount: 1, Count: 1, TTL: 2}}, // 2.4 to 11.7
	"3f424a504987d231baa2e19159bb5def8ad32f87": {rateLimitRedis, Counter{Count: 1, TTL: 2}},                 // 4.1 to 4.2.0
	"81dbecea94d2d10514719b20ed51faf711529d9d": {rateLimitRedis, Counter{Count: 1, TTL: 2}},                 // 4.2.3 to 5.0
	"895b92e1712734e1b464999be23953485475357b": {rateLimitRedis, Counter{Count: 1, TTL: 2}},                 // 6.0
	"628bd136a573a06b346879695681af12ccef300f": {pythonLimits, Counter{Amount: 2}},                          // 2.8 to 5.8, fixed window
	"f4a7da3e5d8ea3b46642af08427151cae0190400": {djangoRedis, Counter{Amount: 1}},                           // 5.2 to 6.0, incr
	"4d15273b16b10c15e1d9202cbe93c959ab7d250b": {djangoUnchecked, Counter{Amount: 1}},                       // the same, with ignore_key_check
	"b13943e359636db027ad280f1def143f02158c13": {upstash, Counter{Amount: 2}},                               // 2.0.5 to 2.0.7, fixed window
	"472e55443b62f60d0991028456c57815a387066d": {upstash, Counter{Amount: 3, Count: 1}},                     // 2.0.8; later ones run only on Upstash
}

// shareable are the well-known scripts whose calls may share a reply when they write nothing. None of
// them hides a refused write with pcall, or hands out anything that must differ from call to call.
var shareable = map[string]*Library{
	"f52a5b566060d79fd321d695df55bc918339c4aa": redisRate, // 10, AllowN
	"054143318f521948424aa25df61d7f7ba835a9d7": redisRate, // 10, AllowAtMost
}

// Scripts gives a script call a row that says what is known of its script. It never changes.
type Scripts struct {
	known    map[scriptCall]*Spec
	confined map[*Spec]*Spec // nil unless every script is trusted to use only the keys that it declares
}

type scriptCall struct {
	spec *Spec
	sha  [sha1.Size]byte
}

// NewScripts knows the built-in scripts, and more counting scripts by their SHA1s in hexadecimal.
func NewScripts(more map[string]Counter, declaredKeysOnly bool) *Scripts {
	s := &Scripts{known: map[scriptCall]*Spec{}}
	for _, spec := range []*Spec{table["eval"], table["evalsha"]} {
		for sha, library := range shareable {
			s.add(spec, sha, library).flags |= Shareable
		}
		for sha, row := range counters {
			s.add(spec, sha, row.Library).counts(row.Counter)
		}
		for sha, counter := range more {
			s.add(spec, sha, counters[sha].Library).counts(counter)
		}
	}
	if !declaredKeysOnly {
		return s
	}
	s.confined = map[*Spec]*Spec{}
	for _, spec := range table {
		if spec.Is(Lua) {
			s.confined[spec] = spec.confined()
		}
	}
	return s
}

func (s *Scripts) add(spec *Spec, sha string, library *Library) *Spec {
	call := scriptCall{spec: spec}
	_, _ = hex.Decode(call.sha[:], []byte(sha)) // the configuration has checked it
	s.known[call] = spec.confined()
	s.known[call].Library = library
	return s.known[call]
}

func (s *Spec) counts(counter Counter) {
	s.Counter = &counter
	s.merge = mergeRow{Counting, counter.read}
}

// confined returns the row for a script that uses only the keys that it declares.
func (s *Spec) confined() *Spec {
	confined := *s
	confined.flags &^= ReadsUnnamed | WritesUnnamed
	return &confined
}

// Refine returns the row for a call, given that of its command, which Is Lua.
func (s *Scripts) Refine(spec *Spec, args [][]byte) *Spec {
	if !spec.Accepts(len(args)) {
		return spec
	}
	call := scriptCall{spec: spec}
	switch script := args[1]; {
	case spec.Name == "eval":
		call.sha = sha1.Sum(script)
	case len(script) == hex.EncodedLen(sha1.Size):
		if _, err := hex.Decode(call.sha[:], script); err != nil {
			return spec
		}
	}
	if known := s.known[call]; known != nil {
		return known
	}
	if confined := s.confined[spec]; confined != nil {
		return confined
	}
	return spec
}

// AmountAt returns the index among a call's arguments of the amount, for a script that takes one.
func (c *Counter) AmountAt(args [][]byte) int {
	keys, _ := resp.ParseInt(args[2])
	return 2 + int(keys) + c.Amount
}

// read takes only a positive amount. Scripts know a new key by its count being the amount, which a
// sum of other signs could also make true.
func (c *Counter) read(args [][]byte) (Merging, bool) {
	keys, ok := resp.ParseInt(args[2])
	if !ok || keys < 1 || keys >= int64(len(args)) || c.AmountAt(args) >= len(args) {
		return Merging{}, false
	}
	if c.Amount == 0 {
		return Merging{By: 1}, true
	}
	by, ok := parseDelta(args[c.AmountAt(args)])
	return Merging{By: by}, ok && by > 0
}

// IsEval reports whether this is EVAL or EVALSHA, or the read-only form of either.
func (s *Spec) IsEval() bool { return strings.HasPrefix(s.Name, "eval") }
