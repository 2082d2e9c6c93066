package upstream

// Redis can let a connection in for what it is, with no password:
//
//  1. In protected mode, while the default user has no password, it takes only connections
//     from loopback or a Unix socket. It tells any other DENIED and closes it, before AUTH.
//  2. With tls-auth-clients, it takes only those that present a certificate.
//
// heatsink's connections may pass either test where a client of heatsink's would not.

import (
	"context"
	"crypto/tls"
	"slices"
	"time"

	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/slot"
	"github.com/heatsink/heatsink/internal/redis/sock"
)

const remedies = "Give Redis's default user a password, or give clients certificates under heatsink's tls.client_ca_file"

var (
	deniedProtected = resp.Error("DENIED heatsink: Redis is running in protected mode and its default user has no password, " +
		"so only local clients are accepted. " + remedies + ", or, if the network is trusted, CONFIG SET protected-mode no.")
	deniedUnknown = resp.Error("DENIED heatsink: Redis's default user has no password, and Redis won't say whether it is in protected mode, " +
		"so only local clients are accepted. " + remedies + ", or, if protected mode is off, give heatsink's user +config|get " +
		"or put an address other than loopback in redis.url.")
	deniedUncertified = resp.Error("DENIED heatsink: Redis asks for a client certificate and no password, and heatsink doesn't lend its own, " +
		"so only local clients are accepted. " + remedies + ".")

	protectedModeFrame = resp.Frame("CONFIG", "GET", "protected-mode")
)

// OutsiderAdmission returns nil if, within maxAge, Redis would have taken a connection from
// another host with no certificate, if only to ask for its password. Otherwise it returns
// DENIED with the reason, or another error if Redis couldn't be asked.
func (r *Redis) OutsiderAdmission(maxAge time.Duration) (refusal []byte) {
	return r.admission.outsider.get(r, maxAge, func() ([]byte, bool) {
		replies := SideBySide(r.shardsToAsk(), r.judgeOutsider)
		// One shard's refusal is enough. One that is down mustn't keep clients from the rest.
		if i := slices.IndexFunc(replies, func(reply Reply) bool { return !reply.Failed && reply.Frame != nil }); i >= 0 {
			return replies[i].Frame, true
		}
		if slices.ContainsFunc(replies, func(reply Reply) bool { return !reply.Failed }) {
			return nil, true
		}
		return replies[0].Frame, false
	})
}

// shardsToAsk returns those that are reachable, or all if none is.
func (r *Redis) shardsToAsk() []*Shard {
	reachable := slices.DeleteFunc(slices.Clone(r.Shards()), func(s *Shard) bool { return !s.Reachable() })
	if len(reachable) == 0 {
		return r.Shards()
	}
	return reachable
}

// judgeOutsider returns an empty reply if the shard would take an outsider, and a failed one if it can't be asked.
func (r *Redis) judgeOutsider(shard *Shard) Reply {
	if shard.isRemote() && !r.presentsCertificate { // heatsink is an outsider itself
		return Reply{}
	}
	anonymous := r.NewDedicatedPool(Identity{})
	defer anonymous.Close()
	// Only a connection that sends no AUTH can tell, since a user with no password accepts any.
	ping := anonymous.RunOn(shard, &Request{Frame: pingFrame, Slot: slot.None})
	switch {
	case resp.HasError(ping.Frame, "NOAUTH"):
		return Reply{}
	case ping.Failed || refusesConnection(ping.Frame):
		return Reply{Frame: ping.Frame, Failed: true}
	case r.presentsCertificate && !r.answersUncertified(shard):
		return Reply{Frame: deniedUncertified}
	case shard.isRemote():
		return Reply{}
	}
	return r.judgeProtectedMode(shard, anonymous)
}

// judgeProtectedMode asks as the default user first, who is likelier than heatsink's own to have the right.
func (r *Redis) judgeProtectedMode(shard *Shard, anonymous *Pool) Reply {
	own := r.NewAdminPool(0, nil)
	defer own.Close()
	for _, pool := range []*Pool{anonymous, own} {
		reply := pool.RunOn(shard, &Request{Frame: protectedModeFrame, Slot: slot.None})
		mode := resp.Field(reply.Frame, "protected-mode")
		switch {
		case pool == anonymous && (reply.Failed || resp.HasError(reply.Frame, "BUSY")):
			return Reply{Frame: reply.Frame, Failed: true}
		case mode == nil: // CONFIG is refused, or renamed
		case string(resp.Text(mode)) == "no":
			return Reply{}
		default:
			return Reply{Frame: deniedProtected}
		}
	}
	return Reply{Frame: deniedUnknown}
}

// isRemote reports whether the shard has been reached at an address other than loopback.
func (s *Shard) isRemote() bool {
	ip := s.ip.Load()
	return ip != nil && !ip.IsLoopback() && !ip.IsUnspecified()
}

// answersUncertified reports whether the shard answers a connection that presents no certificate.
// Under TLS 1.3 the handshake ends before the server has judged, so it takes a command to tell.
func (r *Redis) answersUncertified(shard *Shard) bool {
	ctx, cancel := context.WithTimeout(r.ctx, r.timeout)
	defer cancel()
	settings := r.tlsFor(shard.Addr)
	settings.Certificates = nil
	dialer := tls.Dialer{Config: settings}
	conn, err := dialer.DialContext(ctx, shard.network, shard.Addr)
	if err != nil {
		return false
	}
	socket, err := sock.Wrap(conn)
	if err != nil {
		return false
	}
	defer socket.Close()
	defer context.AfterFunc(ctx, socket.Abort)()
	_, err = roundTrip(socket, "PING")
	return err == nil
}
