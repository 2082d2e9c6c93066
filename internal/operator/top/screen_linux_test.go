package top

import (
	"bufio"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/heatsink/heatsink/internal/operator/page/pagetest"
)

// session is a pseudo-terminal: the user's end, and the program's.
type session struct {
	t         *testing.T
	user, tty *os.File
	shown     *bufio.Reader
}

func openSession(t *testing.T) *session {
	s := &session{t: t}
	fd, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	s.must(err)
	s.user = os.NewFile(uintptr(fd), "ptmx")
	t.Cleanup(func() { s.user.Close() })
	s.must(s.user.SetDeadline(time.Now().Add(10 * requestTimeout)))
	s.must(unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetUint32(fd, unix.TIOCGPTN)
	s.must(err)
	s.tty, err = os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	s.must(err)
	t.Cleanup(func() { s.tty.Close() })
	s.shown = bufio.NewReader(s.user)
	return s
}

func (s *session) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *session) settings() unix.Termios {
	settings, err := unix.IoctlGetTermios(int(s.tty.Fd()), unix.TCGETS)
	s.must(err)
	return *settings
}

// await returns all that is shown up to text.
func (s *session) await(text string) string {
	s.t.Helper()
	var seen strings.Builder
	for !strings.HasSuffix(seen.String(), text) {
		b, err := s.shown.ReadByte()
		if err != nil {
			s.t.Fatalf("waiting for %q: %v after %q", text, err, &seen)
		}
		seen.WriteByte(b)
	}
	return seen.String()
}

func TestTopFollowsAResizeAndGivesTheTerminalBack(t *testing.T) {
	t.Setenv("TERM", "xterm")
	for quitKey, noColor := range map[string]bool{"q": false, "\x03": true} {
		s, client := openSession(t), clientOf(t, answer(pagetest.Surge().Overview))
		before := s.settings()
		var running errgroup.Group
		running.Go(func() error { return Run(t.Context(), client, Options{In: s.tty, Out: s.tty, NoColor: noColor}) })
		if shown := s.await("is cached"); strings.Contains(shown, "\x1b[m") == noColor {
			t.Errorf("with NoColor %t: %q", noColor, shown)
		}

		s.must(unix.IoctlSetWinsize(int(s.tty.Fd()), unix.TIOCSWINSZ, &unix.Winsize{Col: 10, Row: 30}))
		s.must(unix.Kill(os.Getpid(), unix.SIGWINCH)) // the terminal isn't this process's own
		s.await(eraseLine + "  second,")

		_, err := s.user.WriteString(quitKey)
		s.must(err)
		s.await(leaveScreen)
		if err := running.Wait(); err != nil || s.settings() != before {
			t.Errorf("after %q: %v, and the terminal is %+v", quitKey, err, s.settings())
		}
	}
}
