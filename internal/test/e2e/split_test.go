package e2e

import (
	"fmt"
	"net"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/test/redistest"
)

// moveSteps are as MONITOR shows them.
var moveSteps = []struct {
	name, pattern string
	ofRelease     bool
}{
	{"adopting", `"RENAME" "KEY" "\S+:open:KEY"`, false},
	{"claiming", `"SET" "KEY" .*"next`, false},
	{"making a guard", `\d\] "SET" "\S+:guard:KEY"`, false},
	{"recording", `"SET" "\S+:guard:KEY" "recording`, false},
	{"scanning", `"HSCAN" "\S+KEY"`, false},
	{"copying", `lua\] "HSET" "\S+:frozen:KEY"`, false},
	{"catching up", `"SPOP" "\S+KEY"`, false},
	{"freezing", `"RENAME" "\S+:recording:KEY" "\S+:frozen:KEY"`, false},
	{"switching", `"SET" "KEY" .*"stale`, false},
	{"deleting the old parts", `\d\] "UNLINK" "\S+:guard:KEY"`, false},
	{"freezing for a release", `"RENAME" "\S+:recording:KEY" "\S+:frozen:KEY"`, true},
	{"switching for a release", `"SET" "KEY" .*"stale`, true},
	{"renaming back", `"RENAME" "\S+:open:KEY" "KEY"`, true},
}

// TestNoFaultInAMoveLosesAWrite kills the mover at every other step and stalls it at the
// rest, or does both at each if HEATSINK_TEST_FAULTS is set.
func TestNoFaultInAMoveLosesAWrite(t *testing.T) {
	t.Parallel()
	const settings = "fleet: suite\nredis: {timeout: 800ms}\nsalt: {fold_interval: 30ms, cooldown: 1h}\nrules: [{match: 'c:*', pin: true, reads: direct, split: 3}]"
	redis := redistest.Start(t)
	relay := redis.StartRelay()
	relay.Poison("downstream", "latency", `"latency": 8`) // so that it is stopped before it hears of the step
	// Only the first sidecar begins moves. The other observes, and so only undoes them.
	other, acknowledged := serve(t, redis.URL(), "--config", writeFile(t, settings), "--mode", "observe"), 0
	for i, step := range moveSteps {
		for j, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGSTOP} {
			if (i+j)%2 == 1 && os.Getenv("HEATSINK_TEST_FAULTS") == "" {
				continue
			}
			key, mover := fmt.Sprintf("c:%d:%d", i, j), serve(t, relay.URL(), "--config", writeFile(t, settings))
			monitor, stop := redistest.Dial(t, redis.Addr), make(chan struct{})
			monitor.Do("MONITOR")
			writers := []*hashWriter{{name: "a", key: key}, {name: "b", key: key}}
			var writing sync.WaitGroup
			for n, addr := range []string{other.addr, mover.addr} {
				writing.Go(func() { writers[n].run(t, addr, stop) })
			}
			await := func(pattern string) {
				wanted := regexp.MustCompile(strings.ReplaceAll(pattern, "KEY", key))
				for deadline := time.Now().Add(30 * time.Second); !wanted.MatchString(monitor.Reply()); {
					if time.Now().After(deadline) {
						t.Fatalf("%s never came\n%s", step.name, mover.log())
					}
				}
			}
			if step.ofRelease {
				await(`\d\] "UNLINK" "\S+:guard:KEY"`)
				redistest.Dial(t, mover.addr).Send("PERSIST " + key)
			}
			await(step.pattern)
			mover.signal(signal)
			monitor.Close()

			writers[0].awaitProgress(t, "writes to go on after "+step.name)
			if signal == syscall.SIGSTOP {
				redistest.Eventually(t, "its claim to be withdrawn", func() bool { return !strings.Contains(redis.Do("GET", key), `"next"`) })
				mover.signal(syscall.SIGCONT)
				writers[1].awaitProgress(t, "its own writes to go on after "+step.name)
			}
			close(stop)
			writing.Wait()
			mover.kill()
			conn := redistest.Dial(t, other.addr)
			for _, w := range writers {
				acknowledged += w.check(t, conn, step.name)
			}
		}
	}
	other.stop()
	if _, complaint, status := heatsink(t, "unsalt", "--all", "--redis", redis.URL()); status != 0 {
		t.Error(complaint)
	}
	for _, key := range redis.Keys() {
		if redis.Do("TYPE", key) != "+hash\r\n" && redis.Do("TTL", key) == redistest.Int(-1) || strings.Contains(key, ":split:") {
			t.Errorf("%s is left", key)
		}
	}
	t.Logf("checked %d acknowledged writes", acknowledged)
}

// hashWriter counts in one field, adds others, and removes every other one of those.
type hashWriter struct {
	name, key     string
	sent, counted atomic.Int64
	fields        map[string]string // what HGET must give for each whose last write was acknowledged
}

func (w *hashWriter) run(t *testing.T, addr string, stop <-chan struct{}) {
	w.fields = map[string]string{}
	socket, err := net.Dial("tcp", addr)
	if err != nil {
		t.Error(err)
		return
	}
	defer socket.Close()
	for conn, n := redistest.Wrap(t, socket), 0; ; n++ {
		field, earlier := fmt.Sprint(w.name, n), fmt.Sprint(w.name, n-3)
		commands := []string{"HINCRBY " + w.key + " " + w.name + " 1", "HSET " + w.key + " " + field + " v"}
		if _, there := w.fields[earlier]; there && n%2 == 0 {
			delete(w.fields, earlier)
			commands = append(commands, "HDEL "+w.key+" "+earlier)
		}
		w.sent.Add(1)
		for i, reply := range conn.Pipeline(commands...) {
			switch {
			case reply == redistest.Closed:
				return
			case resp.IsError([]byte(reply)):
			case i == 0:
				w.counted.Add(1)
			case reply != redistest.Int(1):
				t.Errorf("%s = %q", commands[i], reply)
			case i == 1:
				w.fields[field] = redistest.Bulk("v")
			default:
				w.fields[earlier] = redistest.Nil
			}
		}
		select {
		case <-stop:
			return
		case <-time.After(2 * time.Millisecond): // leaves the cores to the sidecars
		}
	}
}

func (w *hashWriter) awaitProgress(t *testing.T, what string) {
	before := w.counted.Load()
	redistest.Eventually(t, what, func() bool { return w.counted.Load() > before+5 })
}

func (w *hashWriter) check(t *testing.T, conn *redistest.Conn, step string) (writes int) {
	var count []byte
	redistest.Eventually(t, "a read", func() bool {
		count = []byte(conn.Do("HGET", w.key, w.name))
		return !resp.IsError(count)
	})
	if stored, _ := strconv.ParseInt(string(resp.Text(count)), 10, 64); stored < w.counted.Load() || stored > w.sent.Load() {
		t.Errorf("after %s, %s is %d, of %d acknowledged and %d sent", step, w.name, stored, w.counted.Load(), w.sent.Load())
	}
	for field, want := range w.fields {
		conn.Want("HGET "+w.key+" "+field, want)
	}
	return int(w.counted.Load()) + len(w.fields)
}

// The fixture is a key in the middle of a move, with one part frozen and one recording.
func TestASplitKeyOfFormat1IsServedAndReleased(t *testing.T) {
	t.Parallel()
	for _, lost := range []string{"", "heatsink:{3560}:split:OLD:0:guard:likers"} {
		redis := redistest.Start(t)
		conn, commands := redistest.Dial(t, redis.Addr), readFile(t, "testdata/format1/split.txt")
		conn.SendRaw(commands)
		for range strings.Lines(commands) {
			conn.Reply()
		}
		want, warning := "unsalted likers (database 0, members: 4, parts: 2, orphans: 0)\n", ""
		if lost == "" {
			sidecar := serve(t, redis.URL(), "--config", writeFile(t, "rules: [{match: likers, split: 2}]"))
			redistest.Dial(t, sidecar.addr).Want("SMISMEMBER likers ann bob cy di ed", "*5\r\n:1\r\n:1\r\n:1\r\n:1\r\n:0\r\n")
			sidecar.stop()
		} else {
			redis.Do("DEL", lost, strings.Replace(lost, "guard", "frozen", 1))
			want, warning = strings.Replace(want, "4", "1", 1), "had lost some"
		}
		if out, logged, status := heatsink(t, "unsalt", "likers", "--redis", redis.URL()); out != want || !strings.Contains(logged, warning) || status != 0 {
			t.Errorf("status %d\n%s%s", status, out, logged)
		}
		if left := strings.Join(redis.Keys(), " "); strings.Contains(left, ":split:") || redis.Do("TYPE", "likers") != "+set\r\n" {
			t.Errorf("Redis has %s", left)
		}
	}
}
