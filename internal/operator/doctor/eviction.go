package doctor

import (
	"fmt"
	"strings"
)

const stopEvicting = "CONFIG SET maxmemory-policy noeviction"

func checkEviction(s *survey) verdict {
	fine := "Redis won't evict what holds increments"
	unknown := "the assurance that Redis won't evict increments before they are folded"
	splits := len(s.rules.split) > 0
	switch {
	case splits && s.rules.fold():
		fine += ", or a collection's parts"
	case splits:
		fine = "Redis won't evict a collection's parts"
		unknown = "the assurance that the policy lets collections be split"
	case !s.rules.fold():
		return verdict{fine: "it doesn't matter, since no rule defers, salts or splits"}
	}
	return s.onPrimaries(fine, func(n *server) []problem {
		reply := n.ask("INFO", "memory") // managed services block CONFIG
		limited := infoField(reply, "maxmemory") != "0"
		policy := infoField(reply, "maxmemory_policy")
		switch {
		case refused(reply, "NOPERM"):
			return []problem{{warn, fmt.Sprintf("couldn't check, since %q may not run INFO", s.user()), unknown, s.grant("+info")}}
		case limited && policy == "":
			return []problem{{warn, "couldn't check, since INFO gives no policy", unknown, "see that the server's maxmemory-policy is noeviction"}}
		case limited && s.rules.fold():
			return append(evictedIncrements(policy), s.evictedParts(policy)...)
		}
		return s.evictedParts(policy)
	})
}

// evictedIncrements ignores the volatile policies, under which nothing that holds increments has an expiry.
func evictedIncrements(policy string) []problem {
	if !strings.HasPrefix(policy, "allkeys-") {
		return nil
	}
	return []problem{{warn, fmt.Sprintf("at maxmemory, its policy %s can evict any of heatsink's keys", policy),
		"acknowledged increments that hadn't been folded from an evicted key", stopEvicting}}
}

// evictedParts ignores maxmemory, as a sidecar does.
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
