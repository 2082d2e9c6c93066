package doctor

import (
	"fmt"
	"slices"
)

var sentinelInURL = problem{fail, "redis.url leads to a Sentinel", "every command on a key fails",
	"list it in redis.sentinel.addresses, and set redis.sentinel.master to a name from SENTINEL MASTERS"}

func checkTopology(s *survey) assessment {
	v := s.onPrimaries(s.topology.okText, s.checkRole)
	v.findings = slices.Concat(s.topology.findings, v.findings)
	if s.kind == standalone {
		v.okText = "a single server"
		if len(s.servers) > 1 {
			v.add(problem{fail, "redis.url lists several servers, and they aren't a Cluster", "heatsink doesn't start",
				"list only the primary, or set redis.sentinel"})
		}
	}
	if len(s.rules.saltAuto) > 0 && len(s.primaries) == 1 {
		v.add(problem{warn, fmt.Sprintf("salt: auto needs a Cluster of several shards, and is set for %s", s.showGlobs(s.rules.saltAuto)),
			"those keys are never salted; their increments are still merged",
			"remove salt from the rule; increments: deferred takes load off a single server"})
	}
	if len(s.rules.splitAuto) > 0 && len(s.primaries) == 1 {
		v.add(problem{warn, fmt.Sprintf("split: auto needs a Cluster of several shards, and is set for %s", s.showGlobs(s.rules.splitAuto)),
			"those keys are never split", "remove split from the rule, since parts on one server would take no load off it"})
	}
	return v
}

func (s *survey) checkRole(n *server) []problem {
	replica := n.helloField("role") == "replica"
	switch {
	case replica && s.kind == standalone:
		return []problem{{fail, "redis.url leads to a replica", "every write fails with READONLY",
			"put the primary's address in redis.url (ROLE on the replica gives it), or set redis.sentinel"}}
	case replica:
		return []problem{{fail, "it is taken for a primary, and says that it is a replica", "writes to it fail",
			"if a failover is under way, let it end; otherwise see that the nodes can reach one another"}}
	case s.kind != cluster:
		return nil
	}
	down := s.probeClusterDown(n)
	if down {
		return []problem{{fail, "it says that the Cluster is down", "commands on keys fail with CLUSTERDOWN",
			"bring back or fail over each primary that CLUSTER NODES marks fail, and cover every slot"}}
	}
	return nil
}
