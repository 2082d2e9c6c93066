package doctor

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"slices"

	"github.com/heatsink/heatsink/internal/redis/upstream"
)

const (
	sentinelRights = "+sentinel|master +sentinel|get-master-addr-by-name +subscribe +ping &*"
	lostPrimary    = "heatsink can't find the primary, so every command fails"
	spareSentinel  = "nothing, while another Sentinel names the primary"
)

// sentinelAnswer is what one Sentinel says. It may have both a primary and a problem.
type sentinelAnswer struct {
	primary string
	epoch   int
	problem *problem
}

// askSentinels returns the primary, if any Sentinel names one. If they disagree, the one with the highest
// config-epoch wins, since it has seen the latest failover.
func (s *survey) askSentinels(ctx context.Context) []upstream.Endpoint {
	settings := s.settings.Redis.Sentinel
	var endpoints []upstream.Endpoint
	for _, addr := range settings.Addresses {
		endpoints = append(endpoints, upstream.Endpoint{Network: "tcp", Addr: addr})
	}
	sentinels := filter(s.connectAll(ctx, server{isSentinel: true}, endpoints), (*server).loggedIn)
	if len(sentinels) == 0 {
		return nil
	}
	answers := inParallel(sentinels, s.askSentinel)
	newest := slices.MaxFunc(answers, func(a, b sentinelAnswer) int { return cmp.Compare(a.epoch, b.epoch) })
	for i, o := range answers {
		if o.primary == "" && newest.primary != "" {
			o.problem.level = warn
			o.problem.lost = spareSentinel
		}
		if o.problem != nil {
			s.topology.add(*o.problem, sentinels[i].Addr)
		}
		if o.primary != "" && o.primary != newest.primary {
			s.topology.add(problem{warn, fmt.Sprintf("it takes %s for the primary, and another Sentinel %s", o.primary, newest.primary),
				"a sidecar that hears only from this one writes to the wrong server",
				"if a failover is under way, let it end; otherwise see that the Sentinels watch the same servers and can reach one another"}, sentinels[i].Addr)
		}
	}
	if newest.primary == "" {
		return nil
	}
	s.topology.okText = fmt.Sprintf("%q is at %s, according to %s", settings.Master, newest.primary, count(len(sentinels), "Sentinel", "Sentinels"))
	return []upstream.Endpoint{{Network: "tcp", Addr: newest.primary}}
}

func (s *survey) askSentinel(n *server) sentinelAnswer {
	master := s.settings.Redis.Sentinel.Master
	grant := fmt.Sprintf("ACL SETUSER %s %s", cmp.Or(s.direct.Sentinel.Username, "default"), sentinelRights)
	none := func(what, fix string) sentinelAnswer {
		return sentinelAnswer{epoch: -1, problem: &problem{fail, what, lostPrimary, fix}}
	}
	state := n.ask("SENTINEL", "MASTER", master)
	named := n.ask("SENTINEL", "GET-MASTER-ADDR-BY-NAME", master)
	addr := elements(named)
	switch {
	case n.err != nil:
		p := s.connectionProblem(n)
		return none(p.what, p.fix)
	case isUnknown(state):
		return none("it isn't a Sentinel", "correct redis.sentinel.addresses; a Sentinel's port is usually 26379")
	case refused(state, "NOPERM") || refused(named, "NOPERM"):
		return none("heatsink's user may not ask it for the primary", grant)
	case isError(state) || len(addr) != 2:
		return none(fmt.Sprintf("it watches no primary named %q", master), "set redis.sentinel.master to a name from SENTINEL MASTERS")
	}
	o := sentinelAnswer{primary: net.JoinHostPort(text(addr[0]), text(addr[1])), epoch: number(field(state, "config-epoch"))}
	for _, args := range [][]string{{"PING"}, {"SUBSCRIBE", "+switch-master"}, {"SUBSCRIBE", "+promoted-slave"}} {
		reply := n.ask(args...)
		if isError(reply) {
			o.problem = &problem{warn, "heatsink's user may not listen to it", "news of a failover comes late", grant}
			break
		}
	}
	return o
}
