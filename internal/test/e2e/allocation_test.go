package e2e

import (
	"io"
	"log/slog"
	"os"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/internal/operator/sidecar"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/test/redistest"
)

// embed starts a sidecar in this process.
func embed(t testing.TB, url, yaml string) *sidecar.Sidecar {
	settings, err := config.Parse("test", []byte(yaml), config.Flags{Listen: "127.0.0.1:0", Admin: "127.0.0.1:0", Redis: []string{url}})
	if err != nil {
		t.Fatal(err)
	}
	s, err := sidecar.Start(settings, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = s.Stop() })
	return s
}

// The count is of the whole process, so this test runs alone, and its client allocates nothing.
// Timers and an exact read's check do allocate, but not for each command.
func TestAHitOrAForwardedCommandAllocatesNothing(t *testing.T) {
	if strings.Contains(os.Getenv("GOFLAGS"), "-race") {
		t.Skip("the race detector makes pools drop what they are given")
	}
	large := redistest.Bulk(value100KB)
	const rules = "hotkey: {threshold: 1000000000}\nrules: [{match: exact, pin: true}, {match: cached, pin: true, reads: cached}, {match: large, reads: direct}]"
	for topology, url := range map[string]string{"server": redistest.Start(t).URL(), "Cluster": redistest.StartCluster(t, 2)[0].URL()} {
		conn := redistest.Dial(t, embed(t, url, rules).Addr)
		conn.Do("SET", "large", value100KB)
		for _, test := range []struct {
			name          string
			depth, rounds int
			most          float64 // allocations for each
			command       func(i int) []byte
			reply         string
		}{
			{"a forwarded read", 1000, 100, 0.1, func(i int) []byte { return resp.Frame("GET", "none:"+strconv.Itoa(i)) }, redistest.Nil},
			{"a forwarded write", 1000, 100, 0.1, func(i int) []byte { return resp.Frame("SET", "key:"+strconv.Itoa(i), "v") }, redistest.OK},
			{"an exact hit", 1000, 100, 0.1, func(int) []byte { return resp.Frame("GET", "exact") }, redistest.Nil},
			{"a cached hit", 1000, 100, 0.1, func(int) []byte { return resp.Frame("GET", "cached") }, redistest.Nil},
			// These are slow, so each bears more of the timers' allocations.
			{"a forwarded read of 100 KB", 1, 1000, 0.5, func(int) []byte { return resp.Frame("GET", "large") }, large},
		} {
			name, depth, rounds := test.name, test.depth, test.rounds
			var commands []byte
			for i := range depth {
				commands = append(commands, test.command(i)...)
			}
			replies := make([]byte, depth*len(test.reply))
			send := func() {
				for range rounds {
					if _, err := conn.Write(commands); err != nil {
						t.Fatal(err)
					}
					if _, err := io.ReadFull(conn, replies); err != nil {
						t.Fatal(err)
					}
				}
			}
			send() // to fill the cache and the pools

			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			send()
			runtime.ReadMemStats(&after)
			perCommand := float64(after.Mallocs-before.Mallocs) / float64(depth*rounds)
			t.Logf("%s, %s: %.4f", topology, name, perCommand)
			if perCommand > test.most || string(replies[:len(test.reply)]) != test.reply {
				t.Errorf("%s, %s: %.2f allocations for each, and the reply %.40q", topology, name, perCommand, replies[:len(test.reply)])
			}
		}
	}
}
