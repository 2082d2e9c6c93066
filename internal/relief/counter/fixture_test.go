package counter

import (
	"log/slog"
	"testing"
	"time"

	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/redis/upstream"
	"github.com/heatsink/heatsink/internal/test/redistest"
)

const patience = 20 * time.Second

// fixture is the counter "k", at 100, on a real server. It has no goroutine, so it acts only
// when the test has it tick, and its clock moves only when the test changes now.
type fixture struct {
	*State
	t      *testing.T
	server *redistest.Server
	now    mono.Time
}

func newFixture(t *testing.T) *fixture {
	log := slog.New(slog.DiscardHandler)
	f := &fixture{t: t, server: redistest.Start(t), now: mono.Now()}
	f.server.Do("SET", "k", "100")
	redis, err := upstream.Open(config.Redis{URLs: []string{f.server.URL()}, Timeout: patience, KeyPrefix: "h:"}, log)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(redis.Close)
	store := NewStore(Options{
		Redis: redis, Log: log,
		ShowKey: func(name string) string { return name },
		Now:     func() mono.Time { return f.now },
	})
	f.State = store.NewState(0, "k", NewClocks(nil), time.Second)
	return f
}
