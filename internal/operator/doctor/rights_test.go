package doctor

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/heatsink/heatsink/internal/operator/sidecar"
	"github.com/heatsink/heatsink/internal/redis/glob"
	"github.com/heatsink/heatsink/internal/report"
	"github.com/heatsink/heatsink/internal/test/redistest"
)

func TestEachMissingRightIsNamedAloneAndTheAdviceMendsIt(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	url := asHeatsink(redis.Addr)
	for _, right := range append(slices.Sorted(maps.Keys(probes)), "client|tracking") {
		if redis.Do("ACL", "SETUSER", "heatsink", "on", ">"+secret, "~*", "+@all", "-"+right) != redistest.OK && right == "waitaof" {
			continue // before Redis 7.2
		}
		found := examine(t, everyRule, url)
		if advice := slices.Compact(found.advice()); !slices.Equal(advice, []string{"ACL SETUSER heatsink +" + right + "\n"}) {
			t.Errorf("without %s:\n%s", right, found.printed)
		}
		found.mend(redis)
		examine(t, everyRule, url).finds()
	}
}

func TestOnlyTheRightsThatTheRulesUseAreAskedFor(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	url := asHeatsink(redis.Addr)
	do(t, redis, "ACL SETUSER heatsink on >"+secret+" ~heatsink:* +@all -@scripting")
	examine(t, "", url).finds().says("only keys that its patterns cover are cached")
	examine(t, everyRule, url).finds("FAIL rights: needs ~flags", "FAIL rights: needs +eval +evalsha ~views:* ~likes:*")

	// Redis would refuse ~views:* after ~*.
	const all = `rules: [{match: "*", pin: true}, {match: "views:*", increments: deferred}]`
	examine(t, all, url).finds("FAIL rights: needs ~*", "FAIL rights: needs +eval +evalsha ~*").mend(redis)
	examine(t, all, url).finds()
}

// The doctor's own word isn't enough: a sidecar has to get by on what it advises.
func TestASidecarDoesAllItsWorkOnTheAdvisedRights(t *testing.T) {
	t.Parallel()
	const rules = `rules: [{match: "views:*", increments: deferred, pin: true}, {match: "likes:*", salt: 2, pin: true}, {match: flags, pin: true}]`
	for name, test := range map[string]struct {
		user   string
		rounds int
	}{
		"a missing user":        {"off", 1},
		"a user with no rights": {"on >" + secret, 2}, // commands, and then keys
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			redis := redistest.Start(t)
			url := asHeatsink(redis.Addr)
			do(t, redis, "ACL SETUSER heatsink "+test.user)
			for range test.rounds {
				examine(t, rules, url).mend(redis)
			}
			examine(t, rules, url).finds()
			do(t, redis, "ACL LOG RESET")

			running, err := sidecar.Start(configure(t, rules, url), discardLog)
			must(t, err)
			client, sent := redistest.Dial(t, running.Addr), 0
			redistest.Eventually(t, "caching, deferring and salting", func() bool {
				client.Pipeline("GET flags", "GET flags")
				for range 32 { // a trickle isn't worth deferring
					client.Pipeline("INCR views:1", "INCR likes:1")
					sent++
				}
				routes := running.Stats().Commands
				return running.Stats().Cache.Checks > 0 && routes[report.Deferred] > 0 && routes[report.Salted] > 0
			})
			must(t, client.Close())
			must(t, running.Stop())

			direct := redistest.Dial(t, redis.Addr)
			direct.Want("GET views:1", redistest.BulkInt(sent))
			direct.Want("GET likes:1", redistest.BulkInt(sent))
			direct.Want("ACL LOG", "*0\r\n")
		})
	}
}

func TestCommandsThatTheServerHides(t *testing.T) {
	t.Parallel()
	without := func(command string) string { return redistest.Start(t, "--rename-command", command, "").URL() }
	examine(t, everyRule, without("EVALSHA")).finds("FAIL rights: EVALSHA, which Redis doesn't know")
	examine(t, "", without("CLIENT")).finds("warn tracking: it refuses CLIENT TRACKING")
	examine(t, "", without("HELLO")).finds("FAIL version: HELLO gives no version", "FAIL tracking: it refuses RESP3")
	examine(t, everyRule, without("CONFIG")).finds() // as managed services do
}

func TestAProbedKeyMatchesItsRule(t *testing.T) {
	t.Parallel()
	for pattern := range strings.FieldsSeq(`* a?c* [0-9]:[^a-z] \*\[x [\]]y {t}:*:n end\`) {
		if key := keyMatching(pattern); !glob.Match(pattern, []byte(key)) {
			t.Errorf("%q doesn't match %q", pattern, key)
		}
	}
}
