package doctor

import (
	"fmt"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/test/redistest"
)

func TestWhyAServerIsOutOfReach(t *testing.T) {
	t.Parallel()
	redis, nobody := redistest.Start(t), redistest.FreeAddr(t)
	examine(t, "", asHeatsink(nobody)).finds("FAIL reach: connection refused").
		says("correct redis.url", "couldn't check credentials, topology, version, rights, tracking, eviction")
	examine(t, "", "redis://"+nobody, redis.URL()).finds("warn reach: "+nobody, "FAIL topology: they aren't a Cluster")

	web := httptest.NewServer(nil)
	defer web.Close()
	examine(t, "", asHeatsink(web.Listener.Addr().String())).finds("FAIL reach: what answers isn't Redis")

	full := redistest.Start(t)
	redistest.Dial(t, full.Addr).Want("CONFIG SET maxclients 1", redistest.OK)
	examine(t, "", full.URL()).finds("FAIL reach: all the clients that it allows")

	defer redis.Freeze()()
	examine(t, "redis: {timeout: 100ms}", redis.URL()).finds("FAIL reach: no answer within redis.timeout (100ms)")
}

func TestEachMistakeInTLSIsToldApart(t *testing.T) {
	t.Parallel()
	authority := redistest.NewAuthority(t)
	redis, own := redistest.StartTLS(t, authority, "redis.test"), authority.Issue("heatsink")
	url := "rediss://" + redis.TLSAddr
	ca, name := "ca_file: "+authority.File, "server_name: redis.test"
	pair := fmt.Sprintf("cert_file: %s, key_file: %s", own.CertFile, own.KeyFile)
	with := func(a, b string) string { return fmt.Sprintf("redis: {tls: {%s, %s}}", a, b) }
	good := with(ca+", "+name, pair)

	examine(t, good, url).finds().says("the first to expire does so on")
	examine(t, with(ca, pair), url).finds("FAIL reach: for another name").says("set redis.tls.server_name: redis.test")
	examine(t, with(name, pair), url).finds("FAIL reach: an authority that heatsink doesn't know")
	examine(t, with(ca, name), url).finds("FAIL reach: without a client certificate")
	examine(t, "", "redis://"+redis.TLSAddr).finds("FAIL reach: it speaks only TLS")
	examine(t, "redis: {timeout: 1s}", "rediss://"+redis.Addr).finds("FAIL reach: it doesn't speak TLS")

	// The certificates are good for an hour either side of now.
	examineAfter(t, 50*time.Minute, good, url).finds("warn certificates: redis.tls.cert_file expires on",
		"warn certificates: its certificate expires on", `warn certificates: its authority "authority" expires on`)
	listening := "tls: {" + pair + "}"
	examineAfter(t, 2*time.Hour, listening, redis.URL()).finds("FAIL certificates: tls.cert_file expired on")
	examineAfter(t, -2*time.Hour, listening, redis.URL()).finds("FAIL certificates: tls.cert_file isn't valid before")
}

func TestAFileThatWouldStopHeatsinkStartingFails(t *testing.T) {
	t.Parallel()
	redis, junk := redistest.Start(t), writeFile(t, secret)
	examine(t, "redis: {password_file: "+junk+".missing}", redis.URL()).finds("FAIL files: redis.password_file")
	examine(t, "redis: {tls: {ca_file: "+junk+"}}", "rediss://"+redis.Addr).finds("FAIL files: redis.tls")
	examine(t, fmt.Sprintf("tls: {cert_file: %s, key_file: %[1]s}", junk), redis.URL()).finds("FAIL files: tls")
}

func TestCredentials(t *testing.T) {
	t.Parallel()
	open, locked := redistest.Start(t), redistest.Start(t, "--requirepass", secret)
	examine(t, "", "redis://:"+secret+"@"+locked.Addr).finds().says(`logged in as "default"`)
	examine(t, "redis: {password_file: "+writeFile(t, secret+"\n")+"}", locked.URL()).finds()
	examine(t, "", locked.URL()).finds("FAIL credentials: heatsink has none")
	examine(t, "", "redis://:"+secret+"x@"+locked.Addr).finds(`FAIL credentials: refuses the password of "default"`)
	examine(t, "", "redis://:"+secret+"@"+open.Addr).finds("FAIL credentials: the default user takes none")

	// Its error quotes the arguments of the command that it doesn't know.
	parrot := redistest.Start(t, "--rename-command", "AUTH", "")
	examine(t, "", asHeatsink(parrot.Addr)).finds(`FAIL credentials: "heatsink"`)
}
