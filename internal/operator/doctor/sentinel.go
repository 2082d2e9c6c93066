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

// opinion is what one Sentinel says. It may have both a primary and a problem.
type opinion struct {
	primary string
	epoch   int
	problem *problem
}

// askSentinels returns the primary of the newest epoch, if any Sentinel names one.
func (s *survey) askSentinels(ctx context.Context) []upstream.Endpoint {
	settings := s.settings.Redis.Sentinel
	var endpoints []upstream.Endpoint
	for _, addr := range settings.Addresses {
		endpoints = append(endpoints, upstream.Endpoint{Network: "tcp", Addr: addr})
	}
	sentinels := those(s.meet(ctx, server{isSentinel: true}, endpoints), (*server).admitted)
	if len(sentinels) == 0 {
		return nil
	}
	opinions := sideBySide(sentinels, s.askSentinel)
	newest := slices.MaxFunc(opinions, func(a, b opinion) int { return cmp.Compare(a.epoch, b.epoch) })
	for i, o := range opinions {
		if o.primary == "" && newest.primary != "" {
			o.problem.level = warn
			o.problem.lost = spareSentinel
		}
		if o.problem != nil {
			s.layout.add(*o.problem, sentinels[i].Addr)
		}
		if o.primary != "" && o.primary != newest.primary {
			s.layout.add(problem{warn, fmt.Sprintf("it takes %s for the primary, and another Sentinel %s", o.primary, newest.primary),
				"a sidecar that hears only from this one writes to the wrong server",
				"if a failover is under way, let it end; otherwise see that the Sentinels watch the same servers and can reach one another"}, sentinels[i].Addr)
		}
	}
	if newest.primary == "" {
		return nil
	}
	s.layout.fine = fmt.Sprintf("%q is at %s, according to %s", settings.Master, newest.primary, count(len(sentinels), "Sentinel", "Sentinels"))
	return []upstream.Endpoint{{Network: "tcp", Addr: newest.primary}}
}

func (s *survey) askSentinel(n *server) opinion {
	master := s.settings.Redis.Sentinel.Master
	grant := fmt.Sprintf("ACL SETUSER %s %s", cmp.Or(s.direct.Sentinel.Username, "default"), sentinelRights)
	none := func(what, mend string) opinion {
		return opinion{epoch: -1, problem: &problem{fail, what, lostPrimary, mend}}
	}
	state := n.ask("SENTINEL", "MASTER", master)
	named := n.ask("SENTINEL", "GET-MASTER-ADDR-BY-NAME", master)
	addr := elements(named)
	switch {
	case n.err != nil:
		broken := s.broken(n)
		return none(broken.what, broken.mend)
	case isUnknown(state):
		return none("it isn't a Sentinel", "correct redis.sentinel.addresses; a Sentinel's port is usually 26379")
	case refused(state, "NOPERM") || refused(named, "NOPERM"):
		return none("heatsink's user may not ask it for the primary", grant)
	case isError(state) || len(addr) != 2:
		return none(fmt.Sprintf("it watches no primary named %q", master), "set redis.sentinel.master to a name from SENTINEL MASTERS")
	}
	o := opinion{primary: net.JoinHostPort(text(addr[0]), text(addr[1])), epoch: number(field(state, "config-epoch"))}
	for _, args := range [][]string{{"PING"}, {"SUBSCRIBE", "+switch-master"}, {"SUBSCRIBE", "+promoted-slave"}} {
		reply := n.ask(args...)
		if isError(reply) {
			o.problem = &problem{warn, "heatsink's user may not listen to it", "news of a failover comes late", grant}
			break
		}
	}
	return o
}
