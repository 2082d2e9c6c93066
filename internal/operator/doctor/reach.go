package doctor

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"time"
)

const lostServer = "every command that needs this server fails"

// protocolProbeTimeout bounds the retry after a failed connection, which uses plain text if TLS is
// configured and TLS if it isn't.
const protocolProbeTimeout = time.Second

func checkReach(s *survey) (v assessment) {
	var trips []time.Duration
	for _, n := range s.servers {
		if n.answered() {
			trips = append(trips, n.roundTrip.Round(time.Microsecond))
		} else {
			v.add(s.downgradeIfSpare(*n.unreachable, n), n.Addr)
		}
	}
	switch {
	case len(trips) == 1:
		v.okText = fmt.Sprintf("%s answers in %s", s.servers[0].Addr, milliseconds(trips[0]))
	case len(trips) > 1:
		v.okText = fmt.Sprintf("%d servers answer in %s to %s", len(trips), milliseconds(slices.Min(trips)), milliseconds(slices.Max(trips)))
	}
	return v
}

func milliseconds(d time.Duration) string { return fmt.Sprintf("%.2f ms", d.Seconds()*1000) }

// diagnose explains why a server never gave a first reply.
func (s *survey) diagnose(ctx context.Context, n *server) *problem {
	if unverified, ok := errors.AsType[*tls.CertificateVerificationError](n.err); ok {
		return certificateProblem(unverified)
	}
	op, _ := errors.AsType[*net.OpError](n.err)
	if op != nil && op.Op == "dial" { // nothing is listening, so there is nothing more to try
		return s.connectionProblem(n)
	}
	// A server that rejects the client's certificate sends a TLS alert. In TLS 1.3 it does so after
	// the handshake, and the reset of the connection can arrive before the alert is read.
	alerted := op != nil && op.Op == "remote error"
	resetAfterHandshake := n.chain != nil && !timedOut(n.err) && !errors.Is(n.err, errNotRedis)
	switch {
	case alerted || resetAfterHandshake:
		return &problem{fail, "it ends the TLS connection, as Redis does without a client certificate that it trusts", lostServer,
			"set redis.tls.cert_file and redis.tls.key_file to one from the authority in Redis's tls-ca-cert-file"}
	case !s.direct.TLS():
		answered := probeTLS(ctx, n)
		if answered {
			return &problem{fail, "it speaks only TLS", lostServer, "begin redis.url with rediss://"}
		}
	case n.chain == nil:
		answered := probePlainText(ctx, n)
		if answered {
			return &problem{fail, "it doesn't speak TLS", lostServer, "give the address of Redis's tls-port, or begin redis.url with redis://"}
		}
	}
	return s.connectionProblem(n)
}

// connectionProblem describes n.err. It leaves out addresses, so that the same failure on several servers
// is reported once.
func (s *survey) connectionProblem(n *server) *problem {
	p := &problem{level: fail, lost: lostServer}
	lookUp, _ := errors.AsType[*net.DNSError](n.err)
	switch {
	case lookUp != nil:
		p.what = "its name can't be looked up: " + lookUp.Err
	case timedOut(n.err):
		p.what = fmt.Sprintf("no answer within redis.timeout (%v)", n.timeout)
	case errors.Is(n.err, io.EOF):
		p.what = "it closed the connection"
	default:
		p.what = rootCause(n.err).Error()
	}
	const alive = "see that it is running and that no firewall is in the way; "
	switch {
	case n.isSentinel:
		p.fix = alive + "or correct redis.sentinel.addresses"
	case !n.announced:
		p.fix = alive + "or correct redis.url"
	case s.kind == cluster:
		p.fix = alive + "the Cluster announces this address, so behind NAT set cluster-announce-ip and cluster-announce-port on the node"
	default:
		p.fix = alive + "Sentinel announces this address, so behind NAT have it monitor one that heatsink can reach"
	}
	return p
}

// notServing returns a problem if reply shows that the server is refusing all clients, and otherwise nil.
func notServing(reply []byte) *problem {
	for _, known := range []struct{ prefix, what, fix string }{
		{"DENIED", "it is in protected mode", "give Redis's default user a password: CONFIG SET requirepass PASSWORD"},
		{"ERR max number of clients", "it has all the clients that it allows", "close some, or raise the limit: CONFIG SET maxclients NUMBER"},
		{"LOADING", "it is loading its data", "wait until it has"},
		{"BUSY", "a script is holding it up", "wait, or end the script: SCRIPT KILL"},
		{"MASTERDOWN", "it is a replica that has lost its primary", "put the primary's address in redis.url"},
	} {
		if refused(reply, known.prefix) {
			return &problem{fail, known.what, lostServer, known.fix}
		}
	}
	return nil
}

func probePlainText(ctx context.Context, n *server) bool {
	timeout := min(n.timeout, protocolProbeTimeout)
	socket, err := (&net.Dialer{Timeout: timeout}).DialContext(ctx, n.Network, n.Addr)
	if err != nil {
		return false
	}
	defer socket.Close()
	return (&conn{socket: socket, timeout: timeout}).ask("HELLO", "2") != nil
}

func probeTLS(ctx context.Context, n *server) bool {
	dialer := &tls.Dialer{NetDialer: &net.Dialer{Timeout: min(n.timeout, protocolProbeTimeout)}}
	socket, err := dialer.DialContext(ctx, n.Network, n.Addr)
	if err == nil {
		defer socket.Close()
	}
	_, sentCertificate := errors.AsType[*tls.CertificateVerificationError](err)
	return err == nil || sentCertificate
}

func timedOut(err error) bool {
	failure, ok := errors.AsType[net.Error](err)
	return ok && failure.Timeout()
}

func rootCause(err error) error {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return err
}
