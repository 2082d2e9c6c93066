package doctor

import (
	"cmp"
	"fmt"
	"net"

	"github.com/heatsink/heatsink/internal/redis/slot"
	"github.com/heatsink/heatsink/internal/redis/upstream"
)

// askCluster returns the primaries, from the first seed whose CLUSTER SLOTS lists any. If a seed refuses
// that command, it is treated as a standalone server, as a sidecar would treat it.
func (s *survey) askCluster(seeds []*server) []upstream.Endpoint {
	var silent assessment
	for _, seed := range seeds {
		reply := seed.ask("CLUSTER", "SLOTS")
		if isError(reply) {
			s.kind = standalone
			if seed.helloField("mode") == "cluster" {
				s.kind = cluster
				s.topology.add(s.slotsRefusedProblem(reply), seed.Addr)
			}
			return []upstream.Endpoint{seed.Endpoint}
		}
		primaries, covered := readSlots(reply, seed)
		switch {
		case seed.err != nil:
			silent.add(*s.connectionProblem(seed), seed.Addr)
			continue
		case covered == 0:
			silent.add(problem{fail, "it is a Cluster node that knows of no slots", "every command fails",
				"form the Cluster with redis-cli --cluster create, or name a node of the right one in redis.url"}, seed.Addr)
			continue
		case covered < slot.Count:
			s.topology.add(problem{fail, fmt.Sprintf("no primary has %d of the %d slots", slot.Count-covered, slot.Count),
				"commands on keys in those slots fail", "redis-cli --cluster fix " + seed.Addr})
		}
		s.kind = cluster
		s.topology.okText = "a Cluster of " + count(len(primaries), "primary", "primaries") + ", with every slot covered"
		return primaries
	}
	s.topology = silent
	return nil
}

func (s *survey) slotsRefusedProblem(refusal []byte) problem {
	fix := "let CLUSTER SLOTS be run under that name"
	if refused(refusal, "NOPERM") {
		fix = s.grant("+cluster|slots")
	}
	return problem{fail, "it is a Cluster node, and refuses CLUSTER SLOTS", "heatsink takes it to stand alone, so other shards' keys fail", fix}
}

func readSlots(reply []byte, from *server) (primaries []upstream.Endpoint, covered int) {
	ownHost, _, _ := net.SplitHostPort(from.Addr) // for a node that doesn't know its address
	seen := map[string]bool{}
	for _, owned := range elements(reply) {
		fields := elements(owned)
		if len(fields) < 3 || len(elements(fields[2])) < 2 {
			continue
		}
		node := elements(fields[2])
		covered += number(text(fields[1])) - number(text(fields[0])) + 1
		if addr := net.JoinHostPort(cmp.Or(text(node[0]), ownHost), text(node[1])); !seen[addr] {
			seen[addr] = true
			primaries = append(primaries, upstream.Endpoint{Network: "tcp", Addr: addr})
		}
	}
	return primaries, covered
}

// probeClusterDown reports whether n answers CLUSTERDOWN. It avoids CLUSTER INFO, which heatsink's user
// may not be allowed to run. Any key will do, since a node reports CLUSTERDOWN before it redirects. It
// tries a write as well as a read, since cluster-allow-reads-when-down lets reads through.
func (s *survey) probeClusterDown(n *server) bool {
	const down = "CLUSTERDOWN The cluster is down"
	key := s.ownKey()
	read := n.ask(probeFor("pttl", key)...)
	if refused(read, down) {
		return true
	}
	write := n.ask(probeFor("set", key)...)
	return refused(write, down)
}
