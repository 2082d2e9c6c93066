package proxy

import (
	"crypto/tls"
	"net"

	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/slot"
	"github.com/heatsink/heatsink/internal/redis/upstream"
	"github.com/heatsink/heatsink/internal/report"
)

// isOutsider reports whether the client has come over the network with no certificate.
// It must gain nothing from heatsink's address or certificate.
func (c *client) isOutsider() bool {
	if encrypted, ok := c.socket.Conn.(*tls.Conn); ok && len(encrypted.ConnectionState().VerifiedChains) > 0 {
		return false
	}
	switch addr := c.socket.RemoteAddr().(type) {
	case *net.UnixAddr:
		return false
	case *net.TCPAddr:
		// Redis 7.0 takes no other address of 127.0.0.0/8 for local.
		return !addr.IP.Equal(net.IPv4(127, 0, 0, 1)) && !addr.IP.Equal(net.IPv6loopback)
	}
	return true
}

// checkOrigin returns the error that the client gets for where it is from, if any.
func (c *client) checkOrigin() (refusal []byte) {
	if !c.isOutsider() {
		return nil
	}
	refusal = c.proxy.redis.OutsiderAdmission(c.proxy.settings().Cache.MaxAge)
	if isDenial(refusal) {
		c.proxy.warnings.outsider.warn(c.proxy.log, "refused a client that isn't local",
			"client", c.socket.RemoteAddr().String(), "reason", string(resp.Text(refusal)))
	}
	return refusal
}

// isDenial reports whether a refusal ends the connection.
func isDenial(refusal []byte) bool { return refusal != nil && resp.HasError(refusal, "DENIED") }

// greet reports whether the client may stay. Like Redis, it denies one without waiting for a command.
func (c *client) greet() bool {
	refusal := c.checkOrigin()
	if !isDenial(refusal) {
		return true
	}
	c.outbox.put(refusal)
	c.barrier()
	return false
}

// checkAdmission finds out whether Redis would serve a new connection from where the client is,
// that sent no AUTH. The shared one proves nothing: it may be older than the password.
func (c *client) checkAdmission() {
	refusal := c.checkOrigin()
	if refusal == nil {
		refusal = c.proxy.redis.Admission(c.proxy.settings().Cache.MaxAge)
	}
	c.setBarred(refusal)
}

func (c *client) setBarred(reply []byte) {
	c.barred, c.admitted = reply, reply == nil
	c.parser.Stranger = reply != nil && resp.HasError(reply, "NOAUTH")
}

// turnAway answers a command of a client that isn't admitted, before it can touch
// anything that others use, unless it is one that Redis takes from anyone.
func (c *client) turnAway(spec *command.Spec, cmd resp.Command) bool {
	switch {
	case spec.Control == command.Quit || spec.Control == command.HTTP:
		return false
	case isDenial(c.barred):
		c.answer(report.Local, c.barred)
		c.hangUp()
	case !c.parser.Stranger: // Redis is away, or full
		c.answer(report.Local, c.barred)
		c.endIfMisled(true)
	case spec.Control == command.Identify || spec.Control == command.Reset:
		return false
	case spec.Plainly(cmd.Args):
		c.answer(report.Local, c.barred)
	default: // Redis looks at the name and the arity first
		c.answer(report.Passed, c.proxy.redis.Alone(upstream.Identity{}, &upstream.Request{Frame: cmd.Frame, Slot: slot.None}).Frame)
	}
	return true
}
