package doctor

import (
	"testing"

	"github.com/heatsink/heatsink/internal/test/redistest"
)

func TestEvictionMattersOnlyWhereItCanLoseIncrementsOrParts(t *testing.T) {
	t.Parallel()
	const salted = `rules: [{match: "likes:*", salt: 2}]`
	redis := redistest.Start(t)
	for _, test := range []struct {
		limit, policy, rules string
		findings             []string
	}{
		{"1gb", "noeviction", everyRule, nil},
		{"0", "allkeys-lru", everyRule, nil},
		{"1gb", "allkeys-lru", "", nil},
		{"1gb", "allkeys-lru", salted, []string{"warn eviction: allkeys-lru can evict any"}},
		{"1gb", "volatile-ttl", salted, nil},
		{"1gb", "volatile-ttl", everyRule, nil},
		{"1gb", "volatile-ttl", splitRule, nil},
		{"0", "allkeys-lfu", splitRule, []string{"warn eviction: nothing is split"}},
		{"1gb", "allkeys-lfu", splitRule, []string{"warn eviction: nothing is split"}},
		{"1gb", "allkeys-lfu", `rules: [{match: "*", salt: 2, split: 2}]`, []string{"warn eviction: can evict any", "warn eviction: nothing is split"}},
	} {
		do(t, redis, "CONFIG SET maxmemory "+test.limit+" maxmemory-policy "+test.policy)
		examine(t, test.rules, redis.URL()).finds(test.findings...)
	}
}
