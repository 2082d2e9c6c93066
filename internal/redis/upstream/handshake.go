package upstream

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/sock"
)

// Identity is the state of a connection that decides what its commands may do
// and how they are answered. Clients with equal identities share connections.
type Identity struct {
	Credentials
	DB    int
	RESP3 bool

	own bool // use heatsink's credentials, read afresh for each connection
}

// Credentials are the arguments of AUTH. The zero value means no AUTH at all.
type Credentials struct {
	Username, Password string
	Given              bool
}

// handshakeRefusal is Redis's own error, which clients get word for word.
type handshakeRefusal string

func (r handshakeRefusal) Error() string { return string(r) }

// connect dials and assumes the link's identity. The socket aborts when ctx ends,
// which it makes happen if this takes longer than redis.timeout.
func (l *Conn) connect(ctx context.Context, abort context.CancelCauseFunc) (*sock.Conn, error) {
	defer time.AfterFunc(l.redis.timeout, func() { abort(l.redis.overdue()) }).Stop()
	conn, err := l.redis.dial(ctx, l.shard.network, l.shard.Addr)
	if err != nil {
		return nil, err
	}
	socket, err := sock.Wrap(conn)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, socket.Abort)
	if err := l.handshake(socket); err != nil {
		_ = socket.Close() // err says more
		return nil, err
	}
	l.shard.setReachable(l.redis.log, nil)
	moved := l.shard.noteAddress(conn.RemoteAddr())
	if moved {
		l.redis.refreshSoon()
	}
	return socket, nil
}

func (l *Conn) handshake(socket *sock.Conn) error {
	credentials := l.identity.Credentials
	if l.identity.own {
		var err error
		credentials, err = l.redis.credentials()
		if err != nil {
			return err
		}
	}
	// Redis can be told to take a client certificate as a user's credentials.
	if l.redis.presentsCertificate && !l.identity.own && !credentials.Given {
		if _, err := roundTrip(socket, "RESET"); err != nil {
			return err
		}
	}
	// One at a time: some servers drop the reply to an AUTH that fails in a pipeline.
	steps := setupCommands(credentials, l.identity)
	if l.shard.isReplica && !l.identity.own && l.redis.Cluster() {
		steps = append(steps, []string{"READONLY"})
	}
	for _, step := range steps {
		reply, err := roundTrip(socket, step...)
		if err != nil {
			return err
		}
		if resp.IsError(reply) {
			return handshakeRefusal(resp.Text(reply))
		}
	}
	switch {
	case l.tracks:
		return l.startTracking(socket)
	case l.watcher != nil || l.streams:
		return l.learnID(socket)
	case !l.private && !credentials.Given:
		return checkAdmitted(socket)
	case !l.shard.Reachable(): // a process that is frozen still takes connections
		_, err := roundTrip(socket, "HELLO")
		return err
	}
	return nil
}

func setupCommands(credentials Credentials, identity Identity) (steps [][]string) {
	switch {
	case credentials.Username != "":
		steps = append(steps, []string{"AUTH", credentials.Username, credentials.Password})
	case credentials.Given:
		steps = append(steps, []string{"AUTH", credentials.Password})
	}
	if identity.RESP3 {
		steps = append(steps, []string{"HELLO", "3"})
	}
	if identity.DB != 0 {
		steps = append(steps, []string{"SELECT", strconv.Itoa(identity.DB)})
	}
	return steps
}

// checkAdmitted keeps a connection that Redis hasn't admitted from being shared:
// one client's large command would make Redis close it.
func checkAdmitted(socket *sock.Conn) error {
	reply, err := roundTrip(socket, "PING")
	if err == nil && turnsAway(reply) {
		return handshakeRefusal(resp.Text(reply))
	}
	return err
}

// learnID uses HELLO because, unlike CLIENT ID, no ACL can deny it.
func (l *Conn) learnID(socket *sock.Conn) error {
	reply, err := roundTrip(socket, "HELLO")
	if err != nil {
		return err
	}
	if turnsAway(reply) {
		return handshakeRefusal(resp.Text(reply))
	}
	l.id.Store(connectionID(reply))
	return nil
}

// connectionID reads the reply to HELLO, and returns 0 if that is an error.
func connectionID(hello []byte) (id int64) {
	if field := resp.Field(hello, "id"); field != nil {
		id, _ = resp.Int(field)
	}
	return id
}

func (l *Conn) startTracking(socket *sock.Conn) error {
	reply, err := roundTrip(socket, "CLIENT", "TRACKING", "ON")
	switch {
	case err != nil:
		return err
	case !resp.IsError(reply):
		l.watcher.Connected("")
	case resp.HasError(reply, "ERR", "NOPERM"):
		l.watcher.Connected(string(resp.Text(reply)))
	default: // BUSY or the like, which will pass
		return handshakeRefusal(resp.Text(reply))
	}
	return nil
}

var errAnswered = errors.New("answered")

func roundTrip(socket *sock.Conn, args ...string) (reply []byte, err error) {
	if _, err := socket.Write(resp.Frame(args...)); err != nil {
		return nil, err
	}
	var scanner resp.Scanner
	err = socket.Consume(func(data []byte) (int, error) {
		length, err := scanner.Next(data, 1)
		if length == 0 {
			return 0, err
		}
		reply = append(reply, data[:length]...)
		return length, errAnswered
	})
	if errors.Is(err, errAnswered) {
		return reply, nil
	}
	return nil, err
}
