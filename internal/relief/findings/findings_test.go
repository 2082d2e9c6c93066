package findings

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/internal/base/geohash"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/slot"
	"github.com/heatsink/heatsink/internal/report"
)

var began = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)

// traffic is commands over ten seconds. Each is words with spaces between, after USER@ if it has one.
type traffic struct {
	commands, shards int
	settings         string
	command          func(i int) string
	// connections take turns, and live is what a sidecar would know of a key. at says when a command comes, if they aren't evenly spread.
	connections int
	live        func(db int, key string) LiveKey
	at          func(i int) time.Duration
}

func (tr traffic) diagnose(t *testing.T) Diagnosis {
	t.Helper()
	const lasts = 10 * time.Second
	settings, err := config.Parse("test", []byte(tr.settings), config.Flags{})
	if err != nil {
		t.Fatal(err)
	}
	sampler := NewSampler(50_000)
	for i := range tr.commands {
		text := tr.command(i)
		user, rest, hasUser := strings.Cut(text, "@")
		if !hasUser {
			user, rest = "", text
		}
		if args := bytes.Split([]byte(rest), []byte(" ")); sampler.Wants() {
			at := lasts * time.Duration(i) / time.Duration(tr.commands)
			if tr.at != nil {
				at = tr.at(i)
			}
			sampler.Add(callOf(args, Command{At: began.Add(at), Size: len(rest), User: user, Client: uint64(i % max(tr.connections, 1))}))
		}
	}
	shards := max(tr.shards, 1)
	return sampler.Diagnose(Scene{
		From: began, To: began.Add(lasts), Settings: settings, Live: tr.live,
		Shards: make([]Shard, shards), ShardOf: func(s int) int { return s * shards / slot.Count },
	})
}

var knownScripts = command.NewScripts(nil, false)

func callOf(args [][]byte, c Command) *Command {
	c.Args = args
	c.Spec = command.Lookup(args)
	if c.Spec.Is(command.Lua) {
		c.Spec = knownScripts.Refine(c.Spec, args)
	}
	c.Key = c.Spec.Keys(nil, args)[0]
	return &c
}

func (d Diagnosis) with(code string) []report.Finding {
	return slices.DeleteFunc(slices.Clone(d.Findings), func(f report.Finding) bool { return f.Code != code })
}

func TestEvenTrafficRaisesNothing(t *testing.T) {
	t.Parallel()
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 0))
		keys := []int{300, 5000, 1_000_000}[seed%3]
		for name, command := range map[string]func(int) string{
			"one pattern": func(int) string { return fmt.Sprint("GET user:", random.IntN(keys)) },
			"several": func(int) string {
				return fmt.Sprintf([]string{"HGET user:%d:profile name", "SET session:%x 1", "INCR {post:%d}:views", "GET tenant:7:item:%d"}[random.IntN(4)], random.IntN(keys))
			},
			"tenants and buckets": func(int) string {
				return fmt.Sprintf("u%d@GET org:%d:%d:2026-03-01:%d", random.IntN(5), random.IntN(8), random.IntN(12), random.IntN(keys))
			},
			"IDs in turn": func(i int) string { return fmt.Sprintf("GET user:%d:feed", 1000+i/int(1+seed%4)) },
		} {
			if found := (traffic{commands: 2000, shards: 1 + int(seed%8), command: command}).diagnose(t).Findings; len(found) > 0 {
				t.Errorf("%s, seed %d: %+v", name, seed, found)
			}
		}
	}
}

func TestKeysAreGroupedIntoPatterns(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	name := func() string { return string([]byte{byte('g' + random.IntN(20)), byte('g' + random.IntN(20)), 'a'}) }
	patterns := traffic{commands: 4000, command: func(i int) string {
		return "GET " + []string{
			fmt.Sprintf("user:%d:feed", random.IntN(999)), "api/v2/by-name/" + name(), fmt.Sprintf("job-%08x-%04x", random.Uint32(), random.IntN(1<<16)), fmt.Sprintf("\xff:{%d}", i),
		}[i%4]
	}}.diagnose(t).Patterns
	var names []string
	for _, p := range patterns {
		names = append(names, p.Name)
	}
	if want := []string{`\xff:{*}`, "api/v2/by-name/*", "job-*", "user:*:feed"}; !slices.Equal(slices.Sorted(slices.Values(names)), want) {
		t.Errorf("got %q, want %q", names, want)
	}
}

// h3Cell returns one at resolution 9.
func h3Cell(random *rand.Rand) uint64 {
	id := uint64(0x0892a00000000000) | 1<<18 - 1
	for shift := 18; shift < 45; shift += 3 {
		id |= random.Uint64N(7) << shift
	}
	return id
}

func TestModuliThatLeaveBucketsEmptyAreReported(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 1))
	for _, c := range []struct {
		moduli  []uint64
		format  string
		reached float64
	}{
		{[]uint64{8}, "%x", 1}, {[]uint64{8}, "%d", 1}, {[]uint64{6}, "%x", 3}, {[]uint64{7}, "%x", 0}, {[]uint64{21}, "%x", 0},
		{[]uint64{15, 21}, "%x", 105}, {[]uint64{7, 29}, "%x", 0}, {[]uint64{12}, "%xg", 3},
	} {
		found := traffic{commands: 5000, shards: 3, command: func(int) string {
			id, key := h3Cell(random), "cell:"
			for _, n := range c.moduli {
				key += fmt.Sprint(id%n, ":")
			}
			return "GET " + key + fmt.Sprintf(c.format, id)
		}}.diagnose(t).Findings
		switch {
		case c.reached == 0 && len(found) == 0:
		case len(found) != 1 || found[0].Code != "modulo_skew" || found[0].Evidence["buckets_reached"] != c.reached || found[0].Evidence["modulus"] != float64(c.moduli[0]):
			t.Errorf("%v: %+v", c.moduli, found)
		}
	}
}

func cellOf(latitude, longitude float64) string { return geohash.Encode(longitude, latitude, 5) }

// HEATSINK_TEST_CITIES may name a CSV file with the columns geonameid, name, lat, lon, country and population.
func TestADenseGeohashIsFoundOnTheMap(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 1))
	rows := [][]string{{"", "Midtown", "40.7549", "-73.984", "", "300"}, {"", "Sydney", "-33.8679", "151.2073", "", "200"}}
	for range 500 {
		rows = append(rows, []string{"", "a village", fmt.Sprint(160*random.Float64() - 80), fmt.Sprint(360*random.Float64() - 180), "", "5"})
	}
	commands := 10_000
	if path := os.Getenv("HEATSINK_TEST_CITIES"); path != "" {
		text, err := os.ReadFile(path)
		if err == nil {
			rows, err = csv.NewReader(bytes.NewReader(text)).ReadAll()
		}
		if err != nil {
			t.Fatal(err)
		}
		rows, commands = rows[1:], 1_000_000
	}
	var cumulative []float64
	population, largest, total := map[string]float64{}, map[string][]string{}, 0.0
	number := func(text string) float64 { x, _ := strconv.ParseFloat(text, 64); return x }
	for _, row := range rows {
		cell := cellOf(number(row[2]), number(row[3]))
		if population[cell] += number(row[5]); largest[cell] == nil || number(row[5]) > number(largest[cell][5]) {
			largest[cell] = row
		}
		total += number(row[5])
		cumulative = append(cumulative, total)
	}
	found := traffic{commands: commands, shards: 3, command: func(int) string {
		i, _ := slices.BinarySearch(cumulative, total*random.Float64())
		return "GEOADD drivers:" + cellOf(number(rows[i][2]), number(rows[i][3])) + " 0 0 d"
	}}.diagnose(t).with("dense_cell")
	if len(found) != 1 || found[0].Subject != "drivers:*" {
		t.Fatalf("%+v", found)
	}
	for rank, cell := range found[0].Blame {
		city, denser := largest[cell.Name], 0
		for _, other := range population {
			if other > 1.3*population[cell.Name] { // beyond what sampling could confuse
				denser++
			}
		}
		t.Logf("%s at %v is %s", cell.Name, *cell.Place, city[1])
		if rank < 2 && denser > rank || math.Hypot(cell.Place.Latitude-number(city[2]), cell.Place.Longitude-number(city[3])) > 0.032 {
			t.Errorf("%d cells are denser, and the city is %q", denser, city)
		}
	}
}

func TestEachFaultIsToldFromWhatLooksLikeIt(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 1))
	mostly := func(usual string, others ...string) string {
		if random.IntN(10) < 7 {
			return usual
		}
		return others[random.IntN(len(others))]
	}
	cells := make([]string, 99)
	for i := range cells {
		cells[i] = fmt.Sprintf("%x", h3Cell(random))
	}
	for _, c := range []struct {
		want    string // code and subject
		command func(i int) string
	}{
		{"noisy_tenant acme:*", func(int) string {
			return fmt.Sprint("GET ", mostly("acme", "globex", "initech"), ":user:", random.IntN(9999))
		}},
		{"noisy_tenant app:tenant:42:*", func(int) string {
			return fmt.Sprint("GET app:tenant:", mostly("42", "7", "8", "9"), ":", random.IntN(9999))
		}},
		{"noisy_tenant user batch", func(int) string { return fmt.Sprint(mostly("batch", "web", "api"), "@GET item:", random.IntN(9999)) }},
		{"", func(int) string {
			return fmt.Sprint("GET app:", mostly("user", "post", "cart"), ":", random.IntN(9999))
		}},
		{"moving_hotspot orders:*:lines", func(i int) string { return fmt.Sprint("LPUSH orders:", 998+i/1000, ":lines x") }},
		{"moving_hotspot visits:*", func(int) string { return "INCR visits:2026-03-01" }},
		{"hot_key visits:2019-03-01", func(int) string { return "INCR visits:2019-03-01" }},
		{"dense_cell cell:*", func(int) string { return "GEOADD cell:" + mostly(cells[0], cells...) + " 0 0 d" }},
		{"hot_key item:12345", func(int) string { return "GET item:" + mostly("12345", strconv.Itoa(10_000+random.IntN(9999))) }},
	} {
		var got []string
		for _, f := range (traffic{commands: 5000, command: c.command}).diagnose(t).Findings {
			got = append(got, f.Code+" "+f.Subject)
		}
		if strings.Join(got, ", ") != c.want {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}

func TestAWideGapBetweenP50AndP99MakesAShardHot(t *testing.T) {
	sampler := NewSampler(1000)
	for i := range 500 {
		args := bytes.Fields(fmt.Append(nil, "GET k", i))
		sampler.Add(&Command{At: began, Key: args[1], Spec: command.Lookup(args), Args: args})
	}
	settings, _ := config.Parse("defaults", nil, config.Flags{})
	for p99, want := range map[float64]int{0.004: 0, 0.2: 1} {
		shards := []Shard{{Load: &report.ShardLoad{CommandsPerSecond: 500, P50Seconds: new(0.001), P99Seconds: &p99}}}
		if found := sampler.Diagnose(Scene{To: began.Add(time.Second), Settings: settings, Shards: shards, ShardOf: func(int) int { return 0 }}).with("hot_shard"); len(found) != want {
			t.Errorf("at %v: %+v", p99, found)
		}
	}
}

func TestARedactedKeyShowsNowhere(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	diagnosis := traffic{commands: 3000, shards: 3, settings: "rules: [{match: 'session:*', redact: true}]", command: func(i int) string {
		return fmt.Sprint("GET session:{secret}:", i%2*random.IntN(999))
	}}.diagnose(t)
	shown, err := json.Marshal(diagnosis)
	if found := diagnosis.with("hot_key"); err != nil || bytes.Contains(shown, []byte("secret")) || len(found) != 1 || !strings.Contains(found[0].Fix.Rule, `"session:*"`) {
		t.Errorf("%v\n%s", err, shown)
	}
}

func TestASamplerKeepsItsSizeAndItsEstimate(t *testing.T) {
	sampler, args := NewSampler(1000), bytes.Fields([]byte("GET k"))
	for i := range 500_000 {
		if sampler.Wants() {
			sampler.Add(&Command{At: began.Add(time.Duration(i)), Key: args[1], Spec: command.Lookup(args), Args: args})
		}
	}
	estimate := 0.0
	for _, s := range sampler.samples {
		estimate += s.weight
	}
	if len(sampler.samples) >= 1000 || math.Abs(estimate/500_000-1) > 0.3 {
		t.Errorf("%d samples stand for %v", len(sampler.samples), estimate)
	}
}
