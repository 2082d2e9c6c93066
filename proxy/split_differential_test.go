package proxy_test

import (
	"bytes"
	_ "embed" // for the commands
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/test/redistest"
)

//go:embed testdata/collections.txt
var collectionsText string

var splitKeys = map[string]string{"S": "c:set", "H": "c:{hash}", "Z": "c:scores", "L": "c:names", "G": "c:geo"}

// splitTwins sends the same commands through either of two sidecars, and to a plain server.
type splitTwins struct {
	t        *testing.T
	random   *rand.Rand
	cluster  redistest.Cluster
	sidecars []*heatsink
	proxied  []*redistest.Conn
	direct   *redistest.Conn

	usual, seldom []template
}

type template struct{ text, compared string }

// The cache stays out of it, since one sidecar's write may reach the other's a moment late.
func splitAs(width string) string {
	return fmt.Sprintf(`
cache: {max_age: 200ms}
salt: {fold_interval: 50ms, cooldown: 1500ms}
rules: [{match: "c:*", pin: true, reads: shared, split: %s}]`, width)
}

func TestRandomCommandsOnSplitKeysGetTheRepliesThatRedisWouldGive(t *testing.T) {
	t.Parallel()
	for protocol := range uint64(2) {
		t.Run(fmt.Sprint("RESP", 2+protocol), func(t *testing.T) {
			t.Parallel()
			d := newSplitTwins(t, protocol)
			for range fromEnvironment(t, "HEATSINK_TEST_ROUNDS", 600) / 300 {
				for _, width := range []int{2, 5, 3} {
					for _, h := range d.sidecars {
						h.reload(d.cluster[0].URL(), splitAs(strconv.Itoa(width)))
					}
					redistest.Eventually(t, fmt.Sprint("a width of ", width), func() bool {
						d.lift() // on a starved machine, a key may have cooled
						for range 150 {
							d.step(d.usual)
						}
						return !slices.ContainsFunc(d.sidecars, func(h *heatsink) bool {
							stats := h.Proxy.Stats().Splits
							return stats.Parts != width*len(splitKeys) || stats.Moving > 0
						})
					})
				}
				for range 12 {
					d.step(d.seldom)
					d.step(d.usual)
					d.step(d.usual)
				}
				d.fill()
			}
			redistest.Eventually(t, "the idle keys to be released", func() bool { return len(keysWith(":split:", d.cluster.Keys())) == 0 })
			for _, key := range splitKeys {
				wantReplies(t, []string{d.cluster.Home(key).Do("DEBUG", "DIGEST-VALUE", key)}, d.direct.Do("DEBUG", "DIGEST-VALUE", key))
			}
			t.Logf("%+v, %+v", d.sidecars[0].Proxy.Stats().Splits, d.sidecars[1].Proxy.Stats().Splits)
		})
	}
}

func newSplitTwins(t *testing.T, protocol uint64) *splitTwins {
	d := &splitTwins{
		t: t, random: rand.New(rand.NewPCG(uint64(fromEnvironment(t, "HEATSINK_TEST_SEED", 1)), protocol)),
		cluster: redistest.StartCluster(t, 3), direct: redistest.Dial(t, redistest.Start(t).Addr),
	}
	for range 2 {
		h := startHeatsink(t, d.cluster[0].URL(), splitAs("2"))
		d.sidecars, d.proxied = append(d.sidecars, h), append(d.proxied, h.dial())
	}
	for _, conn := range append(d.proxied, d.direct) {
		conn.Do("HELLO", fmt.Sprint(2+protocol))
	}
	for line := range strings.Lines(collectionsText) {
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
			continue
		}
		label, rest, labelled := strings.Cut(line, ": ")
		if !labelled {
			label, rest = "", line
		}
		for text := range strings.SplitSeq(rest, "; ") {
			if label == "seldom" {
				d.seldom = append(d.seldom, template{text, ""})
			} else {
				d.usual = append(d.usual, template{text, label})
			}
		}
	}
	d.fill()
	return d
}

// fill gives each key enough members for a deep offset.
func (d *splitTwins) fill() {
	for _, t := range [][2]string{{"SADD S", " M"}, {"HSET H", " M N"}, {"ZADD Z", " F M"}, {"ZADD L", " 0 M"}, {"GEOADD G", " P M"}} {
		d.step([]template{{text: t[0] + strings.Repeat(t[1], 300)}})
	}
}

// lift ends the holds, which would outlast the test, once no sidecar relies on them.
func (d *splitTwins) lift() {
	for _, key := range keysWith(":hold:", d.cluster.Keys()) {
		d.cluster.Home(key).Do("PEXPIRE", key, "300", "LT")
	}
}

func (d *splitTwins) word(word string) string {
	pick := func(choices ...string) string { return choices[d.random.IntN(len(choices))] }
	number := func(from, to int) string { return strconv.Itoa(from + d.random.IntN(to-from)) }
	switch word {
	case "K":
		return splitKeys[pick("S", "H", "Z", "L", "G")]
	case "M":
		return pick("m", "M\xff") + number(0, 250)
	case "N":
		return number(-8, 12)
	case "R":
		return pick(number(-6, 6), number(-500, 500), "-1")
	case "O": // never negative, since servers disagree about that
		return pick(number(0, 6), number(0, 500))
	case "F":
		return pick(number(-20, 20), number(-20, 20), number(0, 9)+".1", pick("inf", "-inf", "1e3", "3"))
	case "B":
		return pick("", "(") + pick(number(-22, 22), "-inf", "+inf")
	case "X":
		return pick("-", "+", "["+d.word("M"), "("+d.word("M"))
	case "P": // often at the date line, or as near a pole as Redis goes
		edge := func(limit float64) float64 {
			return []float64{limit - d.random.Float64(), d.random.Float64() - limit, limit * (2*d.random.Float64() - 1)}[d.random.IntN(3)]
		}
		return fmt.Sprintf("%.6f %.6f", edge(180), edge(85.05))
	}
	if key, ok := splitKeys[word]; ok {
		return key
	}
	return word
}

func (d *splitTwins) step(templates []template) {
	d.t.Helper()
	var commands, compared []string
	for range 1 + d.random.IntN(min(len(templates), 6)) {
		t := templates[d.random.IntN(len(templates))]
		for text := range strings.SplitSeq(t.text, "|") {
			words := strings.Fields(text)
			for i := range words {
				words[i] = d.word(words[i])
			}
			commands, compared = append(commands, strings.Join(words, " ")), append(compared, t.compared)
		}
	}
	want, got := d.direct.Pipeline(commands...), d.proxied[d.random.IntN(2)].Pipeline(commands...)
	for i := range want {
		if normalized(got[i], compared[i]) != normalized(want[i], compared[i]) {
			d.t.Fatalf("%.200q:\n got %.400q\nwant %.400q\nin %.200q", commands[i], got[i], want[i], commands)
		}
	}
}

func normalized(reply, compared string) string {
	frame := []byte(reply)
	switch compared {
	case "sized":
		return string(resp.Header(frame))
	case "unordered":
		return string(resp.Header(frame)) + string(bytes.Join(slices.SortedFunc(resp.All(resp.Elements(frame)), bytes.Compare), nil))
	}
	return reply
}
