package e2e

import (
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/report"
	"github.com/heatsink/heatsink/internal/test/redistest"
)

const (
	fleetTiming = `
cache: {max_age: 300ms}
hotkey: {cooldown: 500ms}
buffer: {interval: 30ms}
salt: {fold_interval: 50ms, cooldown: 300ms}
`
	fleetRules = `rules: [{match: "*deferred", increments: deferred}, {match: "*salted", salt: 3}, {match: "*own*", pin: true}]`
)

// books is sidecars in front of one deployment, and the account of what they were sent.
type books struct {
	t       *testing.T
	random  *rand.Rand
	program string
	url     string
	timeout time.Duration
	shards  redistest.Cluster // one server, unless it is a Cluster
	dir     string
	servers []*server

	// Of the current round.
	tag                      string
	merged, deferred, salted *counter
	sliding                  *counter // deferred too, with an EXPIRE for each increment
	field                    *counter // the same, in a hash
	window                   string   // a deferred limiter's key, which keeps running out
	errors                   atomic.Int64
	firstError               atomic.Pointer[string]
	mayRollBack              atomic.Bool
	stopLoad                 func()

	rounds, checked int
	mu              sync.Mutex
	violations      []string
}

type counter struct {
	key, field  string // field is empty unless the key is a hash
	sent, acked atomic.Int64
	// floor is the least that must be stored, if the fault may lose what was acknowledged.
	floor *int64
}

// command returns one that works on the counter, given its name for a string.
func (c *counter) command(name string) string {
	if c.field == "" {
		return name + " " + c.key
	}
	return "H" + name + " " + c.key + " " + c.field
}

func startFleet(t *testing.T, program string, seed uint64, url string, timeout time.Duration, shards ...*redistest.Server) *books {
	f := &books{t: t, random: rand.New(rand.NewPCG(seed, 0)), program: program, url: url, timeout: timeout, shards: shards, dir: shortTempDir(t)}
	f.configure(fleetRules)
	f.servers = make([]*server, 3)
	for i := range f.servers {
		f.start(i)
	}
	return f
}

func (f *books) configure(rules string) {
	if err := os.WriteFile(filepath.Join(f.dir, "settings"), fmt.Appendf(nil, "redis: {timeout: %v%s}%s%s", f.timeout, f.sentinelSetting(), fleetTiming, rules), 0o600); err != nil {
		f.t.Fatal(err)
	}
}

// sentinelSetting reads a url of the form sentinel://ADDR.
func (f *books) sentinelSetting() string {
	if addr, ok := strings.CutPrefix(f.url, "sentinel://"); ok {
		return fmt.Sprintf(", sentinel: {master: main, addresses: %q}", addr)
	}
	return ""
}

func (f *books) where() []string {
	return []string{"--redis", strings.Replace(f.url, "sentinel:", "redis:", 1), "--config", filepath.Join(f.dir, "settings")}
}

func (f *books) socket(i int) string { return filepath.Join(f.dir, strconv.Itoa(i)) }

func (f *books) start(i int) {
	f.servers[i] = serveWith(f.t, f.program, append(f.where(), "--fleet", "suite", "--listen", "unix:"+f.socket(i), "--journal", f.socket(i)+".journal")...)
}

func (f *books) killAll() {
	for _, s := range f.servers {
		s.kill()
	}
}

func (f *books) startAll() {
	for i := range f.servers {
		f.start(i)
	}
}

func (f *books) counters() []*counter {
	return []*counter{f.merged, f.deferred, f.salted, f.sliding, f.field}
}

func (f *books) violate(format string, args ...any) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.violations = append(f.violations, fmt.Sprintf(format, args...))
}

// linger lets a fault last for about d, so that it meets the sidecars at a random point.
func (f *books) linger(d time.Duration) { time.Sleep(d + time.Duration(f.random.Int64N(int64(d/2)))) }

// round injects a fault under load on new counters, and checks them.
func (f *books) round(name string, inject func()) {
	f.rounds++
	f.mayRollBack.Store(false)
	// The counters share a slot on the first shard, which the faults aim at.
	for f.tag = ""; f.tag == "" || f.shards.Home(f.tag) != f.shards[0]; {
		f.tag = fmt.Sprintf("{%d}", f.random.Uint32())
	}
	f.merged, f.deferred, f.salted = &counter{key: f.tag + "merged"}, &counter{key: f.tag + "deferred"}, &counter{key: f.tag + "salted"}
	f.sliding = &counter{key: f.tag + "sliding:deferred"}
	f.field = &counter{key: f.tag + "hash:deferred", field: "views"}
	f.window = f.tag + "window:deferred"
	f.startLoad()
	defer f.stopLoad()
	f.awaitEveryRoute()
	f.awaitDeferring(f.deferred.key, f.sliding.key, f.field.key, f.window)
	f.errors.Store(0)
	f.firstError.Store(nil)
	f.linger(20 * time.Millisecond)

	inject()

	f.stopLoad()
	before := len(f.violations)
	f.check()
	if len(f.violations) > before {
		f.violate("that was after: %s", name)
	}
}

// awaitEveryRoute returns once each sidecar is sharing, merging, deferring and salting.
func (f *books) awaitEveryRoute() {
	f.t.Helper()
	for _, s := range f.servers {
		for _, route := range []string{"shared", "merged", "deferred", "salted"} {
			name := fmt.Sprintf("commands_total{route=%q}", route)
			before := s.metric(name)
			redistest.Eventually(f.t, "commands to be "+route, func() bool { return s.metric(name) > before+10 })
		}
	}
}

// awaitDeferring returns once each sidecar has lately deferred each key.
func (f *books) awaitDeferring(keys ...string) {
	f.t.Helper()
	for _, s := range f.servers {
		for _, key := range keys {
			redistest.Eventually(f.t, key+" to be deferred", func() bool {
				return slices.ContainsFunc(s.hotKeys(), func(hot report.HotKey) bool { return hot.Key == key && slices.Contains(hot.Actions, "deferred") })
			})
		}
	}
}

func (f *books) startLoad() {
	var clients sync.WaitGroup
	var stopped atomic.Bool
	for i := range 2 * len(f.servers) {
		random := rand.New(rand.NewPCG(f.random.Uint64(), 0))
		clients.Go(func() {
			for !stopped.Load() {
				if conn, err := net.Dial("unix", f.socket(i/2)); err == nil {
					f.load(redistest.Wrap(f.t, conn), random, &stopped)
					conn.Close()
				}
				time.Sleep(10 * time.Millisecond)
			}
		})
	}
	f.stopLoad = func() {
		stopped.Store(true)
		clients.Wait()
	}
}

// increment is what a command's reply acknowledges, if anything.
type increment struct {
	replyStart string
	to         *counter
	by         int64
}

// increments returns one turn's commands on the counters, and what each stands for. A deferred key gets
// enough to be worth deferring, however seldom a busy machine lets a turn come.
func (f *books) increments(random *rand.Rand) (commands []string, increments []increment) {
	add := func(command string, i increment) {
		commands = append(commands, command)
		increments = append(increments, i)
		if i.to != nil {
			i.to.sent.Add(i.by)
		}
	}
	// A transaction gives Redis no moment at which the key may rightly lack its expiry.
	limit := func(incrBy, expire string, to *counter) {
		by := 1 + random.Int64N(3)
		add("MULTI", increment{replyStart: "+OK"})
		add(fmt.Sprint(incrBy, " ", by), increment{replyStart: "+QUEUED"})
		add(expire, increment{replyStart: "+QUEUED"})
		add("EXEC", increment{"*2\r\n:", to, by})
	}
	for _, c := range []*counter{f.merged, f.deferred, f.salted} {
		n := 1 + random.IntN(4)
		if c == f.deferred {
			n += worthDeferring
		}
		for range n {
			by := 1 + random.Int64N(3)
			add(fmt.Sprint("INCRBY ", c.key, " ", by), increment{":", c, by})
		}
	}
	for range worthDeferring / 4 {
		for _, c := range []*counter{f.sliding, f.field} {
			limit(c.command("INCRBY"), "EXPIRE "+c.key+" 3600", c)
		}
		limit("INCRBY "+f.window, "PEXPIRE "+f.window+" 400 NX", nil)
	}
	return commands, increments
}

// load runs until the connection ends. Its ECHO shows any reply that goes astray, and
// its own key any that is stale or out of order.
func (f *books) load(conn *redistest.Conn, random *rand.Rand, stopped *atomic.Bool) {
	own, certain := fmt.Sprint(f.tag, "own", random.Uint64()), true
	for turn := 0; !stopped.Load(); turn++ {
		value := strconv.Itoa(turn / 8)
		commands := []string{"ECHO " + own + value, "SET " + own + " " + value, "GET " + own}
		if turn%8 != 0 {
			commands[1] = commands[2]
		}
		const checks = 3
		counting, increments := f.increments(random)
		commands = append(commands, counting...)
		for i, reply := range conn.Pipeline(commands...) {
			switch {
			case reply == redistest.Closed || resp.IsError([]byte(reply)):
				f.errors.Add(1)
				f.firstError.CompareAndSwap(nil, new(commands[i]+": "+reply))
				if certain = false; reply == redistest.Closed {
					return
				}
			case i >= checks && strings.HasPrefix(reply, increments[i-checks].replyStart):
				if acked := increments[i-checks]; acked.to != nil {
					acked.to.acked.Add(acked.by)
				}
			case i >= checks, i == 0 && reply != redistest.Bulk(own+value), i == 2 && certain && !f.mayRollBack.Load() && reply != redistest.Bulk(value):
				f.violate("%s = %q", commands[i], reply)
			}
		}
		time.Sleep(6 * time.Millisecond) // leaves the cores to the sidecars
	}
}

func (f *books) wantNoErrors() {
	if n := f.errors.Load(); n > 0 {
		f.violate("clients got %d errors, the first for %s", n, *f.firstError.Load())
	}
}

// settle has every sidecar fold what it holds.
func (f *books) settle() {
	for i := range f.servers {
		conn := redistest.Dial(f.t, f.socket(i))
		for _, c := range f.counters() {
			redistest.Eventually(f.t, "a read of "+c.key, func() bool { return conn.Pipeline(c.command("STRLEN"))[0][0] == ':' })
		}
		redistest.Eventually(f.t, "a read of "+f.window, func() bool { return conn.Do("STRLEN", f.window)[0] == ':' })
		conn.Close()
	}
	f.unsalt(f.salted.key)
}

func (f *books) unsalt(what string) {
	redistest.Eventually(f.t, "unsalt to succeed", func() bool { return command(f.program, append([]string{"unsalt", what}, f.where()...)...).Run() == nil })
}

func (f *books) stored(c *counter) int64 {
	var reply []byte
	redistest.Eventually(f.t, "Redis to give "+c.key, func() bool {
		reply = []byte(f.shards[0].Do(strings.Fields(c.command("GET"))...))
		return !resp.IsError(reply)
	})
	n, _ := resp.ParseInt(resp.Text(reply)) // 0 if there is no such key
	return n
}

func (f *books) check() {
	f.settle()
	for _, key := range []string{f.sliding.key, f.field.key, f.window} {
		if f.shards[0].Do("TTL", key) == redistest.Int(-1) {
			f.violate("%s is left without its expiry", key)
		}
	}
	for _, c := range f.counters() {
		least, stored := c.acked.Load(), f.stored(c)
		if f.checked += int(least); c.floor != nil {
			least = *c.floor
		}
		if stored < least || stored > c.sent.Load() {
			f.violate("%s holds %d, but %d were acknowledged of %d sent, and at least %d must be there", c.key, stored, c.acked.Load(), c.sent.Load(), least)
		}
	}
}

// finish checks that heatsink can be taken away, and fails the test for any violation.
func (f *books) finish() {
	for _, s := range f.servers {
		s.stop()
	}
	f.unsalt("--all")
	for _, shard := range f.shards {
		for _, key := range slices.DeleteFunc(shard.Keys(), func(key string) bool { return !strings.HasPrefix(key, "heatsink:") }) {
			if shard.Do("TTL", key) == redistest.Int(-1) {
				f.violate("%s is left for good", key)
			}
		}
	}
	for _, violation := range f.violations[:min(len(f.violations), 20)] {
		f.t.Error(violation)
	}
}
