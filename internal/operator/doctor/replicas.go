package doctor

import (
	"context"
	"fmt"
	"net"
	"strconv"
	"strings"

	"github.com/heatsink/heatsink/internal/redis/upstream"
)

const (
	lostReplicas = "reads that could go to a replica all go to this shard's primary"
	spareReplica = "this replica's share of the reads, which the others take"
	announce     = "the primary reports this address, so behind NAT set replica-announce-ip and replica-announce-port on the replica"
)

// checkReplicas finds each shard's replicas as a sidecar would, by its primary's INFO.
func checkReplicas(ctx context.Context, s *survey) (v assessment) {
	primaries := s.usable()
	infos := inParallel(primaries, func(n *server) []byte { return n.ask("INFO", "replication") })
	var everyOnline []upstream.Endpoint
	for _, info := range infos {
		online, _ := readReplicas(info)
		everyOnline = append(everyOnline, online...)
	}
	s.connectAll(ctx, server{announced: true}, everyOnline) // all at once, so that the silent ones cost one timeout

	for i, primary := range primaries {
		if p := s.infoProblem(primary, infos[i]); p != nil {
			v.add(problem{fail, p.what, lostReplicas, p.fix}, primary.Addr)
		} else {
			s.checkShardReplicas(ctx, &v, primary, infos[i])
		}
	}
	v.okText = count(len(everyOnline), "replica", "replicas") + " can take reads"
	if len(primaries) < len(s.primaries) {
		v.okText += fmt.Sprintf(" (checked on %d of %d primaries)", len(primaries), len(s.primaries))
	}
	if s.kind == cluster {
		v.okText += ", from clients whose users have +readonly"
	}
	return v
}

// checkShardReplicas adds the problems of one primary's replicas to v. They are warnings if the shard has
// a usable replica, and failures if it has none.
func (s *survey) checkShardReplicas(ctx context.Context, v *assessment, primary *server, info []byte) {
	online, syncing := readReplicas(info)
	if len(online)+len(syncing) == 0 {
		fix := "start one with REPLICAOF"
		if s.kind == cluster {
			fix = "add one with redis-cli --cluster add-node --cluster-slave"
		}
		v.add(problem{fail, "no replica is connected to it", lostReplicas, fix + ", or see in its log why one has no link; or remove read_from from the rules"}, primary.Addr)
		return
	}
	replicas := s.connectAll(ctx, server{announced: true}, online)
	faults := inParallel(replicas, func(n *server) *problem { return s.replicaFault(n, infoField(info, "master_replid")) })
	severity := fail
	lost := lostReplicas
	for _, fault := range faults {
		if fault == nil {
			severity = warn
			lost = spareReplica
		}
	}
	for i, fault := range faults {
		if fault != nil {
			v.add(problem{severity, fault.what, lost, fault.fix}, replicas[i].Addr)
		}
	}
	for _, replica := range syncing {
		v.add(problem{severity, "it isn't online, since it is still copying its primary", lost, "wait until it has; if it keeps starting again, its log says why"}, replica.Addr)
	}
}

// replicaFault says why a sidecar wouldn't read from n, or returns nil if it would. replicationID is its
// primary's.
func (s *survey) replicaFault(n *server, replicationID string) *problem {
	switch {
	case !n.answered() && n.err != nil:
		return &problem{what: "this replica can't be reached: " + n.unreachable.what, fix: "see that it is running, with TLS as its primary has, and that no firewall is in the way; " + announce}
	case !n.answered() && n.helloField("role") != "replica":
		return n.unreachable
	case n.rejected != nil:
		return n.rejected
	}
	info := n.ask("INFO", "replication")
	if p := s.infoProblem(n, info); p != nil {
		return p
	}
	link := infoField(info, "master_link_status")
	switch {
	case link == "down":
		return &problem{what: "its link to its primary is down", fix: "its log says why; see that it can reach the primary, and check its masteruser and masterauth"}
	case link != "up" || infoField(info, "master_replid") != replicationID:
		return &problem{what: "what answers here isn't a replica of the primary that reports it", fix: announce}
	}
	return n.unreachable
}

// infoProblem says why a server gave no INFO, if it didn't.
func (s *survey) infoProblem(n *server, reply []byte) *problem {
	switch {
	case n.err != nil:
		return s.connectionProblem(n)
	case refused(reply, "NOPERM"):
		return &problem{what: fmt.Sprintf("to measure replicas' lag, %q needs +info", s.user()), fix: s.grant("+info")}
	case isError(reply):
		return &problem{what: "it refuses INFO, by which heatsink measures replicas' lag", fix: "let INFO be run under that name"}
	}
	return nil
}

// readReplicas reads lines such as slave0:ip=10.0.0.2,port=6379,state=online,offset=7,lag=0.
func readReplicas(info []byte) (online, syncing []upstream.Endpoint) {
	for i := 0; ; i++ {
		fields := strings.Split(infoField(info, "slave"+strconv.Itoa(i)), ",")
		if len(fields) < 3 {
			return online, syncing
		}
		at := upstream.Endpoint{Network: "tcp", Addr: net.JoinHostPort(strings.TrimPrefix(fields[0], "ip="), strings.TrimPrefix(fields[1], "port="))}
		if fields[2] == "state=online" {
			online = append(online, at)
		} else {
			syncing = append(syncing, at)
		}
	}
}
