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

	unreachable       *problem
	rejected          *problem // set if logging in failed
	roundTrip         time.Duration
	chain             []*x509.Certificate
	hello             []byte
	stopCloseOnCancel func() bool // stops the context from closing the socket; false if it already has
}

func (n *server) answered() bool { return n.unreachable == nil }
func (n *server) loggedIn() bool { return n.answered() && n.rejected == nil }

// helloField returns a field of the server's reply to HELLO. Checks prefer that to INFO, since no ACL can
// deny HELLO.
func (n *server) helloField(name string) string { return field(n.hello, name) }

// connect dials n and logs in, and records any problem in n. It sends HELLO first, so that a password goes
// only to something that speaks Redis's protocol.
func (s *survey) connect(ctx context.Context, n *server) {
	n.timeout = s.settings.Redis.Timeout
	n.socket, n.err = s.direct.Dial(ctx, n.Endpoint)
	if n.err != nil {
		n.socket = nil
		n.unreachable = s.diagnose(ctx, n)
		return
	}
	n.stopCloseOnCancel = context.AfterFunc(ctx, func() { _ = n.socket.Close() })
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
	n.unreachable = notServing(n.hello)
	if n.unreachable != nil {
		return
	}
	n.rejected = s.logIn(n)
	if n.rejected != nil {
		return
	}
	n.unreachable = notServing(n.ask("PING"))
	if n.err != nil {
		n.unreachable = s.connectionProblem(n)
	}
}

func (n *server) close() {
	if n.socket != nil && n.stopCloseOnCancel() {
		_ = n.socket.Close() // it carried nothing that could be lost
	}
}

func filter(servers []*server, keep func(*server) bool) (kept []*server) {
	for _, n := range servers {
		if keep(n) {
			kept = append(kept, n)
		}
	}
	return kept
}
