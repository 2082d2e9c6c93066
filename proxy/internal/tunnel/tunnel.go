// Package tunnel relays a connection as it is, once it has begun a protocol of its own:
// replication, or the script debugger.
package tunnel

import (
	"github.com/heatsink/heatsink/internal/pipeline"
	"github.com/heatsink/heatsink/internal/redis/upstream"
	"github.com/heatsink/heatsink/internal/report"
)

// Tunnel is a client's connection to one server.
type Tunnel struct {
	conn   *pipeline.Conn
	stream *upstream.Stream
}

// Open sends the command that begins one. It returns nil if it has answered with an error instead.
func Open(c *pipeline.Conn, op *pipeline.Op) *Tunnel {
	if c.Redis.Cluster() {
		c.Fail(pipeline.ForOneNode(op.Spec))
		return nil
	}
	c.Barrier()
	if err := c.Relief.FlushCounters(); err != nil {
		c.Fail(err)
		return nil
	}
	t := &Tunnel{conn: c}
	stream, failure := c.Redis.Listen(c.Redis.AnyShard(), c.Session.Identity(), t)
	if stream == nil {
		c.Pass(failure)
		return nil
	}
	t.stream = stream
	t.Send(op)
	return t
}

// Send passes on one of the client's commands.
func (t *Tunnel) Send(op *pipeline.Op) {
	t.conn.Count(report.Passed)
	t.stream.Write(op.Frame)
}

// Close ends the connection to the server.
func (t *Tunnel) Close() { t.stream.Close() }

// Read implements upstream.Listener.
func (t *Tunnel) Read(data []byte) (int, error) {
	t.conn.Queue.Message(data)
	t.conn.KeepPace(func() bool { return false })
	return len(data), nil
}

// Lost implements upstream.Listener.
func (t *Tunnel) Lost() { t.conn.HangUp() }
