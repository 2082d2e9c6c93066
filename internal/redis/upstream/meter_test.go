package upstream

import (
	"log/slog"
	"testing"
	"time"

	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/internal/test/redistest"
)

// Folds travel by go-redis, and may be all that a dead shard is being sent.
func TestControlCommandsCountAsErrorsOnlyWhenTheShardIsAtFault(t *testing.T) {
	server := redistest.Start(t)
	r, err := Open(config.Redis{URLs: []string{server.URL()}, Timeout: time.Minute}, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	defer r.Close()
	server.Do("LPUSH", "list", "x")
	errorsOf := func(command, key string) uint64 {
		before := r.Stats()[0].Errors
		r.Control(0).Do(t.Context(), command, key)
		return r.Stats()[0].Errors - before
	}
	errorsOf("GET", "connect")
	if n := errorsOf("GET", "missing") + errorsOf("GET", "list"); n != 0 {
		t.Errorf("a nil and a WRONGTYPE made %d errors", n)
	}
	server.Do("CONFIG", "SET", "maxmemory", "1")
	if n := errorsOf("INCR", "k"); n != 1 {
		t.Errorf("OOM made %d errors", n)
	}
	server.Kill()
	if errorsOf("GET", "k") == 0 {
		t.Error("a dead server made no error")
	}
}
