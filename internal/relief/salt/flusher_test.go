package salt

import (
	"log/slog"
	"testing"
	"time"

	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/redis/upstream"
	"github.com/heatsink/heatsink/internal/relief/counter"
	"github.com/heatsink/heatsink/internal/test/redistest"
)

func TestAnIdleKeyRetiresAfterTheCooldown(t *testing.T) {
	t.Parallel()
	const width = 2
	settings := config.Salt{RatePerPart: 5000, MaxWidth: 32, FoldInterval: time.Second, Cooldown: time.Hour}
	server := redistest.Start(t)
	server.Do("SET", "k", "100")
	log := slog.New(slog.DiscardHandler)
	redis, err := upstream.Open(config.Redis{URLs: []string{server.URL()}, Timeout: 20 * time.Second, KeyPrefix: "h:"}, log)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(redis.Close)
	now := mono.Now()
	store := counter.NewStore(counter.Options{
		Redis: redis, Log: log,
		ShowKey: func(name string) string { return name },
		Now:     func() mono.Time { return now },
	})
	k := newKey(store.NewState(0, "k", counter.NewClocks(nil), settings.FoldInterval), settings, width)
	k.turn.Store(0) // so that the one write below isn't one that counts for countEvery
	reviewAfter := func(d time.Duration) {
		t.Helper()
		now = now.Add(d)
		k.flusher.nextLook = now // in place of a jittered time
		if _, err := k.flusher.Tick(t.Context(), true); err != nil {
			t.Fatal(err)
		}
	}

	k.Reached(1, 100)
	reviewAfter(0)
	reply := upstream.NewAwait()
	if !k.Add(5, reply) {
		t.Fatalf("the key isn't salted: %s", k.Withheld())
	}
	<-reply
	reviewAfter(settings.Cooldown / 2) // the cooldown counts from the review that sees the write

	reviewAfter(settings.Cooldown - time.Millisecond)
	if k.Width() != width || k.layout.records.Hold {
		t.Fatal("the key began to retire early")
	}
	now = now.Add(time.Millisecond)
	redistest.Eventually(t, "the key to retire", func() bool { // which may take several reviews
		reviewAfter(0)
		return k.Width() == 0
	})
	if got := server.Do("GET", "k"); got != redistest.BulkInt(105) {
		t.Errorf("the key holds %q", got)
	}
	if keys := server.Keys(); len(keys) != 2 {
		t.Errorf("Redis has %q, want only the key and its layout", keys)
	}
}
