package upstream

import (
	"strings"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/base/mono"
	"github.com/heatsink/heatsink/internal/redis/slot"
	"github.com/heatsink/heatsink/internal/test/redistest"
)

func TestAClassIsUnheardExactlyWhenRedisEmitsNoEventForIt(t *testing.T) {
	t.Parallel()
	commands := map[Events]string{
		StringEvents: "INCR n", ListEvents: "LPUSH l x", SetEvents: "SADD s x", HashEvents: "HINCRBY h f 1",
		SortedSetEvents: "ZINCRBY z 1 m", StreamEvents: "XADD x * f v", GenericEvents: "EXPIRE old 100", KeyMissEvents: "GET missing",
	}
	server := redistest.Start(t)
	r, conn, subscriber := openAt(t, server.URL()), redistest.Dial(t, server.Addr), redistest.Dial(t, server.Addr)
	subscriber.Do("PSUBSCRIBE", "*")
	for _, flags := range []string{"Am", "KA", "Em", "K$", "Eh", "Kglz", "Est"} {
		conn.Pipeline("CONFIG SET notify-keyspace-events x", "FLUSHALL", "SET old 1", "CONFIG SET notify-keyspace-events "+flags)
		r.Everything.Bump()
		redistest.Eventually(t, "an answer that covers writes", func() bool {
			r.Unheard(slot.None, StringEvents, mono.Now(), time.Hour) // asks for one
			a := r.AnyShard().audience.latest.Load()
			return a != nil && a.ofReplicas && r.stillValid(a)
		})
		for class, command := range commands {
			conn.Pipeline(command, "PUBLISH end end")
			silent := true
			for strings.Contains(subscriber.Reply(), "__key") {
				silent = false
			}
			if unheard := r.Unheard(slot.None, class, mono.Now(), time.Hour); unheard != silent {
				t.Errorf("under %s, %s is unheard: %v", flags, command, unheard)
			}
		}
	}
}

func TestAnOldAnswerCountsAsNone(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	r := openAt(t, server.URL())
	redistest.Eventually(t, "an answer", func() bool { return r.Unheard(slot.None, StringEvents, mono.Now(), time.Hour) })
	if r.Unheard(slot.None, StringEvents, mono.Now().Add(time.Hour), time.Hour) {
		t.Error("an answer was trusted beyond its age")
	}
}
