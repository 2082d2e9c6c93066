// Package sock reads and writes a socket with as few system calls, and as
// little memory at rest, as the Go runtime allows.
package sock

import (
	"cmp"
	"crypto/tls"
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

// recordSize is the most that one TLS record holds.
const recordSize = 16 << 10

// Conn is a TCP, Unix or TLS connection. One goroutine may Consume while another
// writes. Close waits for Consume's handler, so only the consuming goroutine
// should call it; others use StopReading or Abort.
type Conn struct {
	net.Conn
	raw             syscall.RawConn // nil under TLS
	stopped, nudged atomic.Bool

	in         window
	record     []byte // what TLS decrypts into
	handle     Handler
	readErr    error
	rechecking bool

	// The state of TryWrite lives here, so that a call allocates no closure.
	writeOnce func(fd uintptr) bool
	unwritten []byte
}

// Handler is given all the bytes that it hasn't yet used, and returns how many
// it used this time. They are valid only during the call, unless there are more than
// 256 KB of them: then they never change.
type Handler func(data []byte) (used int, err error)

// Wrap takes over conn, and closes it on failure.
func Wrap(conn net.Conn) (*Conn, error) {
	if _, encrypted := conn.(*tls.Conn); encrypted {
		return &Conn{Conn: conn}, nil
	}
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
		if n, err := send(fd, c.unwritten); err == nil {
			c.unwritten = c.unwritten[n:]
		}
		return true
	}
	return c, nil
}

// Consume feeds handle until it fails or the stream ends, and returns why.
func (c *Conn) Consume(handle Handler) error {
	c.handle = handle
	c.readErr = nil
	for {
		c.rechecking = false
		if err := c.SetReadDeadline(time.Time{}); err != nil {
			return err
		}
		nudged := c.nudged.Swap(false)
		if nudged && !c.stopped.Load() {
			if err := c.offer(c.in.unused()); err != nil {
				return err
			}
		}
		err := c.read()
		switch {
		case err == nil:
			return c.readErr
		case !errors.Is(err, os.ErrDeadlineExceeded):
			return err
		}
	}
}

// read reads until it has to stop. It returns the reason, or nil if the reason is in readErr.
func (c *Conn) read() error {
	if c.raw != nil {
		return c.raw.Read(c.readable)
	}
	if c.record == nil {
		c.record = make([]byte, recordSize)
	}
	for !c.stopped.Load() {
		c.in.shrink()
		n, err := c.Read(c.record)
		if n > 0 {
			c.readErr = c.offer(c.in.add(c.record[:n]))
		}
		if c.readErr != nil || err != nil {
			return cmp.Or(c.readErr, err)
		}
	}
	return ErrStopped
}

func (c *Conn) offer(data []byte) error {
	used, err := c.handle(data)
	c.in.discard(used)
	return err
}

// readable reads what the socket holds, and returns false to wait for more.
//
// A read that leaves room in the buffer has emptied the socket, so the usual
// next read, which only returns EAGAIN, is skipped. No data can be missed, since
// the poller remembers what arrives meanwhile. A FIN that came with the data can
// be, so a deadline brings us back for one real read a little later.
func (c *Conn) readable(fd uintptr) (done bool) {
	defer c.in.shrink()
	for !c.stopped.Load() {
		space := c.in.space()
		n, err := receive(fd, space)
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
		err = c.offer(c.in.grow(n))
		if err == nil && n < len(space) && !c.rechecking {
			c.rechecking = true
			err = c.SetReadDeadline(time.Now().Add(recheckAfter))
			if c.nudged.Load() || c.stopped.Load() { // the new deadline may have replaced the one that interrupt set
				c.interrupt()
			}
		}
		c.readErr = err
		if err != nil || n < len(space) {
			return err != nil
		}
	}
	c.readErr = ErrStopped
	return true
}

// Unused returns what was read and never used, once Consume has returned.
func (c *Conn) Unused() []byte { return c.in.unused() }

// TryWrite writes what the socket takes without waiting, and returns the rest.
// A failure leaves it all, for a Write to report. So does TLS, which can't stop halfway.
func (c *Conn) TryWrite(data []byte) (rest []byte) {
	if c.raw == nil || len(data) == 0 {
		return data
	}
	c.unwritten = data
	_ = c.raw.Write(c.writeOnce)
	rest = c.unwritten
	c.unwritten = nil
	return rest
}

// StopReading makes Consume return.
func (c *Conn) StopReading() {
	c.stopped.Store(true)
	c.interrupt()
}

// Nudge makes Consume offer the unused bytes again, and look for the end of the stream.
func (c *Conn) Nudge() {
	c.nudged.Store(true)
	c.interrupt()
}

func (c *Conn) interrupt() {
	_ = c.SetReadDeadline(time.Unix(1, 0)) // fails only once the socket is closed
}

// CloseWrite tells the peer that nothing more will come.
func (c *Conn) CloseWrite() error {
	if half, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}

// Abort makes Consume return, and every Write fail.
func (c *Conn) Abort() {
	c.StopReading()
	_ = c.SetWriteDeadline(time.Unix(1, 0))
}
