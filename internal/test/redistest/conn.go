package redistest

import (
	"errors"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/redis/resp"
)

// Conn is a client that shows replies as the bytes that they are. A failure of
// the connection reads as the reply Closed, so any goroutine may use one.
type Conn struct {
	net.Conn
	t      testing.TB
	unread []byte
}

// Closed is the reply from a connection that has ended or gone silent.
const Closed = "(closed)"

// Dial connects to a TCP address or a socket's path, until the end of the test.
func Dial(t testing.TB, addr string) *Conn {
	t.Helper()
	network := "tcp"
	if filepath.IsAbs(addr) {
		network = "unix"
	}
	conn, err := net.Dial(network, addr)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	return Wrap(t, conn)
}

// Wrap takes a connection that the caller will close.
func Wrap(t testing.TB, conn net.Conn) *Conn { return &Conn{Conn: conn, t: t} }

// SendRaw writes bytes as they are. A failure shows in the next reply. It gives up
// on a peer that has stopped reading, not on one that is slow.
func (c *Conn) SendRaw(data string) {
	for piece := range slices.Chunk([]byte(data), 1<<20) {
		_ = c.SetWriteDeadline(time.Now().Add(patience))
		if _, err := c.Write(piece); err != nil {
			return
		}
	}
}

// Send writes commands in one piece. Each is words with spaces between.
func (c *Conn) Send(commands ...string) {
	var frames []byte
	for _, command := range commands {
		frames = resp.AppendCommand(frames, strings.Fields(command)...)
	}
	c.SendRaw(string(frames))
}

// Reply reads the next reply.
func (c *Conn) Reply() string {
	var scanner resp.Scanner
	for {
		length, err := scanner.Next(c.unread, 1)
		if err != nil {
			c.t.Errorf("reading %q: %v", c.unread, err)
			return Closed
		}
		if length > 0 {
			reply := string(c.unread[:length])
			c.unread = c.unread[length:]
			return reply
		}
		c.unread = slices.Grow(c.unread, max(len(c.unread), 512))
		_ = c.SetReadDeadline(time.Now().Add(patience))
		n, err := c.Read(c.unread[len(c.unread):cap(c.unread)])
		c.unread = c.unread[:len(c.unread)+n]
		if err != nil {
			return Closed
		}
	}
}

// Do runs one command.
func (c *Conn) Do(args ...string) string {
	c.SendRaw(string(resp.Frame(args...)))
	return c.Reply()
}

// Pipeline is Send, and then a Reply for each command.
func (c *Conn) Pipeline(commands ...string) []string {
	c.Send(commands...)
	replies := make([]string, len(commands))
	for i := range replies {
		replies[i] = c.Reply()
	}
	return replies
}

// Want runs a command, written as for Send, and checks its reply.
func (c *Conn) Want(command, want string) {
	c.t.Helper()
	if got := c.Pipeline(command)[0]; got != want {
		c.t.Errorf("%s = %q, want %q", command, got, want)
	}
}

// WantError runs a command, and checks that it fails with an error that has text in it.
func (c *Conn) WantError(command, text string) {
	c.t.Helper()
	if got := c.Pipeline(command)[0]; got[0] != '-' || !strings.Contains(got, text) {
		c.t.Errorf("%s = %q, want an error with %q", command, got, text)
	}
}

// WantClosed checks that the other end closes the connection, with nothing more said.
func (c *Conn) WantClosed() {
	c.t.Helper()
	_ = c.SetReadDeadline(time.Now().Add(patience))
	if n, err := c.Read(make([]byte, 1)); n+len(c.unread) > 0 || errors.Is(err, os.ErrDeadlineExceeded) {
		c.t.Errorf("the connection is still open, and gives %q", c.unread)
	}
}

// Replies that tests often expect.
const (
	OK  = "+OK\r\n"
	Nil = "$-1\r\n"
)

// Bulk returns the reply for a string.
func Bulk(text string) string { return string(resp.AppendBulk(nil, text)) }

// Int returns the reply for an integer.
func Int(n int) string { return ":" + strconv.Itoa(n) + "\r\n" }

// BulkInt returns the reply to a GET of a counter.
func BulkInt(n int) string { return Bulk(strconv.Itoa(n)) }
