package proxy

import (
	"crypto/tls"
	"net"

	"github.com/heatsink/heatsink/internal/pipeline"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/slot"
	"github.com/heatsink/heatsink/internal/redis/upstream"
	"github.com/heatsink/heatsink/internal/report"
)

// isOutsider reports whether the client has come over the network with no certificate.
// It must gain nothing from heatsink's address or certificate.
func (c *client) isOutsider() bool {
	if encrypted, ok := c.Socket.Conn.(*tls.Conn); ok && len(encrypted.ConnectionState().VerifiedChains) > 0 {
		return false
	}
	switch addr := c.Socket.RemoteAddr().(type) {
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
	refusal = c.Redis.OutsiderAdmission(c.proxy.relief.Settings().Cache.MaxAge)
	if isDenial(refusal) {
		c.proxy.warnings.outsider.warn(c.proxy.log, "refused a client that isn't local",
			"client", c.Socket.RemoteAddr().String(), "reason", string(resp.Text(refusal)))
	}
	return refusal
}

// isDenial reports whether a refusal ends the connection.
func isDenial(refusal []byte) bool { return refusal != nil && resp.HasError(refusal, "DENIED") }

// checkAdmission finds out whether Redis would serve a new connection from where the client is,
// that sent no AUTH. The shared one proves nothing: it may be older than the password.
func (c *client) checkAdmission() {
	if c.Session.Stale() {
		c.signInAgain()
		return
	}
	refusal := c.checkOrigin()
	if refusal == nil {
		refusal = c.Redis.Admission(c.proxy.relief.Settings().Cache.MaxAge)
	}
	c.setAuthError(refusal)
}

func (c *client) setAuthError(reply []byte) {
	c.authError = reply
	c.admitted = reply == nil
	c.parser.Stranger = needsPassword(reply)
}

func needsPassword(refusal []byte) bool { return refusal != nil && resp.HasError(refusal, "NOAUTH") }

// allowedUnauthenticated reports whether Redis would take a command even from a client that gets authError.
func allowedUnauthenticated(op *pipeline.Op, authError []byte) bool {
	switch op.Spec.Control {
	case command.Quit, command.HTTP:
		return true
	case command.Identify, command.Reset:
		return needsPassword(authError)
	}
	return false
}

// rejectUnauthenticated answers a client that isn't admitted, before its command can touch
// anything that others use.
func (c *client) rejectUnauthenticated(op *pipeline.Op) {
	if needsPassword(c.authError) {
		c.proxy.unauthenticated.Add(1)
	}
	switch {
	case isDenial(c.authError):
		c.Answer(report.Local, c.authError)
		c.HangUp()
	case !needsPassword(c.authError): // Redis is away, or full
		c.Answer(report.Local, c.authError)
		c.CloseIfStateUnknown()
	case op.Spec.Plainly(op.Args):
		c.Answer(report.Local, c.authError)
	default: // Redis looks at the name and the arity first, so only it can say which error applies
		reply := c.Redis.DoDedicated(upstream.Identity{}, &upstream.Request{Frame: op.Frame, Slot: slot.None})
		c.Answer(report.Passed, reply.Frame)
	}
}
