package incident

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/report"
)

// clocked is a History that is reviewed once in each second of its own time.
type clocked struct {
	*History
	now time.Time
	log strings.Builder
}

func newClocked() *clocked {
	c := &clocked{now: time.Now().Truncate(time.Second).Add(time.Second)}
	c.History = New(slog.New(slog.NewTextHandler(&c.log, nil)), strings.ToUpper)
	c.Review(c.now, nil)
	return c
}

func (c *clocked) second(hot ...Sighting) {
	c.now = c.now.Add(time.Second)
	c.Review(c.now, hot)
}

func busy(name string, commands float64) Sighting {
	return Sighting{Key: report.HotKey{Key: name, Handled: true, Actions: []string{"cached"}}, Commands: commands, Saved: 0.9 * commands}
}

func TestASurgeInWavesIsOneIncident(t *testing.T) {
	c := newClocked()
	start := c.now
	quiet := Sighting{Key: report.HotKey{Key: "star"}, Quiet: time.Second}
	c.second(busy("star", 1000))
	c.second(quiet)
	c.second(busy("star", 3000))
	if all := c.Largest(9); len(all) != 1 || all[0].End != nil {
		t.Fatalf("while it goes on: %+v", all)
	}
	c.second(quiet)
	c.second()
	all := c.Largest(9)
	if i := all[0]; len(all) != 1 || i.Key != "STAR" || !i.Start.Equal(start) || i.End.Sub(i.Start) != 3*time.Second ||
		i.PeakPerSecond != 3000 || i.Commands != 4000 || i.Saved != 3600 || !i.Handled {
		t.Errorf("got %+v", all)
	}
	if log := c.log.String(); strings.Count(log, "turned hot") != 1 || strings.Count(log, "cooled") != 1 || strings.Contains(log, "star") {
		t.Error(log)
	}
	c.now = c.now.Add(keptFor)
	c.second()
	if all := c.Largest(9); len(all) > 0 {
		t.Errorf("a day later: %+v", all)
	}
}

func TestManySmallSurgesFillNeitherTheLogNorTheHistory(t *testing.T) {
	c := newClocked()
	c.second(busy("star", 9000))
	for second := range 50 {
		var hot []Sighting
		for i := range 50 {
			hot = append(hot, busy(fmt.Sprint(second, ":", i), 100))
		}
		if second > 30 {
			hot = append(hot, busy("late", 200))
		}
		c.second(hot...)
	}
	c.second()
	if kept, lines := len(c.Largest(9999)), strings.Count(c.log.String(), "\n"); kept != maxClosed || lines > linesPerMinute || !strings.Contains(c.log.String(), `turned hot" key=LATE`) || c.Largest(1)[0].Key != "STAR" {
		t.Errorf("%d are kept and %d logged, and the largest is %+v", kept, lines, c.Largest(1))
	}
}
