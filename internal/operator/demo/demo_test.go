package demo

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/heatsink/heatsink/internal/test/redistest"
)

func playAll(t *testing.T, url string) (printed string) {
	var out, progress strings.Builder
	err := Run(t.Context(), Options{RedisURL: url, Duration: 2 * time.Second, Out: &out, Progress: &progress})
	if err != nil || strings.Count(out.String(), "Exact: ") != scenarioCount || !strings.Contains(progress.String(), "Salting, with heatsink") {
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
	if !strings.Contains(printed, "Exact: a limit of 100 allowed 100 calls and refused ") {
		t.Errorf("no rate limiter held its limit:\n%s", printed)
	}
	_, calls, _ := strings.Cut(printed, "which cost the origin ")
	if _, err := fmt.Sscanf(calls, "%d calls instead of %d", &with, &without); err != nil || with > losses+1 || without < 4*with {
		t.Errorf("the lease didn't stop the stampede (%v):\n%s", err, printed)
	}
	_, limiter, _ := strings.Cut(printed, "Rate limiter: ")
	_, limiter, _ = strings.Cut(limiter, "The busiest shard's load is ")
	var percent float64
	if _, err := fmt.Sscanf(limiter, "%f%%", &percent); err != nil || percent > 80 {
		t.Errorf("the rate limiter wasn't relieved (%v):\n%s", err, printed)
	}
}

func TestSearchesMayDifferOnlyByTies(t *testing.T) {
	type found = []redis.GeoLocation
	at := func(name string, metres float64) redis.GeoLocation {
		return redis.GeoLocation{Name: name, Dist: metres}
	}
	a, b, c := at("a", 1), at("b", 1.008), at("c", 5)
	for _, other := range []struct {
		found
		same bool
	}{
		{found{b, a, c}, true},
		{found{a, b, at("d", 5.008)}, true},
		{found{a, c, b}, false},
		{found{at("d", 1), b, c}, false},
		{found{a, b}, false},
	} {
		if sameSearch(other.found, found{a, b, c}) != other.same {
			t.Errorf("%v: want %v", other.found, other.same)
		}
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
