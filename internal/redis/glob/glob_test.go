package glob

import (
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/test/redistest"
)

func TestMatchAgreesWithRedis(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	word := func(letters string, longest int) (text string) {
		for range 1 + random.IntN(longest) {
			text += string(letters[random.IntN(len(letters))])
		}
		return text
	}
	server := redistest.Start(t)
	conn := redistest.Dial(t, server.Addr)
	for range 300 {
		conn.Do("SET", word(`aabbc*]\-^`, 4), "")
	}
	keys := server.Keys()
	for range 3000 {
		pattern := word(`aabbc**?[[]]\-^`, 7)
		var want []string
		for key := range resp.All(resp.Elements([]byte(conn.Do("KEYS", pattern)))) {
			want = append(want, string(resp.Text(key)))
		}
		for _, key := range keys {
			if got := Match(pattern, []byte(key)); got != slices.Contains(want, key) {
				t.Fatalf("Match(%q, %q) = %v", pattern, key, got)
			}
		}
	}
}

func TestQuoteMatchesOnlyItsLiteral(t *testing.T) {
	const literal = `a*?[b]\`
	if pattern := Quote(literal); !Match(pattern, []byte(literal)) || Match(pattern, []byte(`axxb\`)) {
		t.Errorf("Quote(%q) = %q", literal, pattern)
	}
}

func FuzzMatchAgreesWithKEYS(f *testing.F) {
	f.Add(`a*[^b-d]\?`, "axxe?")
	f.Add("[a-\xff]", "\x80")
	f.Add("[a-\xff]", "0")
	f.Add("**", "")
	f.Add("*", "")
	server := redistest.Start(f)
	conn := redistest.Dial(f, server.Addr)
	f.Fuzz(func(t *testing.T, pattern, key string) {
		if len(pattern) > 64 || len(key) > 64 {
			t.Skip("Redis gives up on deep patterns")
		}
		if runtime.GOARCH != "amd64" && strings.Contains(pattern, "-") && strings.ContainsFunc(pattern, func(r rune) bool { return r > 0x7f }) {
			t.Skip("how Redis orders these bytes depends on the processor")
		}
		conn.SendRaw(string(slices.Concat(resp.Frame("SET", key, ""), resp.Frame("KEYS", pattern), resp.Frame("DEL", key))))
		replies := []string{conn.Reply(), conn.Reply(), conn.Reply()}
		if got := Match(pattern, []byte(key)); got != (replies[1] != "*0\r\n") {
			t.Errorf("Match(%q, %q) = %v, but Redis gave %q", pattern, key, got, replies)
		}
	})
}
