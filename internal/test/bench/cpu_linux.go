package bench

import (
	"fmt"
	"os"
	"runtime"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// CPU returns the time that each process spends on a core while run does.
func CPU(t testing.TB, run func(), pids ...int) []time.Duration {
	read := func(pid int) time.Duration {
		var now unix.Timespec
		if err := unix.ClockGettime(int32(^pid<<3|2), &now); err != nil { // as clock_getcpuclockid names it
			t.Fatalf("reading the CPU clock of process %d: %v", pid, err)
		}
		return time.Duration(now.Nano())
	}
	spent := make([]time.Duration, len(pids))
	for i, pid := range pids {
		spent[i] = -read(pid)
	}
	run()
	for i, pid := range pids {
		spent[i] += read(pid)
	}
	return spent
}

// Apart calls run on the first core, with some processes kept on the second. Left to the
// scheduler, a round trip takes half as long whenever both ends happen to share one.
func Apart(t testing.TB, run func(), pids ...int) {
	var all, first, second unix.CPUSet
	if err := unix.SchedGetaffinity(0, &all); err != nil || !all.IsSet(0) || !all.IsSet(1) {
		t.Fatalf("cores 0 and 1 are needed: %v", err)
	}
	first.Set(0)
	second.Set(1)
	confine := func(own, theirs *unix.CPUSet) {
		_ = unix.SchedSetaffinity(0, own) // allowed, as checked above
		for _, pid := range pids {
			threads, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid)) // run notices one that has died
			for _, thread := range threads {
				id, _ := strconv.Atoi(thread.Name())
				_ = unix.SchedSetaffinity(id, theirs)
			}
		}
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	confine(&first, &second)
	defer confine(&all, &all)
	run()
}
