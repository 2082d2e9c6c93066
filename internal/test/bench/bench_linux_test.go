package bench

import (
	"bytes"
	"encoding/xml"
	"net"
	"strings"
	"testing"
	"time"
)

func TestATableGivesMediansWithTheirQuartiles(t *testing.T) {
	table := Table{Title: "Load"}
	for _, sample := range []float64{9, 1, 3, 2, 4} {
		table.Add("GET", "varied", sample)
		table.Add("SET", "steady", 1234.4)
	}
	var printed strings.Builder
	table.Print(&printed)
	want := `
| Load | varied  | steady |
| ---  | ---     | ---    |
| GET  | 3 (2–4) |        |
| SET  |         | 1234   |

`
	if printed.String() != want {
		t.Errorf("got%swant%s", printed.String(), want)
	}
}

// A generator that waited for each reply would see one slow request and 49 quick ones.
func TestAStallIsChargedToEveryRequestThatFellDueInIt(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	load := Load{Addrs: []string{listener.Addr().String()}, Clients: 1, PerSecond: 1000, For: 50 * time.Millisecond, Request: Same("PING")}
	go func() {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		defer conn.Close()
		for missing, n := load.Count()*len(load.Request(0)), 0; missing > 0 && err == nil; missing -= n {
			n, err = conn.Read(make([]byte, missing))
		}
		_, _ = conn.Write(bytes.Repeat([]byte("+PONG\r\n"), load.Count()))
	}()
	latencies := load.Run(t)
	if len(latencies) != 50 {
		t.Fatalf("%d requests were sent", len(latencies))
	}
	for i, latency := range latencies {
		if least := load.Due(49) - load.Due(i); latency < least {
			t.Errorf("request %d took %v, though it wasn't answered for %v", i, latency, least)
		}
	}
}

func TestAPlotPutsEachDecadeAtItsHeight(t *testing.T) {
	var drawn bytes.Buffer
	plot := Plot{From: time.Second, To: 2 * time.Second, Lasts: 3 * time.Second, Lines: []Line{
		{Name: "rising", Latencies: []time.Duration{plotFloor, 10 * plotFloor, time.Hour}},
	}}
	if err := plot.Draw(&drawn); err != nil {
		t.Fatal(err)
	}
	if err := xml.Unmarshal(drawn.Bytes(), new(struct{})); err != nil || !strings.Contains(drawn.String(), "180,290 400,246 620,70") {
		t.Errorf("%v\n%s", err, &drawn)
	}
}
