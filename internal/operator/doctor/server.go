package doctor

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"time"

	"github.com/heatsink/heatsink/internal/redis/upstream"
)

// server is one address, and what came of connecting to it.
type server struct {
	upstream.Endpoint
	conn

	isSentinel bool // by the configuration
	announced  bool // by a Cluster or a Sentinel, and not in the configuration

	unreachable *problem
	rejected    *problem // its credentials
	roundTrip   time.Duration
	chain       []*x509.Certificate
	hello       []byte
	release     func() bool // from the context that would close it
}

func (n *server) answered() bool { return n.unreachable == nil }
func (n *server) admitted() bool { return n.answered() && n.rejected == nil }

// says returns a field of HELLO, which unlike INFO no ACL can deny.
func (n *server) says(name string) string { return field(n.hello, name) }

// visit connects and logs in. A password is sent only once Redis has been heard.
func (s *survey) visit(ctx context.Context, n *server) {
	n.timeout = s.settings.Redis.Timeout
	n.socket, n.err = s.direct.Dial(ctx, n.Endpoint)
	if n.err != nil {
		n.socket = nil
		n.unreachable = s.diagnose(ctx, n)
		return
	}
	n.release = context.AfterFunc(ctx, func() { _ = n.socket.Close() })
	if secure, ok := n.socket.(*tls.Conn); ok {
		n.chain = secure.ConnectionState().VerifiedChains[0]
	}
	began := time.Now()
	n.hello = n.ask("HELLO", "2")
	n.roundTrip = time.Since(began)
	if n.err != nil {
		n.unreachable = s.diagnose(ctx, n)
		return
	}
	n.unreachable = turnedAway(n.hello)
	if n.unreachable != nil {
		return
	}
	n.rejected = s.logIn(n)
	if n.rejected != nil {
		return
	}
	n.unreachable = turnedAway(n.ask("PING"))
	if n.err != nil {
		n.unreachable = s.broken(n)
	}
}

func (n *server) close() {
	if n.socket != nil && n.release() {
		_ = n.socket.Close() // it carried nothing that could be lost
	}
}

func those(servers []*server, keep func(*server) bool) (kept []*server) {
	for _, n := range servers {
		if keep(n) {
			kept = append(kept, n)
		}
	}
	return kept
}
