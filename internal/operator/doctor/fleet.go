package doctor

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/heatsink/heatsink/internal/redis/glob"
)

const lostSteering = "the fleet's rules: whoever can write those keys can cap, defer or serve stale any key, in every sidecar"

// fleetProbes are the probes of rights that only a fleet needs.
var fleetProbes = map[string]string{
	"hincrby":          "HINCRBY <key> field no-number",
	"hmget":            "HMGET <key> field",
	"mget":             "MGET <key>",
	"zcard":            "ZCARD <key>",
	"zremrangebyscore": "ZREMRANGEBYSCORE <key> no-number no-number",
}

// fleetNeed has the rights to share a limit whatever the rules, since an override can bring one.
func (s *survey) fleetNeed() need {
	return need{fail, "join a fleet", "sidecars may each carry on alone, without overrides or shared limits, and heatsink fleet may fail",
		words("eval evalsha time get mget set pexpire zadd zcard zrange zrem zremrangebyscore hincrby hkeys hmget hset hdel"),
		[]keyNeed{{glob.Quote(s.settings.Redis.KeyPrefix) + "*", s.overridesKey(), words("evalsha set")}}}
}

// overridesKey is named as the fleet's are. It may be real, so no probe may read or change it.
func (s *survey) overridesKey() string {
	return s.settings.Redis.KeyPrefix + "{0}:fleet:" + s.settings.Fleet + ":overrides"
}

// checkFleet looks for others who can steer. heatsink's own rights are for checkRights.
func checkFleet(ctx context.Context, s *survey) verdict {
	fine := fmt.Sprintf("only %q can steer %q", s.user(), s.settings.Fleet)
	if _, known := s.otherWriters(s.usable()[0]); !known {
		fine = fmt.Sprintf("a client with no password can't steer %q; to check other users, %q would need +acl|list +acl|dryrun", s.settings.Fleet, s.user())
	}
	return s.onPrimaries(fine, func(n *server) (found []problem) {
		const ownUser = "give heatsink a user of its own, in redis.username and redis.password_file; then "
		writers, _ := s.otherWriters(n)
		open := s.strangerWrites(ctx, n)
		shared := s.user() == "default"
		switch {
		case open:
			mend := s.keepOut("default")
			if shared {
				mend = ownUser + mend
			}
			found = append(found, problem{warn, "a client with no password can write the fleet's keys", lostSteering, mend})
			writers = slices.DeleteFunc(writers, func(user string) bool { return user == "default" })
		case shared && s.direct.Own.Given:
			found = append(found, problem{warn, `heatsink logs in as "default", so any application with that password can write the fleet's keys`,
				lostSteering, ownUser + s.keepOut("default")})
		}
		for _, user := range writers {
			found = append(found, problem{warn, fmt.Sprintf("%q can write the fleet's keys", user), lostSteering, "unless it is an operator's, " + s.keepOut(user)})
		}
		return found
	})
}

// strangerWrites tries a SET that Redis must reject, on a connection that hasn't logged in.
func (s *survey) strangerWrites(ctx context.Context, n *server) bool {
	socket, err := s.direct.Dial(ctx, n.Endpoint)
	if err != nil {
		n.err = err
		return false
	}
	defer socket.Close()
	defer context.AfterFunc(ctx, func() { _ = socket.Close() })()
	stranger := conn{socket: socket, timeout: n.timeout}
	stranger.ask("RESET") // heatsink's certificate may have logged it in
	reply := stranger.ask(probeFor("set", s.overridesKey())...)
	if stranger.err != nil {
		n.err = stranger.err
		return false
	}
	return !refused(reply, "NOAUTH", "NOPERM") && !isUnknown(reply) // a redirect comes after the ACL
}

// otherWriters returns the enabled users, apart from heatsink's, that may SET the overrides.
func (s *survey) otherWriters(n *server) (users []string, known bool) {
	list := n.ask("ACL", "LIST")
	if isError(list) {
		return nil, false
	}
	for _, line := range elements(list) {
		rule := words(text(line)) // user NAME on ...
		if len(rule) < 3 || rule[1] == s.user() || !slices.Contains(rule[2:], "on") {
			continue
		}
		reply := n.ask("ACL", "DRYRUN", rule[1], "SET", s.overridesKey(), "value")
		switch {
		case isError(reply):
			return users, false
		case text(reply) == "OK":
			users = append(users, rule[1])
		}
	}
	return users, true
}

// keepOut words the ways round Redis's having no pattern that denies.
func (s *survey) keepOut(user string) string {
	reset := "ACL SETUSER " + user + " resetkeys "
	if first := rune(s.settings.Redis.KeyPrefix[0]); strings.ContainsRune("!#$%&+.=@_~", first) {
		return fmt.Sprintf("keep it from keys that begin with %c: %s~[^%c]*", first, reset, first)
	}
	return "begin redis.key_prefix with ! and allow ~[^!]*, or list its own keys: " + reset + "~PATTERN..."
}
