package doctor

import (
	"fmt"
	"strings"
)

const stopEvicting = "CONFIG SET maxmemory-policy noeviction"

func checkEviction(s *survey) assessment {
	okText := "Redis won't evict what holds increments"
	unknown := "the assurance that Redis won't evict increments before they are folded"
	splits := len(s.rules.split) > 0
	switch {
	case splits && s.rules.needFolds():
		okText += ", or a collection's parts"
	case splits:
		okText = "Redis won't evict a collection's parts"
		unknown = "the assurance that the policy lets collections be split"
	case !s.rules.needFolds():
		return assessment{okText: "it doesn't matter, since no rule defers, salts or splits"}
	}
	return s.onPrimaries(okText, func(n *server) []problem {
		reply := n.ask("INFO", "memory") // managed services block CONFIG
		limited := infoField(reply, "maxmemory") != "0"
		policy := infoField(reply, "maxmemory_policy")
		switch {
		case refused(reply, "NOPERM"):
			return []problem{{warn, fmt.Sprintf("couldn't check, since %q may not run INFO", s.user()), unknown, s.grant("+info")}}
		case limited && policy == "":
			return []problem{{warn, "couldn't check, since INFO gives no policy", unknown, "see that the server's maxmemory-policy is noeviction"}}
		case limited && s.rules.needFolds():
			return append(evictedIncrements(policy), s.evictedParts(policy)...)
		}
		return s.evictedParts(policy)
	})
}

// evictedIncrements warns if policy can evict increments that aren't yet in their key. The volatile-*
// policies can't, since they evict only keys with an expiry, and the keys that hold increments have none.
func evictedIncrements(policy string) []problem {
	if !strings.HasPrefix(policy, "allkeys-") {
		return nil
	}
	return []problem{{warn, fmt.Sprintf("at maxmemory, its policy %s can evict any of heatsink's keys", policy),
		"acknowledged increments that hadn't been folded from an evicted key", stopEvicting}}
}

// evictedParts warns if policy stops collections from being split. A sidecar won't split under an
// allkeys-* policy even if maxmemory is unset, so maxmemory isn't consulted here either.
func (s *survey) evictedParts(policy string) []problem {
	if len(s.rules.split) == 0 || !strings.HasPrefix(policy, "allkeys-") {
		return nil
	}
	return []problem{{warn, fmt.Sprintf("nothing is split, since its policy %s could evict a part", policy),
		"a hot collection stays on one shard, and one that was split before can lose members", stopEvicting}}
}

func infoField(info []byte, name string) string {
	_, rest, _ := strings.Cut(text(info), "\n"+name+":")
	value, _, _ := strings.Cut(rest, "\r")
	return value
}
