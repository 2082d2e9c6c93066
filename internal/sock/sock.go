// Package sock reads and writes a socket with as few system calls, and as
// little memory at rest, as the Go runtime allows.
package sock

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync/atomic"
	"syscall"
	"time"
)

// ErrStopped is what Consume returns after StopReading.
var ErrStopped = errors.New("stopped reading")

// recheckAfter bounds how late the end of the stream is noticed. See readable.
const recheckAfter = 100 * time.Millisecond

// Conn is a TCP or Unix connection. One goroutine may Consume while another
// writes. Close waits for Consume's handler, so only the consuming goroutine
// should call it; others use StopReading or Abort.
type Conn struct {
	net.Conn
	raw              syscall.RawConn
	stopped, aborted atomic.Bool

	in         window
	handle     Handler
	readErr    error
	rechecking bool

	// The state of TryWrite lives here, so that a call allocates no closure.
	writeOnce func(fd uintptr) bool
	unwritten []byte
}

// Handler is given all the bytes that it hasn't yet used, and returns how many
// it used this time. They are valid only during the call.
type Handler func(data []byte) (used int, err error)

// Wrap takes over conn, and closes it on failure.
func Wrap(conn net.Conn) (*Conn, error) {
	socket, ok := conn.(syscall.Conn)
	if !ok {
		return nil, errors.Join(fmt.Errorf("a %T isn't a socket", conn), conn.Close())
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	c := &Conn{Conn: conn, raw: raw}
	c.writeOnce = func(fd uintptr) bool {
		if n, err := syscall.Write(int(fd), c.unwritten); err == nil {
			c.unwritten = c.unwritten[n:]
		}
		return true
	}
	return c, nil
}

// Consume feeds handle until it fails or the stream ends, and returns why.
func (c *Conn) Consume(handle Handler) error {
	c.handle, c.readErr = handle, nil
	for {
		c.rechecking = false
		if err := c.SetReadDeadline(time.Time{}); err != nil {
			return err
		}
		switch err := c.raw.Read(c.readable); {
		case err == nil:
			return c.readErr
		case !errors.Is(err, os.ErrDeadlineExceeded):
			return err
		}
	}
}

// readable reads what the socket holds, and returns false to wait for more.
//
// A read that leaves room in the buffer has emptied the socket, so the usual
// next read, which only returns EAGAIN, is skipped. No data can be missed, since
// the poller remembers what arrives meanwhile. A FIN that came with the data can
// be, so a deadline brings us back for one real read a little later.
func (c *Conn) readable(fd uintptr) (done bool) {
	defer c.in.releaseIfEmpty()
	for !c.stopped.Load() {
		space := c.in.space()
		n, err := syscall.Read(int(fd), space)
		switch {
		case errors.Is(err, syscall.EINTR):
			continue
		case errors.Is(err, syscall.EAGAIN):
			return false
		case err != nil:
			c.readErr = err
			return true
		case n == 0:
			c.readErr = io.EOF
			return true
		}
		used, err := c.handle(c.in.grow(n))
		c.in.discard(used)
		if err == nil && n < len(space) && !c.rechecking {
			c.rechecking = true
			err = c.SetReadDeadline(time.Now().Add(recheckAfter))
		}
		if c.readErr = err; err != nil || n < len(space) {
			return err != nil
		}
	}
	c.readErr = ErrStopped
	return true
}

// TryWrite writes what the socket takes without waiting, and returns the rest.
// A failure leaves it all, for a Write to report.
func (c *Conn) TryWrite(data []byte) (rest []byte) {
	c.unwritten = data
	_ = c.raw.Write(c.writeOnce)
	rest, c.unwritten = c.unwritten, nil
	return rest
}

// StopReading makes Consume return.
func (c *Conn) StopReading() {
	c.stopped.Store(true)
	_ = c.SetReadDeadline(time.Unix(1, 0)) // fails only once the socket is closed
}

// Abort makes Consume return, and every Write fail.
func (c *Conn) Abort() {
	c.aborted.Store(true)
	c.StopReading()
	_ = c.SetWriteDeadline(time.Unix(1, 0))
}

// Aborted reports whether Abort has been called.
func (c *Conn) Aborted() bool { return c.aborted.Load() }
