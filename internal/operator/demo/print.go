package demo

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const barWidth = 20

func (s *environment) print(sc scenario, without, with measurement, summary string) {
	fmt.Fprintf(s.Out, "\n%s: %d clients %s", sc.title, sc.clients, sc.sends())
	if sc.sidecars > 1 {
		fmt.Fprintf(s.Out, " through %d sidecars", sc.sidecars)
	}
	s.printShards(without, with)
	if sc.sidecars > 1 && len(s.redis.Shards()) == 1 {
		fmt.Fprintln(s.Out, "  One server holds every part here: salting needs a Cluster to help.")
	}
	fmt.Fprintf(s.Out, "  Exact: %s.\n", summary)
	if sc.price != "" {
		fmt.Fprintln(s.Out, "  "+sc.price)
	}
}

// printShards finishes the line that holds a scenario's title, and prints each shard's load without
// heatsink and with it.
func (s *environment) printShards(without, with measurement) {
	heading := func(label string, m measurement) string {
		return fmt.Sprintf("%s, %s requests", label, commas(int64(len(m.replies))))
	}
	fmt.Fprintf(s.Out, "\n%11s%-32s  %s\n", "", heading("without", without), heading("with", with))

	busiestWithout := slices.Max(slices.Collect(maps.Values(without.commands)))
	busiestWith := slices.Max(slices.Collect(maps.Values(with.commands)))
	most := max(busiestWithout, busiestWith)
	for i, shard := range s.redis.Shards() {
		fmt.Fprintf(s.Out, "  shard %-2d %s    %s\n", i+1, bar(without.commands[shard.Addr], most), bar(with.commands[shard.Addr], most))
	}
	perRequest := func(commands int64, m measurement) float64 { return float64(commands) / float64(len(m.replies)) }
	fmt.Fprintf(s.Out, "  The busiest shard's load is %.1f%% of what it was.\n", 100*perRequest(busiestWith, with)/perRequest(busiestWithout, without))
}

// bar draws a count, which fills it if it is the most.
func bar(count, most int64) string {
	filled := int(count * barWidth / max(most, 1))
	return fmt.Sprintf("%s%s %9s", strings.Repeat("█", filled), strings.Repeat("·", barWidth-filled), commas(count))
}

// busiestShare is the percentage of all commands that the busiest shard ran.
func (m measurement) busiestShare() float64 {
	var busiest, all int64
	for _, commands := range m.commands {
		busiest = max(busiest, commands)
		all += commands
	}
	return 100 * float64(busiest) / float64(max(all, 1))
}

// showProgress keeps a line on the terminal up to date, until stop erases it.
func (s *environment) showProgress(label string, requests *atomic.Int64) (stop func()) {
	if s.Progress == nil {
		return func() {}
	}
	const eraseLine = "\r\x1b[K"
	done := make(chan struct{})
	var showing sync.WaitGroup
	showing.Go(func() {
		defer fmt.Fprint(s.Progress, eraseLine)
		for {
			fmt.Fprintf(s.Progress, "%s%s: %s requests", eraseLine, label, commas(requests.Load()))
			select {
			case <-done:
				return
			case <-time.After(100 * time.Millisecond):
			}
		}
	})
	return func() {
		close(done)
		showing.Wait()
	}
}

func commas(n int64) string {
	text := strconv.FormatInt(n, 10)
	for i := len(text) - 3; i > 0 && n > 0; i -= 3 {
		text = text[:i] + "," + text[i:]
	}
	return text
}
