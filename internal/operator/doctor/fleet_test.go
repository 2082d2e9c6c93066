package doctor

import (
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/operator/sidecar"
	"github.com/heatsink/heatsink/internal/redis/upstream"
	"github.com/heatsink/heatsink/internal/relief/fleet"
	"github.com/heatsink/heatsink/internal/test/redistest"
)

const inFleet = "fleet: shop\nredis: {key_prefix: '!heatsink:'}\n"

func TestEachRightThatAFleetLacksIsNamed(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	url := asHeatsink(redis.Addr)
	do(t, redis, "ACL SETUSER default resetkeys")
	for _, right := range (&survey{settings: configure(t, inFleet)}).fleetNeed().commands {
		do(t, redis, "ACL SETUSER heatsink on >"+secret+" ~* +@all -"+right)
		examine(t, inFleet, url).says(`to join a fleet, "heatsink" needs +` + right + "\n")
	}
	do(t, redis, "ACL SETUSER heatsink +@all resetkeys ~heatsink:*")
	examine(t, inFleet, url).finds("warn rights: ~!heatsink:*", "FAIL rights: ~!heatsink:*").mend(redis)
	examine(t, inFleet, url).finds()
}

func TestOthersWhoCanSteerAreNamedAndNothingIsWritten(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	url := asHeatsink(redis.Addr)
	examine(t, "fleet: shop", redis.URL()).finds("warn fleet: no password").says("a user of its own", "begin redis.key_prefix with !")
	for _, user := range []string{"heatsink on ~*", "app on ~*", "retired off ~*", "reader on %R~*"} {
		do(t, redis, "ACL SETUSER "+user+" +@all >"+secret)
	}
	examine(t, inFleet, url).finds("warn fleet: no password", `warn fleet: "app" can write`).mend(redis)
	examine(t, inFleet, url).finds().says(`only "heatsink" can steer "shop"`)
	do(t, redis, "ACL SETUSER heatsink -acl")
	examine(t, inFleet, url).finds().says("would need +acl|list +acl|dryrun")
	if changes := redis.Info("rdb_changes_since_last_save") + redis.Info("number_of_cached_scripts"); changes != "00" {
		t.Error("Redis was changed")
	}
	do(t, redis, "ACL SETUSER default ~* >"+secret)
	examine(t, inFleet, "redis://:"+secret+"@"+redis.Addr).finds(`warn fleet: logs in as "default"`, `warn fleet: "heatsink" can write`)
}

// documentedACLs returns the blocks of the docs that set a user's rights.
func documentedACLs(t *testing.T, user string) []string {
	t.Helper()
	page, err := os.ReadFile("../../../docs/configuration.md")
	must(t, err)
	blocks := strings.Split(strings.ReplaceAll(string(page), "PASSWORD", secret), "```\n")
	return slices.DeleteFunc(blocks, func(block string) bool { return !strings.HasPrefix(block, "ACL SETUSER "+user+" ") })
}

func TestTheDocumentedACLsLetAFleetWorkAndKeepApplicationsOut(t *testing.T) {
	t.Parallel()
	const rules = inFleet + `rules: [{match: "views:*", limit: {rate: 1000, per: fleet}}, {match: "likes:*", read_from: replicas, max_stale: 1s, reads: direct}]`
	redis := redistest.Start(t, "--repl-diskless-sync-delay", "0")
	replica, own := redis.StartReplica(), documentedACLs(t, "heatsink")
	own[0], _, _ = strings.Cut(own[0], "\n")
	for acl := range strings.Lines(strings.Join(own, "\n")) {
		if acl == "\n" {
			continue
		}
		do(t, redis, acl)
		do(t, replica, acl)
	}
	settings := configure(t, rules, asHeatsink(redis.Addr))
	operator, err := upstream.Open(settings.Redis, discardLog)
	must(t, err)
	defer operator.Close()
	board := fleet.NewBoard(operator, settings)
	_, err = board.Set(t.Context(), "flags", words("max_stale=1s"), time.Minute)
	must(t, err)

	running, err := sidecar.Start(settings, discardLog)
	must(t, err)
	client := redistest.Dial(t, running.Addr)
	redistest.Eventually(t, "the override, a shared limit and a replica's check", func() bool {
		client.Pipeline("GET views:1", "GET likes:1")
		return len(running.Stats().Fleet.Overrides) == 1 && redis.Calls("hmget") > 0 && replica.Calls("get") > 0
	})
	if status, err := board.Status(t.Context(), 1); err != nil || len(status.Members) != 1 {
		t.Errorf("the status is %+v, %v", status, err)
	}
	_, _, err = board.Clear(t.Context(), "")
	must(t, err)
	must(t, client.Close())
	must(t, running.Stop())
	redistest.Dial(t, redis.Addr).Want("ACL LOG", "*0\r\n")
	redistest.Dial(t, replica.Addr).Want("ACL LOG", "*0\r\n")

	keys, theirs := redis.Keys(), documentedACLs(t, "app")
	overrides := keys[slices.IndexFunc(keys, func(key string) bool { return strings.HasSuffix(key, ":overrides") })]
	if len(theirs) != 2 {
		t.Fatalf("the docs have %d ACLs for an application", len(theirs))
	}
	redis.Do("ACL", "SETUSER", "heatsink", "+hpttl") // where there is one
	do(t, redis, "ACL SETUSER default resetkeys")
	for _, acl := range theirs {
		do(t, redis, acl)
		app := redistest.Dial(t, redis.Addr)
		app.Want("AUTH app "+secret, redistest.OK)
		app.Want("SET views:1 1", redistest.OK)
		app.WantError("SET "+overrides+" mine", "NOPERM")
		app.WantError("ACL SETUSER app allkeys", "NOPERM")
		examine(t, rules, asHeatsink(redis.Addr)).finds("warn rights: to wait for replicas")
	}
}
