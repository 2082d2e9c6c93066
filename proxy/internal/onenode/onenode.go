// Package onenode describes a Cluster whose one node is heatsink, at the address that the client
// reached it by. So a driver in cluster mode never goes around it.
package onenode

import (
	"crypto/sha1"
	"crypto/tls"
	"fmt"
	"net"
	"regexp"

	"github.com/heatsink/heatsink/internal/pipeline"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/slot"
)

var clusterSizes = regexp.MustCompile(`(cluster_known_nodes|cluster_size):\d+`)

// Emulate returns how to answer CLUSTER SLOTS, ASKING or their kin. cmd must be the caller's to keep.
func Emulate(c *pipeline.Conn, spec *command.Spec, cmd resp.Command) pipeline.LocalCommand {
	if !c.Redis.Cluster() {
		return pipeline.LocalCommand{Frame: cmd.Frame}
	}
	n := node{ip: "127.0.0.1", resp3: c.Session.Identity().RESP3}
	if tcp, ok := c.Socket.LocalAddr().(*net.TCPAddr); ok {
		n.ip = tcp.IP.String()
		n.port = int64(tcp.Port)
	}
	_, n.encrypted = c.Socket.Conn.(*tls.Conn)
	n.id = fmt.Sprintf("%x", sha1.Sum(fmt.Append(nil, n.ip, n.port)))

	switch spec.Name {
	case "asking", "readonly", "readwrite":
		return pipeline.LocalCommand{Frame: resp.Frame("READWRITE")}
	case "cluster|slots":
		return pipeline.LocalCommand{Frame: cmd.Frame, Finish: pipeline.Always(n.slots())}
	case "cluster|shards":
		return pipeline.LocalCommand{Frame: cmd.Frame, Finish: pipeline.Always(n.shards())}
	case "cluster|nodes":
		line := fmt.Appendf(nil, "%s %s:%d@0 myself,master - 0 0 1 connected 0-%d\n", n.id, n.ip, n.port, slot.Count-1)
		return pipeline.LocalCommand{Frame: cmd.Frame, Finish: pipeline.Always(resp.AppendVerbatim(nil, line, n.resp3))}
	case "cluster|info":
		return pipeline.LocalCommand{Frame: cmd.Frame, Finish: func(info []byte) []byte {
			return resp.AppendVerbatim(nil, clusterSizes.ReplaceAll(resp.Text(info), []byte("$1:1")), n.resp3)
		}}
	case "cluster|myid", "cluster|myshardid":
		return pipeline.LocalCommand{Frame: cmd.Frame, Finish: pipeline.Always(resp.AppendBulk(nil, n.id))}
	}
	if string(cmd.Args[2]) != n.id { // CLUSTER REPLICAS
		return pipeline.LocalCommand{Frame: cmd.Frame, Finish: pipeline.Always(resp.Error("ERR Unknown node " + string(cmd.Args[2])))}
	}
	return pipeline.LocalCommand{Frame: resp.Frame("CLUSTER", "MYID"), Finish: pipeline.Always(resp.AppendArray(nil, 0))}
}

type node struct {
	id, ip           string
	port             int64
	encrypted, resp3 bool
}

func (n node) slots() []byte {
	reply := appendAllSlots(resp.AppendArray(resp.AppendArray(nil, 1), 3))
	reply = resp.AppendBulk(resp.AppendArray(reply, 4), n.ip)
	reply = resp.AppendBulk(resp.AppendInt(reply, n.port), n.id)
	return resp.AppendMap(reply, 0, n.resp3)
}

func (n node) shards() []byte {
	reply := resp.AppendMap(resp.AppendArray(nil, 1), 2, n.resp3)
	reply = appendAllSlots(resp.AppendArray(resp.AppendBulk(reply, "slots"), 2))
	reply = resp.AppendArray(resp.AppendBulk(reply, "nodes"), 1)

	portField := "port"
	if n.encrypted {
		portField = "tls-port"
	}
	texts := []string{"id", n.id, "ip", n.ip, "endpoint", n.ip, "role", "master", "health", "online"}
	reply = resp.AppendMap(reply, len(texts)/2+2, n.resp3)
	for _, text := range texts {
		reply = resp.AppendBulk(reply, text)
	}
	reply = resp.AppendInt(resp.AppendBulk(reply, portField), n.port)
	return resp.AppendInt(resp.AppendBulk(reply, "replication-offset"), 0)
}

func appendAllSlots(dst []byte) []byte { return resp.AppendInt(resp.AppendInt(dst, 0), slot.Count-1) }
