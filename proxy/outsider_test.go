package proxy_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"path/filepath"
	"strings"
	"testing"

	"github.com/heatsink/heatsink/internal/test/redistest"
	"github.com/heatsink/heatsink/proxy"
)

const pong = "+PONG\r\n"

// farListener is on loopback, but its connections say that they come from another host.
type farListener struct{ *net.TCPListener }

type farConn struct{ *net.TCPConn }

func (farConn) RemoteAddr() net.Addr { return &net.TCPAddr{IP: net.IPv4(192, 0, 2, 1), Port: 50000} }

func (l farListener) Accept() (net.Conn, error) {
	conn, err := l.AcceptTCP()
	if err != nil {
		return nil, err
	}
	return farConn{conn}, nil
}

func listenFar(t *testing.T) net.Listener {
	t.Helper()
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	return farListener{listener}
}

// serveOn starts a proxy on listener, and returns a way to connect to it.
func serveOn(t *testing.T, listener net.Listener, url, yaml string) (dial func() *redistest.Conn) {
	t.Helper()
	p, err := proxy.New(settingsFor(t, url, yaml), slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	served := make(chan error)
	go func() { served <- p.Serve(listener) }()
	t.Cleanup(func() {
		_ = p.Shutdown(context.Background()) // nothing is deferred
		<-served
	})
	return func() *redistest.Conn { return redistest.Dial(t, listener.Addr().String()) }
}

// wantDenied sends nothing, since Redis doesn't wait for a command either.
func wantDenied(t *testing.T, conn *redistest.Conn, reason string) {
	t.Helper()
	if reply := conn.Reply(); !strings.HasPrefix(reply, "-DENIED ") || !strings.Contains(reply, reason) {
		t.Fatalf("got %q, want DENIED with %q", reply, reason)
	}
	conn.WantClosed()
}

func TestProtectedModeKeepsOutARemoteClient(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	redistest.Dial(t, server.Addr).Want("ACL SETUSER app on >pw ~* +@all", redistest.OK)
	dial := serveOn(t, listenFar(t), server.URL(), "")
	for _, first := range []string{"PING", "AUTH default anything", "HELLO 3 AUTH default anything", "AUTH app pw", "RESET"} {
		conn := dial()
		conn.Send(first, "SET k v")
		wantDenied(t, conn, "running in protected mode")
	}
	wantDenied(t, dial(), "protected-mode no")
	wantReplies(t, server.Keys())
}

func TestProtectedModeLetsInALocalClient(t *testing.T) {
	t.Parallel()
	server, h := standalone(t, "")
	server.Do("CONFIG", "RESETSTAT") // Valkey runs CONFIG GET as it starts
	h.dial().Want("PING", pong)
	socket, err := net.Listen("unix", filepath.Join(t.TempDir(), "s"))
	if err != nil {
		t.Fatal(err)
	}
	serveOn(t, socket, server.URL(), "")().Want("PING", pong)
	if calls := server.Calls("config|get"); calls != 0 {
		t.Errorf("local clients cost %d calls of CONFIG GET", calls)
	}
}

func TestARemoteClientFollowsRedisSettings(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "--protected-mode", "no")
	admin := redistest.Dial(t, server.Addr)
	dial := serveOn(t, listenFar(t), server.URL(), "cache: {max_age: 50ms}")
	await := func(change, reply string) {
		t.Helper()
		admin.Want(change, redistest.OK)
		redistest.Eventually(t, reply+" after "+change, func() bool {
			conn := dial()
			defer conn.Close()
			return strings.HasPrefix(conn.Do("PING"), reply)
		})
	}
	early := dial()
	early.Want("PING", pong)
	await("CONFIG SET protected-mode yes", "-DENIED")
	early.Want("PING", pong) // Redis, too, judges only new connections

	await("CONFIG SET requirepass s3cret", "-NOAUTH")
	insider, loiterer := dial(), dial()
	wantReplies(t, insider.Pipeline("AUTH s3cret", "PING"), redistest.OK, pong)
	loiterer.WantError("AUTH default wrong", "WRONGPASS")

	await("ACL SETUSER default nopass", "-DENIED")
	loiterer.Send("AUTH default wrong", "SET k v")
	wantDenied(t, loiterer, "protected mode")
	await("CONFIG SET protected-mode no", pong)
	wantReplies(t, server.Keys())
}

func TestRemoteClientsShareOneQuestion(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "--protected-mode", "no")
	server.Do("CONFIG", "RESETSTAT") // Valkey runs CONFIG GET as it starts
	dial := serveOn(t, listenFar(t), server.URL(), "mode: observe\ncache: {max_age: 1h}")
	for range 20 {
		dial().Want("PING", pong)
	}
	if calls := server.Calls("config|get"); calls != 1 {
		t.Errorf("CONFIG GET was called %d times", calls)
	}
}

func TestARemoteClientIsDeniedIfRedisWontSay(t *testing.T) {
	t.Parallel()
	renamed := redistest.Start(t, "--protected-mode", "no", "--rename-command", "CONFIG", "")
	wantDenied(t, serveOn(t, listenFar(t), renamed.URL(), "")(), "won't say")

	server := redistest.Start(t, "--protected-mode", "no")
	admin := redistest.Dial(t, server.Addr)
	dial := func() *redistest.Conn { return serveOn(t, listenFar(t), "redis://heatsink:pw@"+server.Addr, "")() }
	admin.Want("ACL SETUSER heatsink on >pw "+leastACL+" -config|get", redistest.OK)
	dial().Want("PING", pong) // the default user may ask
	admin.Want("ACL SETUSER default -config", redistest.OK)
	wantDenied(t, dial(), "+config|get")
	admin.Want("ACL SETUSER heatsink +config|get", redistest.OK)
	dial().Want("PING", pong)
}

func TestARemoteClientThatCameDuringAnOutageIsJudgedAfterIt(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	dial := serveOn(t, listenFar(t), server.URL(), "")
	server.Kill()
	conn := dial()
	conn.WantError("SET k v", "ERR heatsink")
	server.Restart()
	redistest.Eventually(t, "a denial", func() bool { return strings.HasPrefix(conn.Do("SET", "k", "v"), "-DENIED") })
	conn.WantClosed()
	wantReplies(t, server.Keys())
}

func TestOneProtectedShardKeepsOutARemoteClientButADeadOneDoesnt(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 3, "--protected-mode", "no")
	cluster[2].Do("CONFIG", "SET", "protected-mode", "yes")
	dial := serveOn(t, listenFar(t), cluster[0].URL(), "cache: {max_age: 20ms}")
	wantDenied(t, dial(), "protected mode")
	cluster[2].Kill()
	redistest.Eventually(t, "a client to be let in", func() bool { return dial().Do("PING") == pong })
}

func TestHeatsinksCertificateLetsInNoRemoteClient(t *testing.T) {
	t.Parallel()
	authority := redistest.NewAuthority(t)
	server, own := redistest.StartTLS(t, authority, "cache.example"), authority.Issue("heatsink")
	admin := redistest.Dial(t, server.Addr)
	admin.Want("CONFIG SET protected-mode no", redistest.OK)
	url := "rediss://" + server.TLSAddr
	yaml := fmt.Sprintf("redis: {tls: {ca_file: %q, cert_file: %q, key_file: %q, server_name: cache.example}}", authority.File, own.CertFile, own.KeyFile)
	plain := func() *redistest.Conn { return serveOn(t, listenFar(t), url, yaml)() }
	encrypted := func(policy tls.ClientAuthType) *redistest.Conn {
		listener := tls.NewListener(listenFar(t), &tls.Config{Certificates: []tls.Certificate{own.Pair}, ClientCAs: authority.Pool, ClientAuth: policy})
		conn := serveOn(t, listener, url, yaml)()
		conn.Conn = tls.Client(conn.Conn, &tls.Config{ServerName: "heatsink", RootCAs: authority.Pool, Certificates: []tls.Certificate{authority.Issue("app").Pair}})
		return conn
	}

	wantDenied(t, plain(), "client certificate")
	wantDenied(t, encrypted(tls.NoClientCert), "client certificate")
	encrypted(tls.RequireAndVerifyClientCert).Want("PING", pong)
	startHeatsink(t, url, yaml).dial().Want("PING", pong)

	admin.Want("CONFIG SET tls-auth-clients optional", redistest.OK)
	plain().Want("PING", pong)
	admin.Want("CONFIG SET protected-mode yes", redistest.OK)
	wantDenied(t, plain(), "protected mode")

	admin.Want("CONFIG SET tls-auth-clients yes requirepass s3cret", redistest.OK)
	conn := plain()
	conn.WantError("PING", "NOAUTH")
	wantReplies(t, conn.Pipeline("AUTH s3cret", "PING"), redistest.OK, pong)
}
