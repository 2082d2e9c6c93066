package doctor

import (
	"fmt"

	"github.com/heatsink/heatsink/config"
)

// checkAcks compares the rules' acks with each shard's replicas.
func checkAcks(s *survey) (v assessment) {
	primaries := s.usable()
	infos := inParallel(primaries, func(n *server) []byte { return n.ask("INFO", "replication") })
	for i, primary := range primaries {
		if p := s.infoProblem(primary, infos[i]); p != nil {
			v.add(problem{warn, p.what, "this check", p.fix}, primary.Addr)
			continue
		}
		online, _ := readReplicas(infos[i])
		tooMany := s.settings.Globs(func(p config.Policy) bool {
			return p.Acks > len(online) || p.Acks == config.AcksAll && len(online) == 0
		})
		if len(tooMany) > 0 {
			what := fmt.Sprintf("it has %s online, which is too few for the acks of %s", count(len(online), "replica", "replicas"), s.showGlobs(tooMany))
			v.add(problem{fail, what, "each such write gets an error after redis.timeout, although it has happened", "add or mend replicas, or lower acks"}, primary.Addr)
		}
	}
	v.okText = "every shard has as many replicas as acks asks for"
	return v
}
