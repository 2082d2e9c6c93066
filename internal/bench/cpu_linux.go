package bench

import (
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
