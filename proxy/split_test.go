package proxy_test

import (
	"cmp"
	"encoding/csv"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/test/redistest"
)

const splitInThree = `
salt: {fold_interval: 20ms, cooldown: 1h}
rules: [{match: "c:*", pin: true, split: 3}]`

// splitUp sends a command until its key has parts.
func (h *heatsink) splitUp(conn *redistest.Conn, command string, width int) {
	h.t.Helper()
	h.splitUpBy(conn, []string{command}, width)
}

func (h *heatsink) splitUpBy(conn *redistest.Conn, pipeline []string, width int) {
	h.t.Helper()
	redistest.Eventually(h.t, fmt.Sprint("a width of ", width), func() bool {
		conn.Pipeline(pipeline...)
		key := h.hotKey(strings.Fields(pipeline[0])[1])
		return key.Width == width && key.MovingTo == 0
	})
}

// onMembers returns n commands, each ending in another member.
func onMembers(command string, n int) (commands []string) {
	for i := range n {
		commands = append(commands, fmt.Sprint(command, " m", i))
	}
	return commands
}

func scores(key string, n int) string {
	var command strings.Builder
	command.WriteString("ZADD " + key)
	for i := range n {
		fmt.Fprintf(&command, " %d m%d", i, i)
	}
	return command.String()
}

func TestWidthFollowsTheWholeFleetsLoad(t *testing.T) {
	t.Parallel()
	const settings = `
salt: {rate_per_part: 100, fold_interval: 30ms, cooldown: 1h}
rules: [{match: "c:*", split: auto}]`
	cluster := redistest.StartCluster(t, 3)
	a, b := startHeatsink(t, cluster[0].URL(), settings), startHeatsink(t, cluster[0].URL(), settings)
	conn, quiet := a.dial(), b.dial()
	quiet.Pipeline("SADD c:quiet x", "SMEMBERS c:quiet", "EXISTS c:quiet", "SADD c:busy first")
	wantReplies(t, slices.Sorted(slices.Values(cluster.Keys())), "c:busy", "c:quiet")

	redistest.Eventually(t, "a part on each shard", func() bool {
		conn.Pipeline(onMembers("SADD c:busy", 50)...)
		return !slices.ContainsFunc(cluster, func(s *redistest.Server) bool { return len(keysWith(":guard:", s.Keys())) != 1 }) && a.hotKey("c:busy").Width == 3
	})
	redistest.Eventually(t, "the key to count as handled, once the cost of moving it has faded", func() bool {
		conn.Pipeline(onMembers("SADD c:busy", 50)...)
		key := a.hotKey("c:busy")
		return slices.Contains(key.Actions, "split") && key.Handled
	})
	quiet.Want("SCARD c:busy", redistest.Int(51))
	quiet.Want("KEYS c:b*", array(redistest.Bulk("c:busy")))
	redistest.Dial(t, cluster.Home("c:busy").Addr).WantError("SCARD c:busy", "WRONGTYPE")

	a.reload(cluster[0].URL(), strings.Replace(settings, "1h", "150ms", 1))
	redistest.Eventually(t, "the key to be released", func() bool { return len(keysWith(":split:", cluster.Keys())) == 0 })
	redistest.Dial(t, cluster.Home("c:busy").Addr).Want("SCARD c:busy", redistest.Int(51))
}

func TestASidecarDoesNotTakeItsOwnFadingRateForAnothers(t *testing.T) {
	t.Parallel()
	// At so low a rate for each part, the fleet's rate takes far longer than the cooldown to fade.
	const settings = "salt: {rate_per_part: 1, fold_interval: 50ms, cooldown: %s}\nrules: [{match: 'c:*', pin: true, split: auto}]"
	cluster := redistest.StartCluster(t, 2)
	h := startHeatsink(t, cluster[0].URL(), fmt.Sprintf(settings, "1h"))
	conn := h.dial()
	h.splitUpBy(conn, onMembers("SADD c:set", 50), 2)
	conn.Pipeline(onMembers("SADD c:set", 2000)...)
	h.reload(cluster[0].URL(), fmt.Sprintf(settings, "100ms"))
	redistest.Eventually(t, "the key to be released", func() bool { return len(keysWith(":split:", cluster.Keys())) == 0 })
}

func TestAnIdleKeyIsReleasedAfterAnOutage(t *testing.T) {
	t.Parallel()
	const settings = "salt: {fold_interval: 10ms, cooldown: %s}\nrules: [{match: 'c:*', pin: true, split: 2}]"
	server := redistest.Start(t)
	relay := server.StartRelay()
	h := startHeatsink(t, relay.URL(), fmt.Sprintf(settings, "1h"))
	h.splitUp(h.dial(), "SADD c:set x", 2)
	relay.Cut()
	h.reload(relay.URL(), fmt.Sprintf(settings, "50ms"))
	time.Sleep(time.Second) // for the key to count as unused while every look fails
	relay.Connect()
	redistest.Eventually(t, "the key to be released", func() bool { return server.Do("SCARD", "c:set") == redistest.Int(1) })
}

func TestALullDoesNotReleaseAKeyThatIsDueToNarrow(t *testing.T) {
	t.Parallel()
	const settings = "salt: {fold_interval: 10ms, cooldown: 3s}\nrules: [{match: 'c:*', pin: true, split: %d}]"
	server, h := standalone(t, fmt.Sprintf(settings, 4))
	conn := h.dial()
	h.splitUp(conn, "SADD c:set x", 4)
	h.reload(server.URL(), fmt.Sprintf(settings, 2))
	redistest.Eventually(t, "the width to change", func() bool {
		conn.Do("SADD", "c:set", "x")
		time.Sleep(400 * time.Millisecond) // so that most looks find no traffic
		return h.hotKey("c:set").Width < 4
	})
	if strings.Contains(h.log(), "released") {
		t.Error("it was released, though never idle for a cooldown")
	}
}

func TestAGatheredReadIsCachedUntilAnyPartChanges(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 3)
	settings := "cache: {max_age: 1h}" + strings.Replace(splitInThree, "split: 3", "split: 3, reads: cached", 1)
	a, b := startHeatsink(t, cluster[0].URL(), settings), startHeatsink(t, cluster[0].URL(), settings)
	reader, writer := a.dial(), b.dial()
	b.splitUp(writer, scores("c:top", 10), 3)
	for i := range 12 {
		member := fmt.Sprint("new", i)
		a.repeatUntilKept(reader, "ZRANGE c:top 0 0 REV")
		writer.Want(fmt.Sprint("ZADD c:top ", 100+i, " ", member), redistest.Int(1))
		redistest.Eventually(t, "the write to show", func() bool { return reader.Do("ZRANGE", "c:top", "0", "0", "REV") == array(redistest.Bulk(member)) })
	}
	a.repeatUntilKept(reader, "ZCARD c:top")
	wantReplies(t, reader.Pipeline("ZREM c:top m1", "ZCARD c:top"), redistest.Int(1), redistest.Int(21))
}

func TestATopFiftyAsksEachPartForFifty(t *testing.T) {
	t.Parallel()
	server, h := standalone(t, splitInThree)
	conn := h.dial()
	h.splitUp(conn, scores("c:top", 3000), 3)
	for command, most := range map[string]int{"ZREVRANGE c:top 0 49": 50, "ZRANGE c:top -50 -1": 50, "ZRANGE c:top 1500 1549": 250} {
		server.Do("CONFIG", "SET", "slowlog-log-slower-than", "0", "slowlog-max-len", "10000")
		server.Do("SLOWLOG", "RESET")
		conn.Pipeline(command)
		asked := 0
		for entry := range resp.All(resp.Elements([]byte(server.Do("SLOWLOG", "GET", "-1")))) {
			args := resp.Parse(slices.Collect(resp.All(resp.Elements(entry)))[3]).Args
			if string(args[0]) == "ZRANGE" && string(args[1]) != "c:top" {
				from, _ := resp.ParseInt(args[2])
				to, _ := resp.ParseInt(args[3])
				asked += int(to - from + 1)
			}
		}
		if asked < 150 || asked > 3*most {
			t.Errorf("%s asked the parts for %d members", command, asked)
		}
	}
}

func TestAScanMissesNothingWhileTheLayoutChanges(t *testing.T) {
	t.Parallel()
	server, h := standalone(t, allCold)
	conn, found := h.dial(), map[string]bool{}
	conn.Pipeline(scores("c:z", 2000))
	changes := []func(){
		func() { h.reload(server.URL(), splitInThree); h.splitUp(conn, "ZADD c:z 0 m0", 3) },
		func() {
			h.reload(server.URL(), strings.Replace(splitInThree, "3", "4", 1))
			h.splitUp(conn, "ZADD c:z 0 m0", 4)
		},
	}
	for page, cursor := 0, ""; cursor != "0"; page++ {
		reply := slices.Collect(resp.All(resp.Elements([]byte(conn.Do("ZSCAN", "c:z", cmp.Or(cursor, "0"), "COUNT", "100")))))
		for item := range resp.All(resp.Elements(reply[1])) {
			found[string(resp.Text(item))] = true
		}
		if cursor = string(resp.Text(reply[0])); page%8 == 2 && len(changes) > 0 {
			changes[0]()
			changes = changes[1:]
		}
	}
	if len(found) != 2*2000 || len(changes) > 0 {
		t.Errorf("found %d members and scores, with %d changes to go", len(found), len(changes))
	}
}

func TestASplitKeyGivesNoNewAccess(t *testing.T) {
	t.Parallel()
	server, h := standalone(t, "cache: {max_age: 200ms}"+splitInThree)
	server.Do("ACL", "SETUSER", "reader", "on", ">pw", "~c:*", "+@read")
	server.Do("ACL", "SETUSER", "stranger", "on", ">pw", "~other", "+@all", "-exists")
	h.splitUp(h.dial(), scores("c:z", 10), 3)
	reader, stranger := h.dial(), h.dial()
	reader.Do("AUTH", "reader", "pw")
	stranger.Do("AUTH", "stranger", "pw")

	reader.Want("ZSCORE c:z m3", redistest.BulkInt(3))
	for _, command := range []string{"ZADD c:z 1 x", "ZREM c:z m1", "DEL c:z"} {
		reader.WantError(command, "NOPERM")
	}
	holds := len(keysWith(":hold:", server.Keys()))
	for _, command := range []string{"ZCARD c:z", "ZSCORE c:z m1", "TYPE c:z", "DEL c:z", "EXPIRE c:z 1", "GET c:plain", "DEL c:plain", "MOVE c:z 1"} {
		stranger.WantError(command, "NOPERM")
	}
	if now := keysWith(":hold:", server.Keys()); len(now) > holds {
		t.Errorf("a stranger has left %q", now)
	}
	reader.Want("ZCARD c:z", redistest.Int(10))
	wantReplies(t, []string{server.Do("TYPE", "c:z")}, "+string\r\n")

	server.Do("ACL", "SETUSER", "reader", "-zscore")
	redistest.Eventually(t, "the right to lapse", func() bool { return strings.HasPrefix(reader.Do("ZSCORE", "c:z", "m3"), "-NOPERM") })
}

func TestATransactionReleasesAKeyInTheDatabaseThatItSelects(t *testing.T) {
	t.Parallel()
	_, h := standalone(t, splitInThree)
	conn := h.dial()
	conn.Do("SELECT", "1")
	h.splitUp(conn, scores("c:z", 30), 3)
	if got := h.dial().Pipeline("MULTI", "SELECT 1", "SELECT 99", "ZCARD c:z", "EXEC")[4]; !strings.HasSuffix(got, redistest.Int(30)) {
		t.Errorf("EXEC = %q", got)
	}
}

func TestTypeSeesTheClientsOwnEarlierWrite(t *testing.T) {
	t.Parallel()
	_, h := standalone(t, splitInThree)
	conn, filler := h.dial(), slices.Repeat([]string{"SET other " + strings.Repeat("v", 1000)}, 300)
	for range 10 {
		wantReplies(t, conn.Pipeline(slices.Concat([]string{"DEL c:s", "GET c:s"}, filler, []string{"SET c:s 1", "TYPE c:s"})...)[303:], "+string\r\n")
	}
}

func TestLargeValuesAreMovedAFewAtATime(t *testing.T) {
	t.Parallel()
	server, h := standalone(t, splitInThree)
	for i := range 100 {
		server.Do("HSET", "c:h", strconv.Itoa(i), strings.Repeat("v", 100<<10))
	}
	h.splitUp(h.dial(), "HLEN c:h", 3)
	if batches := server.Calls("hscan"); batches < 8 {
		t.Errorf("10 MB went in %d batches", batches)
	}
}

func TestWhatCannotBeSplitSaysWhy(t *testing.T) {
	t.Parallel()
	server, h := standalone(t, splitInThree)
	conn := h.dial()
	withheld := func(key, because string) {
		t.Helper()
		redistest.Eventually(t, because, func() bool { conn.Do("SADD", key, "x"); return h.withheld(key, "split", because) })
	}
	server.Do("SADD", "c:brief", "x")
	server.Do("EXPIRE", "c:brief", "1000")
	withheld("c:brief", "expiry")
	conn.Pipeline("MULTI", "SADD c:queued x", "EXEC")
	withheld("c:queued", "in one piece")
	server.Do("CONFIG", "SET", "maxmemory-policy", "allkeys-lru")
	withheld("c:evictable", "eviction")
	wantReplies(t, keysWith(":split:", server.Keys()))
}

func TestPartsAreSetAsideWhenSomeoneElseReplacesTheMarker(t *testing.T) {
	t.Parallel()
	server, h := standalone(t, "cache: {max_age: 100ms}"+splitInThree)
	conn := h.dial()
	h.splitUp(conn, scores("c:z", 30), 3)
	server.Do("SET", "c:z", "theirs")
	redistest.Eventually(t, "the parts to be reported", func() bool { return strings.Contains(h.log(), "kept for a day") })
	conn.WantError("ZCARD c:z", "WRONGTYPE")
	conn.Want("GET c:z", redistest.Bulk("theirs"))
	kept := 0
	for _, key := range keysWith(":split:", server.Keys()) {
		if kept += intOf(t, server.Do("ZCARD", key)); intOf(t, server.Do("TTL", key)) < 0 {
			t.Errorf("%s is left for good", key)
		}
	}
	if kept != 30 {
		t.Errorf("%d members were kept", kept)
	}
}

func TestDeletingASplitKeyCopiesNothingAndWorksWhenRedisIsFull(t *testing.T) {
	t.Parallel()
	server, h := standalone(t, strings.Replace(splitInThree, "pin:", "reads: direct, pin:", 1))
	conn := h.dial()
	h.splitUp(conn, scores("c:z", 30), 3)
	copied := h.Proxy.Stats().Splits.Copied
	server.Do("CONFIG", "SET", "maxmemory", "1")
	conn.WantError("ZADD c:z 1 x", "OOM")
	wantReplies(t, conn.Pipeline("ZCARD c:z", "ZSCORE c:z m7", "TYPE c:z", "DEL c:z other", "EXISTS c:z"),
		redistest.Int(30), redistest.BulkInt(7), "+zset\r\n", redistest.Int(1), redistest.Int(0))
	if left := keysWith(":split:", server.Keys()); len(left) > 0 || h.Proxy.Stats().Splits.Copied != copied {
		t.Errorf("%q are left, after %+v", left, h.Proxy.Stats().Splits)
	}
}

func TestALostPartFailsItsReadsRatherThanGiveAFraction(t *testing.T) {
	t.Parallel()
	server, h := standalone(t, splitInThree)
	conn := h.dial()
	h.splitUp(conn, scores("c:z", 30), 3)
	redistest.Eventually(t, "the old part to go", func() bool { return len(keysWith(":guard:", server.Keys())) == 3 })
	server.Do("DEL", keysWith(":guard:", server.Keys())[0])
	conn.WantError("ZCARD c:z", "lost a part")
	conn.WantError("ZPOPMIN c:z", "lost a part")
	conn.Want("DEL c:z", redistest.Int(1))
}

func TestAKeyWhoseRuleIsRemovedIsServedUntilItIsReleased(t *testing.T) {
	t.Parallel()
	server, h := standalone(t, splitInThree)
	conn := h.dial()
	h.splitUp(conn, scores("c:z", 3000), 3)
	h.reload(server.URL(), "salt: {fold_interval: 20ms}")
	redistest.Eventually(t, "the release", func() bool {
		conn.Want("ZCARD c:z", redistest.Int(3000))
		return t.Failed() || server.Do("TYPE", "c:z") == "+zset\r\n"
	})
}

func TestClientsSeeNoErrorWhileAPartsSlotMoves(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 3)
	h := startHeatsink(t, cluster[0].URL(), splitInThree)
	conn := h.dial()
	h.splitUp(conn, scores("c:z", 30), 3)
	redistest.Eventually(t, "the old part to go", func() bool { return len(keysWith(":guard:", cluster.Keys())) == 3 })
	moved, added := make(chan struct{}), make(chan int)
	go func() {
		for n := 0; ; n++ {
			select {
			case <-moved:
				added <- n
				return
			default:
				wantReplies(t, conn.Pipeline(fmt.Sprint("ZADD c:z 1 x", n), "ZCARD c:z"), redistest.Int(1), redistest.Int(31+n))
			}
		}
	}()
	cluster.BeginMigration(keysWith(":guard:", cluster[0].Keys())[0], cluster[0], cluster[1]).Finish()
	cluster.BeginMigration("c:z", cluster.Home("c:z"), cluster[(slices.Index(cluster, cluster.Home("c:z"))+1)%3]).Finish()
	close(moved)
	conn.Want("ZCARD c:z", redistest.Int(30+<-added))
}

// HEATSINK_TEST_CITIES may name a CSV file with the columns geonameid, name, lat and lon.
func cities(t *testing.T, random *rand.Rand) (rows [][]string) {
	path := os.Getenv("HEATSINK_TEST_CITIES")
	if path == "" {
		for i := range 2000 {
			rows = append(rows, []string{strconv.Itoa(i), "", fmt.Sprint(45 + 5*random.NormFloat64()), fmt.Sprint(10 * random.NormFloat64())})
		}
		return rows
	}
	file, err := os.Open(path)
	if err == nil {
		defer file.Close()
		rows, err = csv.NewReader(file).ReadAll()
	}
	if err != nil {
		t.Fatal(err)
	}
	return rows[1:]
}

func TestSearchesOfCitiesOverSixPartsEqualThoseOfOneKey(t *testing.T) {
	t.Parallel()
	cluster, plain := redistest.StartCluster(t, 3), redistest.Dial(t, redistest.Start(t).Addr)
	settings, random := strings.Replace(splitInThree, "3", "6", 1), rand.New(rand.NewPCG(1, 2))
	a, b := startHeatsink(t, cluster[0].URL(), settings), startHeatsink(t, cluster[0].URL(), settings)
	conns, rows := []*redistest.Conn{a.dial(), b.dial()}, cities(t, random)
	var commands []string
	for chunk := range slices.Chunk(rows, 100) {
		commands = commands[:0]
		for _, row := range chunk {
			commands = append(commands, fmt.Sprintf("GEOADD c:cities %s %s %s", row[3], row[2], row[0]))
		}
		wantReplies(t, conns[random.IntN(2)].Pipeline(commands...), plain.Pipeline(commands...)...)
	}
	a.splitUp(conns[0], commands[0], 6)
	for _, shard := range cluster {
		held := 0
		for _, part := range keysWith(":open:", shard.Keys()) {
			held += intOf(t, shard.Do("ZCARD", part))
		}
		if t.Logf("a shard has %d of %d", held, len(rows)); held == 0 || 2*held >= len(rows) {
			t.Fail()
		}
	}

	found := 0
	for range min(len(rows)/10, 1000) {
		near := rows[random.IntN(len(rows))]
		from := []string{"FROMMEMBER " + near[0], "FROMLONLAT " + near[3] + " " + near[2]}[random.IntN(2)]
		by := []string{fmt.Sprint("BYRADIUS ", random.IntN(500)), fmt.Sprint("BYBOX ", random.IntN(900), random.IntN(900))}[random.IntN(2)]
		search := "GEOSEARCH c:cities " + from + " " + by + " km WITHDIST WITHHASH " + []string{"ASC", "DESC"}[random.IntN(2)]
		got, want := byDistance(conns[random.IntN(2)].Pipeline(search)[0]), byDistance(plain.Pipeline(search)[0])
		if found += len(want); !slices.Equal(got, want) {
			t.Fatalf("%s:\n got %.300q\nwant %.300q", search, got, want)
		}
	}
	t.Logf("the searches found %d cities", found)
}

// byDistance sorts each run of results that are at one distance.
func byDistance(reply string) (results []string) {
	start, distance := 0, ""
	for result := range resp.All(resp.Elements([]byte(reply))) {
		if next := string(slices.Collect(resp.All(resp.Elements(result)))[1]); next != distance {
			start, distance = len(results), next
		}
		results = append(results, string(result))
		slices.Sort(results[start:])
	}
	return results
}
