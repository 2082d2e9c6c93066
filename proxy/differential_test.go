package proxy_test

import (
	"bytes"
	"cmp"
	_ "embed" // for the commands
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/slot"
	"github.com/heatsink/heatsink/internal/test/redistest"
)

//go:embed testdata/commands.txt
var commandsText string

var differentialKeys = []string{"{t}a", "{t}b", "{t}c", "a", "b", "c"}

func TestRandomSessionsGetTheRepliesAndLeaveTheDataThatRedisWould(t *testing.T) {
	t.Parallel()
	for _, setup := range []struct {
		name, yaml string
		shards     int
	}{
		{"cold", allCold, 0}, {"hot", allHot, 0}, {"cached", allCached, 0},
		{"observe", "mode: observe" + allHot, 0}, {"cold/Cluster", allCold, 3}, {"hot/Cluster", allHot, 3},
	} {
		for _, protocol := range []string{"2", "3"} {
			t.Run(setup.name+"/RESP"+protocol, func(t *testing.T) {
				t.Parallel()
				d := newDifferential(t, setup.yaml, setup.shards, protocol)
				for d.round = range fromEnvironment(t, "HEATSINK_TEST_ROUNDS", 600) {
					episodes[d.random.IntN(len(episodes))](d)
					if d.round%50 == 0 {
						d.compareData()
					}
				}
				d.compareData()
			})
		}
	}
}

func fromEnvironment(t *testing.T, name string, otherwise int) int {
	n, err := strconv.Atoi(cmp.Or(os.Getenv(name), strconv.Itoa(otherwise)))
	if err != nil {
		t.Fatalf("%s: %v", name, err)
	}
	return n
}

// differential does the same things through heatsink and on a plain server.
type differential struct {
	t         *testing.T
	random    *rand.Rand
	protocol  string
	reference *redistest.Server
	shards    redistest.Cluster // one server, unless cluster
	cluster   bool
	twins     []twin

	templates, queueable []string
	round                int
	history              []string
}

// twin is one client of each.
type twin struct{ proxied, direct *redistest.Conn }

func newDifferential(t *testing.T, yaml string, shards int, protocol string) *differential {
	options := []string{"--hz", "500", "--notify-keyspace-events", "KA"}
	d := &differential{t: t, protocol: protocol, reference: redistest.Start(t, options...), cluster: shards > 0}
	d.random = rand.New(rand.NewPCG(uint64(fromEnvironment(t, "HEATSINK_TEST_SEED", 1)), uint64(slot.Of([]byte(t.Name())))))
	if d.cluster {
		d.shards = redistest.StartCluster(t, shards, options...)
	} else {
		d.shards = redistest.Cluster{redistest.Start(t, options...)}
	}
	h := startHeatsink(t, d.shards[0].URL(), yaml)
	for range 3 {
		d.twins = append(d.twins, twin{h.dial(), redistest.Dial(t, d.reference.Addr)})
		d.step(d.twins[len(d.twins)-1], "HELLO "+protocol)
	}

	// A command that is split over shards can't be refused as a whole for one key.
	keys := "~{t}* ~a ~b"
	if d.cluster {
		keys = "~*"
	}
	d.step(d.twins[0], "ACL SETUSER limited on >pw &* +@all -incrby -hgetall -touch -client|getname -blpop -unwatch -psubscribe "+keys)
	const library = "#!lua name=lib\nredis.register_function('bump', function(keys) return redis.call('incr', keys[1]) end)"
	wantReplies(t, []string{d.twins[0].proxied.Do("FUNCTION", "LOAD", library)}, d.twins[0].direct.Do("FUNCTION", "LOAD", library))

	for line := range strings.Lines(commandsText) {
		line, standalone := strings.CutPrefix(strings.TrimSpace(line), "standalone: ")
		line, wide := strings.CutPrefix(line, "wide: ")
		if line == "" || line[0] == '#' || standalone && d.cluster {
			continue
		}
		d.templates = append(d.templates, strings.Split(line, "; ")...)
		if !wide || !d.cluster {
			d.queueable = append(d.queueable, strings.Split(line, "; ")...)
		}
	}
	return d
}

// pair returns two different clients.
func (d *differential) pair() (twin, twin) {
	order := d.random.Perm(len(d.twins))
	return d.twins[order[0]], d.twins[order[1]]
}

func (d *differential) pick(choices ...string) string { return choices[d.random.IntN(len(choices))] }

// commands returns a few, with K among keys.
func (d *differential) commands(templates, keys []string) (commands []string) {
	for range 1 + d.random.IntN(5) {
		var group []string
		for template := range strings.SplitSeq(d.pick(templates...), "|") {
			group = append(group, d.fill(template, keys))
		}
		if len(group) == 1 && !strings.HasPrefix(group[0], "AUTH") && d.random.IntN(8) == 0 {
			group[0] = d.damage(group[0])
		}
		commands = append(commands, slices.Repeat(group, 1+d.random.IntN(3))...) // repeats are what gets cached and merged
	}
	return commands
}

func (d *differential) fill(template string, keys []string) string {
	words := strings.Fields(template)
	for i, word := range words {
		switch word {
		case "K":
			words[i] = d.pick(keys...)
		case "T":
			words[i] = d.pick(differentialKeys[:3]...)
		case "N":
			words[i] = strconv.Itoa(d.random.IntN(20) - 5)
		case "M":
			words[i] = d.pick("f", "m", "n")
		}
	}
	return strings.Join(words, " ")
}

// damage drops, adds or replaces an argument, unless that makes keys of other slots.
func (d *differential) damage(valid string) string {
	const junk = "{t}c"
	words := strings.Fields(valid)
	switch at := 1 + d.random.IntN(len(words)); {
	case at == len(words):
		words = append(words, junk)
	case d.random.IntN(2) == 0:
		words[at] = junk
	default:
		words = words[:at]
	}
	damaged := strings.Join(words, " ")
	if !d.cluster {
		return damaged
	}
	args := bytes.Fields([]byte(damaged))
	spec := command.Lookup(args)
	if spec == nil || slices.ContainsFunc(spec.Keys(nil, args), func(key []byte) bool { return !bytes.HasPrefix(key, []byte("{t}")) }) {
		return valid
	}
	return damaged
}

func (d *differential) send(c twin, commands ...string) {
	d.history = append(d.history[max(len(d.history)-15, 0):], fmt.Sprintf("client %d: %q", slices.Index(d.twins, c), commands))
	c.direct.Send(commands...)
	c.proxied.Send(commands...)
}

// step sends commands, and compares all that has come by the time that a PING is answered.
func (d *differential) step(c twin, commands ...string) {
	d.t.Helper()
	d.send(c, append(commands, "PING the-end")...)
	var want []string
	for last := ""; !strings.Contains(last, "the-end") && last != redistest.Closed; want = append(want, last) {
		last = c.direct.Reply()
	}
	d.compare(c, want)
}

// counted is step for inside a transaction, where a PING would be queued.
func (d *differential) counted(c twin, commands ...string) {
	d.t.Helper()
	d.send(c, commands...)
	want := make([]string, len(commands))
	for i := range want {
		want[i] = c.direct.Reply()
	}
	d.compare(c, want)
}

var (
	unasked     = regexp.MustCompile(`^[*>]\d\r\n\$\d+\r\n([ps]?message|invalidate)\r\n`)
	ofTheServer = regexp.MustCompile(`\r\nid\r\n:\d+\r\n\$4\r\nmode\r\n\$\d+\r\n\w+|\d+\r\n(txt:)?(id=.*\n)+`)
	keyNames    = regexp.MustCompile(`(\$\d\r\n(\{t\})?[a-cfmn]\r\n){2,}`)
)

func (d *differential) compare(c twin, want []string) {
	d.t.Helper()
	got := make([]string, len(want))
	for i := range got {
		if got[i] = c.proxied.Reply(); got[i] == redistest.Closed {
			break
		}
	}
	got, want = d.normalize(got), d.normalize(want)
	for i := range want {
		if got[i] != want[i] {
			d.t.Fatalf("round %d, reply %d:\n got %.500q\nwant %.500q\nafter\n%s", d.round, i, got[i], want[i], strings.Join(d.history, "\n"))
		}
	}
}

// normalize takes out what differs between any two servers: IDs, CLIENT LIST, the
// order of KEYS, and where messages fall among the replies.
func (d *differential) normalize(frames []string) []string {
	var replies, messages []string
	listsKeys := strings.Contains(strings.Join(d.history, ""), "KEYS *") || strings.Contains(strings.Join(d.history, ""), "KEYS {t}*")
	for _, frame := range frames {
		if frame = ofTheServer.ReplaceAllString(frame, ""); unasked.MatchString(frame) {
			messages = append(messages, frame)
			continue
		}
		if listsKeys {
			frame = keyNames.ReplaceAllStringFunc(frame, func(run string) string {
				return string(bytes.Join(slices.SortedFunc(resp.All([]byte(run)), bytes.Compare), nil))
			})
		}
		replies = append(replies, frame)
	}
	if d.cluster {
		slices.Sort(messages)
	}
	return append(replies, messages...)
}

func (d *differential) compareData() {
	d.t.Helper()
	for _, key := range differentialKeys {
		look := []string{"DEBUG DIGEST-VALUE " + key, "SELECT 1", "DEBUG DIGEST-VALUE " + key}
		if d.cluster {
			look = look[:1]
		}
		behind, plain := redistest.Dial(d.t, d.shards.Home(key).Addr), redistest.Dial(d.t, d.reference.Addr)
		wantReplies(d.t, behind.Pipeline(look...), plain.Pipeline(look...)...)
		behind.Close()
		plain.Close()
	}
	wantReplies(d.t, slices.Sorted(slices.Values(d.shards.Keys())), slices.Sorted(slices.Values(d.reference.Keys()))...)
	if d.t.Failed() {
		d.t.Fatalf("the data differs after round %d", d.round)
	}
}
