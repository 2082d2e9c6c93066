package main

import (
	"math"
	"runtime/debug"
	"runtime/metrics"
	"syscall"

	"github.com/KimMachineGun/automemlimit/memlimit"

	"github.com/heatsink/heatsink/config"
)

// resources are the bytes of memory and the file descriptors that the process may use.
type resources struct{ memory, descriptors int }

// measureResources reads the process's limits. For memory, that is the lesser of the container's limit and
// GOMEMLIMIT.
func measureResources() resources {
	r := resources{memory: int(min(debug.SetMemoryLimit(-1), math.MaxInt)), descriptors: math.MaxInt}
	if container, err := memlimit.FromCgroup(); err == nil { // an error means that no cgroup sets a limit
		r.memory = int(min(container, uint64(r.memory)))
	}
	var files syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files); err == nil {
		r.descriptors = int(min(files.Cur, math.MaxInt))
	}
	return r
}

// setMemoryLimit sets the garbage collector's soft limit near limits.client_memory plus cache.size.
// Without one, the heap would grow to twice what is live. If more than that sum is live, the limit rises
// to a tenth above what is, so that the collector doesn't run constantly. It never exceeds 90% of
// r.memory.
func (r resources) setMemoryLimit(settings *config.Config) {
	const baseline = 16 << 20
	inUse := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}}
	metrics.Read(inUse)
	needed := int(inUse[0].Value.Uint64()+inUse[1].Value.Uint64()) / 10 * 11
	target := max(settings.Limits.ClientMemory+settings.Cache.Size, needed) + baseline
	debug.SetMemoryLimit(int64(min(target, r.memory/10*9)))
}
