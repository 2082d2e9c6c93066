package bench

import (
	"errors"
	"fmt"
	"net"
	"runtime"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/internal/redis/sock"
)

// Load is requests that arrive at a fixed rate, whether or not earlier ones have been
// answered. They are dealt in turn to the clients, and the clients to the addresses.
type Load struct {
	Addrs     []string
	Clients   int
	PerSecond int
	For       time.Duration
	Request   func(i int) []byte
}

// Same is a Request that never changes.
func Same(args ...string) func(int) []byte {
	frame := resp.Frame(args...)
	return func(int) []byte { return frame }
}

// Count returns how many requests there are.
func (l Load) Count() int { return int(int64(l.PerSecond) * int64(l.For) / int64(time.Second)) }

// Due returns how long after the first a request is to be sent.
func (l Load) Due(i int) time.Duration {
	return time.Duration(i) * time.Second / time.Duration(l.PerSecond)
}

var errAnswered = errors.New("every request has been answered")

// Run returns each request's latency. It counts from when the request was due, so a
// server that holds up the sender is charged for that too. Any goroutine may call it.
func (l Load) Run(t testing.TB) []time.Duration {
	latencies := make([]time.Duration, l.Count())
	var sockets []*sock.Conn
	for i := range min(l.Clients, len(latencies)) {
		socket, err := dial(l.Addrs[i%len(l.Addrs)])
		if err != nil {
			t.Error(err)
			return latencies
		}
		defer socket.Close()
		sockets = append(sockets, socket)
	}
	start := time.Now().Add(5 * time.Millisecond) // for the readers to begin
	var clients sync.WaitGroup
	for first, socket := range sockets {
		clients.Go(func() {
			if err := l.receive(socket, first, start, latencies); !errors.Is(err, errAnswered) {
				t.Error(err)
				socket.Abort()
			}
		})
	}
	clients.Go(func() {
		// Go's timers are a millisecond coarse, so this thread sleeps by itself. It ends with the goroutine.
		runtime.LockOSThread()
		_ = unix.Prctl(unix.PR_SET_TIMERSLACK, 1, 0, 0, 0)
		for i := range latencies {
			for wait := l.Due(i) - time.Since(start); wait > 0; wait = l.Due(i) - time.Since(start) {
				_ = unix.Nanosleep(new(unix.NsecToTimespec(int64(wait))), nil)
			}
			_, _ = sockets[i%len(sockets)].Write(l.Request(i)) // its reader reports a failure
		}
	})
	clients.Wait()
	return latencies
}

func dial(addr string) (*sock.Conn, error) {
	conn, err := net.Dial("tcp", addr)
	if err != nil {
		return nil, err
	}
	return sock.Wrap(conn)
}

func (l Load) receive(socket *sock.Conn, next int, start time.Time, latencies []time.Duration) error {
	var scanner resp.Scanner
	return socket.Consume(func(data []byte) (used int, err error) {
		for now := time.Since(start); next < len(latencies); next += l.Clients {
			length, err := scanner.Next(data[used:], 1)
			if length == 0 {
				return used, err
			}
			if reply := data[used:][:length]; resp.IsError(reply) {
				return used, fmt.Errorf("request %d: %s", next, resp.Text(reply))
			}
			used, latencies[next] = used+length, now-l.Due(next)
		}
		return used, errAnswered
	})
}

// RoundTrips sends n requests from one client, each when the last has been answered,
// and returns their latencies. Its socket blocks, so that Go's poller adds nothing.
func RoundTrips(t testing.TB, addr string, n int, request func(i int) []byte) []time.Duration {
	conn, err := net.Dial("tcp", addr)
	if err != nil {
		t.Fatal(err)
	}
	file, err := conn.(*net.TCPConn).File()
	if err := errors.Join(err, conn.Close()); err != nil {
		t.Fatal(err)
	}
	fd, err := unix.Dup(int(file.Fd())) // one that the poller has never seen
	if err := errors.Join(err, file.Close(), unix.SetNonblock(fd, false)); err != nil {
		t.Fatal(err)
	}
	defer unix.Close(fd)
	latencies, reply := make([]time.Duration, n), make([]byte, 4096)
	for i := range latencies {
		frame, sent := request(i), time.Now()
		_, _ = unix.Write(fd, frame) // the read reports a failure
		length, err := unix.Read(fd, reply)
		latencies[i] = time.Since(sent)
		if length <= 0 || resp.IsError(reply) {
			t.Fatalf("request %d: %v %q", i, err, reply[:max(length, 0)])
		}
	}
	return latencies
}
