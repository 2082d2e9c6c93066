package e2e

import (
	"cmp"
	"compress/gzip"
	"encoding/binary"
	"encoding/csv"
	"io"
	"maps"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/heatsink/heatsink/internal/report"
	"github.com/heatsink/heatsink/internal/test/redistest"
)

// redisBenchmark sends n commands from 50 clients, and returns how many went each second.
func redisBenchmark(t testing.TB, addr string, n, depth int, args ...string) (perSecond float64) {
	host, port, _ := net.SplitHostPort(addr)
	out, err := exec.Command(redistest.Program(t, "redis-benchmark"), append([]string{
		"-h", host, "-p", port, "-c", "50", "-n", strconv.Itoa(n), "-P", strconv.Itoa(depth), "--csv",
	}, args...)...).Output()
	rows, _ := csv.NewReader(strings.NewReader(string(out))).ReadAll()
	if err != nil || len(rows) != 2 {
		t.Errorf("redis-benchmark: %v\n%s", err, out)
		return 0
	}
	perSecond, _ = strconv.ParseFloat(rows[1][1], 64)
	return perSecond
}

// surge sends n commands, 16 deep, and checks how many Redis had to run.
func surge(t *testing.T, redis *redistest.Server, sidecar *server, n, most int, args ...string) {
	t.Helper()
	before := redis.Commands()
	redisBenchmark(t, sidecar.addr, n, 16, args...)
	ran := redis.Commands() - before
	if t.Logf("Redis ran %d commands for %d", ran, n); ran > most {
		t.Errorf("want at most %d", most)
	}
}

func TestASurgeOfReadsIsAbsorbedAndReported(t *testing.T) {
	redis := redistest.Start(t)
	redis.Do("SET", "celebrity", "value")
	for _, mode := range []struct {
		action string
		flags  []string
		most   int
	}{
		{"shared", nil, 27_000}, // even if no two clients' pipelines ever met
		{"cached", []string{"--cache", "cel*"}, 2000},
	} {
		sidecar := serve(t, redis.URL(), mode.flags...)
		surge(t, redis, sidecar, 400_000, mode.most, "GET", "celebrity")
		if keys := sidecar.hotKeys(); len(keys) == 0 || keys[0].Key != "celebrity" || !keys[0].Hot || !slices.Equal(keys[0].Actions, []string{mode.action}) {
			t.Errorf("hot keys: %+v", keys)
		}
	}
}

func TestASurgeOfIncrementsIsMerged(t *testing.T) {
	redis := redistest.Start(t)
	surge(t, redis, serve(t, redis.URL()), 400_000, 20_000, "INCR", "id")
	redistest.Dial(t, redis.Addr).Want("GET id", redistest.BulkInt(400_000))
}

func TestASurgeOfIncrementsIsDeferredAndFlushedAtSIGTERM(t *testing.T) {
	redis := redistest.Start(t)
	sidecar := serve(t, redis.URL(), "--defer", "views:*", "--journal", "none")
	surge(t, redis, sidecar, 800_000, 4000, "INCR", "views:1")
	conn := redistest.Dial(t, sidecar.addr)
	conn.Want("GET views:1", redistest.BulkInt(800_000))
	conn.Pipeline(slices.Repeat([]string{"INCR views:1"}, 1000)...)
	sidecar.stop()
	redistest.Dial(t, redis.Addr).Want("GET views:1", redistest.BulkInt(801_000))
}

const saltLikes = "salt: {rate_per_part: 100}\nrules: [{match: 'likes:*', salt: auto}]"

// likeThroughEach sends n unpipelined increments through each of the sidecars at once.
func likeThroughEach(t testing.TB, n int, sidecars ...*server) {
	var load sync.WaitGroup
	for _, sidecar := range sidecars {
		load.Go(func() { redisBenchmark(t, sidecar.addr, n, 1, "INCR", "likes:{7}") })
	}
	load.Wait()
}

func TestTwoSidecarsSpreadACounterOverACluster(t *testing.T) {
	cluster, settings := redistest.StartCluster(t, 3), writeFile(t, saltLikes)
	sidecars := []*server{serve(t, cluster[0].URL(), "--config", settings), serve(t, cluster[1].URL(), "--config", settings)}
	likeThroughEach(t, 100_000, sidecars...)

	var ran []int
	for _, shard := range cluster {
		ran = append(ran, shard.Commands())
	}
	if t.Logf("the shards ran %d commands for 200000", ran); 2*slices.Max(ran) > ran[0]+ran[1]+ran[2] {
		t.Error("the busiest ran more than half")
	}
	for _, sidecar := range sidecars {
		redistest.Dial(t, sidecar.addr).Want("GET likes:{7}", redistest.BulkInt(200_000))
		if key := sidecar.hotKeys()[0]; key.Width != 3 || !slices.Contains(key.Actions, "salted") {
			t.Errorf("hot key: %+v", key)
		}
	}
	_, stderr, status := heatsink(t, "unsalt", "--all", "--redis", cluster[2].URL())
	if keys := cluster.Keys(); status != 0 || !slices.Equal(keys, []string{"likes:{7}"}) {
		t.Errorf("unsalt left %q, with status %d: %s", keys, status, stderr)
	}
	redistest.Dial(t, cluster.Home("7").Addr).Want("GET likes:{7}", redistest.BulkInt(200_000))
}

// readTrace returns the accesses in a file of gzipped big-endian 32-bit keys. With no
// path, it draws some from a Zipf distribution.
func readTrace(t testing.TB, path string, random *rand.Rand) (keys []uint32) {
	if path == "" {
		for zipf := rand.NewZipf(random, 1.01, 8, 20_000); len(keys) < 75_000; {
			keys = append(keys, uint32(zipf.Uint64()))
		}
		return keys
	}
	file, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	unzipped, err := gzip.NewReader(file)
	if err != nil {
		t.Fatal(err)
	}
	data, err := io.ReadAll(unzipped)
	if err != nil {
		t.Fatal(err)
	}
	for word := range slices.Chunk(data, 4) {
		keys = append(keys, binary.BigEndian.Uint32(word))
	}
	return keys
}

func TestTheTenHottestKeysOfATraceAreAmongTheTwentyReported(t *testing.T) {
	random := rand.New(rand.NewPCG(7, 7))
	counts := map[string]int{}
	var commands []string
	for _, key := range readTrace(t, os.Getenv("HEATSINK_TEST_TRACE"), random) {
		name := "product:" + strconv.Itoa(int(key))
		counts[name]++
		commands = append(commands, "GET "+name)
	}
	random.Shuffle(len(commands), func(i, j int) { commands[i], commands[j] = commands[j], commands[i] })

	sidecar := serve(t, redistest.Start(t).URL())
	var clients sync.WaitGroup
	for share := range slices.Chunk(commands, len(commands)/50+1) {
		conn := redistest.Dial(t, sidecar.addr)
		clients.Go(func() {
			for pipeline := range slices.Chunk(share, 16) {
				conn.Pipeline(pipeline...)
			}
		})
	}
	clients.Wait()

	reported := sidecar.hotKeys()
	slices.SortFunc(reported, func(a, b report.HotKey) int { return cmp.Compare(b.PerSecond(), a.PerSecond()) })
	reported = reported[:min(len(reported), 20)]
	var ranks []int
	for _, name := range slices.SortedFunc(maps.Keys(counts), func(a, b string) int { return counts[b] - counts[a] })[:10] {
		ranks = append(ranks, 1+slices.IndexFunc(reported, func(key report.HotKey) bool { return key.Key == name }))
	}
	if t.Logf("the ten hottest were reported at %d", ranks); len(reported) != 20 || slices.Contains(ranks, 0) {
		t.Errorf("some are missing from the %d reported", len(reported))
	}
}
