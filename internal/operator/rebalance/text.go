package rebalance

import (
	"fmt"
	"math"
	"strings"

	"github.com/heatsink/heatsink/internal/report"
)

// Text is the plan for a person.
func (p *Plan) Text() string {
	var text strings.Builder
	p.writeBars(&text)
	for from, source := range p.Shards {
		for to, target := range p.Shards {
			var sum Move
			slots := 0
			for _, m := range p.Moves {
				if m.From == from && m.To == to {
					slots++
					sum.Keys += m.Keys
					sum.Bytes += m.Bytes
				}
			}
			if slots > 0 {
				fmt.Fprintf(&text, "%s to %s: %s, %s, about %s\n", source.Addr, target.Addr, report.Counted(slots, "slot"), report.Counted(int(sum.Keys), "key"), report.Bytes(float64(sum.Bytes)))
			}
		}
	}
	switch c := p.Celebrity; {
	case c != nil && len(p.Moves) == 0:
		fmt.Fprintf(&text, "Moving won't help: slot %d alone has %s of the load, and a slot can't be divided. heatsink top names its keys, and says how to relieve them.\n", c.Slot, report.Percent(c.Share))
	case c != nil:
		fmt.Fprintf(&text, "Slot %d alone has %s of the load, so it stays, and the shards can't be even. heatsink top says how to relieve its keys.\n", c.Slot, report.Percent(c.Share))
	case len(p.Moves) == 0:
		text.WriteString("There is nothing worth moving.\n")
	}
	return text.String()
}

func (p *Plan) writeBars(text *strings.Builder) {
	const barWidth = 24
	var busiest float64
	width := 0
	for _, shard := range p.Shards {
		busiest = max(busiest, shard.Before, shard.After)
		width = max(width, len(shard.Addr))
	}
	if busiest == 0 {
		return
	}
	bar := func(share float64) string {
		return fmt.Sprintf("%4s %-*s", report.Percent(share), barWidth, strings.Repeat("█", int(math.Round(barWidth*max(share, 0)/busiest))))
	}
	fmt.Fprintf(text, "%-*s  %-*s  %s\n", width, "Shard", barWidth+5, "Load before", "After")
	for _, shard := range p.Shards {
		fmt.Fprintf(text, "%-*s  %s  %s\n", width, shard.Addr, bar(shard.Before), strings.TrimRight(bar(max(shard.After, 0)), " "))
	}
	text.WriteByte('\n')
}
