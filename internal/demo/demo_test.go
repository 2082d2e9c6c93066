package demo

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/redistest"
)

func playAll(t *testing.T, url string) {
	var out, progress strings.Builder
	err := Run(t.Context(), Options{RedisURL: url, Duration: 2 * time.Second, Out: &out, Progress: &progress})
	if err != nil || strings.Count(out.String(), "Exact: ") != len(scenes) || !strings.Contains(progress.String(), "Salting, with heatsink") {
		t.Errorf("got %v after\n%s", err, &out)
	}
}

func TestTheDemoNeedsNoRedis(t *testing.T) { playAll(t, "") }

func TestTheDemoLeavesARealServerAsItFoundIt(t *testing.T) {
	server := redistest.Start(t)
	server.Do("SET", "likes:7", "mine")
	playAll(t, server.URL())
	if keys := server.Keys(); !slices.Equal(keys, []string{"likes:7"}) || server.Do("GET", "likes:7") != redistest.Bulk("mine") {
		t.Errorf("Redis holds %q", keys)
	}
}
