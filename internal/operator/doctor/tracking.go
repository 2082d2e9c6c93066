package doctor

import "fmt"

func checkTracking(s *survey) assessment {
	late := fmt.Sprintf("hot reads are shared but not cached; under reads: cached or max_stale, others' writes show only after cache.max_age (%v)",
		s.settings.Cache.MaxAge)
	return s.onPrimaries("RESP3 and CLIENT TRACKING work", func(n *server) []problem {
		hello := n.ask("HELLO", "3")
		if isError(hello) {
			return []problem{{fail, "it refuses RESP3", "hot reads are shared but not cached",
				"connect directly to Redis 7.0 or later, or to Valkey, with HELLO under its own name"}}
		}
		defer n.ask("HELLO", "2")
		reply := n.ask("CLIENT", "TRACKING", "ON")
		switch {
		case refused(reply, "NOPERM"):
			return []problem{{warn, fmt.Sprintf("%q may not turn it on", s.user()), late, s.grant("+client|tracking")}}
		case isError(reply):
			return []problem{{warn, "it refuses CLIENT TRACKING", late, "allow the command on the server; or, for the keys of such rules, lower cache.max_age"}}
		}
		n.ask("CLIENT", "TRACKING", "OFF") // or Redis would remember the keys of later checks
		return nil
	})
}
