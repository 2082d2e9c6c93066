package findings

import (
	"fmt"
	"strings"
	"testing"

	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/internal/report"
)

// inTurn repeats some commands, with a number for each %d.
func inTurn(commands ...string) func(int) string {
	return func(i int) string {
		return strings.ReplaceAll(commands[i%len(commands)], "%d", fmt.Sprint(i*7919%1000))
	}
}

// rungsOf returns the fields of a fix's rules, the cheapest first.
func rungsOf(fix *report.Fix) string {
	var rungs []string
	for ; fix != nil && fix.Rule != ""; fix = fix.Otherwise {
		_, fields, _ := strings.Cut(fix.Rule, "\"\n")
		rungs = append(rungs, strings.Join(strings.Fields(fields), " "))
	}
	return strings.Join(rungs, "; ")
}

func TestAdviceSuitsWhatAKeyIsFor(t *testing.T) {
	t.Parallel()
	const flexible = "EVALSHA a1de965f42e177aa339706bd580f049065eca79a 1 k 1 60"
	for _, c := range []struct {
		commands       []string
		purpose        string
		alone, crowded string // the rules for one connection, and for 50
	}{
		{[]string{"SET lock:order:7 1 EX 30 NX"}, "a lock", "", "pace: 10ms"},
		{[]string{"SET order:7 %d PX 300 NX", "GET order:7", "GET order:7"}, "a lock", "", "pace: 20ms"},
		{[]string{flexible}, "a rate limiter (rate-limiter-flexible)", "", "pace: 10ms"},
		{[]string{"EVALSHA f52a5b566060d79fd321d695df55bc918339c4aa 1 k 1 1 1 1"}, "a rate limiter (redis_rate)", "", ""},
		{[]string{"INCR hits:7", "EXPIRE hits:7 60"}, "a rate limiter", "", "pace: 20ms"},
		{[]string{"GET rl:7", "GET rl:7", "GET rl:7", "GET rl:7", "GET rl:7", "INCR rl:7"}, "a rate limiter", "", "pace: 20ms"},
		{[]string{"INCR next-id"}, "an ID generator", "", "pace: 10ms"},
		{[]string{"INCR views:nextId"}, "an ID generator", "", "pace: 10ms"},
		{[]string{"INCR views:seq:acme"}, "an ID generator", "", "pace: 10ms"},
		{[]string{"INCR order:counter"}, "a counter or an ID generator", "", "pace: 10ms"},
		{[]string{"INCR hits:1.2.3.4"}, "a counter or an ID generator", "", "pace: 10ms"},
		{[]string{"INCR views:user:7", "EXPIRE views:user:7 60"}, "a counter or an ID generator", "", "pace: 20ms"},
		{[]string{"GET ratelimit:1.2.3.4"}, "a rate limiter", "", "pace: 10ms"},
		{[]string{"GET stock:7"}, "a stock or a balance", "", "pace: 10ms"},
		{[]string{"SET owner 1 NX", "GET owner", "GET owner", "GET owner", "GET owner", "GET owner"}, "a lock", "", "pace: 20ms"},
		{[]string{"MGET profile cold%d"}, "", "", ""},
		{[]string{"INCR k"}, "a counter or an ID generator", "", "pace: 10ms"},
		{[]string{"DECR stock:count"}, "a stock or a balance", "", "pace: 10ms"},
		{[]string{"INCR user:id:7:views"}, "a counter", "increments: deferred; salt: 8", "pace: 10ms; increments: deferred"},
		{[]string{"HINCRBY stats f 1", "EXPIRE stats 60"}, "a counter", "increments: deferred", "pace: 20ms; increments: deferred"},
		{[]string{"GET s:7", "EXPIRE s:7 600"}, "a session", "reads: cached max_stale: 100ms", "pace: 20ms"},
		{[]string{"LPUSH jobs %d", "RPOP jobs"}, "a queue", "", ""},
		{[]string{"EVALSHA 0123456789012345678901234567890123456789 1 bull:{mail}:wait"}, "a queue (BullMQ)", "", ""},
		{[]string{"LPUSH feed %d", "LTRIM feed 0 99"}, "", "", "pace: 20ms"},
		{[]string{"ZINCRBY board 1 alice"}, "", "", "pace: 10ms"},
		{[]string{"ZINCRBY board 1 u%d"}, "", "split: 8", "split: 8"},
		{[]string{"GET profile"}, "", "reads: cached", "pace: 10ms; reads: cached"},
	} {
		for connections, want := range map[int]string{1: c.alone, 50: c.crowded} {
			found := traffic{commands: 5000, shards: 8, connections: connections, command: inTurn(c.commands...)}.diagnose(t).with("hot_key")
			if len(found) != 1 {
				t.Fatalf("%q: %+v", c.commands, found)
			}
			f := found[0]
			_, purpose, _ := strings.Cut(strings.TrimSuffix(f.Summary, "."), "It looks like ")
			if got := rungsOf(&f.Fix); got != want || purpose != c.purpose || f.Fix.Advice == "" {
				t.Errorf("%q on %d connections is %q, with the rules %q; want %q and %q", c.commands, connections, purpose, got, c.purpose, want)
			}
			if exact := c.purpose != "" && c.alone == ""; exact && strings.Contains(f.Fix.Advice, "several keys") {
				t.Errorf("%q: %s", c.commands, f.Fix.Advice)
			}
		}
	}
}

func TestLoneCommandsAreNotSplitOverAFewShards(t *testing.T) {
	if found := (traffic{commands: 3000, shards: 3, command: inTurn("ZINCRBY board 1 u%d")}).diagnose(t).with("hot_key"); found[0].Fix.Rule != "" {
		t.Errorf("%+v", found[0].Fix)
	}
}

func TestARuleInForceIsNotSuggestedAgain(t *testing.T) {
	for rule, want := range map[string]string{"pace: off": "increments: deferred", "pace: 5ms, salt: 3": ""} {
		found := traffic{commands: 5000, shards: 3, connections: 50, settings: "rules: [{match: views, " + rule + "}]", command: inTurn("INCR views")}.diagnose(t).with("hot_key")
		if got := rungsOf(&found[0].Fix); got != want {
			t.Errorf("under %s: got %q, want %q", rule, got, want)
		}
	}
}

func TestARuleSavesOnlyWhatStillReachesTheShard(t *testing.T) {
	for reaching, want := range map[float64]float64{1: 920, 0.6: 520} { // folds cost 80 a second
		live := func(int, string) LiveKey { return LiveKey{Reaching: reaching} }
		found := traffic{commands: 10_000, live: live, command: inTurn("INCR views")}.diagnose(t).with("hot_key")
		if saves := found[0].Fix.SavesPerSecond; saves != want {
			t.Errorf("with %v of it reaching the shard, the rule saves %v, want %v", reaching, saves, want)
		}
	}
}

func TestKeysThatAreUsedTogetherKeepTheirTag(t *testing.T) {
	for command, want := range map[string]string{
		"GET {q}:job:%d": "Use a finer tag", "EVALSHA 0123456789012345678901234567890123456789 2 {q}:job:%d {q}:wait": "must keep one tag",
	} {
		if found := (traffic{commands: 5000, shards: 3, command: inTurn(command)}).diagnose(t).with("hot_tag"); len(found) != 1 || !strings.Contains(found[0].Fix.Advice, want) {
			t.Errorf("%s: %+v", command, found)
		}
	}
}

func TestARuleMatchesItsKeyWhateverTheBytes(t *testing.T) {
	for _, key := range []string{"plain", `a*b?[c]\d"e'#`, "caf\xc3\xa9\xff\x00\x7f\n", "🔥\u202e\ufffd", strings.Repeat("long", 100)} {
		found := traffic{commands: 2000, command: func(int) string { return "GET " + key }}.diagnose(t).with("hot_key")
		settings, err := config.Parse("pasted", []byte(found[0].Fix.Rule), config.Flags{})
		if err != nil || settings.PolicyFor([]byte(key)).Reads != config.ReadsCached || settings.PolicyFor([]byte("other")).Reads == config.ReadsCached {
			t.Errorf("%q: %v\n%s", key, err, found[0].Fix.Rule)
		}
	}
}
