package doctor

import (
	"errors"
	"net"
	"slices"
	"time"

	"github.com/heatsink/heatsink/internal/redis/resp"
)

// maxReply is far more than CLUSTER SLOTS takes, with every slot a range of its own.
const maxReply = 32 << 20

var errNotRedis = errors.New("what answers isn't Redis")

// conn sends one command at a time to one server. After a failure, ask returns nil without sending
// anything, so a check can send all its commands and look at err once, at the end.
type conn struct {
	socket  net.Conn
	timeout time.Duration
	err     error
}

func (c *conn) ask(args ...string) (reply []byte) {
	if c.err == nil {
		reply, c.err = c.roundTrip(resp.Frame(args...))
	}
	return reply
}

func (c *conn) roundTrip(frame []byte) ([]byte, error) {
	if err := c.socket.SetDeadline(time.Now().Add(c.timeout)); err != nil {
		return nil, err
	}
	if _, err := c.socket.Write(frame); err != nil {
		return nil, err
	}
	var scanner resp.Scanner
	var data []byte
	for len(data) < maxReply {
		data = slices.Grow(data, 4096)
		n, err := c.socket.Read(data[len(data):cap(data)])
		data = data[:len(data)+n]
		length, malformed := scanner.Next(data, 1)
		switch {
		case malformed != nil:
			return nil, errNotRedis
		case length > 0:
			return data[:length], nil
		case err != nil:
			return nil, err
		}
	}
	return nil, errNotRedis
}
