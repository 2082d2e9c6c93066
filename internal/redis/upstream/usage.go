package upstream

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/heatsink/heatsink/internal/base/latency"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

// Usage is what a server has done since it started.
type Usage struct {
	// CPU is that of the thread which runs commands.
	CPU      time.Duration
	Commands map[string]CommandUsage // by name, in lower case
}

// CommandUsage is one command's part of that.
type CommandUsage struct {
	Calls uint64
	Time  time.Duration
}

// Usage asks a shard, and waits. It returns zero if there is no answer, or if INFO has lately been refused.
func (r *Redis) Usage(shard *Shard) Usage {
	if stillRefused(shard.usageRefused.Load()) {
		return Usage{}
	}
	asked := r.NewGrant()
	reply := r.ownAsker(shard)("INFO", "cpu", "commandstats")
	fields := infoFields(reply.Frame)
	seconds := func(name string) time.Duration {
		spent, _ := time.ParseDuration(cmp.Or(fields[name+"_main_thread"], fields[name]) + "s") // 0 if it is hidden
		return spent
	}
	usage := Usage{CPU: seconds("used_cpu_sys") + seconds("used_cpu_user"), Commands: map[string]CommandUsage{}}
	if usage.CPU == 0 && lasting(reply) {
		shard.usageRefused.Store(&asked)
	}
	for name, value := range fields {
		name, isCommand := strings.CutPrefix(name, "cmdstat_")
		if !isCommand {
			continue
		}
		var calls, micros uint64
		if _, err := fmt.Sscanf(value, "calls=%d,usec=%d", &calls, &micros); err == nil {
			usage.Commands[name] = CommandUsage{Calls: calls, Time: time.Duration(micros) * time.Microsecond}
		}
	}
	return usage
}

// infoFields reads a reply to INFO.
func infoFields(reply []byte) map[string]string {
	fields := map[string]string{}
	for line := range strings.Lines(string(resp.Text(reply))) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), ":")
		fields[name] = value
	}
	return fields
}

// Commands counts those that this process has sent to the shard.
func (s *Shard) Commands() uint64 { return s.commands.Load() }

// Latency returns how long they have taken.
func (s *Shard) Latency() latency.Counts { return s.latency.Counts() }
