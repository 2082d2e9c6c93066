package libraries

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/heatsink/heatsink/internal/test/redistest"
)

// Reset gives the key its first value, through addr, and forgets the replies so far.
func (c *Callers) Reset(t testing.TB, addr string) {
	t.Helper()
	commands := []string{"DEL " + c.workload.Key}
	if c.workload.seed != "" {
		commands = append(commands, c.workload.seed)
	}
	for _, answer := range ask(t, addr, commands...) {
		if answer == redistest.Closed || answer[0] == '-' {
			t.Fatalf("resetting %s: %q", c.workload.Key, answer)
		}
	}
	c.replies = nil
}

// WantExactReplies checks that the operations since Reset returned what they would have
// from Redis, one at a time in some order.
func (c *Callers) WantExactReplies(t testing.TB) {
	t.Helper()
	want := make([]reply, len(c.replies))
	for i := range want {
		want[i] = c.workload.reply(i + 1)
	}
	slices.Sort(want)
	got := slices.Sorted(slices.Values(c.replies))
	for i := range want {
		if got[i] != want[i] {
			t.Errorf("of %d replies in ascending order, number %d is %d, want %d", len(got), i+1, got[i], want[i])
			return
		}
	}
}

// Sum adds up what the operations since Reset returned.
func (c *Callers) Sum() (sum int) {
	for _, r := range c.replies {
		sum += int(r)
	}
	return sum
}

// WantStored checks what the operations since Reset have left in the key, at addr.
func (c *Callers) WantStored(t testing.TB, addr string) {
	t.Helper()
	if command := c.workload.total; command != "" {
		got := ask(t, addr, command)[0]
		if got != redistest.BulkInt(len(c.replies)) && got != redistest.Int(len(c.replies)) {
			t.Errorf("%s = %q after %d operations", command, got, len(c.replies))
		}
	}
	answer := ask(t, addr, "TTL "+c.workload.Key)[0]
	ttl, err := strconv.Atoi(strings.Trim(answer, ":\r\n"))
	switch {
	case err != nil:
		t.Errorf("TTL %s = %q", c.workload.Key, answer)
	case c.workload.expires && ttl <= 0:
		t.Errorf("TTL %s = %d, want a time", c.workload.Key, ttl)
	case !c.workload.expires && ttl != -1:
		t.Errorf("TTL %s = %d, want a key that doesn't expire", c.workload.Key, ttl)
	}
}

func ask(t testing.TB, addr string, commands ...string) []string {
	t.Helper()
	conn := redistest.Dial(t, addr)
	defer conn.Close()
	return conn.Pipeline(commands...)
}
