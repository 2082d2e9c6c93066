package upstream

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/slot"
)

// countPromotable returns how many replicas must confirm a write before no failover can undo it. It takes
// the larger of two counts: the Cluster's, which includes replicas that are disconnected, and the
// primary's, which includes those that the Cluster hasn't heard of yet. Nothing may have been written on
// private.
func (r *Redis) countPromotable(shard *Shard, private *Pool) (int, error) {
	listed, err := r.promotableInNodes(shard)
	if refused, ok := errors.AsType[errorReply](err); ok && refused.forbidden() {
		listed, err = r.promotableInSlots(shard)
	}
	if err != nil {
		return 0, fmt.Errorf("%w, and it can't list those of %s: %w", ErrUnreplicated, shard.Addr, err)
	}
	if info, err := r.replicationOf(shard); err == nil {
		return max(listed, len(onlineReplicas(info))), nil
	}
	// INFO is refused. On a connection that has written nothing, WAIT counts every connected replica.
	reply := private.RunOn(shard, &Request{Frame: resp.Frame("WAIT", "0", "1"), Slot: slot.None})
	connected, _ := resp.Int(reply.Frame) // 0 if that is refused too
	return max(listed, int(connected)), nil
}

// clusterNode is a line of CLUSTER NODES.
type clusterNode struct {
	id, primary string
	flags       []string
	heardAt     time.Time // by the clock of the node that was asked
}

func (n clusterNode) is(flag string) bool { return slices.Contains(n.flags, flag) }

func parseNodes(text string) (nodes []clusterNode) {
	for line := range strings.Lines(text) {
		fields := strings.Fields(line)
		if len(fields) < 6 {
			continue
		}
		pingSent, _ := strconv.ParseInt(fields[4], 10, 64)
		pongReceived, _ := strconv.ParseInt(fields[5], 10, 64) // 0 if none has been since a restart
		nodes = append(nodes, clusterNode{
			id: fields[0], primary: fields[3], flags: strings.Split(fields[2], ","), heardAt: time.UnixMilli(cmp.Or(pongReceived, pingSent)),
		})
	}
	return nodes
}

// promotableInNodes counts a shard's replicas, but for those that failed too long ago to be promoted.
func (r *Redis) promotableInNodes(shard *Shard) (promotable int, err error) {
	reply, err := r.askShard(shard, "CLUSTER", "NODES")
	if err != nil {
		return 0, err
	}
	nodes := parseNodes(string(resp.Text(reply)))
	self := slices.IndexFunc(nodes, func(n clusterNode) bool { return n.is("myself") && n.is("master") })
	if self < 0 {
		return 0, ErrNewPrimary
	}
	for _, n := range nodes {
		if n.primary != nodes[self].id {
			continue
		}
		if !n.is("fail") || !n.is("nofailover") && r.couldReturnAndWin(shard, n) {
			promotable++
		}
	}
	return promotable, nil
}

// couldReturnAndWin reports whether a failed replica would stand for election if it came back
// now. It takes repl-timeout to notice that its link is down, and then considers its data
// fresh for as long as cluster-replica-validity-factor says. The primary's settings stand in
// for the replica's, and Redis's defaults for those where CONFIG is refused.
func (r *Redis) couldReturnAndWin(primary *Shard, replica clusterNode) bool {
	setting := func(name string, byDefault int64) int64 {
		reply, _ := r.askShard(primary, "CONFIG", "GET", name) // an error has no field
		value := resp.Field(reply, name)
		if value == nil {
			return byDefault
		}
		n, _ := resp.ParseInt(resp.Text(value))
		return n
	}
	factor := setting("cluster-replica-validity-factor", 10)
	if factor == 0 { // any age will do
		return true
	}
	toNotice := time.Duration(setting("repl-timeout", 60)) * time.Second
	pingPeriod := time.Duration(setting("repl-ping-replica-period", 10)) * time.Second
	nodeTimeout := time.Duration(setting("cluster-node-timeout", 15_000)) * time.Millisecond
	return r.clockOf(primary).Sub(replica.heardAt) <= toNotice+pingPeriod+time.Duration(factor+1)*nodeTimeout
}

// clockOf returns a shard's time, or else ours.
func (r *Redis) clockOf(shard *Shard) time.Time {
	reply, err := r.askShard(shard, "TIME")
	if err != nil {
		return time.Now()
	}
	first, _ := resp.Cut(resp.Elements(reply))
	seconds, _ := resp.ParseInt(resp.Text(first))
	return time.Unix(seconds, 0)
}

// promotableInSlots is for a user that may not run CLUSTER NODES. CLUSTER SLOTS leaves out a replica as
// soon as it is marked as failed.
func (r *Redis) promotableInSlots(shard *Shard) (promotable int, err error) {
	reply, err := r.askShard(shard, "CLUSTER", "SLOTS")
	if err != nil {
		return 0, err
	}
	const beforeReplicas = 3 // the first slot, the last, and the primary
	for owned := range resp.All(resp.Elements(reply)) {
		fields := slices.Collect(resp.All(resp.Elements(owned)))
		if len(fields) < beforeReplicas {
			continue
		}
		first, _ := resp.Int(fields[0])
		if 0 <= first && first < slot.Count && r.Owner(int(first)) == shard {
			promotable = max(promotable, len(fields)-beforeReplicas)
		}
	}
	return promotable, nil
}

func (r *Redis) replicationOf(shard *Shard) (map[string]string, error) {
	reply, err := r.askShard(shard, "INFO", "replication")
	return infoFields(reply), err
}

// askShard runs a command that has no key, with heatsink's own credentials.
func (r *Redis) askShard(shard *Shard, args ...string) ([]byte, error) {
	reply := r.AdminPool(0).RunOn(shard, &Request{Frame: resp.Frame(args...), Slot: slot.None})
	return reply.Frame, errorIn(reply.Frame)
}

// errorReply is a frame that is an error.
type errorReply []byte

func (e errorReply) Error() string { return string(resp.Text(e)) }

// forbidden reports whether the user or the server lacks the command. A script's refusal is
// worded differently in each version.
func (e errorReply) forbidden() bool {
	return resp.HasError(e, "NOPERM", "ERR unknown", "ERR Unknown", "ERR ACL failure", "ERR The user executing the script")
}

func errorIn(reply []byte) error {
	if resp.IsError(reply) {
		return errorReply(reply)
	}
	return nil
}
