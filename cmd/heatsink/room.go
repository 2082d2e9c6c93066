package main

import (
	"math"
	"runtime/debug"
	"runtime/metrics"
	"syscall"

	"github.com/KimMachineGun/automemlimit/memlimit"

	"github.com/heatsink/heatsink/config"
)

// room is what the process may use.
type room struct{ memory, descriptors int }

// measureRoom takes the lesser of the container's limit and GOMEMLIMIT.
func measureRoom() room {
	r := room{memory: int(min(debug.SetMemoryLimit(-1), math.MaxInt)), descriptors: math.MaxInt}
	if container, err := memlimit.FromCgroup(); err == nil { // or there is none
		r.memory = int(min(container, uint64(r.memory)))
	}
	var files syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files); err == nil {
		r.descriptors = int(min(files.Cur, math.MaxInt))
	}
	return r
}

// pace has the collector keep the process near the sum of its limits, where it
// would otherwise let it grow to twice that. If more is really in use, it gives way
// rather than run all the time.
func (r room) pace(settings *config.Config) {
	const baseline = 16 << 20
	inUse := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}}
	metrics.Read(inUse)
	needed := int(inUse[0].Value.Uint64()+inUse[1].Value.Uint64()) / 10 * 11
	target := max(settings.Limits.ClientMemory+settings.Cache.Size, needed) + baseline
	debug.SetMemoryLimit(int64(min(target, r.memory/10*9)))
}
