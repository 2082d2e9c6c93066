package doctor

import (
	"fmt"
	"strings"
)

func checkEviction(s *survey) verdict {
	if !s.rules.fold() {
		return verdict{fine: "it doesn't matter, since no rule defers or salts"}
	}
	return s.onPrimaries("Redis won't evict what holds increments", func(n *server) []problem {
		const (
			unknown = "the assurance that Redis won't evict increments before they are folded"
			mend    = "CONFIG SET maxmemory-policy noeviction"
		)
		reply := n.ask("INFO", "memory") // managed services block CONFIG
		limit, policy := infoField(reply, "maxmemory"), infoField(reply, "maxmemory_policy")
		evicts := fmt.Sprintf("at maxmemory, its policy %s can evict ", policy)
		switch {
		case refused(reply, "NOPERM"):
			return []problem{{warn, fmt.Sprintf("couldn't check, since %q may not run INFO", s.user()), unknown, s.grant("+info")}}
		case limit == "0":
		case policy == "":
			return []problem{{warn, "couldn't check, since INFO gives no policy", unknown, "see that the server's maxmemory-policy is noeviction"}}
		case strings.HasPrefix(policy, "allkeys-"):
			return []problem{{warn, evicts + "any of heatsink's keys", "acknowledged increments that hadn't been folded from an evicted key", mend}}
		case strings.HasPrefix(policy, "volatile-") && len(s.rules.deferred) > 0: // parts have no expiry
			return []problem{{warn, evicts + "the records of deferred keys", "acknowledged increments that hadn't been folded when their record went", mend}}
		}
		return nil
	})
}

func infoField(info []byte, name string) string {
	_, rest, _ := strings.Cut(text(info), "\n"+name+":")
	value, _, _ := strings.Cut(rest, "\r")
	return value
}
