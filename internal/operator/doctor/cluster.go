package doctor

import (
	"cmp"
	"fmt"
	"net"

	"github.com/heatsink/heatsink/internal/redis/slot"
	"github.com/heatsink/heatsink/internal/redis/upstream"
)

// askCluster returns the primaries according to the first seed that knows of any.
// Like a sidecar, it takes a seed that won't say to stand alone.
func (s *survey) askCluster(seeds []*server) []upstream.Endpoint {
	var silent verdict
	for _, seed := range seeds {
		reply := seed.ask("CLUSTER", "SLOTS")
		if isError(reply) {
			s.kind = standalone
			if seed.says("mode") == "cluster" {
				s.kind = cluster
				s.layout.add(s.hiddenSlots(reply), seed.Addr)
			}
			return []upstream.Endpoint{seed.Endpoint}
		}
		primaries, covered := readSlots(reply, seed)
		switch {
		case seed.err != nil:
			silent.add(*s.broken(seed), seed.Addr)
			continue
		case covered == 0:
			silent.add(problem{fail, "it is a Cluster node that knows of no slots", "every command fails",
				"form the Cluster with redis-cli --cluster create, or name a node of the right one in redis.url"}, seed.Addr)
			continue
		case covered < slot.Count:
			s.layout.add(problem{fail, fmt.Sprintf("no primary has %d of the %d slots", slot.Count-covered, slot.Count),
				"commands on keys in those slots fail", "redis-cli --cluster fix " + seed.Addr})
		}
		s.kind = cluster
		s.layout.fine = "a Cluster of " + count(len(primaries), "primary", "primaries") + ", with every slot covered"
		return primaries
	}
	s.layout = silent
	return nil
}

func (s *survey) hiddenSlots(refusal []byte) problem {
	mend := "let CLUSTER SLOTS be run under that name"
	if refused(refusal, "NOPERM") {
		mend = s.grant("+cluster|slots")
	}
	return problem{fail, "it is a Cluster node, and refuses CLUSTER SLOTS", "heatsink takes it to stand alone, so other shards' keys fail", mend}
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

// isDown does without CLUSTER INFO, which heatsink's user needn't be allowed. A Cluster
// that is down says so before it redirects; it may still allow reads.
func (s *survey) isDown(n *server) bool {
	const down = "CLUSTERDOWN The cluster is down"
	key := s.ownKey()
	read := n.ask(probeFor("pttl", key)...)
	if refused(read, down) {
		return true
	}
	write := n.ask(probeFor("set", key)...)
	return refused(write, down)
}
