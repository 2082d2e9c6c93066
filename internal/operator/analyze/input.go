package analyze

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// pollInterval is how often a reader of a silent pipe checks for Ctrl-C, and how often progress is shown.
const pollInterval = 100 * time.Millisecond

// ReadFile is Read, but it stops early, and still reports, when ctx ends.
// It shows its progress on a terminal, unless that is nil.
func ReadFile(ctx context.Context, file *os.File, options Options, terminal io.Writer) (*Report, error) {
	in := &input{ctx: ctx, file: file, terminal: terminal, shown: time.Now()}
	if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
		in.size = info.Size()
	}
	defer in.show("")
	report, err := Read(in, options)
	if err == nil && ctx.Err() != nil {
		report.Capture.Interrupted = true
		report.Capture.Damaged = false
	}
	return report, err
}

// input polls its file, since a read of standard input can't be interrupted.
type input struct {
	ctx        context.Context
	file       *os.File
	stopped    bool
	read, size int64
	terminal   io.Writer
	shown      time.Time
}

func (in *input) Read(p []byte) (int, error) {
	for !in.stopped {
		in.showProgress()
		// Once ctx has ended, poll one last time without waiting, to get what is already in the pipe.
		timeout := pollInterval
		in.stopped = in.ctx.Err() != nil
		if in.stopped {
			timeout = 0
		}
		ready, err := unix.Poll([]unix.PollFd{{Fd: int32(in.file.Fd()), Events: unix.POLLIN}}, int(timeout.Milliseconds()))
		if err != nil && !errors.Is(err, unix.EINTR) {
			return 0, fmt.Errorf("waiting for input: %w", err)
		}
		if ready > 0 {
			n, err := in.file.Read(p)
			in.read += int64(n)
			return n, err
		}
	}
	return 0, io.EOF
}

func (in *input) showProgress() {
	if in.terminal == nil || time.Since(in.shown) < pollInterval {
		return
	}
	done := fmt.Sprintf("%.1f MB", float64(in.read)/1e6)
	if in.size > 0 {
		done += fmt.Sprintf(" (%d%%)", min(100*in.read/in.size, 100))
	}
	in.show("Read " + done + ". Ctrl-C stops and reports.")
}

func (in *input) show(text string) {
	if in.terminal != nil {
		const clearLine = "\r\x1b[K"
		_, _ = io.WriteString(in.terminal, clearLine+text) // a failure to show progress shouldn't stop the analysis
		in.shown = time.Now()
	}
}
