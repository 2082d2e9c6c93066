package e2e

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/report"
	"github.com/heatsink/heatsink/internal/test/redistest"
)

// fault is a workload that should raise a finding.
type fault struct {
	code, subject string
	rule          string // some of the rule that it should suggest, if any
	perSecond     int
	commands      func(i int) []string
	// elsewhere is sent from another host, and not through heatsink, once for every four of commands.
	elsewhere string
	// spread is set if its rule needs a Cluster.
	spread bool
}

func just(command string) func(int) []string { return func(int) []string { return []string{command} } }

func each(format string, args ...func(i int) any) func(int) []string {
	return func(i int) []string {
		values := make([]any, len(args))
		for j, arg := range args {
			values[j] = arg(i)
		}
		return []string{fmt.Sprintf(format, values...)}
	}
}

// pipelined sends 24 at once. A split gains nothing on three shards from commands that come alone.
func pipelined(one func(int) []string) func(int) []string {
	return func(i int) (commands []string) {
		for j := range 24 {
			commands = append(commands, one(24*i+j)...)
		}
		return commands
	}
}

func anyID(int) any { return rand.N(100_000) }

// mostly gives one value three times in four, and otherwise each of n others in turn.
func mostly(usual string, n int, other func(i int) any) func(int) any {
	return func(i int) any {
		if i%4 > 0 {
			return usual
		}
		return other(i / 4 % n)
	}
}

var workloads = map[string]fault{
	"a read":         {code: "hot_key", subject: "flags", rule: "reads: cached", perSecond: 600, commands: just("GET flags")},
	"a changing one": {code: "hot_key", subject: "score", rule: "max_stale", perSecond: 600, commands: just("GET score"), elsewhere: "INCR score"},
	"a counter":      {code: "hot_key", subject: "views", rule: "increments: deferred", perSecond: 600, commands: just("INCR views")},
	"a slow counter": {code: "hot_key", subject: "likes", rule: "salt: 3", perSecond: 100, commands: just("INCR likes"), spread: true},
	"a set":          {code: "hot_key", subject: "likers", rule: "split: 3", perSecond: 100, commands: pipelined(each("SADD likers %d", anyID)), spread: true},
	"a tag":          {code: "hot_tag", subject: "{eu}", perSecond: 600, commands: each("GET {eu}:user:%d", anyID)},
	"a shard":        {code: "hot_shard", perSecond: 600, commands: each("GET {eu}:user:%d", anyID)},
	"the time": {code: "moving_hotspot", subject: "views:*", rule: "increments: deferred", perSecond: 600,
		commands: each("INCR views:%d", func(int) any { return time.Now().Unix() })},
	"a cell": {code: "dense_cell", subject: "drivers:*", rule: "split: 3", perSecond: 100, spread: true,
		commands: pipelined(each("GEOADD drivers:%s -73.98 40.75 %d", mostly("dr5ru", 100, func(i int) any { return fmt.Sprintf("9y%03d", i) }), anyID))},
	"buckets": {code: "modulo_skew", subject: "b:*:*", perSecond: 600, commands: func(int) []string {
		id := rand.N(100_000)<<4 | 15
		return []string{fmt.Sprint("GET b:", id%6, ":", id)}
	}},
	"a tenant": {code: "noisy_tenant", subject: "tenant:42:*", rule: "limit:", perSecond: 600,
		commands: each("GET tenant:%v:%d", mostly("42", 5, func(i int) any { return i }), anyID)},
	"a large value": {code: "big_value", subject: "catalog", rule: "reads: cached", perSecond: 100, commands: func(i int) []string {
		if i == 0 {
			return []string{"SET catalog " + strings.Repeat("v", 100<<10)}
		}
		return []string{"GET catalog"}
	}},
	"misses": {code: "stampede", subject: "report", rule: "lease: 2s", perSecond: 600, commands: func(i int) []string {
		if i%300 == 299 {
			return slices.Concat(slices.Repeat([]string{"GET report"}, 20), slices.Repeat([]string{"SET report rebuilt PX 450"}, 20))
		}
		return []string{"GET report"}
	}},
}

// run sends the workload for two seconds, and returns how many commands that was.
func (f fault) run(t *testing.T, addr, directAddr string) (sent int) {
	const step = 10 * time.Millisecond
	conn := redistest.Dial(t, addr)
	socket, err := (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 2)}}).Dial("tcp", directAddr)
	if err != nil {
		t.Fatal(err)
	}
	defer socket.Close()
	ticker, other := time.NewTicker(step), redistest.Wrap(t, socket)
	defer ticker.Stop()
	for i := range 2 * f.perSecond {
		if i%(f.perSecond/int(time.Second/step)) == 0 {
			<-ticker.C
		}
		sent += len(conn.Pipeline(f.commands(i)...))
		if f.elsewhere != "" && i%4 == 0 {
			sent += len(other.Pipeline(f.elsewhere))
		}
	}
	return sent
}

// capture returns what MONITOR shows of the workload, and how long that lasted.
func (f fault) capture(t *testing.T) (path string, sent int, lasted time.Duration) {
	redis := redistest.Start(t, "--protected-mode", "no") // which counts 127.0.0.2 as another host
	monitor := redistest.Dial(t, redis.Addr)
	lines := []string{monitor.Do("MONITOR")}
	began := time.Now()
	sent, lasted = f.run(t, redis.Addr, redis.Addr), time.Since(began)
	for range sent {
		if lines = append(lines, monitor.Reply()); lines[len(lines)-1] == redistest.Closed {
			t.Fatalf("MONITOR showed %d of %d commands", len(lines)-2, sent)
		}
	}
	for i := range lines { // as redis-cli prints them
		lines[i] = strings.TrimSuffix(lines[i][1:], "\r\n") + "\n"
	}
	return writeFile(t, strings.Join(lines, "")), sent, lasted
}

func findingIn(t *testing.T, body, code string) (found report.Finding, ok bool) {
	var all struct{ Findings []report.Finding }
	if err := json.Unmarshal([]byte(body), &all); err != nil {
		t.Fatalf("%v: %s", err, body)
	}
	if i := slices.IndexFunc(all.Findings, func(f report.Finding) bool { return f.Code == code }); i >= 0 {
		return all.Findings[i], true
	}
	return found, false
}

func TestEachFaultIsFoundInACaptureAndItsRuleSavesWhatWasSaid(t *testing.T) {
	var together sync.WaitGroup // they mostly wait, so they needn't keep to -parallel
	defer together.Wait()
	for name, f := range workloads {
		together.Go(func() {
			t.Run(name, func(t *testing.T) {
				path, sent, lasted := f.capture(t)
				out, _, _ := heatsink(t, "analyze", path, "--shards", "3", "--json")
				found, ok := findingIn(t, out, f.code)
				if !ok || f.subject != "" && found.Subject != f.subject || !strings.Contains(found.Fix.Rule, f.rule) || (f.rule == "") != (found.Fix.Rule == "") {
					t.Fatal(out)
				}
				if f.rule == "" || f.code == "stampede" { // whose rule spares the origin, not Redis
					return
				}
				said, saved := found.Fix.SavesPerSecond*lasted.Seconds()/float64(sent), f.saving(t, found.Fix.Rule)
				if t.Logf("said %.2f of the commands, and saved %.2f", said, saved); saved < said/2 || saved > 2*said {
					t.Error(found.Fix.Rule)
				}
			})
		})
	}
}

// saving returns the share of the workload that a rule keeps from the key's shard.
func (f fault) saving(t *testing.T, rule string) float64 {
	settings := writeFile(t, rule)
	if _, complaint, status := heatsink(t, "config", "check", "--config", settings); status != 0 {
		t.Fatal(complaint)
	}
	shards := redistest.Cluster{redistest.Start(t, "--protected-mode", "no")}
	if f.spread {
		shards = redistest.StartCluster(t, 3)
	}
	home, sidecar := shards.Home(strings.Fields(f.commands(1)[0])[1]), serve(t, shards[0].URL(), "--config", settings, "--journal", t.TempDir())
	if f.spread { // parts take a moment to begin
		f.run(t, sidecar.addr, home.Addr)
	}
	before, sent := home.Commands(), f.run(t, sidecar.addr, home.Addr)
	if f.code == "dense_cell" { // the quiet cells' shares were never this shard's
		before -= sent / 4 * 2 / 3
	}
	return 1 - float64(home.Commands()-before)/float64(sent)
}

func TestALiveSidecarFindsWhatNoCaptureShows(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 3)
	// The tag is not on the page's shard, where the page could be picked at random and blamed too.
	cluster.Home("{heap}").Do("EVAL", "for i = 1, 2500 do redis.call('SET', '{heap}:' .. i, string.rep('v', 10000)) end", "1", "{heap}")
	cluster.Home("page").Do("SET", "page", strings.Repeat("v", 100<<10))
	sidecar := serve(t, cluster[0].URL())
	conn := redistest.Dial(t, sidecar.addr)
	await := func(code, command string) (found report.Finding) {
		redistest.Eventually(t, code, func() (ok bool) {
			conn.Pipeline(slices.Repeat([]string{command}, 20)...)
			found, ok = findingIn(t, sidecar.get("/api/v1/findings"), code)
			return ok
		})
		return found
	}
	redistest.Eventually(t, "the page to be cached", func() bool {
		conn.Pipeline(slices.Repeat([]string{"GET page"}, 20)...)
		return strings.Contains(sidecar.get("/api/v1/hotkeys"), `["shared"]`)
	})
	if f := await("storage_skew", "GET page"); f.Subject != cluster.Home("{heap}").Addr ||
		len(f.Blame) != 2 || f.Blame[0].Name != "{heap}:*" || f.Blame[1].Name != "slot 10758" {
		t.Errorf("%+v", f)
	}
	if f := await("big_value", "GET page"); f.Subject != "page" || f.Severity != report.Info {
		t.Errorf("a key that is cached already: %+v", f)
	}
	if f := await("hot_shard", "LPUSH queue x"); f.Subject != cluster.Home("queue").Addr || f.Blame[0].Name != "queue" || !strings.Contains(f.Fix.Advice, "won't help") {
		t.Errorf("%+v", f)
	}
}
