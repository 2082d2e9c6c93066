package doctor

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/internal/redis/upstream"
)

type kind string

const (
	standalone kind = "standalone"
	watched    kind = "Sentinel"
	cluster    kind = "Cluster"
)

// survey is what the checks share: the configuration, and a connection to each
// server that it leads to.
type survey struct {
	settings *config.Config
	rules    rules
	now      time.Time

	direct   *upstream.Direct
	unusable error // why there is no direct

	kind      kind
	servers   []*server // seeds or Sentinels, then whichever they announce
	primaries []*server
	layout    verdict // what was found wrong on the way to the primaries
}

var quiet = slog.New(slog.DiscardHandler)

// explore finds the primaries as a sidecar would.
func (s *survey) explore(ctx context.Context) {
	s.direct, s.unusable = upstream.NewDirect(s.settings.Redis, quiet)
	if s.unusable != nil {
		return
	}
	if s.settings.Redis.Sentinel.Master != "" {
		s.kind = watched
		s.primaries = s.meet(ctx, server{announced: true}, s.askSentinels(ctx))
		return
	}
	seeds := s.meet(ctx, server{}, s.direct.Seeds)
	admitted := those(seeds, (*server).admitted)
	switch {
	case len(admitted) == 0:
	case admitted[0].says("mode") == "sentinel":
		s.layout.add(sentinelInURL, admitted[0].Addr)
	case admitted[0].says("mode") == "standalone":
		s.kind = standalone
		s.primaries = admitted[:1]
	default:
		s.primaries = s.meet(ctx, server{announced: true}, s.askCluster(admitted))
	}
}

// meet returns the server at each endpoint, once. Those that are new begin as like.
func (s *survey) meet(ctx context.Context, like server, endpoints []upstream.Endpoint) (met []*server) {
	var visits sync.WaitGroup
	defer visits.Wait()
	for _, endpoint := range endpoints {
		i := slices.IndexFunc(s.servers, func(n *server) bool { return n.Endpoint == endpoint })
		if i < 0 {
			n := new(like)
			n.Endpoint = endpoint
			i = len(s.servers)
			s.servers = append(s.servers, n)
			visits.Go(func() { s.visit(ctx, n) })
		}
		if !slices.Contains(met, s.servers[i]) {
			met = append(met, s.servers[i])
		}
	}
	return met
}

func (s *survey) close() {
	for _, n := range s.servers {
		n.close()
	}
}

// usable returns the primaries that can still be asked.
func (s *survey) usable() []*server {
	return those(s.primaries, func(n *server) bool { return n.admitted() && n.err == nil })
}

// onPrimaries runs a check on each that is usable, side by side.
func (s *survey) onPrimaries(fine string, check func(*server) []problem) verdict {
	usable := s.usable()
	if len(usable) < len(s.primaries) {
		fine += fmt.Sprintf(" (checked on %d of %d primaries)", len(usable), len(s.primaries))
	}
	v := verdict{fine: fine}
	for i, problems := range sideBySide(usable, check) {
		n := usable[i]
		if n.err != nil { // so some of what it was asked has no answer
			problems = []problem{*s.broken(n)}
		}
		for _, p := range problems {
			v.add(p, n.Addr)
		}
	}
	return v
}

func sideBySide[T []problem | *problem | opinion | []byte](servers []*server, ask func(*server) T) []T {
	answers := make([]T, len(servers))
	var asking sync.WaitGroup
	for i, n := range servers {
		asking.Go(func() { answers[i] = ask(n) })
	}
	asking.Wait()
	return answers
}

// weigh lowers the problem of a seed or a Sentinel that heatsink can do without.
func (s *survey) weigh(p problem, n *server) problem {
	switch {
	case len(s.primaries) == 0 || slices.Contains(s.primaries, n):
	case n.isSentinel:
		p.level = warn
		p.lost = spareSentinel
	default:
		p.level = warn
		p.lost = "nothing, while another server in redis.url answers"
	}
	return p
}

// user is heatsink's own, as Redis names it.
func (s *survey) user() string { return cmp.Or(s.direct.Own.Username, "default") }
