package proxy_test

import (
	"bytes"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/redis/go-redis/v9/logging"
	"go.uber.org/goleak"

	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/internal/operator/sidecar"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/report"
	"github.com/heatsink/heatsink/internal/test/redistest"
)

func TestMain(m *testing.M) {
	logging.Disable()
	goleak.VerifyTestMain(m)
}

// allHot makes every key hot from its first request. Nothing ages out, so a reply
// is fresh only if invalidation works.
const allHot = `
cache: {max_age: 1h}
rules: [{match: "*", pin: true}]`

// allCached is allHot with no check before a reply is served.
const allCached = `
cache: {max_age: 1h}
rules: [{match: "*", pin: true, reads: cached}]`

// eachReadMode runs a test with allHot and with allCached.
func eachReadMode(t *testing.T, test func(t *testing.T, yaml string)) {
	t.Parallel()
	for name, yaml := range map[string]string{"exact": allHot, "cached": allCached} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, yaml)
		})
	}
}

const allCold = "hotkey: {threshold: 1000000000, bandwidth: 1024gb}"

// heatsink is a proxy in this process.
type heatsink struct {
	*sidecar.Sidecar
	t    *testing.T
	stop func() error

	mu     sync.Mutex
	logged bytes.Buffer
}

func settingsFor(t *testing.T, url, yaml string) *config.Config {
	t.Helper()
	if !strings.Contains(yaml, "listen:") {
		yaml += "\nlisten: 127.0.0.1:0"
	}
	settings, err := config.Parse("test", []byte(yaml), config.Flags{Admin: "off", Journal: "none", Redis: []string{url}})
	if err != nil {
		t.Fatal(err)
	}
	return settings
}

func startHeatsink(t *testing.T, url, yaml string) *heatsink {
	t.Helper()
	h := &heatsink{t: t}
	var err error
	if h.Sidecar, err = sidecar.Start(settingsFor(t, url, yaml), slog.New(slog.NewTextHandler(h, nil))); err != nil {
		t.Fatal(err)
	}
	h.stop = sync.OnceValue(h.Stop)
	t.Cleanup(func() {
		if err := h.stop(); t.Failed() {
			t.Logf("stopped with %v, having logged:\n%s", err, h.log())
		}
	})
	return h
}

// standalone starts a server, and a proxy in front of it.
func standalone(t *testing.T, yaml string) (*redistest.Server, *heatsink) {
	t.Helper()
	server := redistest.Start(t)
	return server, startHeatsink(t, server.URL(), yaml)
}

func (h *heatsink) Write(line []byte) (int, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.logged.Write(line)
}

func (h *heatsink) log() string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.logged.String()
}

func (h *heatsink) reload(url, yaml string) {
	h.t.Helper()
	if _, err := h.Proxy.Reload(settingsFor(h.t, url, yaml)); err != nil {
		h.t.Fatal(err)
	}
}

func (h *heatsink) dial() *redistest.Conn { return redistest.Dial(h.t, h.Addr) }

func (h *heatsink) count(route report.Route) int { return int(h.Proxy.Stats().Commands[route]) }

func (h *heatsink) countAll() (n int) {
	for route := range report.Routes {
		n += h.count(route)
	}
	return n
}

// repeatUntil sends a pipeline until a command of it takes route, and returns how
// often it sent it.
func (h *heatsink) repeatUntil(route report.Route, conn *redistest.Conn, commands ...string) (sent int) {
	h.t.Helper()
	before := h.count(route)
	redistest.Eventually(h.t, commands[0]+" to be "+route.String(), func() bool {
		for range 64 { // a trickle isn't worth deferring
			if reply := conn.Pipeline(commands...)[0]; resp.IsError([]byte(reply)) || reply == redistest.Closed {
				h.t.Fatalf("%s = %q", commands[0], reply)
			}
			sent++
			conn.Do("CLIENT", "ID") // counts are added at the end of a batch, which this follows
			if h.count(route) > before {
				return true
			}
		}
		return false
	})
	return sent
}

// repeatUntilKept sends a read until it is answered from memory, after a check or not.
func (h *heatsink) repeatUntilKept(conn *redistest.Conn, command string) {
	h.t.Helper()
	// A lone small read saves nothing, so heatsink would soon stop keeping its reply.
	commands := []string{command, command}
	if strings.HasPrefix(command, "MGET") { // which is partly served only outside a pipeline
		commands = commands[:1]
	}
	redistest.Eventually(h.t, command+" to be answered from memory", func() bool {
		before := h.Proxy.Stats()
		if reply := conn.Pipeline(commands...)[0]; resp.IsError([]byte(reply)) || reply == redistest.Closed {
			h.t.Fatalf("%s = %q", command, reply)
		}
		conn.Do("CLIENT", "ID") // counts are added at the end of a batch, which this follows
		after := h.Proxy.Stats()
		hit := after.Cache.Checks > before.Cache.Checks || after.Commands[report.Cached] > before.Commands[report.Cached]
		return hit && after.Cache.Fetches == before.Cache.Fetches
	})
}

func (h *heatsink) hotKey(name string) report.HotKey {
	keys := h.Proxy.HotKeys(report.KeyQuery{Limit: 1000})
	if i := slices.IndexFunc(keys, func(key report.TrackedKey) bool { return key.Key == name }); i >= 0 {
		return keys[i].HotKey
	}
	return report.HotKey{}
}

// withheld reports whether an action is withheld from a key for a reason with text in it.
func (h *heatsink) withheld(name, action, text string) bool {
	return slices.ContainsFunc(h.hotKey(name).Withheld, func(w report.Withheld) bool {
		return w.Action == action && strings.Contains(w.Because, text)
	})
}

// together runs work for each of n connections at once.
func (h *heatsink) together(n int, work func(i int, conn *redistest.Conn)) {
	var clients sync.WaitGroup
	defer clients.Wait()
	for i := range n {
		conn := h.dial()
		clients.Go(func() { work(i, conn) })
	}
}

func wantReplies(t *testing.T, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("replies:\n got %q\nwant %q", got, want)
	}
}

func intOf(t *testing.T, reply string) int {
	t.Helper()
	n, ok := resp.ParseInt(resp.Text([]byte(reply)))
	if !ok {
		t.Errorf("got %q, want a number", reply)
	}
	return int(n)
}

func array(elements ...string) string {
	return string(resp.AppendArray(nil, len(elements))) + strings.Join(elements, "")
}
