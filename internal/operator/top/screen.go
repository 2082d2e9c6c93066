package top

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"os/signal"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
	"golang.org/x/term"
)

const (
	// enterScreen switches to the alternate screen, hides the cursor and turns off line wrapping, which would
	// garble a frame drawn during a resize. leaveScreen undoes all three.
	enterScreen = "\x1b[?1049h\x1b[?25l\x1b[?7l"
	leaveScreen = "\x1b[?7h\x1b[?25h\x1b[?1049l"
	home        = "\x1b[H"
	eraseLine   = "\x1b[2K"

	quitKeys = "qQ\x03" // in raw mode, Ctrl-C is a byte and not a signal

	pipeWidth = 120
	unlimited = math.MaxInt
)

type size struct{ width, height int }

// terminal returns out if it is a terminal that understands escape codes.
func terminal(out io.Writer) (*os.File, bool) {
	file, ok := out.(*os.File)
	return file, ok && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb"
}

func terminalSize(screen *os.File) size {
	width, height, err := term.GetSize(int(screen.Fd()))
	if err != nil || width == 0 || height == 0 {
		return size{80, 24}
	}
	return size{width, height}
}

// interact takes over the terminal, and gives it back as it was.
func interact(ctx context.Context, client *Client, screen *os.File, o Options) (err error) {
	ctx, quit := context.WithCancel(ctx)
	defer quit()
	tasks, ctx := errgroup.WithContext(ctx)
	if keyboard := int(o.In.Fd()); term.IsTerminal(keyboard) {
		before, failure := term.MakeRaw(keyboard)
		if failure != nil {
			return fmt.Errorf("setting up the terminal: %w", failure)
		}
		defer func() { err = errors.Join(err, term.Restore(keyboard, before)) }()
		tasks.Go(func() error {
			defer quit()
			return awaitQuitKey(ctx, keyboard)
		})
	}
	fmt.Fprint(screen, enterScreen)
	defer fmt.Fprint(screen, leaveScreen)

	views := make(chan view)
	tasks.Go(func() error {
		return poll(ctx, client, func(v view) error {
			select {
			case views <- v:
			case <-ctx.Done():
			}
			return nil
		})
	})
	tasks.Go(func() error { return redraw(ctx, screen, view{addr: client.addr}, views, !o.NoColor) })
	return tasks.Wait()
}

// redraw draws v, and again at each new view or size, until ctx ends.
func redraw(ctx context.Context, screen *os.File, v view, views <-chan view, color bool) error {
	resizes := make(chan os.Signal, 1)
	signal.Notify(resizes, unix.SIGWINCH)
	defer signal.Stop(resizes)
	for {
		area := terminalSize(screen)
		lines := make([]line, area.height)
		copy(lines, v.frame(size{area.width, area.height - 1}))
		lines[area.height-1] = line{{"q quits", faint}}.truncate(area.width)
		if _, err := screen.WriteString(home + eraseLine + render(lines, color, "\r\n"+eraseLine)); err != nil {
			return err
		}
		select {
		case v = <-views:
		case <-resizes:
		case <-ctx.Done():
			return nil
		}
	}
}

// awaitQuitKey returns when a quit key is typed or ctx ends. A blocked read of a terminal can't be
// interrupted, so it polls, and reads only when there is input.
func awaitQuitKey(ctx context.Context, keyboard int) error {
	const pollInterval = 100 * time.Millisecond
	typed := make([]byte, 64)
	for ctx.Err() == nil {
		var readable unix.FdSet
		readable.Set(keyboard)
		n, err := unix.Select(keyboard+1, &readable, nil, nil, new(unix.NsecToTimeval(pollInterval.Nanoseconds())))
		if err == nil && n > 0 {
			n, err = unix.Read(keyboard, typed)
			if err == nil && (n == 0 || strings.ContainsAny(string(typed[:n]), quitKeys)) {
				return nil
			}
		}
		if err != nil && !errors.Is(err, unix.EINTR) {
			return fmt.Errorf("reading the keyboard: %w", err)
		}
	}
	return nil
}
