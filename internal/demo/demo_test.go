package demo

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/redistest"
)

func playAll(t *testing.T, url string) (printed string) {
	var out, progress strings.Builder
	err := Run(t.Context(), Options{RedisURL: url, Duration: 2 * time.Second, Out: &out, Progress: &progress})
	if err != nil || strings.Count(out.String(), "Exact: ") != sceneCount || !strings.Contains(progress.String(), "Salting, with heatsink") {
		t.Errorf("got %v after\n%s", err, &out)
	}
	return out.String()
}

func TestTheDemoNeedsNoRedis(t *testing.T) {
	printed := playAll(t, "")
	_, shares, _ := strings.Cut(printed, "Its share went from ")
	var without, with int
	if _, err := fmt.Sscanf(shares, "%d%% to %d%%, once 1 of the 101 cells was split into 3 parts", &without, &with); err != nil || without < 90 || with > 50 {
		t.Errorf("splitting didn't spread the dense cell alone (%v):\n%s", err, printed)
	}
}

func TestTheDemoLeavesARealServerAsItFoundIt(t *testing.T) {
	server := redistest.Start(t)
	server.Do("SET", "likes:7", "mine")
	playAll(t, server.URL())
	if keys := server.Keys(); !slices.Equal(keys, []string{"likes:7"}) || server.Do("GET", "likes:7") != redistest.Bulk("mine") {
		t.Errorf("Redis holds %q", keys)
	}
}
