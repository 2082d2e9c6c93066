package bench

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"strconv"
	"sync"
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
	all, first, second := cores(t)
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	confine(&second, pids...)
	defer confine(&all, pids...)
	_ = unix.SchedSetaffinity(0, &first) // allowed, as cores has checked
	defer func() { _ = unix.SchedSetaffinity(0, &all) }()
	run()
}

// Beside keeps watch on the first core, with a server. Meanwhile load runs on the second, with the rest of this process and
// the others. watch gets a thread of its own, so a process that it starts stays there too.
func Beside(t testing.TB, server int, others []int, watch, load func()) {
	all, first, second := cores(t)
	others = append(slices.Clone(others), os.Getpid())
	confine(&first, server)
	confine(&second, others...)
	defer confine(&all, append(others, server)...)
	var watching sync.WaitGroup
	defer watching.Wait()
	watching.Go(func() {
		runtime.LockOSThread() // for good, so that the thread ends with it
		_ = unix.SchedSetaffinity(0, &first)
		watch()
	})
	load()
}

func cores(t testing.TB) (all, first, second unix.CPUSet) {
	if err := unix.SchedGetaffinity(0, &all); err != nil || !all.IsSet(0) || !all.IsSet(1) {
		t.Fatalf("cores 0 and 1 are needed: %v", err)
	}
	first.Set(0)
	second.Set(1)
	return all, first, second
}

func confine(to *unix.CPUSet, pids ...int) {
	for _, pid := range pids {
		threads, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid)) // the caller notices one that has died
		for _, thread := range threads {
			id, _ := strconv.Atoi(thread.Name())
			_ = unix.SchedSetaffinity(id, to)
		}
	}
}
