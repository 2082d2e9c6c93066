package doctor

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/heatsink/heatsink/internal/operator/sidecar"
	"github.com/heatsink/heatsink/internal/test/redistest"
)

const splitRule = `rules: [{match: "big:*", split: 2, pin: true}]`

// scriptCalls returns the commands that the scripts of splitting name.
func scriptCalls(t *testing.T) (calls []string) {
	scripts, err := filepath.Glob("../../relief/split/*.lua")
	if err != nil || len(scripts) == 0 {
		t.Fatal("found no scripts", err)
	}
	for _, path := range scripts {
		script, err := os.ReadFile(path)
		must(t, err)
		for _, call := range regexp.MustCompile(`redis\.p?call\('(\w+)'`).FindAllSubmatch(script, -1) {
			calls = append(calls, strings.ToLower(string(call[1])))
		}
	}
	return calls
}

func TestEachRightToSplitIsNamedAndTryingItChangesNothing(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	url := asHeatsink(redis.Addr)
	rights := slices.Concat(words("multi exec"), scriptCalls(t), (&survey{settings: configure(t, "", url)}).splitNeed().commands)
	for _, right := range slices.Compact(slices.Sorted(slices.Values(rights))) {
		if redis.Do("ACL", "SETUSER", "heatsink", "on", ">"+secret, "~*", "+@all", "-"+right) != redistest.OK && right == "hpttl" {
			continue // before Redis 7.4
		}
		found := examine(t, splitRule, url)
		found.says(`to split, "heatsink" needs +` + right)
		if advice := slices.Compact(found.advice()); !slices.Equal(advice, []string{"ACL SETUSER heatsink +" + right + "\n"}) {
			t.Errorf("without %s:\n%s", right, found.printed)
		}
	}
	do(t, redis, "ACL SETUSER heatsink +@all resetkeys")
	examine(t, `rules: [{match: "big:*", split: 2}]`, url).finds("warn rights: ~heatsink:*", "FAIL rights: needs ~heatsink:* ~big:*").mend(redis)
	examine(t, splitRule, url).finds()
	if changes, scripts := redis.Info("rdb_changes_since_last_save"), redis.Info("number_of_cached_scripts"); changes != "0" || scripts != "0" {
		t.Errorf("Redis has %s changes and %s scripts", changes, scripts)
	}
}

func TestSplittingNeedsTransactions(t *testing.T) {
	t.Parallel()
	for _, command := range words("MULTI EXEC") {
		examine(t, splitRule, redistest.Start(t, "--rename-command", command, "").URL()).finds("FAIL rights: " + command + ", which Redis doesn't know")
	}
}

func TestCollectionsAreSplitReadAndReleasedOnTheRightsThatAreGiven(t *testing.T) {
	t.Parallel()
	for name, grant := range map[string]func(*testing.T, *redistest.Server){
		"by the doctor": func(t *testing.T, redis *redistest.Server) {
			examine(t, splitRule, asHeatsink(redis.Addr)).mend(redis)
			examine(t, splitRule, asHeatsink(redis.Addr)).mend(redis) // a newer server has more
		},
		"in the manual": func(t *testing.T, redis *redistest.Server) {
			for acl := range strings.Lines(documentedACLs(t, "heatsink")[0]) {
				do(t, redis, strings.Replace(acl, "~*", "~big:* ~heatsink:*", 1))
			}
			grantNewerRights(redis)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			redis := redistest.Start(t)
			grant(t, redis)
			examine(t, splitRule, asHeatsink(redis.Addr)).finds()
			do(t, redis, "ACL LOG RESET")
			splitAndRelease(t, redis)
		})
	}
}

func splitAndRelease(t *testing.T, redis *redistest.Server) {
	running, err := sidecar.Start(configure(t, splitRule+"\nsalt: {fold_interval: 100ms}", asHeatsink(redis.Addr)), discardLog)
	must(t, err)
	client, direct := redistest.Dial(t, running.Addr), redistest.Dial(t, redis.Addr)
	redistest.Eventually(t, "three split keys", func() bool {
		client.Pipeline("SADD big:set a b c", "HSET big:hash a 1 b 2 c 3", "GEOADD big:geo 0 0 a 0 1 b 0 2 c")
		splits := running.Stats().Splits
		return splits.Parts == 6 && splits.Moving == 0
	})
	direct.Want("TYPE big:geo", "+string\r\n")
	client.Want("ZRANK big:geo c", ":2\r\n")
	client.Want("GEOSEARCH big:geo FROMMEMBER c BYRADIUS 1 km", "*1\r\n"+redistest.Bulk("c"))
	client.Want("HGET big:hash b", redistest.Bulk("2"))
	for key, size := range map[string]string{"big:set": "SCARD", "big:hash": "HLEN", "big:geo": "ZCARD"} {
		client.Want(size+" "+key, ":3\r\n")
		client.Want("EXPIRE "+key+" 100", ":1\r\n") // which releases it
		direct.Want(size+" "+key, ":3\r\n")
	}
	must(t, client.Close())
	must(t, running.Stop())
	direct.Want("ACL LOG", "*0\r\n")
}
